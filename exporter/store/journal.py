"""The events, the jobs and the ledger. This kind keeps the recent ones in memory; `stored_journal`'s kind lasts."""

import logging
from collections.abc import Callable, Iterable, Sequence

from exporter import logs
from exporter.backlog import Backlog
from exporter.events import Event, EventKind
from exporter.jobs import Job
from exporter.ledger import Sheet
from exporter.model import Status
from exporter.months import Month
from exporter.store.books import Books, SheetsInMemory, Takeover
from exporter.store.pages import EventPage, JobPage, event_page, job_page
from exporter.store.query import JobQuery, Query
from exporter.store.saved_state import SavedNode

log = logging.getLogger(__name__)

MOST_RECENT = 200
MOST_RECENT_JOBS = 1000


def _log(event: Event) -> None:
    if event.kind is EventKind.VERDICT:
        log.warning("%s", event.text, extra=logs.VERDICT)
    else:
        log.log(logging.WARNING if event.is_trouble else logging.INFO, "%s", event.text)


class Journal:
    """Takes the sampler's events, and hands each to every subscriber."""

    def __init__(self) -> None:
        self.subscribers: list[Callable[[Event], None]] = [_log]  # they must not block
        self._recent: Backlog[Event] = Backlog(MOST_RECENT)
        self.job_subscribers: list[Callable[[Job], None]] = []  # they get each job that ends, and must not block
        self._books = Books()  # as they were last given
        self._sheets = SheetsInMemory()
        self.has_met_another = False  # exporter, which had the store when this one started
        self._ended_jobs: Backlog[Job] = Backlog(MOST_RECENT_JOBS)  # those that no store has

    def start(self) -> None:
        """There is nothing to start."""

    def stop(self, deadline: float) -> None:
        """There is nothing to save."""

    def finish(self, deadline: float) -> None:
        """After `stop`, waits until that time for a slow disk. What is not saved by then is an error in the log."""

    @property
    def status(self) -> Status | None:
        """How the store works, if there is one."""
        return None

    @property
    def is_loading(self) -> bool:
        """Whether `take_saved` may yet give something soon."""
        return False

    def ask(self) -> None:
        """A sample begins."""

    def take_saved(self) -> SavedNode | None:
        """What the last exporter left, once."""
        return None

    def take_acks(self) -> list[Event]:
        """What operators have acknowledged. Record each once it has taken effect."""
        return []

    def record(self, events: Sequence[Event], node: SavedNode | None) -> None:
        """`node` is what to remember, as it is after these events."""
        self._publish(events)

    def _publish(self, events: Iterable[Event]) -> None:
        for event in events:
            self._recent.add(event, by_tenant=event.by_tenant)
            for subscriber in self.subscribers:
                subscriber(event)

    def recent(self) -> list[Event]:
        return self._recent.items()

    def events(self, query: Query) -> EventPage:
        """Raises StaleCursor and StoreError."""
        return event_page(query, self.recent(), None)

    def take_books(self) -> tuple[Takeover | None, bool]:
        """What the last exporter has left, once, and whether that one still keeps the books."""
        return None, False

    def record_books(self, ended: Sequence[Job], books: Books) -> None:
        for job in ended:
            self._ended_jobs.add(job, by_tenant=True)
            for subscriber in self.job_subscribers:
                subscriber(job)
        self._books = books
        self._sheets.add(books.sheets)

    def sheets(self, month: Month) -> list[Sheet]:
        """Raises StoreError."""
        return self._sheets.items(month.name)

    def jobs(self, query: JobQuery) -> JobPage:
        """Raises StoreError."""
        return job_page(query, self._jobs_in_memory(), None)

    def _jobs_in_memory(self) -> list[Job]:
        return [*self._books.running, *self._ended_jobs.items()]
