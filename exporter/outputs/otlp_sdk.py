"""
Sends points with the OpenTelemetry SDK's exporters.

The points are built here, because the SDK's instruments keep every attribute set for ever. Its data classes have no
flags, so end markers are set on the encoded request, through methods that are not public: hence the narrow bounds on
its version.
"""

import logging
import math
from collections.abc import Iterator
from typing import Any

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from exporter import __version__
from exporter.model import Kind, Series
from exporter.outputs.prometheus import by_metric

log = logging.getLogger(__name__)

REQUEST_BYTES = 1 << 20  # well below gRPC's 4 MiB, and small enough not to show in our memory
_NO_RECORDED_VALUE = 1
# These would make a free GPU look held by the exporter's own pod.
_OWN_POD = (
    *("k8s.pod.", "k8s.namespace.", "k8s.container.", "container."),
    *("k8s.daemonset.", "k8s.deployment.", "k8s.replicaset.", "k8s.statefulset.", "k8s.job."),
)


def _flag_endings(request: Any) -> Any:
    for metric in request.resource_metrics[0].scope_metrics[0].metrics:
        for point in getattr(metric, metric.WhichOneof("data")).data_points:
            if math.isnan(point.as_double):
                point.flags = _NO_RECORDED_VALUE
    return request


def _exporter(protocol: str) -> sdk.MetricExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        # Its own filter takes every failure for the same one. Ours tells them apart, and counts them.
        logging.getLogger("opentelemetry.exporter.otlp.proto.grpc.exporter").filters.clear()

        class GrpcExporter(over_grpc.OTLPMetricExporter):
            """The SDK's exporter, with end markers."""

            def _translate_data(self, data: Any) -> Any:
                return _flag_endings(super()._translate_data(data))

        return GrpcExporter()

    from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

    class HttpExporter(over_http.OTLPMetricExporter):
        """The SDK's exporter, with end markers."""

        def _export_batch(self, export_request: Any) -> Any:
            return super()._export_batch(_flag_endings(export_request))

    return HttpExporter()


def _batches(points: dict[Series, float]) -> Iterator[list[Series]]:
    batch: list[Series] = []
    size = 0
    for series in points:
        batch.append(series)
        size += 40 + sum(len(key) + len(value.encode()) + 12 for key, value in series.labels)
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


class Sender:
    """Turns series into OTLP requests, and sends them."""

    def __init__(self, protocol: str, resource: dict[str, str]) -> None:
        self._resource = sdk_resource(resource)
        self._scope = InstrumentationScope("sysman-exporter", __version__)
        self._exporter = _exporter(protocol)

    def send(self, points: dict[Series, float], time: float) -> bool:
        """A value that is not a number ends its series."""
        try:
            results = (self._exporter.export(self._data(batch, points, time)) for batch in _batches(points))
            return all(result is sdk.MetricExportResult.SUCCESS for result in results)
        except Exception as error:
            log.warning("the OTLP export failed: %s", type(error).__name__)
            return False

    def _data(self, batch: list[Series], values: dict[Series, float], time: float) -> sdk.MetricsData:
        now = int(time * 1e9)
        metrics = []
        for metric, members in by_metric(batch).items():
            summed = metric.kind is not Kind.GAUGE
            points = [
                sdk.NumberDataPoint(dict(one.labels), min(int(one.start * 1e9), now) * summed, now, float(values[one]))
                for one in members
            ]
            data = (
                sdk.Sum(points, sdk.AggregationTemporality.CUMULATIVE, metric.counter) if summed else sdk.Gauge(points)
            )
            metrics.append(sdk.Metric(metric.name, metric.description, metric.unit, data))
        return sdk.MetricsData([sdk.ResourceMetrics(self._resource, [sdk.ScopeMetrics(self._scope, metrics, "")], "")])
