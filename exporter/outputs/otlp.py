"""Pushes snapshots over OTLP, in a thread of its own. It keeps only the latest, so nothing queues."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from exporter.config.values import UsageError, nearest, quoted
from exporter.model import Labels, Metric, Series, Snapshot

log = logging.getLogger(__name__)

ENDED = float("nan")  # stands for the flag NO_RECORDED_VALUE until the point is encoded
_PROTOCOLS = ("http/protobuf", "grpc")
_MARKER_SECONDS = 600.0  # backends have forgotten a series by then, so it needs no end marker


class OtlpSettings(NamedTuple):
    protocol: str
    interval: float


def otlp_settings(environment: Mapping[str, str]) -> OtlpSettings | None:
    """None if OTLP is off. The SDK's exporters read the other standard variables. Raises UsageError."""

    def variable(suffix: str) -> tuple[str, str]:
        names = (f"OTEL_EXPORTER_OTLP_METRICS_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}")
        return next(
            ((name, environment[name].strip()) for name in names if environment.get(name, "").strip()), ("", "")
        )

    name, endpoint = variable("ENDPOINT")
    disabled = (
        environment.get("OTEL_SDK_DISABLED", "").lower() == "true" or environment.get("OTEL_METRICS_EXPORTER") == "none"
    )
    if not endpoint or disabled:
        return None
    protocol_name, protocol = variable("PROTOCOL")
    if (protocol := protocol.lower() or _PROTOCOLS[0]) not in _PROTOCOLS:
        raise UsageError(f"{protocol_name}: {quoted(protocol)} is not supported{nearest(protocol, _PROTOCOLS)}")
    if protocol != "grpc" and not endpoint.startswith(("http://", "https://")):
        raise UsageError(f"{name}: expected a URL that starts with http:// or https://")
    name, compression = variable("COMPRESSION")
    if compression.lower() not in ("", "none", "gzip", "deflate"):
        raise UsageError(f"{name}: expected gzip or none")
    for name, path in map(variable, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")):
        if path and not os.access(path, os.R_OK):
            raise UsageError(f"{name}: {path} can't be read")
    if variable("TEMPORALITY_PREFERENCE")[1].lower() not in ("", "cumulative"):
        log.warning("sums are always cumulative, whatever OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE asks for")
    milliseconds = environment.get("OTEL_METRIC_EXPORT_INTERVAL", "").strip() or "60000"
    if not (milliseconds.isdecimal() and len(milliseconds) < 10 and int(milliseconds) >= 100):
        raise UsageError(f"OTEL_METRIC_EXPORT_INTERVAL: {quoted(milliseconds)} is not 100 or more milliseconds")
    return OtlpSettings(protocol, int(milliseconds) / 1000)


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
        self._open = ended | live
        return {series: ENDED for series, _ in ended.values()} | dict(snapshot.values)

    def delivered(self, snapshot: Snapshot) -> None:
        self._open = {key: was for key, was in self._open.items() if was[0] in snapshot.values}


class Pusher:
    def __init__(self, settings: OtlpSettings, resource: dict[str, str], latest: Callable[[], Snapshot]) -> None:
        self._settings, self._resource, self._latest = settings, resource, latest
        self.up: bool | None = None
        self._endings = Endings()
        self._sent: Snapshot | None = None
        self._last: Snapshot | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, ready: threading.Event) -> None:
        self._thread = threading.Thread(target=self._run, args=(ready,), name="otlp", daemon=True)
        self._thread.start()

    def _run(self, ready: threading.Event) -> None:
        ready.wait()  # the imports would delay the first samples
        from exporter.outputs.otlp_sdk import Sender

        try:
            send = Sender(self._settings.protocol, self._resource).send
        except Exception:
            log.exception("the OTEL_* variables can't be used")
            self.up = False
            return
        due = time.monotonic()
        while not self._stopping.wait(max(due - time.monotonic(), 0)):
            due = max(due + self._settings.interval, time.monotonic())
            self._export(self._latest(), send)
        if self._last:
            self._export(self._last, send)
            # Every series ends with the process, and the next one can't know which were open.
            if self.up:
                self._export(self._last._replace(time=max(time.time(), self._last.time + 0.002), values={}), send)

    def _export(self, snapshot: Snapshot, send: Callable[[dict[Series, float], float], bool]) -> None:
        if snapshot is not self._sent:
            self.up = send(self._endings.points(snapshot), snapshot.time)
            if self.up:
                self._sent = snapshot
                self._endings.delivered(snapshot)

    def stop(self, last: Snapshot, patience: float) -> None:
        self._last = last
        self._stopping.set()
        if self._thread:
            self._thread.join(patience)
