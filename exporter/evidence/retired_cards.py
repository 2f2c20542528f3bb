"""The records of cards whose place another has taken, in case they come back to the node."""

from collections.abc import Iterable

from exporter.model import NOT_YET_BOUND
from exporter.store.saved_state import SavedGpu, SavedVerdict

MOST_CARDS = 16


class RetiredCards:
    """Keeps the latest of those that have a serial number and something against them."""

    def __init__(self) -> None:
        self._records: dict[str, SavedGpu] = {}  # by serial number, oldest first

    @property
    def records(self) -> tuple[SavedGpu, ...]:
        return tuple(self._records.values())

    def add(self, records: Iterable[SavedGpu]) -> None:
        for gpu in records:
            if gpu.serial and gpu.verdict != SavedVerdict():
                card = gpu.card._replace(generation=NOT_YET_BOUND)
                self._records[gpu.serial] = SavedGpu(card, serial=gpu.serial, verdict=gpu.verdict)
        self._records = dict(list(self._records.items())[-MOST_CARDS:])

    def take(self, serial: str) -> SavedGpu | None:
        return self._records.pop(serial, None)
