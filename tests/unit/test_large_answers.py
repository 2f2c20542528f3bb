"""What the listener holds for slow clients, and lists that it sends in pieces."""

import contextlib
import gzip
import http.client
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from exporter.outputs.web.bodies import Bodies
from exporter.outputs.web.messages import BrokenOff, Response
from tests.support.listener import get

MIB = 1 << 20
JOBS = "/api/v1/jobs"
PIECES = [bytes([65 + number]) * 100_000 for number in range(40)]


@pytest.fixture
def pairs():
    """Connections, each with its client's end."""
    with contextlib.ExitStack() as stack:
        yield [[stack.enter_context(end) for end in socket.socketpair()] for _ in range(16)]


def is_cut_off(client):
    try:
        return client.recv(1, socket.MSG_DONTWAIT) == b""
    except BlockingIOError:
        return False


def test_sixteen_slow_scrapers_share_one_copy(pairs):
    bodies = Bodies()
    shared = [bodies.share(ours, bytes(bytearray(20 * MIB))) for ours, _ in pairs]
    assert (len(set(map(id, shared))), any(is_cut_off(theirs) for _, theirs in pairs)) == (1, False)


def test_beyond_16_mib_of_other_answers_the_largest_lose_their_clients(pairs):
    bodies = Bodies()
    for (ours, _), size in zip(pairs, [12, 1, 12, 6, 20], strict=False):
        bodies.share(ours, bytes(size * MIB))
    assert [is_cut_off(theirs) for _, theirs in pairs[:5]] == [True, False, True, False, False]
    bodies.release(pairs[4][0])
    bodies.share(pairs[5][0], bytes(2 * MIB))
    assert not any(is_cut_off(pairs[number][1]) for number in (1, 3, 4, 5))


@pytest.mark.parametrize("text", [b"", random.Random(0).randbytes(MIB).hex().encode()], ids=["empty", "large"])
def test_an_answer_that_is_held_compressed_is_unpacked_for_who_wants_it_so(listen, text):
    packed = gzip.compress(text)
    with (
        listen(answer=lambda _: Response(200, {"Content-Encoding": "gzip"}, packed)) as port,
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection,
    ):
        for wish, encoding, body in (("identity", None, text), ("gzip", "gzip", packed), ("br", None, text)):
            connection.request("GET", "/metrics", headers={"Accept-Encoding": wish})
            response = connection.getresponse()
            assert (response.getheader("Content-Encoding"), response.length) == (encoding, len(body))
            assert response.read() == body


def in_pieces(request):
    def pieces():
        yield from PIECES
        if request.query == "fail":
            raise BrokenOff

    return Response(200, {}, pieces())


def test_a_list_arrives_whole_and_its_connection_serves_the_next(listen):
    with (
        listen(answer=in_pieces) as port,
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection,
    ):
        connection.connect()
        first = connection.sock
        for method, body in (("GET", b"".join(PIECES)), ("HEAD", b""), ("GET", b"".join(PIECES))):
            connection.request(method, JOBS)
            assert connection.getresponse().read() == body
        assert connection.sock is first


def test_a_client_of_http_1_0_gets_it_without_chunks(listen):
    with listen(answer=in_pieces) as port, socket.create_connection(("127.0.0.1", port), 20) as connection:
        connection.sendall(f"GET {JOBS} HTTP/1.0\r\n\r\n".encode())
        assert connection.makefile("rb").read().partition(b"\r\n\r\n")[2] == b"".join(PIECES)


def test_a_list_that_fails_half_way_cannot_pass_for_a_whole_one(listen):
    with listen(answer=in_pieces) as port:
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            get(port, f"{JOBS}?fail")
        assert get(port, JOBS).body == b"".join(PIECES)


def test_a_client_that_goes_or_stops_reading_leaves_nothing_for_the_next(listen):
    with listen(answer=in_pieces, REQUEST_SECONDS=0.5) as port:
        for stays in (False, True):
            with socket.create_connection(("127.0.0.1", port), 20) as connection:
                connection.sendall(f"GET {JOBS} HTTP/1.1\r\n\r\n".encode())
                connection.recv(1)
                if not stays:
                    connection.close()
                while (response := get(port, JOBS)).status == 429:
                    pass
                assert response.body == b"".join(PIECES)


def test_lists_are_made_one_at_a_time(listen):
    turn = threading.Lock()

    def answer(_):
        def pieces():
            yield from PIECES
            turn.release()

        return Response(200 if turn.acquire(blocking=False) else 500, {}, pieces())

    with listen(answer=answer) as port, ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: get(port, JOBS), range(8)))
    assert {(each.status, each.body == b"".join(PIECES)) for each in responses} == {(200, True)}
