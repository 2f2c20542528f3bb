"""The HTTP server, with limits under which slow clients can't starve a scrape or a probe."""

import contextlib
import io
import logging
import re
import socket
import socketserver
import struct
import sys
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol

from exporter.config.values import quoted
from exporter.outputs.negotiation import wants_gzip
from exporter.outputs.web import access
from exporter.outputs.web.bodies import Bodies, unpacked, unpacked_length
from exporter.outputs.web.connections import Connections
from exporter.outputs.web.guards import WebConfig, names_in
from exporter.outputs.web.messages import INTERNAL_ERROR, LISTS, PROBES, Answer, BrokenOff, Request, Response, plain
from exporter.token_bucket import TokenBucket

log = logging.getLogger(__name__)

MOST_HEADER_BYTES = 16384
REQUEST_SECONDS = 10.0  # for a handshake, for a request's headers, and for taking a response
IDLE_SECONDS = 120.0
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_SCHEME_AND_HOST = re.compile(r"(?i)^https?://[^/?]*/?")  # which a request may have, as one to a proxy does
_BACKLOG = 512
_SEND_BUFFER_BYTES = 128 << 10  # it counts against the pod's memory, and would else grow to 4 MiB for each client
_RESET_AT_CLOSE = struct.pack("ii", 1, 0)  # for SO_LINGER
_REFUSALS_LOGGED = 60.0, 10  # one a minute, after the first ten


class ConfigSource(Protocol):
    """Where the web configuration comes from."""

    def current(self) -> WebConfig: ...


