"""
What a listener in a process of its own asks of the exporter, and what it is told.

A request is ten bytes, which pick from fixed tables or number the reader, and a query of bounded length. That is all
that the exporter takes from the listener. A reply goes the other way as a marshalled tuple, and then its body as it
is, since unmarshalling would hold that twice. A body that comes in pieces is sent as one such reply for each.

There is a socket for each kind of path, so that neither a sample on demand nor a long list holds up a probe.
"""

import contextlib
import logging
import marshal
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from exporter.outputs.negotiation import FORMATS, choose_format
from exporter.outputs.web.guards import Terms, WebConfig
from exporter.outputs.web.messages import (
    INTERNAL_ERROR,
    LISTS,
    NOT_FOUND,
    PROBES,
    SNAPSHOTS,
    Answer,
    BrokenOff,
    Request,
    Response,
    plain,
)

log = logging.getLogger(__name__)

MOST_QUERY_BYTES = 2048
_TERMS = "terms"  # in place of a path: asks whether the web configuration has changed
LANES = ((*PROBES, _TERMS), SNAPSHOTS, LISTS)
_REQUEST = struct.Struct("!BBH?I?")  # the path within its lane, the format, the query's length, and the client
_PIECE, _END, _BROKEN_OFF = "piece", "end", "broken off"
_QUEUE_SECONDS = 10.0
_CONFINED_TOO_FAR = 3  # to load what the exporter has checked. The next listener loads it before it is confined


class Start(NamedTuple):
    """What the listener is told when it starts."""

    user: int
    group: int
    log_level: str
    log_format: str
    has_web_config: bool
    has_token: bool
    socket: int  # this and the lanes are descriptors
    lanes: list[int]


class BadRequestError(Exception):
    """The listener has sent what our code never sends."""


def serve_lane(lane: socket.socket, paths: Sequence[str], answer: Answer, terms: Callable[[], Terms]) -> None:
    """The exporter's side. Returns when the listener has gone. Raises BadRequestError and OSError."""
    told = None
    with lane.makefile("rb") as requests:
        while len(head := requests.read(_REQUEST.size)) == _REQUEST.size:
            path, format_, length, *client = _REQUEST.unpack(head)
            if path >= len(paths) or format_ >= len(FORMATS) or length > MOST_QUERY_BYTES * (paths is LISTS):
                raise BadRequestError
            query = requests.read(length).decode("latin-1")
            if paths[path] == _TERMS:
                now = terms()
                _send(lane, () if now is told else tuple(now))
                told = now
            else:
                _send_answer(lane, answer, Request(paths[path], FORMATS[format_], query, *client))


def _send(lane: socket.socket, head: Any, body: bytes = b"") -> None:
    lane.sendall(marshal.dumps((head, len(body))))
    if body:
        lane.sendall(body)


def _send_answer(lane: socket.socket, answer: Answer, request: Request) -> None:
    try:
        status, headers, body = answer(request)
    except Exception:
        log.exception("a request could not be answered")
        status, headers, body = INTERNAL_ERROR
    if isinstance(body, bytes):
        _send(lane, (status, headers, False), body)
        return
    _send(lane, (status, headers, True))
    try:
        for piece in body:
            _send(lane, _PIECE, piece)
    except BrokenOff:
        _send(lane, _BROKEN_OFF)
    else:
        _send(lane, _END)


class _Lane:
    """The listener's end of one socket. Whoever uses it holds its lock."""

    def __init__(self, descriptor: int, paths: Sequence[str]) -> None:
        self.lock = threading.Lock()
        self._paths = paths
        self._socket = socket.socket(fileno=descriptor)
        self._replies = self._socket.makefile("rb")

    def ask(self, request: Request) -> tuple[Any, bytes]:
        """The reply's tuple and body."""
        format_ = FORMATS.index(choose_format(request.accept))
        query = request.query.encode("latin-1")
        client = request.is_trusted, request.reader, request.is_scraper
        self._socket.sendall(_REQUEST.pack(self._paths.index(request.path), format_, len(query), *client) + query)
        return self._receive()

    def pieces(self) -> Iterator[bytes]:
        """Of the last reply's body. They need no lock, since the listener asks for one list at a time."""
        while (reply := self._receive())[0] == _PIECE:
            yield reply[1]
        if reply[0] != _END:
            raise BrokenOff

    def _receive(self) -> tuple[Any, bytes]:
        with contextlib.suppress(EOFError):
            head, length = marshal.load(self._replies)
            if len(body := self._replies.read(length)) == length:
                return head, body
        raise ConnectionError("the exporter has ended")


class Relay:
    """The listener's side. It stands in for the routes and for the web configuration's file."""

    def __init__(self, start: Start) -> None:
        self._lanes: dict[str, _Lane] = {}
        for descriptor, paths in zip(start.lanes, LANES, strict=True):
            self._lanes |= dict.fromkeys(paths, _Lane(descriptor, paths))
        self._has_guards = start.has_web_config or start.has_token
        self._config = WebConfig()

    def current(self) -> WebConfig:
        if self._has_guards:
            lane = self._lanes[_TERMS]
            with lane.lock:
                if changed := lane.ask(Request(_TERMS))[0]:
                    try:
                        self._config = Terms(*changed).config()
                    except (OSError, ValueError):
                        os._exit(_CONFINED_TOO_FAR)
        return self._config

    def answer(self, request: Request) -> Response:
        if request.path == _TERMS or not (lane := self._lanes.get(request.path)):
            return NOT_FOUND
        request = request if request.path in LISTS else request._replace(query="")
        if len(request.query) > MOST_QUERY_BYTES:
            return plain(414, f"a query has at most {MOST_QUERY_BYTES} bytes")
        if not lane.lock.acquire(timeout=_QUEUE_SECONDS):
            return plain(429, "too many requests are waiting", **{"Retry-After": str(round(_QUEUE_SECONDS))})
        try:
            (status, headers, has_pieces), body = lane.ask(request)
            return Response(status, headers, lane.pieces() if has_pieces else body)
        finally:
            lane.lock.release()
