"""HTTP, both IP versions, and the limits on clients."""

import contextlib
import http.client
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from exporter.outputs.web.messages import plain
from tests.support.exporter import eventually
from tests.support.listener import LARGE, LARGE_PATH, get


@pytest.fixture
def port(listen):
    with listen() as port:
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
        for method, path, body in (("GET", "/?query", b"/"), ("HEAD", "/", b""), ("GET", LARGE_PATH, LARGE)):
            connection.request(method, path)
            assert connection.getresponse().read() == body
        assert connection.sock is first


def test_requests_sent_together_are_answered_in_order(port, connect):
    answer = rest(connect(port, b"GET /readyz HTTP/1.1\r\n\r\nGET /metrics HTTP/1.0\n\n"))
    assert 0 < answer.index(b"/readyz") < answer.index(b"/metrics")


def test_a_body_is_not_taken_for_a_request(port, connect):
    body = b"GET /readyz HTTP/1.1\r\n\r\n"
    answer = rest(connect(port, b"GET /metrics HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)))
    assert answer.endswith(b"Connection: close\r\n\r\n/metrics")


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
def test_odd_requests(log, port, connect, sent, status):
    assert rest(connect(port, sent)).split()[1] == status
    assert get(port).status == 200
    assert "error" not in log.text.lower()


@pytest.mark.parametrize(
    ("sent", "path"),
    [
        (b"GET http://x/metrics HTTP/1.0\r\n\r\n", b"/metrics"),
        (b"GET HTTPS://[::1]:9401/readyz?a=/b HTTP/1.0\r\n\r\n", b"/readyz"),
        (b"GET http://x?a=/metrics HTTP/1.0\r\n\r\n", b"/"),
        (b"\r\nGET /metrics HTTP/1.0\r\n\r\n", b"/metrics"),
        (b"GET /readyz HTTP/1.1\r\n\r\n\r\n\r\nGET /metrics HTTP/1.0\r\n\r\n", b"/metrics"),
    ],
)
def test_a_whole_address_and_empty_lines_first_are_taken_as_rfc_9112_says(port, connect, sent, path):
    assert rest(connect(port, sent)).endswith(b"\r\n\r\n" + path)


def test_ipv6(listen):
    with listen(host="::1") as port:
        assert get(port, host="::1").status == 200


def test_no_host_is_both_ip_versions(listen):
    with listen(host="") as port:
        assert [get(port, host=host).status for host in ("127.0.0.1", "::1")] == [200, 200]


def test_a_fault_in_a_route_is_a_500(listen, caplog):
    with listen(answer=lambda *_: 1 / 0) as port:
        assert get(port).status == 500
    assert "ZeroDivisionError" in caplog.text


def test_slow_clients_leave_room_and_hold_at_most_64_connections(listen, connect):
    with listen(REQUEST_SECONDS=300) as port:
        slow = [connect(port, b"GET /metrics HT") for _ in range(200)]
        assert get(port, "/healthz").status == 200
        eventually(lambda: len(closed(slow)) == 200 - 63)


def test_clients_that_never_read_leave_room(port, connect):
    for _ in range(80):
        connect(port, b"GET %s HTTP/1.1\r\n\r\n" % LARGE_PATH.encode())
    assert get(port).status == 200


def test_a_crowd_from_one_address_does_not_push_out_another(port, connect):
    scraper = connect(port, b"GET /metrics HT", source="127.0.0.2")
    crowd = [connect(port) for _ in range(150)]
    eventually(lambda: len(closed(crowd)) >= 150 - 63)
    scraper.sendall(b"TP/1.0\r\n\r\n")
    assert rest(scraper).endswith(b"/metrics")


def test_a_crowd_does_not_push_out_a_scrape_that_waits_for_its_sample(listen, connect):
    asked, sampled = threading.Event(), threading.Event()

    def answer(*_):
        asked.set()
        return plain(200 if sampled.wait(30) else 503, "sample")

    with listen(answer=answer) as port, ThreadPoolExecutor() as pool:
        scrape = pool.submit(get, port)
        assert asked.wait(20)
        crowd = [connect(port) for _ in range(150)]
        eventually(lambda: len(closed(crowd)) >= 150 - 63)
        sampled.set()
        assert scrape.result().status == 200


def test_dripping_bytes_does_not_extend_the_limit(listen, connect):
    def drip():
        with contextlib.suppress(ConnectionError):
            dripping.send(b"a")
        return len(closed([silent, dripping])) == 2

    with listen(REQUEST_SECONDS=0.3) as port:
        silent, dripping = connect(port), connect(port, b"GET /")
        eventually(drip, pause=0.02)
        assert rest(dripping) == b""


def test_sipping_bytes_does_not_extend_the_limit(listen, connect):
    with listen(REQUEST_SECONDS=0.5) as port:
        sipping, sips = connect(port, b"GET %s HTTP/1.0\r\n\r\n" % LARGE_PATH.encode()), []
        eventually(lambda: sips.append(sipping.recv(1 << 16)) or not sips[-1], timeout=60, pause=0.01)
    assert 0 < sum(map(len, sips)) < len(LARGE)


def test_an_idle_connection_is_closed(listen, connect):
    with listen(IDLE_SECONDS=0.1) as port:
        assert rest(connect(port, b"GET /metrics HTTP/1.1\r\n\r\n")).endswith(b"/metrics")