class Handler(BaseHTTPRequestHandler):
    """Answers the requests of one connection."""

    protocol_version = "HTTP/1.1"
    server_version = "sysman-exporter"
    sys_version = ""
    disable_nagle_algorithm = True
    server: "Listener"

    def handle(self) -> None:
        self._received = b""
        self.connection.settimeout(REQUEST_SECONDS)
        if hasattr(self.connection, "do_handshake"):
            try:
                self.connection.do_handshake()
            except OSError as error:
                reason = getattr(error, "verify_message", None) or getattr(error, "reason", None)
                if reason and "EOF" not in reason:  # else it only looked whether the port is open
                    self.server.log_refusal(self.client_address[0], reason.replace("_", " ").lower())
                return
        patience = REQUEST_SECONDS
        self.rfile.close()
        while head := self._next_head(patience):
            self.connection.settimeout(REQUEST_SECONDS)
            self.rfile = io.BytesIO(head)
            self.handle_one_request()
            if self.close_connection:
                return
            patience = IDLE_SECONDS

    def _next_head(self, patience: float) -> bytes:
        """A request's line and headers. The limit is on the whole of them, so dripping bytes gains nothing."""
        deadline = time.monotonic() + (REQUEST_SECONDS if self._received else patience)
        while not (end := self._end_of_head()):
            if len(self._received) >= MOST_HEADER_BYTES:
                self.connection.sendall(
                    b"HTTP/1.1 431 Headers Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                )
                return b""
            self.connection.settimeout(max(deadline - time.monotonic(), 0.001))
            if time.monotonic() > deadline or not (chunk := self.connection.recv(MOST_HEADER_BYTES)):
                return b""
            deadline = min(deadline, time.monotonic() + REQUEST_SECONDS)
            self._received += chunk
        head = self._received[: end.end()]
        self._received = self._received[end.end() :]
        return head

    def _end_of_head(self) -> re.Match[bytes] | None:
        self._received = self._received.lstrip(b"\r\n")  # some clients send empty lines before a request
        return _END_OF_HEAD.search(self._received, 0, MOST_HEADER_BYTES)

    def do_GET(self) -> None:
        if self._header("Content-Length") not in ("", "0") or self._header("Transfer-Encoding"):
            self.close_connection = True  # no route takes a body
        config = self.server.web_config.current()
        with contextlib.ExitStack() as self._until_sent:
            with self.server.connections.serving(self.connection):
                response = self._respond(config)
            self._write(response._replace(headers=config.headers | response.headers))

    do_HEAD = do_GET

    def _respond(self, config: WebConfig) -> Response:
        path, _, query = _SCHEME_AND_HOST.sub("/", self.path).partition("?")
        try:
            client = self._client()
            if path not in PROBES and (refusal := access.refusal(config, client, path)):
                self._log_certificate(config, client)
                return refusal
            is_trusted = path not in PROBES and access.is_trusted(config, client)
            agent = self._header("User-Agent")
            reader = zlib.crc32(f"{client.address} {agent}".encode()) if agent else 0
            is_scraper = "X-Prometheus-Scrape-Timeout-Seconds" in self.headers
            request = Request(path, self._header("Accept"), query, is_trusted, reader, is_scraper)
            return self._list(request) if path in LISTS else self._shared(self.server.answer(request))
        except ConnectionError:
            raise
        except Exception:
            log.exception("a request could not be answered")
            return INTERNAL_ERROR

    def _client(self) -> access.Client:
        certificate = self.connection.getpeercert() if hasattr(self.connection, "getpeercert") else None
        is_behind_proxy = any(name in self.headers for name in access.PROXY_HEADERS)
        return access.Client(self.client_address[0], is_behind_proxy, certificate, self._header("Authorization"))

    def _log_certificate(self, config: WebConfig, client: access.Client) -> None:
        if not config.admits(client.certificate):
            names = quoted(", ".join(names_in(client.certificate or {})))
            reason = f"none of its names {names} is allowed" if client.certificate else "it has no certificate"
            self.server.log_refusal(client.address, reason)

    def _shared(self, response: Response) -> Response:
        if not isinstance(response.body, bytes):
            return response
        self._until_sent.callback(self.server.bodies.release, self.connection)
        body = self.server.bodies.share(self.connection, response.body)
        if "Content-Encoding" not in response.headers or wants_gzip(self._header("Accept-Encoding")):
            return response._replace(body=body)
        headers = {name: value for name, value in response.headers.items() if name != "Content-Encoding"}
        return Response(response.status, headers | {"Content-Length": str(unpacked_length(body))}, unpacked(body))

    def _list(self, request: Request) -> Response:
        """One at a time, and each read to its end whether or not the client takes it."""
        if not self.server.list_turn.acquire(timeout=REQUEST_SECONDS):
            return plain(429, "other lists are being fetched", **{"Retry-After": "1"})
        self._until_sent.callback(self.server.list_turn.release)
        response = self.server.answer(request)
        if not isinstance(response.body, bytes):
            self._until_sent.callback(_discard, response.body)
        return response

    def _write(self, response: Response) -> None:
        body = response.body
        pieces: Iterable[bytes]
        if isinstance(body, bytes):
            framing, pieces = {"Content-Length": str(len(body))}, [body]
        elif "Content-Length" in response.headers:
            framing, pieces = {}, body
        elif self.request_version == "HTTP/1.1":
            framing, pieces = {"Transfer-Encoding": "chunked"}, _chunked(body)
        else:
            framing, pieces = {}, body
            self.close_connection = True
        self.send_response(response.status)
        for name, value in (response.headers | framing).items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        try:
            self._send(pieces if self.command == "GET" else ())
        except (OSError, BrokenOff):
            # The client then can't take what it has for the whole, and the kernel lets go of the rest.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_AT_CLOSE)
            raise

    def _send(self, pieces: Iterable[bytes]) -> None:
        """The limit is on all the time for which the client makes us wait, so sipping bytes gains nothing either."""
        left = REQUEST_SECONDS
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                if left <= 0:
                    raise TimeoutError
                began = time.monotonic()
                self.connection.settimeout(left)
                rest = rest[self.connection.send(rest) :]
                left -= time.monotonic() - began

    def _header(self, name: str) -> str:
        return " ".join(", ".join(map(str, self.headers.get_all(name, ()))).split())

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""


def _chunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    for piece in filter(None, pieces):
        yield b"%x\r\n%s\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"


def _discard(pieces: Iterator[bytes]) -> None:
    with contextlib.suppress(BrokenOff):
        for _ in pieces:
            pass


def bind(address: tuple[str, int]) -> socket.socket:
    """A socket that listens. An empty host is every address of both IP versions. Raises OSError."""
    host = address[0] or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    found = socket.getaddrinfo(host, address[1], type=socket.SOCK_STREAM)
    family, _, _, _, where = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    return socket.create_server(where, family=family, backlog=_BACKLOG, dualstack_ipv6=both)


def url_of(listening: socket.socket, config: WebConfig) -> str:
    host, port = listening.getsockname()[:2]
    return f"{'https' if config.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


class Listener(socketserver.ThreadingTCPServer):
    """The server, with a thread for each connection."""

    daemon_threads = True
    block_on_close = False

    def __init__(self, address: tuple[str, int] | socket.socket, web_config: ConfigSource, answer: Answer) -> None:
        """`address` is one to `bind`, or the socket that came of that. Raises OSError."""
        self.web_config = web_config
        self.answer = answer
        self.connections = Connections()
        self.bodies = Bodies()
        self.list_turn = threading.Lock()
        self._refusals = TokenBucket(*_REFUSALS_LOGGED)
        self.socket = address if isinstance(address, socket.socket) else bind(address)
        socketserver.BaseServer.__init__(self, self.socket.getsockname(), Handler)

    @property
    def url(self) -> str:
        return url_of(self.socket, self.web_config.current())

    def log_refusal(self, peer: str, reason: str) -> None:
        if self._refusals.take(time.monotonic()):
            log.warning("a TLS client at %s was refused: %s", peer.removeprefix("::ffff:"), reason)

    def start(self) -> None:
        # No time-out, so the thread sleeps until a client comes.
        threading.Thread(target=self.serve_forever, args=(None,), name="listener", daemon=True).start()

    def stop(self, deadline: float) -> None:
        stopping = threading.Thread(target=self.shutdown, daemon=True)
        stopping.start()
        self.socket.shutdown(socket.SHUT_RDWR)  # which wakes the thread
        stopping.join(max(deadline - time.monotonic(), 0))

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, peer = super().get_request()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        if tls := self.web_config.current().tls:
            connection = tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.connections.add(connection, peer[0])
        return connection, peer

    def shutdown_request(self, request: Any) -> None:
        self.connections.remove(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that goes away is its own problem."""
        level = logging.DEBUG if isinstance(sys.exception(), OSError | BrokenOff) else logging.ERROR
        log.log(level, "a request failed", exc_info=True)
