"""Takes what the last exporter saved, and operators' acknowledgements, and finds today's address for each."""

from collections.abc import Mapping, Sequence

from exporter.events import Event, EventKind, new_event
from exporter.evidence.placement import place
from exporter.model import Card
from exporter.store.journal import Journal
from exporter.store.saved_state import SavedGpu, SavedNode


def replaced(time: float, address: str) -> Event:
    return new_event(time, address, EventKind.REPLACED, f"{address} is another card now, with a clean record")


class StateRestorer:
    """In each sample, call `load`, then `place` if something is `waiting`, and then `take_acks`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.knows_past = False
        self.waiting: SavedNode | None = None  # loaded, and not yet placed
        self.is_done = False
        self.has_rebooted = False
        self.unclaimed: dict[str, SavedGpu] = {}  # by today's address; those of GPUs that are not read stay here
        self._moves: dict[str, str] = {}

    def load(self) -> None:
        self.waiting = self.waiting or self._journal.take_saved()
        self.knows_past = self.knows_past or not self._journal.is_loading

    def place(self, cards: Sequence[Card], serials: Mapping[str, str], time: float) -> list[Event]:
        """Fills `unclaimed`, and tells of each card that has moved or was replaced."""
        assert self.waiting
        node = self.waiting
        self.waiting = None
        self.is_done = True
        self.has_rebooted = node.has_rebooted
        present = {card.address: card for card in cards if not card.parent}
        self._moves = place(node.gpus, list(present.values()), serials)
        # A GPU that has gone, and whose address another has moved to, takes one that was left.
        left = sorted(self._moves.keys() - present.keys())
        events = []
        for gpu in node.gpus:
            before = gpu.card.address
            address = self._moves.get(before, "" if before in present else before)
            if not address and left and before in self._moves.values():
                address = left.pop()
            if not address:
                events.append(replaced(time, before))
                continue
            if address != before:
                events.append(new_event(time, address, EventKind.MOVED, f"{address} was {before}"))
            self.unclaimed[address] = gpu._replace(card=gpu.card._replace(address=address))
        return events

    def take_acks(self) -> list[Event]:
        moves = self._moves
        self._moves = {}  # only those from before the start have the old addresses
        acks = self._journal.take_acks() if self.is_done else []
        return [ack._replace(gpu=moves.get(ack.gpu, ack.gpu)) for ack in acks]
