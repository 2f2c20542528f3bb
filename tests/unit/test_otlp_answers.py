"""What becomes of metrics and of events under each kind of answer from an OTLP endpoint."""

import gzip
import os
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace
from unittest import mock

import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from exporter.events import EventKind, new_event
from exporter.model import Kind, Metric, Series, Snapshot
from exporter.outputs.otlp import event_pusher
from exporter.outputs.otlp.log_sender import LogSender
from exporter.outputs.otlp.metric_pusher import MetricPusher
from exporter.outputs.otlp.metric_sender import MetricSender
from exporter.outputs.otlp.settings import otlp_settings
from tests.support.exporter import environment, eventually
from tests.support.otlp import PROTOCOLS, Receiver, Reply

HTTP, GRPC = PROTOCOLS
SIGNALS = ("METRICS", "LOGS")
POWER = Metric("hw.power", "W", Kind.GAUGE, "Power.")
POINTS = {Series(POWER, (), 0.0): 1.0}
TEXT, JSON, HTML = ({"Content-Type": kind} for kind in ("text/plain", "application/json", "text/html; charset=utf-8"))


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ, environment(), clear=True):
        yield


@pytest.fixture
def receiver(protocol):
    with Receiver(protocol) as receiver:
        yield receiver


def settings_for(receiver, signal, **variables):
    for name in os.environ.keys() - environment().keys():  # what an earlier call has left
        del os.environ[name]
    os.environ.update(receiver.env, OTEL_LOGS_EXPORTER="otlp")
    os.environ.update({f"OTEL_EXPORTER_OTLP_{suffix}": text for suffix, text in variables.items()})
    return otlp_settings(os.environ, signal)


def event(text="a hang"):
    return new_event(1000.0, "0000:03:00.0", EventKind.HANG, text)


def sending(receiver, signal, **variables):
    """A function that sends one request, and tells whether it was delivered."""
    sender = (MetricSender if signal == "METRICS" else LogSender)(settings_for(receiver, signal, **variables), {})
    return lambda: sender.send(POINTS, 1000.0) if signal == "METRICS" else sender.send([event()])


def ready():
    (is_ready := threading.Event()).set()
    return is_ready


def partial(protocol, signal, rejected, message):
    if signal == "METRICS":
        response = ExportMetricsServiceResponse(partial_success={"rejected_data_points": rejected})
    else:
        response = ExportLogsServiceResponse(partial_success={"rejected_log_records": rejected})
    response.partial_success.error_message = message
    return Reply("OK" if protocol == GRPC else 200, response.SerializeToString())


def pause(protocol, seconds, code="RESOURCE_EXHAUSTED"):
    """Over gRPC it is a detail of the status, as in the specification's example."""
    if protocol == HTTP:
        return Reply(429, Status(message="slow down").SerializeToString(), {"Retry-After": seconds})
    status = Status()
    status.details.add().Pack(RetryInfo(retry_delay={"seconds": seconds}))
    return Reply(code, b"slow down", {"grpc-status-details-bin": status.SerializeToString()})


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize(
    ("protocol", "reply", "reason"),
    [
        (HTTP, Reply(302, headers={"Location": "/login?key=hunter2"}), "302 Found, and redirects are not followed"),
        (HTTP, Reply(308, headers={"Location": "/new"}), "redirects are not followed: /new"),
        (HTTP, Reply(400, Status(message="too many labels").SerializeToString()), "400 Bad Request: too many labels"),
        (HTTP, Reply(400, b"out of\norder\n", TEXT), "400 Bad Request: out of order"),
        (HTTP, Reply(401, b'{"error": "no key"}', JSON), "no key"),
        (HTTP, Reply(500, b"word " * 9999, TEXT | {"Retry-After": "30"}), "word ..."),
        (HTTP, Reply(200, b"<html>Sign in</html>", HTML), "200 OK, but not in OTLP (text/html)"),
        (HTTP, Reply(200, gzip.compress(bytes(5 << 20)), {"Content-Encoding": "gzip"}), "more than 4 MiB"),
        (GRPC, Reply("INVALID_ARGUMENT", b"too many labels"), "INVALID_ARGUMENT: too many labels"),
        (GRPC, Reply("RESOURCE_EXHAUSTED", b"too large"), "RESOURCE_EXHAUSTED: too large"),
    ],
    ids=lambda value: str(value.status) if isinstance(value, Reply) else None,
)
def test_a_refusal_is_logged_with_its_reason_and_not_retried(receiver, signal, reply, reason, caplog):
    receiver.replies = [reply]
    send = sending(receiver, signal)
    assert (send(), receiver.calls) == (False, 1)
    (line,) = caplog.messages
    assert line.startswith(f"OTLP {signal.lower()} were not delivered: ")
    assert reason in line
    assert "hunter2" not in line
    assert len(line) < 600
    assert send()


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_partial_success_is_no_delivery_unless_it_only_warns(receiver, protocol, signal, caplog):
    receiver.replies = [partial(protocol, signal, *each) for each in ((3, "too old"), (0, "nearly full"), (0, ""))]
    send = sending(receiver, signal)
    assert ([send(), send(), send()], receiver.calls) == ([False, True, True], 3)
    assert caplog.messages[0].endswith(f"3 of the {'data points' if signal == 'METRICS' else 'log records'}: too old")
    assert caplog.messages[1:] == [f"the OTLP endpoint took the {signal.lower()}, and warns: nearly full"]


@pytest.mark.parametrize("protocol", [HTTP])
def test_successes_as_other_servers_than_the_collector_word_them(receiver):
    rejection = b'{"partialSuccess": {"rejectedDataPoints": "1"}}'
    receiver.replies = [Reply(204), Reply(202, b"{}", JSON), Reply(200, rejection, JSON)]
    send = sending(receiver, "METRICS")
    assert [send(), send(), send()] == [True, True, False]


