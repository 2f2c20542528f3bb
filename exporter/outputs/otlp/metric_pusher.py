"""Pushes snapshots over OTLP, in a thread of its own. It keeps only the latest, so nothing queues."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from exporter.model import Labels, Metric, Series, Snapshot
from exporter.outputs.new_counters import newest_series, with_zeros
from exporter.outputs.otlp.settings import OtlpSettings
from exporter.sampling.snapshots import Snapshots

if TYPE_CHECKING:
    from exporter.outputs.otlp.metric_sender import MetricSender

log = logging.getLogger(__name__)

ENDED = float("nan")  # stands for the flag NO_RECORDED_VALUE until the point is encoded
_MARKER_SECONDS = 600.0  # backends have forgotten a series by then, so it needs no end marker
_MOST_MARKERS = 50_000  # that wait; a series without one goes stale in the backend by itself


class Endings:
    """Remembers which series a backend may take for alive. Without an end marker it would for minutes."""

    def __init__(self) -> None:
        self._open: dict[tuple[Metric, Labels], tuple[Series, float]] = {}

    def points(self, snapshot: Snapshot) -> dict[Series, float]:
        """The snapshot's values, and ENDED for what it no longer has."""
        live = {(series.metric, series.labels): (series, snapshot.time) for series in snapshot.values}
        ended = {
            key: was for key, was in self._open.items() if key not in live and snapshot.time - was[1] < _MARKER_SECONDS
        }
        ended = dict(list(ended.items())[-_MOST_MARKERS:])
        self._open = ended | live
        return {series: ENDED for series, _ in ended.values()} | dict(snapshot.values)

    def delivered(self, snapshot: Snapshot) -> None:
        self._open = {key: was for key, was in self._open.items() if was[0] in snapshot.values}


def _a_moment_later(snapshot: Snapshot) -> Snapshot:
    return snapshot._replace(time=max(time.time(), snapshot.time + 0.002))


class MetricPusher:
    """The service that exports the latest snapshot once an interval. When it stops, it ends every series."""

    def __init__(self, settings: OtlpSettings, resource: Callable[[], dict[str, str]], snapshots: Snapshots) -> None:
        self._settings = settings
        self._resource = resource
        self._snapshots = snapshots
        self.up: bool | None = None
        self._endings = Endings()
        self._sent: Snapshot | None = None  # the last that was delivered, or refused for good
        self._newest_sent = 0  # the number of a series
        self._has_held_back = False  # the values of new counters, in that export
        self._fresh_at: dict[Series, float] = {}  # when each stale series was last sent under a snapshot's time
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="otlp", daemon=True)

    def start(self) -> None:
        if self._settings.problem:
            log.error("no OTLP metrics are sent: %s", self._settings.problem)
            self.up = False
            return
        self._thread.start()

    def _run(self) -> None:
        self._snapshots.ready.wait()  # the imports would delay the first samples
        from exporter.outputs.otlp.metric_sender import MetricSender

        try:
            sender = MetricSender(self._settings, self._resource())
        except Exception:
            log.exception("the OTEL_* variables can't be used")
            self.up = False
            return
        due = time.monotonic()
        while not self._stopping.wait(max(due - time.monotonic(), 0)):
            due = max(due + self._settings.interval, time.monotonic())
            self._export(self._snapshots.latest(), sender)
            due = max(due, sender.delivery.paused_until)
        last = self._snapshots.current
        self._export(last, sender)
        if self._sent is last and self._has_held_back:
            self._export(last := _a_moment_later(last), sender)
        if self._sent is last:  # every series ends with the process, and the next one can't know which were open
            self._export(_a_moment_later(last)._replace(values={}, stale={}), sender)

    def _export(self, snapshot: Snapshot, sender: "MetricSender") -> None:
        if snapshot is self._sent:
            return
        is_whole = True
        shown = with_zeros(snapshot, self._newest_sent)
        for taken, points in self._by_time(shown).items():
            if not sender.send(points, taken):
                is_whole = self.up = False
                if sender.delivery.answer.can_retry:
                    return
        self._sent = snapshot
        self._has_held_back = shown is not snapshot
        self._newest_sent = max(self._newest_sent, newest_series(snapshot))
        if is_whole:
            if self.up is False:
                log.info("the OTLP endpoint takes exports again")
            self.up = True
            self._endings.delivered(snapshot)

    def _by_time(self, snapshot: Snapshot) -> dict[float, dict[Series, float]]:
        """A slow GPU's readings go under their own time. Backends refuse any that is not newer than the last one."""
        points = self._endings.points(snapshot)
        groups = {snapshot.time: points}
        if self._sent and snapshot.time < self._sent.time:  # the clock was set back
            self._sent = None
            self._fresh_at = {}
        sent = self._sent
        for series, taken in snapshot.stale.items():
            value = points.pop(series)
            if taken > snapshot.time:  # it was read before the clock was set back
                continue
            last = min(sent.stale.get(series, sent.time), sent.time) if sent else 0.0
            if taken > max(last, self._fresh_at.get(series, 0.0)):
                groups.setdefault(taken, {})[series] = value
        if sent:
            self._fresh_at = {
                series: self._fresh_at.get(series, 0.0) if series in sent.stale else sent.time
                for series in snapshot.stale
            }
        return groups

    def stop(self, deadline: float) -> None:
        self._stopping.set()
        if self._thread.is_alive() and self._snapshots.ready.is_set():
            self._thread.join(max(deadline - time.monotonic(), 0))
