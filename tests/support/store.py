"""What a store holds, read as the commands read it."""

import json
from functools import partial

from exporter.events import from_document
from exporter.store.database import Store
from exporter.store.pages import event_page, job_page
from exporter.store.query import JobQuery, Query

ALL_EVENTS, ALL_JOBS = Query(limit=10**6), JobQuery(limit=10**6)


def opener(store):
    return partial(Store, store.path.parent)


def listed(page):
    return [from_document(json.loads(text)) for text in page.documents]


def stored_events(store, query=ALL_EVENTS):
    return listed(event_page(query, (), opener(store)))


def stored_jobs(store, query=ALL_JOBS):
    return list(job_page(query, store.running_jobs(), opener(store)).jobs)
