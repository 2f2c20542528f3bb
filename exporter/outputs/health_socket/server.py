"""The service that serves DeviceInfo over gRPC, whenever the socket's name is free."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import grpc

from exporter.events import Event
from exporter.model import Advice, GpuView, Need, Snapshot, State, Status
from exporter.outputs.health_socket import wire
from exporter.outputs.health_socket.socket_file import SocketFile, Taken
from exporter.outputs.health_socket.streams import Streams

log = logging.getLogger(__name__)

MOST_STREAMS = 64
_MOST_WAITING_EVENTS = 100  # for each client
_LOOK_SECONDS = 1.0  # between two looks at who has the name
_GOAWAY_SECONDS = 0.1
_GRACE_SECONDS = 1.0  # after that, a client that does not read is cut off
_STOP_SECONDS = 1.3


class HealthSocket:
    """Takes snapshots and events without waiting, and streams them from threads of its own."""

    def __init__(self, path: str) -> None:
        self._file = SocketFile(path)
        self._health = Streams(1, replays=True)
        self._events = Streams(_MOST_WAITING_EVENTS, replays=False)
        self._gpus: dict[str, GpuView] = {}
        self._advice: tuple[Advice, ...] = ()
        self._reply: bytes | None = None  # until there is something to say
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="health socket", daemon=True)
        self.status: Status | None = None

    def clients(self) -> int:
        """How many follow the GPUs' health."""
        return len(self._health)

    def start(self) -> None:
        self._thread.start()

    def stop(self, deadline: float) -> None:
        self._stopping.set()
        self._thread.join(min(_STOP_SECONDS, max(deadline - time.monotonic(), 0)))

    def observe(self, snapshot: Snapshot) -> None:
        self._gpus = {gpu.address: gpu for gpu in snapshot.gpus}
        if snapshot.advice != self._advice:
            self._advice = snapshot.advice
            self._reply = wire.health_reply(snapshot.advice)
        if self._reply is not None:
            self._health.send(self._reply)

    def tell(self, event: Event) -> None:
        if event.gpu and self._events:
            self._events.send(wire.event_reply(event, self._gpus.get(event.gpu)))

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._serve()
            except Taken as error:
                self._wait(str(error))
            except (OSError, RuntimeError) as error:  # gRPC raises the second
                self._wait(f"{self._file.path} can't be made: {getattr(error, 'strerror', error)}")

    def _wait(self, cause: str) -> None:
        log.warning("the health socket waits: %s", cause)
        self.status = Status(State.FAILING, cause=cause, need=Need.SOCKET)
        self._stopping.wait(_LOOK_SECONDS)

    def _serve(self) -> None:
        """Until the exporter stops, or the name is no longer ours."""
        ended = threading.Event()
        server = None
        try:
            with self._file.claim() as private:
                server = self._server(ended)
                server.add_insecure_port(f"unix:{quote(private)}")
                server.start()
            log.info("the health socket is served at %s", self._file.path)
            self.status = Status(State.OK)
            while not self._stopping.wait(_LOOK_SECONDS) and self._file.is_ours:
                pass
        finally:
            if server:
                self._shut_down(server, ended)

    def _server(self, ended: threading.Event) -> grpc.Server:
        def method(streams: Streams) -> "grpc.RpcMethodHandler[bytes, bytes]":
            def watch(_: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
                return streams.follow(context.add_callback, ended)

            return grpc.unary_stream_rpc_method_handler(watch)

        methods = {"WatchDeviceHealth": method(self._health), "WatchDeviceEvents": method(self._events)}
        handlers = [grpc.method_handlers_generic_handler(service, methods) for service in wire.SERVICES]
        threads = ThreadPoolExecutor(MOST_STREAMS, "health stream")
        return grpc.server(threads, handlers, maximum_concurrent_rpcs=MOST_STREAMS)

    def _shut_down(self, server: grpc.Server, ended: threading.Event) -> None:
        """
        End every stream with status OK. After any other end, Intel's clients never ask again.

        After OK they ask again at once. That call has to find no server, not one that cancels it. So the name goes
        first, then the open connections are told to start no call, and only then do the streams end.
        """
        self._file.release()
        stopped = server.stop(_GRACE_SECONDS)
        time.sleep(_GOAWAY_SECONDS)
        ended.set()
        self._health.wake()
        self._events.wake()
        stopped.wait(_STOP_SECONDS)
