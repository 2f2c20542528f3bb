"""
Makes the OpenTelemetry SDK's exporters, which read the variables that `OtlpSettings.hand_to_sdk` has set.

This is the only file that uses what is not public in the SDK, hence the narrow bounds on its version. It has no public
way to set a point's flags, or to see a gRPC answer.
"""

import logging
import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from exporter.outputs.otlp_delivery import Delivery

_SDK = "opentelemetry.exporter.otlp.proto"
_EXPORTERS = {"METRICS": ("metric_exporter", "OTLPMetricExporter"), "LOGS": ("log_exporter", "OTLPLogExporter")}

Amend = Callable[[Any], Any]


def make_exporter(protocol: str, signal: str, amend: Amend = lambda request: request) -> tuple[Any, Delivery]:
    """An exporter, and the delivery that follows its tries. `amend` may change each encoded request of metrics."""
    delivery = Delivery(signal, float(os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_TIMEOUT", 10)))
    module, name = _EXPORTERS[signal]
    base = getattr(import_module(f"{_SDK}.{protocol.partition('/')[0]}.{module}"), name)
    exporter = (_over_grpc if protocol == "grpc" else _over_http)(base, signal, delivery, amend)
    for logger in (base.__module__, f"{_SDK}.grpc.exporter"):  # the delivery tells of each failure, with its reason
        logging.getLogger(logger).disabled = True
    return exporter, delivery


def _over_http(base: Any, signal: str, delivery: Delivery, amend: Amend) -> Any:
    from exporter.outputs.otlp_http import Session

    class HttpExporter(base):  # type: ignore[misc]
        def _export_batch(self, export_request: Any) -> Any:
            return super()._export_batch(amend(export_request))

    service = import_module(f"opentelemetry.proto.collector.{signal.lower()}.v1.{signal.lower()}_service_pb2")
    return HttpExporter(session=Session(delivery, getattr(service, f"Export{signal.title()}ServiceResponse")))


def _over_grpc(base: Any, signal: str, delivery: Delivery, amend: Amend) -> Any:
    from exporter.outputs.otlp_grpc import Stub, credentials

    class GrpcExporter(base):  # type: ignore[misc]
        _client: Any

        def _translate_data(self, data: Any) -> Any:
            return amend(super()._translate_data(data))

        def _initialize_channel_and_stub(self) -> None:
            super()._initialize_channel_and_stub()
            self._client = Stub(self._client.Export, delivery)

    return GrpcExporter(credentials=credentials(signal))
