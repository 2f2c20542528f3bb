"""
The stream of events with a store behind it. Only its own thread touches the disk, so no disk delays a sample.

An event is published once it is stored, so that a kill loses none that anybody has seen. While the store fails or is
slow, events are published all the same, and wait to be stored.
"""

import contextlib
import fcntl
import logging
import os
import threading
import time
from collections.abc import Sequence
from functools import partial

from exporter.backlog import Backlog
from exporter.backoff import Backoff
from exporter.events import Event, EventKind, new_event
from exporter.jobs import Job
from exporter.model import Need, State, Status
from exporter.state.errors import StoreError, Unusable
from exporter.state.journal import Journal
from exporter.state.memory import NodeMemory
from exporter.state.pages import EventPage, JobPage, OpenStore, event_page, job_page
from exporter.state.query import JobQuery, Query
from exporter.state.store import FILE_NAME, Owner, Store, set_aside

log = logging.getLogger(__name__)

_SLOW_SECONDS = 2.0
_LOAD_SECONDS = 1.0  # for which the first sample waits, so that its verdicts are the remembered ones
_LONGEST_LOAD = 10.0  # after that, verdicts are given without the past
_ACK_SECONDS = 0.02  # for which a sample waits to learn of acknowledgements
_STOP_SECONDS = 1.0
_MOST_UNSAVED = 1000
_MOST_UNSAVED_JOBS = 5000
_LOADED_EVENTS = 20


