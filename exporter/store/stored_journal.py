"""
The events, the jobs and the ledger, with a store behind them.

An event is published once it is stored, so that a kill loses none that anybody has seen. While the store fails or is
slow, events are published all the same, and wait to be stored.
"""

import contextlib
import logging
import math
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial

from exporter.backlog import Backlog
from exporter.backoff import Backoff
from exporter.clock import Clock
from exporter.events import Event, EventKind, new_event
from exporter.jobs import Job
from exporter.ledger import Sheet
from exporter.model import Need, State, Status
from exporter.months import Month
from exporter.store.books import Books, Takeover
from exporter.store.database import FILE_NAME, Owner, Store
from exporter.store.disk_thread import SLOW_SECONDS, DiskThread
from exporter.store.errors import Occupied, StoreError
from exporter.store.folder import Contents, StoreFolder, read_contents
from exporter.store.inbox import Inbox
from exporter.store.journal import Journal
from exporter.store.pages import EventPage, JobPage, OpenStore, event_page, job_page
from exporter.store.predecessor import Predecessor
from exporter.store.query import JobQuery, Query
from exporter.store.saved_state import SavedNode

log = logging.getLogger(__name__)

_LOAD_SECONDS = 1.0  # for which the first sample waits, so that its verdicts are the remembered ones
_LONGEST_LOAD = 10.0  # after that, verdicts are given without the past
_ACK_SECONDS = 0.02  # for which a sample waits to learn of acknowledgements
_STOP_SECONDS = 1.0
_BOOKS_SECONDS = 60.0  # between two saves of them, while no job begins or ends
_MOST_UNSAVED = 1000
_MOST_UNSAVED_JOBS = 5000

NewThread = Callable[[Callable[[bool], None], Clock], DiskThread]


