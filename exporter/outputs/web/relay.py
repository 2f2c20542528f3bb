"""
What a listener in a process of its own asks of the exporter, and what it is told.

A request is five bytes, three of which pick from fixed tables, and a query of bounded length. That is all that the
exporter takes from the listener. A reply goes the other way as a marshalled tuple, and then its body as it is, since
unmarshalling would hold that twice.

There is a socket for each kind of path, so that neither a sample on demand nor a long list holds up a probe.
"""

import contextlib
import logging
import marshal
import os
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from exporter.outputs.negotiation import FORMATS, choose_format, wants_gzip
from exporter.outputs.web.guards import Terms, WebConfig
from exporter.outputs.web.messages import (
    INTERNAL_ERROR,
    LISTS,
    NOT_FOUND,
    PROBES,
    QUERY,
    SNAPSHOTS,
    Answer,
    Response,
    plain,
)

log = logging.getLogger(__name__)

MOST_QUERY_BYTES = 2048
_TERMS = "terms"  # in place of a path: asks whether the web configuration has changed
LANES = ((*PROBES, _TERMS), SNAPSHOTS, LISTS)
_REQUEST = struct.Struct("!BB?H")  # the path within its lane, the format, gzip, and the length of the query
_QUEUE_SECONDS = 10.0
_CONFINED_TOO_FAR = 3  # to load what the exporter has checked. The next listener loads it before it is confined


class Start(NamedTuple):
    """What the listener is told when it starts."""

    user: int
    group: int
    log_level: str
    log_format: str
    has_web_config: bool
    socket: int  # this and the lanes are descriptors
    lanes: list[int]


class BadRequestError(Exception):
    """The listener has sent what our code never sends."""


def serve_lane(lane: socket.socket, paths: Sequence[str], answer: Answer, terms: Callable[[], Terms]) -> None:
    """The exporter's side. Returns when the listener has gone. Raises BadRequestError and OSError."""
    told = None
    with lane.makefile("rb") as requests:
        while len(head := requests.read(_REQUEST.size)) == _REQUEST.size:
            path, format_, compressed, length = _REQUEST.unpack(head)
            if path >= len(paths) or format_ >= len(FORMATS) or length > MOST_QUERY_BYTES * (paths is LISTS):
                raise BadRequestError
            headers = {
                "Accept": FORMATS[format_],
                "Accept-Encoding": "gzip" * compressed,
                QUERY: requests.read(length).decode("latin-1"),
            }
            if paths[path] == _TERMS:
                now = terms()
                lane.sendall(_packed(() if now is told else tuple(now)))
                told = now
            else:
                lane.sendall(_packed_answer(answer, paths[path], headers))


def _packed(head: tuple[Any, ...], body: bytes = b"") -> bytes:
    return marshal.dumps((head, len(body))) + body


def _packed_answer(answer: Answer, path: str, headers: dict[str, str]) -> bytes:
    try:
        response = answer(path, headers.__getitem__)
    except Exception:
        log.exception("a request could not be answered")
        response = INTERNAL_ERROR
    return _packed((response.status, response.headers), response.body)


class _Lane:
    """The listener's end of one socket. Whoever uses it holds its lock."""

    def __init__(self, descriptor: int, paths: Sequence[str]) -> None:
        self.lock = threading.Lock()
        self._paths = paths
        self._socket = socket.socket(fileno=descriptor)
        self._replies = self._socket.makefile("rb")

    def ask(
        self, path: str, format_: str = FORMATS[0], compressed: bool = False, query: bytes = b""
    ) -> tuple[Any, bytes]:
        """The reply's tuple and body."""
        with contextlib.suppress(EOFError):
            head = _REQUEST.pack(self._paths.index(path), FORMATS.index(format_), compressed, len(query))
            self._socket.sendall(head + query)
            reply, length = marshal.load(self._replies)
            if len(body := self._replies.read(length)) == length:
                return reply, body
        raise ConnectionError("the exporter has ended")


class Relay:
    """The listener's side. It stands in for the routes and for the web configuration's file."""

    def __init__(self, start: Start) -> None:
        self._lanes: dict[str, _Lane] = {}
        for descriptor, paths in zip(start.lanes, LANES, strict=True):
            self._lanes |= dict.fromkeys(paths, _Lane(descriptor, paths))
        self._has_web_config = start.has_web_config
        self._config = WebConfig()

    def current(self) -> WebConfig:
        if self._has_web_config:
            lane = self._lanes[_TERMS]
            with lane.lock:
                if changed := lane.ask(_TERMS)[0]:
                    try:
                        self._config = Terms(*changed).config()
                    except (OSError, ValueError):
                        os._exit(_CONFINED_TOO_FAR)
        return self._config

    def answer(self, path: str, header: Callable[[str], str]) -> Response:
        if path == _TERMS or not (lane := self._lanes.get(path)):
            return NOT_FOUND
        query = header(QUERY).encode("latin-1") if path in LISTS else b""
        if len(query) > MOST_QUERY_BYTES:
            return plain(414, f"a query has at most {MOST_QUERY_BYTES} bytes")
        format_, compressed = choose_format(header("Accept")), wants_gzip(header("Accept-Encoding"))
        if not lane.lock.acquire(timeout=_QUEUE_SECONDS):
            return plain(429, "too many requests are waiting", **{"Retry-After": str(round(_QUEUE_SECONDS))})
        try:
            (status, headers), body = lane.ask(path, format_, compressed, query)
            return Response(status=status, body=body, headers=headers)
        finally:
            lane.lock.release()
