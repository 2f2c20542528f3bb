"""What a store holds, read as the commands read it, and a journal whose disk works only when it is told to."""

import json
from functools import partial

from exporter.events import from_document
from exporter.store.database import Owner, Store
from exporter.store.pages import event_page, job_page
from exporter.store.query import JobQuery, Query
from exporter.store.stored_journal import StoredJournal

OWNER = Owner("node-1", "uuid-1", False)
ALL_EVENTS, ALL_JOBS = Query(limit=10**6), JobQuery(limit=10**6)


def opener(store):
    return partial(Store, store.path.parent)


def listed(page):
    return [from_document(json.loads(text)) for text in page.documents]


def stored_events(store, query=ALL_EVENTS):
    return listed(event_page(query, (), opener(store)))


def stored_jobs(store, query=ALL_JOBS):
    return list(job_page(query, store.running_jobs(), opener(store)).jobs)


class ManualThread:
    """In the place of the disk's thread. A round is done by `round`, and by a wait for one that is due."""

    is_slow = is_stuck = is_due = False

    def __init__(self, work, clock):
        self._work, self.waits = work, []

    def round(self):
        self.is_due = False
        self._work(False)

    def wake(self):
        self.is_due = True

    start = begin_round = wake

    def await_round(self, seconds):
        self.waits.append(seconds)
        self.await_first_round()

    def await_first_round(self):
        if self.is_due and not self.is_stuck:
            self.round()

    def stop(self, deadline):
        self.waits.append(deadline)
        if not self.is_stuck:
            self._work(True)
        return not self.is_stuck


def manual_journal(folder, clock, boot="a", zone="UTC"):
    """Its `thread` is a `ManualThread`, and `published` has the events and jobs that it has handed on."""
    journal = StoredJournal(str(folder), OWNER, boot, zone, clock, ManualThread)
    journal.thread, journal.published = journal._thread, []
    journal.subscribers = journal.job_subscribers = [journal.published.append]
    journal.start()
    return journal
