"""
Both ends of the link between an exporter and a relay: a process that serves the socket for it, and outlives it.

Each end writes lines of JSON on a Unix socket. The exporter's have `devices` or `event`, with the messages in
hexadecimal. The relay answers each with how the socket is doing, and what it has itself taken since they connected.
"""

import contextlib
import json
import logging
import select
import socket
import threading
import time
from collections import deque
from typing import TYPE_CHECKING, Any, NoReturn

from exporter.kernel import files
from exporter.model import Need, ProcessUse, SocketClients, State, Status
from exporter.outputs.cpu_time import CpuTime

if TYPE_CHECKING:
    from exporter.outputs.health_socket.output import Devices, Server

log = logging.getLogger(__name__)

_MOST_WAITING_EVENTS = 100
_ASK_SECONDS = 1.0  # between two lines of an exporter that has no news, and between its tries to connect
_ANSWER_SECONDS = 10.0
_STOP_SECONDS = 0.5


def _line(document: dict[str, Any]) -> bytes:
    return f"{json.dumps(document)}\n".encode()


class RelayLink:
    """The exporter's end."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._health: deque[dict[str, Any]] = deque(maxlen=1)
        self._events: deque[dict[str, Any]] = deque(maxlen=_MOST_WAITING_EVENTS)
        self._has_news = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="relay link", daemon=True)
        self.status: Status | None = None
        self.clients = SocketClients()
        self.use = ProcessUse(0.0, 0)
        self._cpu_time = CpuTime()

    def start(self) -> None:
        self._thread.start()

    def stop(self, deadline: float) -> None:
        self._stopping.set()
        self._has_news.set()
        self._thread.join(min(_STOP_SECONDS, max(deadline - time.monotonic(), 0)))

    def send_health(self, devices: "Devices") -> None:
        self._health.append({"devices": {address: reply.hex() for address, reply in devices.items()}})
        self._has_news.set()

    def send_event(self, reply: bytes) -> None:
        self._events.append({"event": reply.hex()})
        self._has_news.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._talk()
            except (OSError, ValueError) as error:
                cause = (
                    f"the relay at {self._path} does not answer: {getattr(error, 'strerror', None) or 'it has ended'}"
                )
                log.warning("%s", cause)
                self.status = Status(State.FAILING, cause=cause, need=Need.RELAY)
                self.clients = SocketClients()
                self.use = self.use._replace(memory_bytes=0)
                self._stopping.wait(_ASK_SECONDS)

    def _talk(self) -> None:
        """A new relay knows nothing, so it gets the last state even if that is old."""
        told: dict[str, Any] | None = None
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as answers:
            link.settimeout(_ANSWER_SECONDS)
            link.connect(self._path)
            while self._events or not self._stopping.is_set():
                self._has_news.clear()
                latest = next(iter(self._health.copy()), None)
                if latest is not told:
                    told = message = latest
                else:
                    message = self._events.popleft() if self._events else None
                link.sendall(_line(message or {}))
                self._take(json.loads(answers.readline()), link)
                if not self._events:
                    self._has_news.wait(_ASK_SECONDS)

    def _take(self, answer: dict[str, Any], link: socket.socket) -> None:
        self._cpu_time.follow(link, answer["cpu_seconds"])
        self.use = ProcessUse(self._cpu_time.seconds, answer["memory_bytes"])
        if (cause := answer["cause"]) is not None:
            self.status = Status(State.FAILING, cause=cause, need=Need.SOCKET) if cause else Status(State.OK)
        self.clients = SocketClients(answer["streams"], tuple(answer["listening"]), tuple(answer["deaf"]))


def pass_on(listener: socket.socket, server: "Server") -> NoReturn:
    """The relay's end. It follows one exporter at a time, and drops it when another connects."""
    while True:
        link, _ = listener.accept()
        log.info("an exporter has connected")
        earlier = time.process_time()  # another exporter may have counted that
        with contextlib.suppress(OSError, ValueError), link, link.makefile("rb") as lines:
            link.settimeout(_ANSWER_SECONDS)
            while select.select([link, listener], [], [])[0] == [link]:
                message = json.loads(lines.readline())
                if "devices" in message:
                    server.send_health({address: bytes.fromhex(text) for address, text in message["devices"].items()})
                if "event" in message:
                    server.send_event(bytes.fromhex(message["event"]))
                use = ProcessUse(time.process_time() - earlier, files.resident_bytes())
                cause = server.status and server.status.cause
                link.sendall(_line({"cause": cause, **server.clients._asdict(), **use._asdict()}))
        log.warning("the exporter has gone, and the GPUs keep their last states until it is back")