class StoredJournal(Journal):
    """The service that keeps the store."""

    def __init__(self, directory: str, owner: Owner, boot: str, zone: str, clock: Clock, new_thread: NewThread) -> None:
        super().__init__()
        self._clock = clock
        self._folder = StoreFolder(directory, owner, boot, zone, self._take_over, self._tell_of_loss)
        self._thread = new_thread(self._work, clock)
        self._inbox = Inbox()
        self._given_up_at = clock.monotonic() + _LONGEST_LOAD
        self._has_waited = False
        self._trouble = ""
        self._predecessor = Predecessor(clock.monotonic())
        self._retry = Backoff(0.5, 30.0)
        self._lock = threading.Lock()  # for the rest
        self._unpublished: list[Event] = []
        self._unsaved: Backlog[Event] = Backlog(_MOST_UNSAVED, "events wait for the store")
        self._ended_jobs = Backlog(_MOST_UNSAVED_JOBS, "ended jobs wait for the store")
        self._node: SavedNode | None = None  # as it was last given
        self._saved_node: SavedNode | None = None
        self._books_due: float | None = None  # None while a save would write over the last exporter's

    def start(self) -> None:
        self._thread.start()

    def stop(self, deadline: float) -> None:
        self._thread.stop(min(self._clock.monotonic() + _STOP_SECONDS, deadline))
        self._publish_waiting()

    def finish(self, deadline: float) -> None:
        cause = self._trouble if self._thread.stop(deadline) else self._slow_cause
        if cause and not self._inbox.stands_by:
            log.error("the last events and jobs could not be saved: %s", cause)

    @property
    def status(self) -> Status | None:
        if cause := self._cause:
            return Status(State.FAILING, cause=cause, need=Need.STATE)
        return Status(State.OK) if self._inbox.has_loaded else None

    @property
    def _cause(self) -> str:
        return self._slow_cause if self._thread.is_slow else self._trouble

    @property
    def _slow_cause(self) -> str:
        return f"the disk under {self._folder.directory} has not answered for {SLOW_SECONDS:g} s"

    @property
    def is_loading(self) -> bool:
        is_awaited = not (self._inbox.has_loaded or self._trouble) and self._clock.monotonic() < self._given_up_at
        return is_awaited or self._inbox.has_node

    def ask(self) -> None:
        self._thread.begin_round()

    def take_saved(self) -> SavedNode | None:
        if not self._has_waited:
            self._thread.await_round(_LOAD_SECONDS)
        elif not self._cause or self._inbox.stands_by:
            self._thread.await_round(_ACK_SECONDS)
        self._has_waited = True
        return self._inbox.take_node()

    def take_acks(self) -> list[Event]:
        return self._inbox.take_acks()

    def take_books(self) -> tuple[Takeover | None, bool]:
        return self._inbox.take_books()

    def record(self, events: Sequence[Event], node: SavedNode | None) -> None:
        with self._lock:
            self._keep(events)
            self._node = node or self._node
        if cause := self._cause:
            log.warning("nothing is being stored: %s", cause)
            self._publish_waiting()
        if node:
            self._thread.wake()

    def record_books(self, ended: Sequence[Job], books: Books) -> None:
        now = self._clock.monotonic()
        with self._lock:
            has_news = ended or len(books.running) != len(self._books.running)
            super().record_books(ended, books)
            if self._inbox.has_given_books and (has_news or self._books_due is None):
                self._books_due = now
        if self._are_books_due(now):
            self._thread.wake()

    def _are_books_due(self, now: float) -> bool:
        return self._books_due is not None and now >= self._books_due

    def sheets(self, month: Month) -> list[Sheet]:
        open_store = self._opener()
        found = {sheet.ledger: sheet for sheet in super().sheets(month)}  # first, since a save takes them from there
        if open_store:
            with contextlib.closing(open_store()) as store:
                for stored in store.sheets(month):
                    newer = found.get(stored.ledger, stored)
                    found[stored.ledger] = newer._replace(rows={**stored.rows, **newer.rows})
        return list(found.values())

    def events(self, query: Query) -> EventPage:
        open_store = self._opener()
        with self._lock:
            waiting = {event.id for event in self._unpublished}
            unsaved = [event for event in self._unsaved.items() if event.id not in waiting]
        return event_page(query, unsaved, open_store)

    def jobs(self, query: JobQuery) -> JobPage:
        open_store = self._opener()
        return job_page(query, self._jobs_in_memory(), open_store)

    def _opener(self) -> OpenStore | None:
        """None if no store has been made, so that all there is is in memory. Raises StoreError."""
        directory = self._folder.directory
        self._thread.await_first_round()
        if self._thread.is_slow:
            raise StoreError(self._slow_cause)
        if self._inbox.has_loaded:
            return partial(Store, directory)
        try:
            os.stat(os.path.join(directory, FILE_NAME))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise StoreError(f"{directory}: {error.strerror}") from None
        raise StoreError(self._trouble or "it is being opened")

    def _keep(self, events: Sequence[Event]) -> None:
        self._unpublished += events
        for event in events:
            self._unsaved.add(event, by_tenant=event.by_tenant)

    def _publish_waiting(self, only: Sequence[Event] | None = None) -> None:
        with self._lock:
            ids = {event.id for event in (self._unpublished if only is None else only)}
            self._publish([event for event in self._unpublished if event.id in ids])
            self._unpublished = [event for event in self._unpublished if event.id not in ids]

    # The rest runs in the disk's thread.

    def _load(self, contents: Contents, takeover: Takeover | None) -> None:
        self._inbox.load(contents.node, takeover)
        with self._lock:
            for event in () if self._recent else contents.latest_events:
                self._recent.add(event, by_tenant=event.by_tenant)

    def _take_over(self, store: Store, contents: Contents, books: Books) -> None:
        told: list[Event] = []
        if self._inbox.stands_by:
            self._inbox.note_acks(self._predecessor.follow(store, self._folder.boot))
            told = self._predecessor.told(store)
            self._trouble = ""
            log.info("this exporter has taken over the store")
        with self._lock:
            self._books_due = None
        self._load(contents, Takeover(books, contents.node.has_rebooted, told))

    def _stand_by(self) -> None:
        """Remembers what the other exporter does, and hears the acknowledgements that it hears."""
        inbox, folder, other = self._inbox, self._folder, self._predecessor
        inbox.stand_by()
        if not self.has_met_another:
            self.has_met_another = True
            log.info("another exporter has %s, and this one takes over when that stops", folder.directory)
        told: list[Event] = []
        with contextlib.suppress(StoreError), contextlib.closing(Store(folder.directory)) as store:
            if not inbox.has_loaded:
                store.verify(folder.owner)
                other.meet(store)
                self._load(read_contents(store, folder.boot), None)
            inbox.note_acks(other.follow(store, folder.boot))
            if inbox.stands_by:
                self._books = Books(running=store.running_jobs())
                told = other.told(store) if other.is_stuck(self._clock.monotonic()) else []
        if inbox.stands_by and other.is_stuck(self._clock.monotonic()):
            log.warning(
                "the exporter that has %s has stopped writing, so this one begins its own ledger", folder.directory
            )
            inbox.give_up(Takeover(Books(other.word and other.word._replace(ledger="")), told=told))

    def _tell_of_loss(self, message: str) -> None:
        with self._lock:
            self._keep([new_event(self._clock.time(), "", EventKind.OMITTED, message)])

    def _work(self, is_last: bool) -> None:
        if not is_last and self._clock.monotonic() < self._retry.until:
            return
        try:
            store = self._folder.store()
            self._save(store)
            self._save_books(store, math.inf if is_last else self._clock.monotonic())
            self._tell_of_overflow()
            self._inbox.note_acks(store.waiting_acks())
        except (StoreError, OSError) as error:
            if isinstance(error, Occupied) and not self._folder.has_read:
                self._stand_by()
            else:
                self._retry.start(self._clock.monotonic())
            self._trouble = f"{self._folder.directory}: {error.strerror}" if isinstance(error, OSError) else str(error)
            self._publish_waiting()
        else:
            if self._trouble:
                log.info("the store works again")
            self._trouble = ""
            self._retry.reset()
        if is_last or self._trouble:
            self._folder.close()

    def _save(self, store: Store) -> None:
        with self._lock:
            node = self._node
            events = self._unsaved.items()
        if node is None or (node is self._saved_node and not events):
            return
        store.save(self._folder.owner, self._folder.boot, node, events)
        self._saved_node = node
        self._unsaved.remove(events)
        self._publish_waiting(events)

    def _save_books(self, store: Store, now: float) -> None:
        with self._lock:
            if not self._are_books_due(now):
                return
            ended, books = self._ended_jobs.items(), self._books._replace(sheets=self._sheets.items())
            due, self._books_due = self._books_due, now + _BOOKS_SECONDS
        try:
            store.save_books(self._folder.boot, ended, books)
        except StoreError:
            self._books_due = due
            raise
        self._ended_jobs.remove(ended)
        self._sheets.remove(books.sheets)

    def _tell_of_overflow(self) -> None:
        with self._lock:
            events, jobs = self._unsaved.dropped, self._ended_jobs.dropped
            self._unsaved.dropped = self._ended_jobs.dropped = 0
        if events or jobs:
            self._tell_of_loss(f"{events} events and {jobs} jobs were lost while the store could not be written")
