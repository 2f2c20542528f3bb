"""What the store's thread has read, until the sampler's thread takes it. Each thing is given once."""

import threading

from exporter.events import Event
from exporter.jobs import Job
from exporter.store.saved_state import SavedNode


class Inbox:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.has_loaded = False
        self._node: SavedNode | None = None
        self._jobs: list[Job] = []
        self._has_rebooted = False
        self._acks: list[Event] = []
        self._seen_acks: set[str] = set()

    def load(self, node: SavedNode, jobs: list[Job]) -> None:
        with self._lock:
            self._node = node
            self._jobs = jobs
            self._has_rebooted = node.has_rebooted
            self.has_loaded = True

    def note_acks(self, waiting: list[Event]) -> None:
        """One stays among the waiting until its effect has been saved."""
        with self._lock:
            self._acks += [ack for ack in waiting if ack.id not in self._seen_acks]
            self._seen_acks = {ack.id for ack in waiting}

    @property
    def has_node(self) -> bool:
        return self._node is not None

    @property
    def has_given_jobs(self) -> bool:
        return self.has_loaded and not self._jobs

    def take_node(self) -> SavedNode | None:
        with self._lock:
            node, self._node = self._node, None
        return node

    def take_jobs(self) -> tuple[list[Job], bool]:
        with self._lock:
            jobs, self._jobs = self._jobs, []
        return jobs, self._has_rebooted

    def take_acks(self) -> list[Event]:
        with self._lock:
            if self._node:  # they are about what it remembers
                return []
            acks, self._acks = self._acks, []
        return acks
