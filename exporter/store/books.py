"""The books: the running jobs and the ledger. They are saved together, so that they agree after a kill."""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from exporter.events import Event
from exporter.jobs import Job
from exporter.ledger import Amounts, Payer, Sheet
from exporter.months import DEFAULT_ZONE, month_at

_MOST_SHEETS_IN_MEMORY = 14


class LastWord(NamedTuple):
    """The last sample that the books include."""

    ledger: str
    moment: float  # by the monotonic clock
    time: float  # as a Unix time

    @property
    def first_open_month(self) -> str:
        """The next exporter gets the sheets from this one on. That includes last month's in any time zone."""
        return month_at(max(self.time - 32 * 86400, 0), DEFAULT_ZONE).name


class Books(NamedTuple):
    """The books after one sample. On their way to the store, the sheets have only the rows that have changed."""

    word: LastWord | None = None
    running: Sequence[Job] = ()
    sheets: Sequence[Sheet] = ()


class Takeover(NamedTuple):
    """What the last exporter has left."""

    books: Books
    has_rebooted: bool = False  # since then
    told: Sequence[Event] = ()  # what it has stored while this one stood by


class SheetsInMemory:
    """The rows that no store has. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sheets: dict[tuple[str, str], tuple[Sheet, dict[Payer, Amounts]]] = {}

    def add(self, changes: Iterable[Sheet]) -> None:
        with self._lock:
            for sheet in changes:
                _, rows = self._sheets.pop(sheet[:2], (None, {}))
                rows.update(sheet.rows)
                self._sheets[sheet[:2]] = sheet, rows
            while len(self._sheets) > _MOST_SHEETS_IN_MEMORY:
                del self._sheets[next(iter(self._sheets))]

    def items(self, period: str = "") -> list[Sheet]:
        with self._lock:
            wanted = (each for each in self._sheets.values() if period in ("", each[0].period))
            return [sheet._replace(rows=dict(rows)) for sheet, rows in wanted]

    def remove(self, saved: Iterable[Sheet]) -> None:
        """As far as they have not changed since."""
        with self._lock:
            for sheet in saved:
                latest, rows = self._sheets.get(sheet[:2], (sheet, {}))
                for payer in [payer for payer, amounts in sheet.rows.items() if rows.get(payer) == amounts]:
                    del rows[payer]
                if not rows and latest[:-1] == sheet[:-1]:
                    self._sheets.pop(sheet[:2], None)
