"""End markers, start times, names, and how requests are split and sent."""

import math
import os
import threading
from time import monotonic
from types import SimpleNamespace
from unittest import mock

import pytest

from exporter.kubernetes.pods import read_pod
from exporter.model import Kind, Metric, Series, Snapshot, prometheus_name
from exporter.outputs.otlp.metric_pusher import Endings, MetricPusher
from exporter.outputs.otlp.metric_sender import MetricSender
from exporter.outputs.otlp.settings import otlp_settings
from tests.support.apiserver import pod as manifest
from tests.support.certificates import Authority
from tests.support.exporter import eventually
from tests.support.otlp import PROTOCOLS, Receiver

POWER = Metric("hw.power", "W", Kind.GAUGE, "Power.")
ENERGY = Metric("hw.energy", "J", Kind.FLOW, "Energy.")


def power(pod):
    return Series(POWER, (("k8s.pod.name", pod),), 0.0)


def send(variables, points):
    with mock.patch.dict(os.environ, variables):
        before = dict(os.environ)
        is_sent = MetricSender(otlp_settings(variables, "METRICS"), {}).send(points, 1000.0)
        assert os.environ == before
        return is_sent


def pushed(snapshots):
    """The points that arrive when these are the latest, one after another."""
    with Receiver("http/protobuf") as receiver, mock.patch.dict(os.environ, receiver.env):
        waiting = list(snapshots)
        settings = otlp_settings(receiver.env, "METRICS")._replace(interval=0.01)
        (ready := threading.Event()).set()
        source = SimpleNamespace(
            ready=ready, current=snapshots[-1], latest=lambda: waiting.pop(0) if waiting else snapshots[-1]
        )
        pusher = MetricPusher(settings, dict, source)
        pusher.start()
        eventually(lambda: not waiting, pause=0.01)
        pusher.stop(monotonic() + 20)
    return [point for point in receiver.points() if not point.ended]


@pytest.mark.parametrize(
    ("resource", "added"),
    [
        ("", {}),
        ("k8s.cluster.name=", {}),
        ("k8s.cluster.name=east", {"cluster": "east"}),
        ("k8s.cluster.name=arn:aws:eks:1,cluster=east", {"cluster": "east"}),
    ],
)
def test_each_point_names_the_resource_s_cluster(resource, added):
    with Receiver("http/protobuf") as receiver:
        assert send(receiver.env | {"OTEL_RESOURCE_ATTRIBUTES": resource}, {power("a"): 1.0, power("b"): math.nan})
    assert [point.labels for point in receiver.points()] == [{"k8s.pod.name": pod} | added for pod in "ab"]


def test_a_clock_that_steps_back_an_hour_gives_one_new_start_time():
    energy = Series(ENERGY, (), 9000.0)
    times = (9060, 5520, 5580, 5640, 9300)  # the last has caught up with the first start
    points = pushed([Snapshot(time, "node", {energy: 1.0}) for time in times])
    assert [point.time / 1e9 for point in points] == list(times)
    assert [point.start / 1e9 for point in points] == [9000, 5520, 5520, 5520, 5520]


def test_a_slow_gpu_s_readings_go_on_after_the_clock_steps_back():
    slow = power("slow")
    times = [(9000, None), (9060, 9050), (5520, 9110), (5580, 5570), (5640, 5630)]
    points = pushed([Snapshot(time, "node", {slow: 1.0}, stale={slow: read} if read else {}) for time, read in times])
    assert [point.time / 1e9 for point in points] == [9000, 9050, 5570, 5630]


@pytest.mark.parametrize(
    ("keys", "sent", "scraped", "value"),
    [
        (["a--b"], "a-b", "a_b", "0"),
        (["x.io/a_-.b"], "x.io/a_b", "x_io_a_b", "0"),
        (["a--b", "a.b"], "a-b", "a_b", "0;1"),
        (["app.kubernetes.io/part-of"], "app.kubernetes.io/part-of", "app_kubernetes_io_part_of", "0"),
    ],
)
def test_a_pod_label_has_one_name_whether_a_receiver_merges_underscores_or_not(keys, sent, scraped, value):
    _, label = read_pod(manifest("ml", "a", labels={key: str(n) for n, key in enumerate(keys)}), keys).labels
    (point,) = pushed([Snapshot(1000, "node", {Series(POWER, (label,), 0.0): 1.0})])
    assert point.labels == {f"k8s.pod.label.{sent}": value}
    assert prometheus_name(label[0]) == f"k8s_pod_label_{scraped}"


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


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("kind", ["plain", "intermediate"])
def test_an_authority_that_go_s_clients_accept_is_trusted(protocol, kind, tmp_path):
    parent = Authority(tmp_path, "root") if kind == "intermediate" else None
    authority = Authority(tmp_path, plain=kind == "plain", parent=parent)
    with Receiver(protocol, authority.issue("server")) as receiver:
        trust = {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(authority.certificate)}
        assert send(receiver.env | trust, {power("a"): 1.0})


def test_a_certificate_for_another_name_is_refused_and_the_log_says_so(tmp_path, caplog):
    authority = Authority(tmp_path, plain=True)
    variables = {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(authority.certificate), "OTEL_EXPORTER_OTLP_TIMEOUT": "750"}
    with Receiver("http/protobuf", authority.issue("server", "DNS:other")) as receiver:
        assert not send(receiver.env | variables, {power("a"): 1.0})
    assert "its certificate is not trusted: IP address mismatch" in caplog.text


def test_events_go_only_when_asked_and_neither_signal_gets_the_other_s_headers():
    given = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_EXPORTER_OTLP_METRICS_HEADERS": "key=metrics"}
    assert otlp_settings(given, "LOGS") is None
    given |= {"OTEL_LOGS_EXPORTER": "console, OTLP"}
    assert [otlp_settings(given, signal).headers for signal in ("METRICS", "LOGS")] == [{"key": "metrics"}, {}]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_what_we_ignore_of_the_variables_the_sdk_neither_uses_nor_quotes(protocol, caplog):
    bad = {"HEADERS": "good=yes,Authorization: hunter2,bad=hunter2%0Amore", "COMPRESSION": "zstd", "TIMEOUT": "soon"}
    bad |= dict.fromkeys(("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"), "/missing")
    with Receiver(protocol) as receiver:
        assert send(receiver.env | {f"OTEL_EXPORTER_OTLP_{name}": text for name, text in bad.items()}, {power("a"): 1})
    headers = {name.lower(): text for name, text in receiver.requests[0].headers.items()}
    assert (headers["good"], "bad" in headers, "hunter2" in caplog.text) == ("yes", False, False)
