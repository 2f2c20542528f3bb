"""
A snapshot in Prometheus's formats.

prometheus-client writes each series. It is slow at that, so what it wrote before a series's
value is kept for as long as the series lives.
"""

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from exporter.lazy_import import not_yet
from exporter.model import Metric, Series, Snapshot, prometheus_name
from exporter.outputs.negotiation import choose_format, wants_gzip

_FOR_CLIENTS = ("mimetypes", "random", "calendar")  # of HTTP and mail, whose modules it brings
_UNUSED = (
    f"prometheus_client.{name}" for name in ("metrics", "gc_collector", "platform_collector", "process_collector")
)
with not_yet("ssl", "hashlib", "tempfile", "shutil", "gzip", "html", "wsgiref.simple_server", *_FOR_CLIENTS, *_UNUSED):
    from prometheus_client import exposition, metrics_core
    from prometheus_client.utils import floatToGoString

_MOST_FORMATS = 3  # clients choose them, so the cache is bounded


class Sample(NamedTuple):
    """A series under the names that Prometheus gives it."""

    name: str
    labels: dict[str, str]
    value: float


def sample(series: Series, value: float) -> Sample:
    return Sample(series.metric.prometheus, {prometheus_name(key): text for key, text in series.labels}, value)


def by_metric(all_series: Iterable[Series]) -> dict[Metric, list[Series]]:
    groups: dict[Metric, list[Series]] = {}
    for series in all_series:
        groups.setdefault(series.metric, []).append(series)
    return dict(sorted(groups.items(), key=lambda group: group[0].prometheus))


class Collector:
    """Values as prometheus-client wants them."""

    def __init__(self, values: Mapping[Series, float]) -> None:
        self._values = values

    def collect(self) -> Iterator[metrics_core.Metric]:
        for metric, members in by_metric(self._values).items():
            name = metric.prometheus.removesuffix("_total") if metric.counter else metric.prometheus
            family = metrics_core.Metric(name, metric.description, "counter" if metric.counter else "gauge")
            for series in members:
                family.add_sample(*sample(series, self._values[series]))
            yield family


class Format:
    """One content type."""

    def __init__(self, encode: Callable[[Any], bytes]) -> None:
        self._encode = encode
        self._end = encode(Collector({})).decode()
        self._headers: dict[Metric, str] = {}
        self._prefixes: dict[Series, str] = {}
        self._layout: list[Series] = []  # as the snapshot has them
        self._order: list[Series] = []  # as they are written
        self._values: list[float | None] = []
        self._parts = [self._end]  # what precedes each value, and the value
        self._snapshot: Snapshot | None = None
        self._bodies: dict[bool, bytes] = {}

    def body(self, snapshot: Snapshot, compressed: bool) -> bytes:
        if snapshot is not self._snapshot:
            self._snapshot = snapshot
            self._bodies = {}
        if compressed not in self._bodies:
            text = self._render(snapshot.values)
            self._bodies[compressed] = zlib.compress(text, level=1, wbits=31) if compressed else text
        return self._bodies[compressed]

    def _render(self, values: Mapping[Series, float]) -> bytes:
        if (layout := list(values)) != self._layout:
            self._lay_out(layout)
        parts = self._parts
        before = self._values
        self._values = [values[series] for series in self._order]
        for position, value in enumerate(self._values):
            if value != before[position]:
                parts[2 * position + 1] = floatToGoString(value)  # type: ignore[no-untyped-call]
        return "".join(parts).encode()

    def _lay_out(self, layout: list[Series]) -> None:
        known = self._prefixes
        self._learn([series for series in layout if series not in known])
        self._prefixes = {series: known[series] for series in layout}
        self._layout = layout
        self._order = []
        self._parts = []
        for metric, members in by_metric(layout).items():
            first = len(self._parts)
            for series in members:
                self._parts += (self._prefixes[series], "")
            self._parts[first] = ("\n" if first else "") + self._headers[metric] + self._parts[first]
            self._order += members
        self._parts.append(("\n" if layout else "") + self._end)
        self._values = [None] * len(layout)

    def _learn(self, new: list[Series]) -> None:
        for metric, members in by_metric(new).items():
            text = self._encode(Collector(dict.fromkeys(members, 0.0))).decode()
            lines = text.removesuffix(self._end).split("\n")[:-1]
            self._headers[metric] = "\n".join(lines[: -len(members)])
            for series, line in zip(members, lines[-len(members) :], strict=True):
                self._prefixes[series] = "\n" + line.removesuffix("0.0")


class Renderer:
    """Renders each snapshot once for each format that is asked for."""

    def __init__(self) -> None:
        self._formats: dict[str, Format] = {}
        self._lock = threading.Lock()

    def render(self, snapshot: Snapshot, accept: str = "", accept_encoding: str = "") -> tuple[dict[str, str], bytes]:
        """The headers and the body."""
        encode, content_type = exposition.choose_encoder(choose_format(accept))
        compressed = wants_gzip(accept_encoding)
        with self._lock:
            chosen = self._formats.pop(content_type, None) or Format(encode)
            self._formats[content_type] = chosen
            if len(self._formats) > _MOST_FORMATS:
                del self._formats[next(iter(self._formats))]
            body = chosen.body(snapshot, compressed)
        headers = {"Content-Type": content_type, "Vary": "Accept, Accept-Encoding"}
        return headers | ({"Content-Encoding": "gzip"} if compressed else {}), body
