"""Pushes snapshots over OTLP, in a thread of its own. It keeps only the latest, so nothing queues."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from exporter.model import Labels, Metric, Series, Snapshot
from exporter.outputs.otlp_settings import OtlpSettings
from exporter.sampling.loop import Loop

if TYPE_CHECKING:
    from exporter.outputs.otlp_sdk import Sender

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


class Pusher:
    """Exports the latest snapshot once an export interval."""

    def __init__(self, settings: OtlpSettings, resource: dict[str, str], latest: Callable[[], Snapshot]) -> None:
        self._settings = settings
        self._resource = resource
        self._latest = latest
        self.up: bool | None = None
        self._endings = Endings()
        self._sent: Snapshot | None = None  # the last that was delivered, or refused for good
        self._fresh_at: dict[Series, float] = {}  # when each stale series was last sent under a snapshot's time
        self._last: Snapshot | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, ready: threading.Event) -> None:
        if self._settings.problem:
            log.error("no OTLP metrics are sent: %s", self._settings.problem)
            self.up = False
            return
        self._settings.hand_to_sdk()
        self._thread = threading.Thread(target=self._run, args=(ready,), name="otlp", daemon=True)
        self._thread.start()

    def _run(self, ready: threading.Event) -> None:
        ready.wait()  # the imports would delay the first samples
        from exporter.outputs.otlp_sdk import Sender

        try:
            sender = Sender(self._settings.protocol, self._resource)
        except Exception:
            log.exception("the OTEL_* variables can't be used")
            self.up = False
            return
        due = time.monotonic()
        while not self._stopping.wait(max(due - time.monotonic(), 0)):
            due = max(due + self._settings.interval, time.monotonic())
            self._export(self._latest(), sender)
            due = max(due, sender.delivery.paused_until)
        if self._last:
            self._export(self._last, sender)
            # Every series ends with the process, and the next one can't know which were open.
            if self._sent is self._last:
                end = max(time.time(), self._last.time + 0.002)
                self._export(self._last._replace(time=end, values={}, stale={}), sender)

    def _export(self, snapshot: Snapshot, sender: "Sender") -> None:
        if snapshot is self._sent:
            return
        is_whole = True
        for taken, points in self._by_time(snapshot).items():
            if not sender.send(points, taken):
                is_whole = self.up = False
                if sender.delivery.answer.can_retry:
                    return
        self._sent = snapshot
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

    def stop(self, last: Snapshot, patience: float) -> None:
        self._last = last
        self._stopping.set()
        if self._thread:
            self._thread.join(patience)


class OtlpOutput:
    """The service that pushes a loop's snapshots. When it stops, it sends the last one and ends every series."""

    def __init__(self, settings: OtlpSettings, resource: dict[str, str], loop: Loop) -> None:
        self.pusher = Pusher(settings, resource, loop.latest)
        self._loop = loop

    def start(self) -> None:
        self.pusher.start(self._loop.ready)

    def stop(self, deadline: float) -> None:
        if self._loop.ready.is_set():
            self.pusher.stop(self._loop.snapshot, max(deadline - time.monotonic(), 0))
