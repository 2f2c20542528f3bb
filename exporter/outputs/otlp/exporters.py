"""
Makes the OpenTelemetry SDK's exporters from our settings.

This is the only file that uses what is not public in the SDK, hence the narrow bounds on its version. It has no public
way to set a point's flags, or to see a gRPC answer.

Where an argument is empty, the SDK looks at the variables by itself, and could find one that `settings` has refused.
So our session and our stub have the last word on headers and certificates.
"""

import logging
from collections.abc import Callable
from importlib import import_module
from typing import Any

from exporter.outputs.otlp.delivery import Delivery
from exporter.outputs.otlp.settings import OtlpSettings

_SDK = "opentelemetry.exporter.otlp.proto"
_EXPORTERS = {"METRICS": ("metric_exporter", "OTLPMetricExporter"), "LOGS": ("log_exporter", "OTLPLogExporter")}

Amend = Callable[[Any], Any]


def make_exporter(settings: OtlpSettings, amend: Amend = lambda request: request) -> tuple[Any, Delivery]:
    """An exporter, and the delivery that follows its tries. `amend` may change each encoded request of metrics."""
    # We tell of each failure and each bad variable ourselves, and the SDK would quote a header that it can't parse.
    for logger in ("opentelemetry.exporter", "opentelemetry.util.re"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    delivery = Delivery(settings.signal, settings.timeout)
    module, name = _EXPORTERS[settings.signal]
    base = getattr(import_module(f"{_SDK}.{settings.protocol.partition('/')[0]}.{module}"), name)
    return (_over_grpc if settings.protocol == "grpc" else _over_http)(base, settings, delivery, amend), delivery


def _over_http(base: Any, settings: OtlpSettings, delivery: Delivery, amend: Amend) -> Any:
    from opentelemetry.exporter.otlp.proto.http import Compression

    from exporter.outputs.otlp.over_http import Session

    class HttpExporter(base):  # type: ignore[misc]
        def _export_batch(self, export_request: Any) -> Any:
            return super()._export_batch(amend(export_request))

    signal = settings.signal.lower()
    service = import_module(f"opentelemetry.proto.collector.{signal}.v1.{signal}_service_pb2")
    return HttpExporter(
        endpoint=settings.endpoint,
        timeout=settings.timeout,
        compression=Compression.Gzip if settings.gzip else Compression.NoCompression,
        session=Session(settings, delivery, getattr(service, f"Export{signal.title()}ServiceResponse")),
    )


def _over_grpc(base: Any, settings: OtlpSettings, delivery: Delivery, amend: Amend) -> Any:
    from grpc import Compression

    from exporter.outputs.otlp.over_grpc import Stub, credentials

    class GrpcExporter(base):  # type: ignore[misc]
        _client: Any

        def _translate_data(self, data: Any) -> Any:
            return amend(super()._translate_data(data))

        def _initialize_channel_and_stub(self) -> None:
            super()._initialize_channel_and_stub()
            self._client = Stub(self._client.Export, settings.headers, delivery)

    return GrpcExporter(
        endpoint=settings.endpoint,
        insecure=settings.is_insecure,
        credentials=credentials(settings),
        timeout=settings.timeout,
        compression=Compression.Gzip if settings.gzip else Compression.NoCompression,
    )
