"""The call through which the SDK's exporters speak OTLP over gRPC. It reads the answers, which they throw away."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo

from exporter.http_client import LONGEST_PAUSE
from exporter.outputs.otlp.delivery import Answer, Delivery, answer_of
from exporter.outputs.otlp.settings import OtlpSettings

_RETRYABLE = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")


class Stub:
    """Stands in for a service's stub, and tells a delivery of each try."""

    def __init__(self, export: Callable[..., Any], headers: dict[str, str], delivery: Delivery) -> None:
        self._metadata = tuple(headers.items())
        self._export = export
        self._delivery = delivery

    def Export(self, **options: Any) -> None:
        delivery = self._delivery
        try:
            response = self._export(**options | {"metadata": self._metadata, "timeout": delivery.begin_try()})
        except grpc.RpcError as error:
            is_late = error.code() is grpc.StatusCode.DEADLINE_EXCEEDED and error.details() == "Deadline Exceeded"
            delivery.end_try(delivery.timed_out() if is_late else _refusal(error))
            raise
        delivery.end_try(answer_of(response))


def _refusal(error: Any) -> Answer:
    code = error.code().name
    reason = ": ".join(filter(None, (code, error.details())))
    pause = _pause(dict(error.trailing_metadata() or ()))
    if code in _RETRYABLE or (code == "RESOURCE_EXHAUSTED" and pause is not None):
        return Answer(False, reason, can_retry=True, pause=min(max(pause or 0.0, 0.0), LONGEST_PAUSE))
    return Answer(False, reason)


def _pause(trailers: dict[str, bytes]) -> float | None:
    """The delay of a RetryInfo. Go's servers put it into the status's details, where the SDK does not look."""
    from google.rpc.status_pb2 import Status

    with contextlib.suppress(DecodeError):
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        packed = (detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR))
        if (found := next(packed, trailers.get("google.rpc.retryinfo-bin"))) is not None:
            return float(RetryInfo.FromString(found).retry_delay.ToNanoseconds() / 1e9)
    return None


def credentials(settings: OtlpSettings) -> grpc.ChannelCredentials:
    chain = settings.client_certificate
    files = (settings.certificate, chain and (settings.client_key or chain), chain)  # one file may hold both
    return grpc.ssl_channel_credentials(*(Path(path).read_bytes() if path else None for path in files))
