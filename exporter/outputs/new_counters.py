"""
Shows each new counter at 0 once to each reader.

`rate` and `increase` take a series's first sample for its start, so they would miss all that it had counted by then.
"""

import threading
from operator import attrgetter
from typing import NamedTuple

from exporter.model import Series, Snapshot

_MOST_READERS = 64
_FORGOTTEN_SECONDS = 300.0
_YOUNG_SECONDS = 100.0  # enough for a reader that comes once a minute


def newest_series(snapshot: Snapshot) -> int:
    return max(map(attrgetter("number"), snapshot.values), default=0)


def _needs_zero(series: Series, time: float) -> bool:
    """What an older one has gathered of time or energy would make a rate that never was. No event may be missed."""
    return series.metric.counter and (series.metric.counts_events or time - series.start < _YOUNG_SECONDS)


def with_zeros(snapshot: Snapshot, newest_seen: int) -> Snapshot:
    """The same object if no later counter has risen."""
    values = snapshot.values
    new = (series for series in values if series.number > newest_seen and values[series])
    zeros = {series: 0.0 for series in new if _needs_zero(series, snapshot.time)}
    return snapshot._replace(values={**values, **zeros}) if zeros else snapshot


class _Visit(NamedTuple):
    moment: float
    newest_seen: int


class Readers:
    """Remembers what each reader of /metrics has seen. Any thread may use it."""

    def __init__(self, now: float) -> None:
        self._started = now
        self._lock = threading.Lock()
        self._visits: dict[int, _Visit] = {}

    def shown_to(self, reader: int, snapshot: Snapshot, now: float, *, is_scraper: bool) -> Snapshot:
        """
        A reader that has not been here lately gets the true values: it may have seen them from another address, and
        a 0 would have them counted again. Only in the exporter's first minutes is all of it new to a scraper.
        """
        if not reader:
            return snapshot
        newest = newest_series(snapshot)
        with self._lock:
            first = _Visit(self._started, 0) if is_scraper else None
            last = self._visits.pop(reader, first)
            self._visits[reader] = _Visit(now, max(newest, last.newest_seen if last else 0))
            if len(self._visits) > _MOST_READERS:
                del self._visits[next(iter(self._visits))]
                self._started = -_FORGOTTEN_SECONDS  # that reader must not pass for new
        is_behind = last and now - last.moment < _FORGOTTEN_SECONDS and newest > last.newest_seen
        return with_zeros(snapshot, last.newest_seen) if last and is_behind else snapshot
