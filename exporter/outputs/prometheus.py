"""
A snapshot in Prometheus's formats.

prometheus-client writes each series. It is slow at that, so what it wrote before a series's
value is kept for as long as the series lives. A large node's text has tens of megabytes, so it is made in pieces,
and is held only compressed.
"""

import itertools
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from isal import isal_zlib
from prometheus_client import exposition, metrics_core
from prometheus_client.utils import floatToGoString

from exporter.model import Metric, Series, Snapshot, prometheus_name
from exporter.outputs.negotiation import FORMATS, choose_format

_PIECE = 2000  # strings that are made or joined at a time
_GZIP = 31  # for zlib's `wbits`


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

    def __init__(self, accept: str) -> None:
        self.content_type = exposition.choose_encoder(accept)[1]
        # Our names need no escaping, and Go's client leaves such names alone. Python's would double each underscore.
        self._encode: Callable[[Any], bytes] = exposition.choose_encoder(accept.replace("dots", "underscores"))[0]
        self.end = self._encode(Collector({})).decode()
        self._headers: dict[Metric, str] = {}

    def lines(self, members: list[Series]) -> list[str]:
        """Of one metric: its header's, and then one for each series, with the value 0.0."""
        return self._encode(Collector(dict.fromkeys(members, 0.0))).decode().removesuffix(self.end).split("\n")[:-1]

    def header(self, series: Series) -> str:
        if series.metric not in self._headers:
            self._headers[series.metric] = "\n".join(self.lines([series])[:-1])
        return self._headers[series.metric]


class Lines:
    """The series' lines, which are the same in every format."""

    def __init__(self) -> None:
        self._prefixes: dict[Series, str] = {}
        self._layout: list[Series] = []  # as the snapshot has them
        self._order: list[Series] = []  # as they are written
        self._values: list[float | None] = []
        self._parts: list[str] = []  # what precedes each value, and the value
        self._spans: list[tuple[Series, int, int]] = []  # each metric's first series, and where its parts are

    def text(self, values: Mapping[Series, float], format_: Format) -> Iterator[bytes]:
        if (layout := list(values)) != self._layout:
            self._lay_out(layout, format_)
        parts = self._parts
        before = self._values
        now = self._values = list(map(values.__getitem__, self._order))
        for changed in itertools.compress(itertools.count(), map(operator.ne, now, before)):
            parts[2 * changed + 1] = floatToGoString(now[changed])  # type: ignore[no-untyped-call]
        piece: list[str] = []
        for first, start, end in self._spans:
            piece.append(format_.header(first))
            for position in range(start, end, _PIECE):
                piece += parts[position : min(position + _PIECE, end)]
                if len(piece) >= _PIECE:
                    yield "".join(piece).encode()
                    piece = []
            piece.append("\n")
        yield "".join([*piece, format_.end]).encode()

    def _lay_out(self, layout: list[Series], format_: Format) -> None:
        known = self._prefixes
        for members in by_metric(series for series in layout if series not in known).values():
            for some in (members[start : start + _PIECE] for start in range(0, len(members), _PIECE)):
                for series, line in zip(some, format_.lines(some)[-len(some) :], strict=True):
                    known[series] = "\n" + line.removesuffix("0.0")
        self._prefixes = {series: known[series] for series in layout}
        self._layout = layout
        self._order = []
        self._parts = []
        self._spans = []
        for members in by_metric(layout).values():
            start = len(self._parts)
            for series in members:
                self._parts += (self._prefixes[series], "")
            self._spans.append((members[0], start, len(self._parts)))
            self._order += members
        self._values = [None] * len(layout)


class Renderer:
    """Renders each snapshot once for each format that is asked for."""

    def __init__(self) -> None:
        self._formats = {accept: Format(accept) for accept in FORMATS}
        self._lines = Lines()
        self._snapshot: Snapshot | None = None
        self._bodies: dict[Format, bytes] = {}
        self._lock = threading.Lock()

    def gzipped(self, snapshot: Snapshot, accept: str = "") -> tuple[str, bytes]:
        """The content type and the body."""
        format_ = self._formats[choose_format(accept)]
        with self._lock:
            if snapshot is not self._snapshot:
                self._snapshot = snapshot
                self._bodies = {}
            if format_ not in self._bodies:
                pieces = self._lines.text(snapshot.values, format_)
                packer = isal_zlib.compressobj(level=1, wbits=_GZIP)  # it takes a third of the time of zlib
                self._bodies[format_] = b"".join([*map(packer.compress, pieces), packer.flush()])
            return format_.content_type, self._bodies[format_]


def as_text(snapshot: Snapshot) -> bytes:
    """For a command that prints one snapshot."""
    return b"".join(Lines().text(snapshot.values, Format(FORMATS[0])))
