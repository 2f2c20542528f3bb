"""
What a listener in a process of its own asks of the exporter, and what it is told.

A request is five bytes, three of which pick from fixed tables, and a query of bounded length. That is all that the
exporter takes from the listener. Replies go the other way as marshalled tuples.

There is a socket for each kind of path, so that neither a sample on demand nor a long list holds up a probe.
"""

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
            reply: tuple[Any, ...]
            if paths[path] == _TERMS:
                now = terms()
                reply = () if now is told else now
                told = now
            else:
                try:
                    reply = answer(paths[path], headers.__getitem__)
                except Exception:
                    log.exception("a request could not be answered")
                    reply = INTERNAL_ERROR
            lane.sendall(marshal.dumps(tuple(reply)))
            del reply  # it may be large, and the next request far off


class _Lane:
    """The listener's end of one socket. Whoever uses it holds its lock."""

    def __init__(self, descriptor: int, paths: Sequence[str]) -> None:
        self.lock = threading.Lock()
        self._paths = paths
        self._socket = socket.socket(fileno=descriptor)
        self._replies = self._socket.makefile("rb")

    def ask(self, path: str, format_: str = FORMATS[0], compressed: bool = False, query: bytes = b"") -> Any:
        try:
            head = _REQUEST.pack(self._paths.index(path), FORMATS.index(format_), compressed, len(query))
            self._socket.sendall(head + query)
            return marshal.load(self._replies)
        except EOFError:
            raise ConnectionError("the exporter has ended") from None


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
                if changed := lane.ask(_TERMS):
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
            return Response(*lane.ask(path, format_, compressed, query))
        finally:
            lane.lock.release()