@pytest.mark.parametrize("protocol", [HTTP])
def test_a_request_that_is_refused_does_not_keep_back_the_rest_of_an_export(receiver, monkeypatch):
    monkeypatch.setattr("exporter.outputs.otlp.metric_sender.REQUEST_BYTES", 1)
    receiver.replies = [Reply(400)]
    assert not MetricSender(settings_for(receiver, "METRICS"), {}).send(
        {Series(POWER, (), 0.0): watts for watts in (1.0, 2.0, 3.0)}, 1000.0
    )
    assert [point.value for point in receiver.points()] == [2, 3]


@pytest.mark.parametrize("protocol", [HTTP])
@pytest.mark.parametrize(
    ("signal", "reply"),
    [
        ("METRICS", Reply(200, slow_from=17)),  # the headers, after a whole status line
        ("LOGS", Reply(200, b"\x0a\x00" * 40, slow_from=-80)),
        ("METRICS", Reply(200, b"\x0a\x00" * 40, {"Content-Length": None}, slow_from=-80)),
    ],
    ids=["headers", "body", "body without a length"],
)
def test_an_answer_that_comes_a_byte_at_a_time_times_out(receiver, signal, reply, caplog):
    receiver.replies = [reply]
    assert not sending(receiver, signal, TIMEOUT="300")()
    assert "timed out" in caplog.text
    assert receiver.played == []


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_is_sent_during_a_pause_that_outlasts_the_time_out(receiver, protocol, signal, monkeypatch, caplog):
    receiver.replies = [pause(protocol, 30, "UNAVAILABLE" if signal == "LOGS" else "RESOURCE_EXHAUSTED")]
    send, clock = sending(receiver, signal), time.monotonic
    assert not send()
    assert "slow down" in caplog.text
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 20)
    assert (send(), receiver.calls) == (False, 1)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 30)
    assert (send(), receiver.calls) == (True, 2)


@pytest.mark.parametrize("protocol", [HTTP])
@pytest.mark.parametrize(("header", "least", "most"), [(None, 500, 600), ("9" * 400, 3500, 3600)], ids=["date", "huge"])
def test_a_pause_may_be_a_date_and_lasts_an_hour_at_most(receiver, header, least, most, monkeypatch):
    receiver.replies = [Reply(503, headers={"Retry-After": header or formatdate(time.time() + 600, usegmt=True)})]
    send, clock = sending(receiver, "METRICS"), time.monotonic
    for later, is_delivered in ((0, False), (least, False), (most, True)):
        monkeypatch.setattr(time, "monotonic", lambda later=later: clock() + later)
        assert send() is is_delivered


@pytest.mark.parametrize("protocol", [GRPC])
def test_a_short_pause_is_waited_out_within_one_export(receiver):
    receiver.replies = [pause(GRPC, 2)]  # longer than the SDK's own first backoff
    assert sending(receiver, "METRICS")()
    refused, delivered = receiver.times
    assert delivered - refused >= 2


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_time_out_of_0_is_no_limit(receiver, signal):
    assert sending(receiver, signal, TIMEOUT="0")()


@pytest.mark.parametrize("protocol", [HTTP])
def test_a_sample_that_was_refused_is_not_sent_again_and_its_series_still_end(receiver):
    receiver.replies = [partial(HTTP, "METRICS", 1, "too old")]
    snapshot, asked = Snapshot(time.time(), "node", POINTS), []
    snapshots = SimpleNamespace(ready=ready(), current=snapshot, latest=lambda: asked.append(1) or snapshot)
    pusher = MetricPusher(settings_for(receiver, "METRICS")._replace(interval=0.01), dict, snapshots)
    pusher.start()
    eventually(lambda: len(asked) > 3)
    assert (pusher.up, receiver.calls) == (False, 1)
    pusher.stop(time.monotonic() + 20)
    assert [point.ended for point in receiver.points()] == [True]


@pytest.mark.parametrize("protocol", [HTTP])
def test_events_outlast_a_pause_but_not_a_refusal(receiver, monkeypatch):
    monkeypatch.setattr(event_pusher, "_REFUSAL_SECONDS", 0.1)
    pusher = event_pusher.EventPusher(settings_for(receiver, "LOGS", TIMEOUT="1900"), dict, ready())
    receiver.replies = [Reply(400), pause(HTTP, 2)]
    pusher.tell(event("refused"))
    pusher.up = True
    pusher.start()
    eventually(lambda: pusher.up is None)  # no verdict on the endpoint rests on one old event
    pusher.tell(event("held back"))
    eventually(lambda: pusher.up is True)
    pusher.stop(time.monotonic() + 1)
    assert [request.logs for request in receiver.requests] == [["held back"]]
    assert receiver.times[2] - receiver.times[1] >= 2


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("protocol", [GRPC])
def test_the_scheme_wins_over_insecure_which_decides_without_one(receiver, signal):
    place = f"127.0.0.1:{receiver.port}"
    assert sending(receiver, signal, INSECURE="false")()
    for endpoint, insecure, is_plain in (
        (place, "TRUE", True),
        (place, "", False),
        (f"https://{place}", "true", False),
    ):
        timeout = "10000" if is_plain else "700"
        assert sending(receiver, signal, ENDPOINT=endpoint, INSECURE=insecure, TIMEOUT=timeout)() is is_plain


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_ipv6_host_ip_as_the_kubelet_puts_it_in(protocol, signal):
    with Receiver(protocol, host="::1") as receiver:
        assert sending(receiver, signal, ENDPOINT=f"http://::1:{receiver.port}")()
    assert len(receiver.requests) == 1
