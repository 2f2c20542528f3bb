"""
One page of a list of events or jobs, from those that are in memory and those that are in the store.

A page can be far larger than the memory that it may take. So only its records' places are found at once, and the
records are read a few at a time, as they are sent.
"""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from exporter.events import Event
from exporter.jobs import Job
from exporter.store.query import EventCursor, JobCursor, JobQuery, Query

if TYPE_CHECKING:
    from exporter.store.database import Store

OpenStore = Callable[[], "Store"]
T = TypeVar("T")

_BATCH = 50


class StaleCursor(ValueError):
    """The record that a cursor names has been dropped."""


class EventPage(NamedTuple):
    """The newest events that a query asks for."""

    documents: Iterator[str]  # in JSON, oldest first
    next: EventCursor | None  # for those before, if there are any


class JobPage(NamedTuple):
    """The last jobs that a query asks for."""

    jobs: Iterator[Job]  # in the order of their ends, and then the running ones
    next: JobCursor | None


def event_page(query: Query, in_memory: Sequence[Event], open_store: OpenStore | None) -> EventPage:
    """Raises StaleCursor and StoreError. Reading the page raises StoreError too."""
    ids = [event.id for event in in_memory]
    cursor = query.cursor
    if cursor:
        in_memory = in_memory[: ids.index(cursor.id)] if cursor.id in ids and not cursor.number else ()
    places: list[EventCursor] = []
    if open_store:
        with contextlib.closing(open_store()) as store:
            cursor = cursor and cursor._replace(number=cursor.number or store.event_number(cursor.id))
            places = store.event_places(query._replace(cursor=cursor, limit=query.limit + 1))
    if cursor and cursor.id not in ids and not (open_store and cursor.number):
        raise StaleCursor("cursor: its event is no longer kept, so the list has to be asked for again")
    stored = {place.id for place in places}
    others = {each.id: json.dumps(each.document()) for each in in_memory if query.matches(each)}
    places += [EventCursor(0, name) for name in others if name not in stored]
    chosen = places[-query.limit :]
    documents = _in_batches(
        [place.id for place in chosen], others, open_store, lambda store, ids: store.events_by_id(ids)
    )
    return EventPage(documents, chosen[0] if len(places) > query.limit else None)


def job_page(query: JobQuery, in_memory: Iterable[Job], open_store: OpenStore | None) -> JobPage:
    """Of two jobs with one id the later counts, and a stored one last of all. Raises StoreError, as reading it does."""
    others = {name: job for name, job in {job.id: job for job in in_memory}.items() if query.matches(job)}
    places: list[JobCursor] = []
    if open_store:
        with contextlib.closing(open_store()) as store:
            places = store.ended_job_places(query._replace(limit=query.limit + 1))
    for place in places:
        others.pop(place.id, None)
    places = sorted([*places, *map(JobCursor.of, others.values())])
    chosen = places[-query.limit :]
    jobs = _in_batches([place.id for place in chosen], others, open_store, lambda store, ids: store.jobs_by_id(ids))
    return JobPage(jobs, chosen[0] if len(places) > query.limit else None)


def _in_batches(
    ids: Sequence[str],
    in_memory: Mapping[str, T],
    open_store: OpenStore | None,
    read: Callable[["Store", Sequence[str]], Mapping[str, T]],
) -> Iterator[T]:
    """The store is not held meanwhile, so a slow client delays no write. One that it has since aged out is left out."""
    for start in range(0, len(ids), _BATCH):
        batch = ids[start : start + _BATCH]
        found = {name: in_memory[name] for name in batch if name in in_memory}
        if open_store and (stored := [name for name in batch if name not in found]):
            with contextlib.closing(open_store()) as store:
                found |= read(store, stored)
        yield from (found[name] for name in batch if name in found)
