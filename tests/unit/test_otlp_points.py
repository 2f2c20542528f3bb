"""The OTEL_* variables, end markers, and the splitting of requests."""

import math
import os
import re
from unittest import mock

import pytest

from exporter.config.values import UsageError
from exporter.model import Kind, Metric, Series, Snapshot
from exporter.outputs.otlp import Endings
from exporter.outputs.otlp_sdk import Sender
from exporter.outputs.otlp_settings import otlp_settings
from tests.support.certificates import Authority
from tests.support.otlp import PROTOCOLS, Receiver

POWER = Metric("hw.power", "W", Kind.GAUGE, "Power.")
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


def power(pod):
    return Series(POWER, (("k8s.pod.name", pod),), 0.0)


def send(variables, points):
    with mock.patch.dict(os.environ, variables):
        settings = otlp_settings(variables)
        settings.hand_to_sdk()
        return Sender(settings.protocol, {}).send(points, 1000.0)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": " "},
        ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"},
        ENDPOINT | {"OTEL_METRICS_EXPORTER": "none"},
    ],
)
def test_off(variables):
    assert otlp_settings(variables) is None


def test_the_standard_defaults():
    assert otlp_settings(ENDPOINT)[:2] == ("http/protobuf", 60)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http", "did you mean http/protobuf?"),
        ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/json", "not supported"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", "expected a URL"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://user:hunter2@collector:port", "expected a URL"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd", "not supported"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Authorization: Bearer hunter2==", "header 2 is not name=value"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "key=hunter2%0Amore", "header 1 is not name=value"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "-----BEGIN hunter2", "a file that can be read"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10", "milliseconds"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "15s", "milliseconds"),
    ],
)
def test_a_bad_variable_is_named_and_no_secret_is(name, text, message):
    with pytest.raises(UsageError, match=f"^{name}: .*{re.escape(message)}") as refusal:
        otlp_settings(ENDPOINT | {name: text})
    assert "hunter2" not in str(refusal.value)


def test_an_end_marker_is_owed_until_it_is_delivered():
    endings, old, new = Endings(), power("old"), power("new")
    endings.points(Snapshot(0, "node", {old: 1.0}))
    for time in (60, 120):
        snapshot = Snapshot(time, "node", {new: 2.0})
        points = endings.points(snapshot)
        assert math.isnan(points[old])
        assert points[new] == 2
    endings.delivered(snapshot)
    assert endings.points(Snapshot(180, "node", {new: 2.0})) == {new: 2}


def test_a_series_that_is_back_gets_no_end_marker():
    endings, again = Endings(), power("same")
    endings.points(Snapshot(0, "node", {power("same"): 1.0}))
    endings.points(Snapshot(1, "node", {}))
    assert endings.points(Snapshot(2, "node", {again: 2.0})) == {again: 2}


def test_end_markers_do_not_pile_up_while_the_endpoint_is_down():
    endings = Endings()
    counts = [len(endings.points(Snapshot(60 * n, "node", {power(f"pod-{n}"): 1.0}))) for n in range(100)]
    assert max(counts) == 10


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_requests_stay_below_4_mib_and_lose_nothing(protocol):
    points = {power(f"{number:05}" + "é" * 500): float(number) for number in range(5000)}
    with Receiver(protocol) as receiver:
        assert send(receiver.env, points)
    assert sum(request.size for request in receiver.requests) > 4 << 20
    assert max(request.size for request in receiver.requests) < 4 << 20
    assert sorted(point.value for point in receiver.points()) == list(range(5000))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("compression", ["", "none", "GZIP"])
def test_compression(protocol, compression):
    with Receiver(protocol) as receiver:
        assert send(receiver.env | {"OTEL_EXPORTER_OTLP_COMPRESSION": compression}, {power("a"): 1.0})
    if protocol != "grpc":  # which hides it
        assert (receiver.requests[0].headers.get("content-encoding") == "gzip") == (compression == "GZIP")


def test_the_metrics_twins_win_and_that_endpoint_is_taken_as_it_is():
    with Receiver("http/protobuf") as receiver:
        twins = {
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f" {receiver.env['OTEL_EXPORTER_OTLP_ENDPOINT']}/ingest\n",
            "OTEL_EXPORTER_OTLP_METRICS_HEADERS": "tenant=b",
            "OTEL_EXPORTER_OTLP_HEADERS": "tenant=a",
        }
        assert send(receiver.env, {power("a"): 1.0})
        assert send(receiver.env | twins, {power("a"): 1.0})
    assert [(one.path, one.headers.get("tenant")) for one in receiver.requests] == [
        ("/v1/metrics", None),
        ("/ingest", "b"),
    ]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_tls_with_a_client_certificate(protocol, tmp_path):
    authority = Authority(tmp_path)
    client = authority.issue("client")
    variables = {
        "REQUESTS_CA_BUNDLE": str(Authority(tmp_path, "other").certificate),
        "OTEL_EXPORTER_OTLP_METRICS_CERTIFICATE": str(authority.certificate),
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": str(client.certificate),
        "OTEL_EXPORTER_OTLP_CLIENT_KEY": str(client.key),
    }
    with Receiver(protocol, authority.issue("server"), authority.certificate) as receiver:
        assert not send(receiver.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "300"}, {power("untrusted"): 1.0})
        assert send(receiver.env | variables, {power("a"): 2.0})
    assert [point.value for point in receiver.points()] == [2]


def test_events_go_only_when_asked_and_neither_signal_gets_the_other_s_headers(monkeypatch):
    given = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_EXPORTER_OTLP_METRICS_HEADERS": "key=metrics"}
    assert otlp_settings(given, "LOGS") is None
    given |= {"OTEL_LOGS_EXPORTER": "console, OTLP"}
    monkeypatch.setattr(os, "environ", dict(given))
    for signal in ("METRICS", "LOGS"):
        otlp_settings(given, signal).hand_to_sdk()
    headers = {name: text for name, text in os.environ.items() if name.endswith("HEADERS")}
    assert headers == {"OTEL_EXPORTER_OTLP_METRICS_HEADERS": "key=metrics"}
