"""
Sends points with the OpenTelemetry SDK's exporters.

The points are built here, because the SDK's instruments keep every attribute set for ever. Its data classes have no
flags, so end markers are set on the encoded request.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from exporter import __version__
from exporter.model import Kind, Series, otlp_name
from exporter.outputs.otlp.exporters import make_exporter
from exporter.outputs.otlp.settings import OtlpSettings
from exporter.outputs.prometheus import by_metric

REQUEST_BYTES = 1 << 20  # well below gRPC's 4 MiB, and small enough not to show in our memory
_NO_RECORDED_VALUE = 1
# These would make a free GPU look held by the exporter's own pod.
_OWN_POD = (
    *("k8s.pod.", "k8s.namespace.", "k8s.container.", "container."),
    *("k8s.daemonset.", "k8s.deployment.", "k8s.replicaset.", "k8s.statefulset.", "k8s.job."),
)
_CLUSTER = "cluster"  # the label by which the rules, the dashboards and `bill` tell clusters apart
_name = cache(otlp_name)


def _flag_endings(request: Any) -> Any:
    for metric in request.resource_metrics[0].scope_metrics[0].metrics:
        for point in getattr(metric, metric.WhichOneof("data")).data_points:
            if math.isnan(point.as_double):
                point.flags = _NO_RECORDED_VALUE
    return request


def _size(attributes: Iterable[tuple[str, str]]) -> int:
    return sum(len(key) + len(value.encode()) + 12 for key, value in attributes)


def _batches(points: dict[Series, float], common: dict[str, str]) -> Iterator[list[Series]]:
    batch: list[Series] = []
    size = 0
    least = 40 + _size(common.items())
    for series in points:
        batch.append(series)
        size += least + _size(series.labels)
        if size > REQUEST_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def sdk_resource(resource: dict[str, str]) -> Resource:
    """OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES override `resource`."""
    attributes = {**resource, **OTELResourceDetector().detect().attributes}
    return Resource({key: value for key, value in attributes.items() if not key.startswith(_OWN_POD)})


def _cluster_of(resource: Resource) -> dict[str, str]:
    """The attribute for each point, since most ways into Prometheus make no label of a resource's attributes."""
    name = resource.attributes.get(_CLUSTER) or resource.attributes.get("k8s.cluster.name")
    return {_CLUSTER: str(name)} if name else {}


class MetricSender:
    """Turns series into OTLP requests, and sends them."""

    def __init__(self, settings: OtlpSettings, resource: dict[str, str]) -> None:
        self._resource = sdk_resource(resource)
        self._cluster = _cluster_of(self._resource)
        self._scope = InstrumentationScope("sysman-exporter", __version__)
        self._exporter, self.delivery = make_exporter(settings, _flag_endings)
        self._moved_starts: WeakKeyDictionary[Series, float] = WeakKeyDictionary()

    def send(self, points: dict[Series, float], time: float) -> bool:
        """
        Whether all were delivered. A value that is not a number ends its series.

        A request that is refused for what it holds does not keep back the others.
        """
        is_whole = True
        for batch in _batches(points, self._cluster):
            if not self._send_batch(batch, points, time):
                is_whole = False
                if self.delivery.answer.can_retry:
                    break
        return is_whole

    def _send_batch(self, batch: list[Series], values: dict[Series, float], time: float) -> bool:
        return self.delivery.export(lambda: self._exporter.export(self._data(batch, values, time)))

    def _start(self, series: Series, time: float) -> int:
        """A sum can't start after its point. If the clock is set back that far, it gets a new start, and keeps it."""
        start = self._moved_starts.get(series, series.start)
        if start > time:
            start = self._moved_starts[series] = time
        return int(start * 1e9)

    def _data(self, batch: list[Series], values: dict[Series, float], time: float) -> sdk.MetricsData:
        now = int(time * 1e9)
        metrics = []
        for metric, members in by_metric(batch).items():
            summed = metric.kind is not Kind.GAUGE
            points = [
                sdk.NumberDataPoint(
                    {_name(key): text for key, text in one.labels} | self._cluster,
                    self._start(one, time) if summed else 0,
                    now,
                    float(values[one]),
                )
                for one in members
            ]
            data = (
                sdk.Sum(points, sdk.AggregationTemporality.CUMULATIVE, metric.counter) if summed else sdk.Gauge(points)
            )
            metrics.append(sdk.Metric(metric.name, metric.description, metric.unit, data))
        return sdk.MetricsData([sdk.ResourceMetrics(self._resource, [sdk.ScopeMetrics(self._scope, metrics, "")], "")])
