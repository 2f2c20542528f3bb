"""What the store's thread has read, until the sampler's thread takes it. Each thing is given once."""

import threading

from exporter.events import Event
from exporter.store.books import Takeover
from exporter.store.saved_state import SavedNode


class Inbox:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.has_loaded = False
        self._node: SavedNode | None = None
        self._takeover: Takeover | None = None
        self._has_stored_books = False
        self.stands_by = False  # for another exporter's books
        self._keeps_books = False  # the sampler does, so it is too late to stand by
        self._acks: list[Event] = []
        self._seen_acks: set[str] = set()

    def load(self, node: SavedNode, takeover: Takeover | None) -> None:
        """Only the first `node` counts."""
        with self._lock:
            self._node = self._node if self.has_loaded else node
            self.has_loaded = True
            if takeover:
                self._takeover = takeover
                self._has_stored_books = True
                self.stands_by = False

    def stand_by(self) -> None:
        with self._lock:
            self.stands_by = not (self._keeps_books or self._takeover)

    def give_up(self, takeover: Takeover) -> None:
        """On the other exporter's books."""
        with self._lock:
            self._takeover = takeover
            self.stands_by = False

    def note_acks(self, waiting: list[Event]) -> None:
        """One stays among the waiting until its effect has been saved."""
        with self._lock:
            self._acks += [ack for ack in waiting if ack.id not in self._seen_acks]
            self._seen_acks = {ack.id for ack in waiting}

    @property
    def has_node(self) -> bool:
        return self._node is not None

    @property
    def has_given_books(self) -> bool:
        with self._lock:
            return self._has_stored_books and self._takeover is None

    def take_node(self) -> SavedNode | None:
        with self._lock:
            node, self._node = self._node, None
        return node

    def take_books(self) -> tuple[Takeover | None, bool]:
        with self._lock:
            takeover, self._takeover = self._takeover, None
            self._keeps_books |= not self.stands_by
            return takeover, self.stands_by

    def take_acks(self) -> list[Event]:
        with self._lock:
            if self._node:  # they are about what it remembers
                return []
            acks, self._acks = self._acks, []
        return acks
