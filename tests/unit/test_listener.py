"""HTTP, both IP versions, and the limits on clients."""

import contextlib
import http.client
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from exporter.outputs.web import allowance, listener
from exporter.outputs.web.routes import plain
from tests.support.exporter import eventually
from tests.support.listener import LARGE, get, listening


@pytest.fixture
def port():
    with listening() as port:
        yield port


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def connect(port, sent=b"", source="127.0.0.1"):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 20, (source, 0)))
            with contextlib.suppress(ConnectionError):
                connection.sendall(sent)
            return connection

        yield connect


def rest(connection):
    """All that comes before the server closes."""
    received = bytearray()
    with contextlib.suppress(ConnectionError):
        while chunk := connection.recv(1 << 20):
            received += chunk
    return bytes(received)


def closed(connections):
    return select.select(connections, [], [], 0)[0]


def test_a_connection_is_kept_for_the_next_request(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.connect()
        first = connection.sock
        for method, path, body in (("GET", "/a?query", b"/a"), ("HEAD", "/b", b""), ("GET", "/large", LARGE)):
            connection.request(method, path)
            assert connection.getresponse().read() == body
        assert connection.sock is first


def test_requests_sent_together_are_answered_in_order(port, connect):
    answer = rest(connect(port, b"GET /one HTTP/1.1\r\n\r\nGET /two HTTP/1.0\n\n"))
    assert 0 < answer.index(b"/one") < answer.index(b"/two")


def test_a_body_is_not_taken_for_a_request(port, connect):
    body = b"GET /inner HTTP/1.1\r\n\r\n"
    answer = rest(connect(port, b"GET /outer HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)))
    assert answer.endswith(b"Connection: close\r\n\r\n/outer")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"POST /metrics HTTP/1.1\r\n\r\n", b"501"),
        (b"\xff\x00 \xfe junk HTTP/1.1\r\n\r\n", b"400"),
        (b"GET / HTTP/1.0\r\nA: " + b"\xff" * 16000 + b"\r\n\r\n", b"200"),
        (b"GET / HTTP/1.0\r\nA: ".ljust(16384, b"a"), b"431"),
    ],
    ids=["post", "junk", "large", "too large"],
)
def test_odd_requests(port, connect, caplog, sent, status):
    assert rest(connect(port, sent)).split()[1] == status
    assert get(port).status == 200
    assert not caplog.records


def test_ipv6():
    with listening(host="::1") as port:
        assert get(port, host="::1").status == 200


def test_no_host_is_both_ip_versions():
    with listening(host="") as port:
        assert [get(port, host=host).status for host in ("127.0.0.1", "::1")] == [200, 200]


def test_a_fault_in_a_route_is_a_500(caplog):
    with listening(answer=lambda *_: 1 / 0) as port:
        assert get(port).status == 500
    assert "ZeroDivisionError" in caplog.text


def test_slow_clients_leave_room_and_hold_at_most_64_connections(port, connect, monkeypatch):
    monkeypatch.setattr(listener, "REQUEST_SECONDS", 300)
    slow = [connect(port, b"GET /metrics HT") for _ in range(200)]
    assert get(port, "/healthz").status == 200
    eventually(lambda: len(closed(slow)) == 200 - 63)


def test_clients_that_never_read_leave_room(port, connect):
    for _ in range(80):
        connect(port, b"GET /large HTTP/1.1\r\n\r\n")
    assert get(port).status == 200


def test_a_crowd_from_one_address_does_not_push_out_another(port, connect):
    scraper = connect(port, b"GET /metrics HT", source="127.0.0.2")
    crowd = [connect(port) for _ in range(150)]
    eventually(lambda: len(closed(crowd)) >= 150 - 63)
    scraper.sendall(b"TP/1.0\r\n\r\n")
    assert rest(scraper).endswith(b"/metrics")


def test_a_crowd_does_not_push_out_a_scrape_that_waits_for_its_sample(connect):
    asked, sampled = threading.Event(), threading.Event()

    def answer(*_):
        asked.set()
        return plain(200 if sampled.wait(30) else 503, "sample")

    with listening(answer=answer) as port, ThreadPoolExecutor() as pool:
        scrape = pool.submit(get, port)
        assert asked.wait(20)
        crowd = [connect(port) for _ in range(150)]
        eventually(lambda: len(closed(crowd)) >= 150 - 63)
        sampled.set()
        assert scrape.result().status == 200


def test_dripping_bytes_does_not_extend_the_limit(port, connect, monkeypatch):
    monkeypatch.setattr(listener, "REQUEST_SECONDS", 0.3)
    silent, dripping = connect(port), connect(port, b"GET /")

    def drip():
        with contextlib.suppress(ConnectionError):
            dripping.send(b"a")
        return len(closed([silent, dripping])) == 2

    eventually(drip, pause=0.02)
    assert rest(dripping) == b""


def test_sipping_bytes_does_not_extend_the_limit(port, connect, monkeypatch):
    monkeypatch.setattr(listener, "REQUEST_SECONDS", 0.5)
    sipping, sips = connect(port, b"GET /large HTTP/1.0\r\n\r\n"), []
    eventually(lambda: sips.append(sipping.recv(1 << 16)) or not sips[-1], timeout=60, pause=0.01)
    assert 0 < sum(map(len, sips)) < len(LARGE)


def test_an_idle_connection_is_closed(port, connect, monkeypatch):
    monkeypatch.setattr(listener, "IDLE_SECONDS", 0.1)
    assert rest(connect(port, b"GET /once HTTP/1.1\r\n\r\n")).endswith(b"/once")


def test_large_answers_are_rationed_and_small_ones_are_not(monkeypatch):
    ration = allowance.Allowance()
    assert [ration.build(lambda: bytes(12 << 20)) is None for _ in range(4)] == [False, False, False, True]
    assert ration.build(lambda: b"small") == b"small"
    monkeypatch.setattr(allowance, "ALLOWANCE_SECONDS", 0)
    assert ration.build(lambda: bytes(12 << 20))