class StoredJournal(Journal):
    """The service that keeps the store."""

    def __init__(self, directory: str, owner: Owner, boot: str) -> None:
        super().__init__()
        self._directory = directory
        self._owner = owner
        self._boot = boot
        self._wake = threading.Event()
        self._idle = threading.Event()
        self._has_tried = threading.Event()  # to open the store
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._stopping = False
        self._busy_since: float | None = None
        self._ended_jobs = Backlog(_MOST_UNSAVED_JOBS, "ended jobs wait for the store")
        self._trouble = ""
        self._has_waited = False
        self._started = time.monotonic()
        self._lock = threading.Lock()  # for the next seven
        self._loaded: NodeMemory | None = None
        self._acks: list[Event] = []
        self._unpublished: list[Event] = []
        self._unsaved: Backlog[Event] = Backlog(_MOST_UNSAVED, "events wait for the store")
        self._node: NodeMemory | None = None  # as it was last given
        self._loaded_jobs: tuple[list[Job], bool] = ([], False)
        self._running_jobs: Sequence[Job] | None = None  # likewise
        # The rest is the thread's own.
        self._store: Store | None = None
        self._directory_lock: int | None = None
        self._has_loaded = False
        self._saved_node: NodeMemory | None = None
        self._seen_acks: set[str] = set()
        self._retry = Backoff(0.5, 30.0)

    def start(self) -> None:
        self._wake.set()
        self._thread.start()

    def stop(self, deadline: float) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join(min(_STOP_SECONDS, max(deadline - time.monotonic(), 0)))
        self._publish_waiting()

    def finish(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))
        if self._thread.is_alive() or self._trouble:
            cause = self._slow_cause if self._thread.is_alive() else self._trouble
            log.error("the last events and jobs could not be saved: %s", cause)

    @property
    def status(self) -> Status | None:
        if cause := self._slow_cause if self._is_slow() else self._trouble:
            return Status(State.FAILING, cause=cause, need=Need.STATE)
        return Status(State.OK) if self._has_loaded else None

    def _is_slow(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > _SLOW_SECONDS

    @property
    def _slow_cause(self) -> str:
        return f"the disk under {self._directory} has not answered for {_SLOW_SECONDS:g} s"

    @property
    def is_loading(self) -> bool:
        is_awaited = not (self._has_loaded or self._trouble) and time.monotonic() - self._started < _LONGEST_LOAD
        return is_awaited or self._loaded is not None

    def ask(self) -> None:
        if self._idle.is_set():
            self._idle.clear()
            self._wake.set()

    def take_memory(self) -> NodeMemory | None:
        if not self._has_waited:
            self._idle.wait(_LOAD_SECONDS)
        elif not self._is_failing():
            self._idle.wait(_ACK_SECONDS)
        self._has_waited = True
        with self._lock:
            loaded = self._loaded
            self._loaded = None
        return loaded

    def take_acks(self) -> list[Event]:
        with self._lock:
            if self._loaded:  # they are about what it remembers
                return []
            acks = self._acks
            self._acks = []
        return acks

    def _is_failing(self) -> bool:
        return (status := self.status) is not None and status.state is State.FAILING

    def record(self, events: Sequence[Event], node: NodeMemory | None = None) -> None:
        with self._lock:
            self._keep(events)
            self._node = node or self._node
        if (status := self.status) and status.cause:
            log.warning("nothing is being stored: %s", status.cause)
            self._publish_waiting()
        if node:
            self._wake.set()

    def _keep(self, events: Sequence[Event]) -> None:
        self._unpublished += events
        for event in events:
            self._unsaved.add(event, by_tenant=event.by_tenant)

    def _tell_of_loss(self, message: str) -> None:
        with self._lock:
            self._keep([new_event(time.time(), "", EventKind.OMITTED, message)])

    def _publish_waiting(self, only: Sequence[Event] | None = None) -> None:
        with self._lock:
            ids = {event.id for event in (self._unpublished if only is None else only)}
            self._publish([event for event in self._unpublished if event.id in ids])
            self._unpublished = [event for event in self._unpublished if event.id not in ids]

    def _opener(self) -> OpenStore | None:
        """None if no store has been made, so that all there is is in memory. Raises StoreError."""
        self._has_tried.wait(_SLOW_SECONDS)
        if self._is_slow():
            raise StoreError(self._slow_cause)
        if self._has_loaded:
            return partial(Store, self._directory)
        try:
            os.stat(os.path.join(self._directory, FILE_NAME))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise StoreError(f"{self._directory}: {error.strerror}") from None
        raise StoreError(self._trouble or "it is being opened")

    def events(self, query: Query) -> EventPage:
        open_store = self._opener()
        with self._lock:
            waiting = {event.id for event in self._unpublished}
            unsaved = [event for event in self._unsaved.items() if event.id not in waiting]
        return event_page(query, unsaved, open_store)

    def take_jobs(self) -> tuple[list[Job], bool]:
        with self._lock:
            loaded = self._loaded_jobs
            self._loaded_jobs = ([], False)
        return loaded

    def record_jobs(self, ended: Sequence[Job], running: Sequence[Job] | None) -> None:
        with self._lock:
            super().record_jobs(ended, running)
            if running is not None and self._has_loaded and not self._loaded_jobs[0]:  # else those would be lost
                self._running_jobs = running
        self._wake.set()

    def jobs(self, query: JobQuery) -> JobPage:
        open_store = self._opener()
        return job_page(query, self._jobs_in_memory(), open_store)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            self._wake.wait()
            self._wake.clear()
            is_last = self._stopping
            self._idle.clear()
            self._busy_since = time.monotonic()
            if is_last or self._busy_since >= self._retry.until:
                self._try_to_work()
            self._busy_since = None
            self._has_tried.set()
            self._idle.set()
        self._close()

    def _try_to_work(self) -> None:
        try:
            store = self._store = self._store or self._open()
            self._save(store)
            self._save_jobs(store)
            self._tell_of_overflow()
            acks = store.waiting_acks()
        except (StoreError, OSError) as error:
            self._trouble = f"{self._directory}: {error.strerror}" if isinstance(error, OSError) else str(error)
            self._retry.start(time.monotonic())
            self._close()
            self._publish_waiting()
            return
        with self._lock:
            self._acks += [ack for ack in acks if ack.id not in self._seen_acks]
        self._seen_acks = {ack.id for ack in acks}
        if self._trouble:
            log.info("the store works again")
            self._trouble = ""
            self._retry.reset()

    def _save(self, store: Store) -> None:
        with self._lock:
            node = self._node
            events = self._unsaved.items()
        if node is None or (node is self._saved_node and not events):
            return
        store.save(self._owner, self._boot, node, events)
        self._saved_node = node
        self._unsaved.remove(events)
        self._publish_waiting(events)

    def _save_jobs(self, store: Store) -> None:
        with self._lock:
            ended = self._ended_jobs.items()
            running = self._running_jobs
        if not ended and running is None:
            return
        store.save_jobs(self._boot, ended, running)
        with self._lock:
            self._ended_jobs.remove(ended)
            self._running_jobs = None if self._running_jobs is running else self._running_jobs

    def _tell_of_overflow(self) -> None:
        with self._lock:
            events, jobs = self._unsaved.dropped, self._ended_jobs.dropped
            self._unsaved.dropped = self._ended_jobs.dropped = 0
        if events or jobs:
            self._tell_of_loss(f"{events} events and {jobs} jobs were lost while the store could not be written")

    def _open(self) -> Store:
        os.makedirs(self._directory, exist_ok=True)
        self._directory_lock = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._directory_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not self._has_loaded:  # as in an upgrade that starts the new pod first
                with contextlib.suppress(StoreError):
                    self._open_file(create=False).close()
            raise StoreError(f"another exporter uses {self._directory}") from None
        try:
            return self._open_file(create=True)
        except Unusable as error:
            aside = set_aside(self._directory, error.reason).name
            log.error("%s; it is kept as %s", error, aside)
            self._tell_of_loss(f"a new store was begun, and the earlier events and jobs are in {aside}")
        return self._open_file(create=True)

    def _open_file(self, *, create: bool) -> Store:
        with contextlib.ExitStack() as on_failure:
            store = on_failure.enter_context(contextlib.closing(Store(self._directory, create=create)))
            store.verify(self._owner)
            node = store.load(self._boot)
            latest = store.latest_events(_LOADED_EVENTS)
            waiting = {ack.id for ack in store.waiting_acks()}
            jobs = store.running_jobs()
            on_failure.pop_all()
        if not self._has_loaded:
            with self._lock:
                self._loaded = node
                self._loaded_jobs = (jobs, node.has_rebooted)
                self._has_loaded = True
                if not self._recent:
                    for event in (event for event in latest if event.id not in waiting):
                        self._recent.add(event, by_tenant=event.by_tenant)
        return store

    def _close(self) -> None:
        if self._store:
            self._store.close()
        if self._directory_lock is not None:
            os.close(self._directory_lock)
        self._store = self._directory_lock = None
