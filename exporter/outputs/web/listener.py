"""The HTTP server, with limits under which slow clients can't starve a scrape or a probe."""

import io
import logging
import math
import re
import socket
import socketserver
import sys
import threading
import time
from typing import Any, Protocol

from exporter.config.values import quoted
from exporter.lazy_import import not_yet
from exporter.outputs.web.basicauth import BusyError
from exporter.outputs.web.connections import Connections
from exporter.outputs.web.guards import WebConfig, names_in
from exporter.outputs.web.messages import INTERNAL_ERROR, PROBES, QUERY, Answer, Response, plain
from exporter.outputs.web.rate_limit import TokenBucket

with not_yet("ssl", "shutil", "html"):
    from http.server import BaseHTTPRequestHandler

log = logging.getLogger(__name__)

MOST_HEADER_BYTES = 16384
REQUEST_SECONDS = 10.0  # for a handshake, for a request's headers, and for taking a response
IDLE_SECONDS = 120.0
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_SCHEME_AND_HOST = re.compile(r"(?i)^https?://[^/?]*/?")  # which a request may have, as one to a proxy does
_BACKLOG = 512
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
        with self.server.connections.serving(self.connection):
            response = self._respond(_SCHEME_AND_HOST.sub("/", self.path).partition("?")[0], config)
        self.send_response(response.status)
        for name, value in (config.headers | response.headers | {"Content-Length": str(len(response.body))}).items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command == "GET":
            self._send(response.body)

    do_HEAD = do_GET

    def _respond(self, path: str, config: WebConfig) -> Response:
        try:
            return (path not in PROBES and self._refusal(config)) or self.server.answer(path, self._header)
        except BusyError:
            return plain(429, "too many passwords are being checked", **{"Retry-After": "1"})
        except ConnectionError:
            raise
        except Exception:
            log.exception("a request could not be answered")
            return INTERNAL_ERROR

    def _refusal(self, config: WebConfig) -> Response | None:
        certificate = self.connection.getpeercert() if hasattr(self.connection, "getpeercert") else None
        if not config.admits(certificate):
            names = quoted(", ".join(names_in(certificate or {})))
            reason = f"none of its names {names} is allowed" if certificate else "it has no certificate"
            self.server.log_refusal(self.client_address[0], reason)
            return plain(403, "a client certificate that is allowed is required")
        if (limit := config.rate_limit) and not limit.take():
            return plain(429, "too many requests", **{"Retry-After": str(math.ceil(limit.interval))})
        if not config.users.accept(self._header("Authorization")):
            return plain(401, "unauthorized", **{"WWW-Authenticate": 'Basic realm="sysman-exporter"'})
        return None

    def _send(self, body: bytes) -> None:
        """The limit is on the whole of it, so sipping bytes gains nothing either."""
        deadline = time.monotonic() + REQUEST_SECONDS
        rest = memoryview(body)
        while rest:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self.connection.settimeout(left)
            rest = rest[self.connection.send(rest) :]

    def _header(self, name: str) -> str:
        if name == QUERY:
            return self.path.partition("?")[2]
        return " ".join(", ".join(map(str, self.headers.get_all(name, ()))).split())

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""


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
        self._refusals = TokenBucket(*_REFUSALS_LOGGED)
        self.socket = address if isinstance(address, socket.socket) else bind(address)
        socketserver.BaseServer.__init__(self, self.socket.getsockname(), Handler)

    @property
    def url(self) -> str:
        return url_of(self.socket, self.web_config.current())

    def log_refusal(self, peer: str, reason: str) -> None:
        if self._refusals.take():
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
        if tls := self.web_config.current().tls:
            connection = tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.connections.add(connection, peer[0])
        return connection, peer

    def shutdown_request(self, request: Any) -> None:
        self.connections.remove(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that goes away is its own problem."""
        level = logging.DEBUG if isinstance(sys.exception(), OSError) else logging.ERROR
        log.log(level, "a request failed", exc_info=True)
