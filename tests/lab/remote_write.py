"""Sends samples of any time to a Prometheus that runs with `FLAG`, by remote write 1.0."""

import http.client
import struct
from collections.abc import Iterable, Mapping
from contextlib import closing

from tests.lab.servers import Prometheus
from tests.support.kubelet import varint

FLAG = "--web.enable-remote-write-receiver"


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint(len(data)) + data


def encoded_labels(name: str, labels: Mapping[str, str]) -> bytes:
    pairs = sorted({**labels, "__name__": name}.items())
    return b"".join(_field(1, _field(1, key.encode()) + _field(2, text.encode())) for key, text in pairs)


def encoded_samples(samples: Iterable[tuple[float, float]]) -> bytes:
    """Each is a time in seconds, and a value."""
    points = (b"\x09" + struct.pack("<d", value) + b"\x10" + varint(round(1000 * at)) for at, value in samples)
    return b"".join(_field(2, point) for point in points)


def write(prometheus: Prometheus, series: Iterable[bytes]) -> None:
    """Each series is its encoded labels, followed by its encoded samples."""
    if not (message := b"".join(_field(1, each) for each in series)):
        return
    as_one_snappy_literal = varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
    with closing(http.client.HTTPConnection(prometheus.address, timeout=180)) as connection:
        connection.request("POST", "/api/v1/write", as_one_snappy_literal)
        answer = connection.getresponse()
        reason = answer.read()
    assert answer.status == 204, reason
