"""Asks the kubelet which containers hold which GPUs, in a thread of its own."""

import ctypes
import logging
import os
import threading
import time
from typing import Any
from urllib.parse import quote

from exporter.workloads import podresources
from exporter.workloads.podresources import Allocation

log = logging.getLogger(__name__)

STANDARD_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
KEPT_INTERVALS = 24  # holders outlast a silent kubelet this long: two minutes by default
_CALL_SECONDS = 5.0
_GRACE_SECONDS = 0.05  # for an answer that is on its way when the GPUs have been read
_FIRST_GRACE_SECONDS = 1.0
_OPTIONS = (
    ("grpc.max_receive_message_length", 32 << 20),
    ("grpc.default_authority", "localhost"),  # some servers refuse the escaped path that grpcio would send
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits the last one's back-off
)
_CAUSES = {
    "UNAVAILABLE": "nothing listens on its socket",
    "DEADLINE_EXCEEDED": f"it gave no answer in {_CALL_SECONDS:g} s",
    "RESOURCE_EXHAUSTED": "it limits the rate of calls, or its answer is larger than 32 MiB",
}
_NOBODY: list[Allocation] = []


def _return_freed_memory() -> None:
    """glibc would keep room for a large answer in the arena of each gRPC thread that has read one."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class Kubelet:
    def __init__(self, socket: str | None, interval: float) -> None:
        """With no socket, the standard one is used from the moment that it exists."""
        self._socket, self._optional = os.path.abspath(socket or STANDARD_SOCKET), socket is None
        self._kept_seconds = KEPT_INTERVALS * interval
        self.up: bool | None = None
        self.cause = ""
        self._allocations: list[Allocation] = []
        self._reply: bytes | None = b""  # the last one, unless it was large
        self._failing_since: float | None = None
        self._channel: Any = None
        self._call: Any = None
        self._asked, self._answered = threading.Event(), threading.Event()
        self._answered.set()
        self._grace = 0.0
        self._thread: threading.Thread | None = None

    @property
    def asked(self) -> bool:
        return self._thread is not None

    def ask(self) -> None:
        """Start a call, unless one is under way."""
        if self._thread is None:
            if self._optional and not os.path.exists(self._socket):
                return
            self._thread = threading.Thread(target=self._run, name="kubelet", daemon=True)
            self._thread.start()
            self._grace = _FIRST_GRACE_SECONDS
        else:
            self._grace = _GRACE_SECONDS if self.up and self._answered.is_set() else 0.0
        if self._answered.is_set():
            self._answered.clear()
            self._asked.set()

    def allocations(self) -> list[Allocation]:
        """The last good answer; the same list for as long as it holds."""
        self._answered.wait(self._grace)
        if (since := self._failing_since) is not None and time.monotonic() - since > self._kept_seconds:
            return _NOBODY
        return self._allocations

    def _run(self) -> None:
        import grpc
        from google.protobuf.message import DecodeError

        while self._asked.wait():
            self._asked.clear()
            started = time.monotonic()
            try:
                if not self.up:
                    # A new channel connects at once, where the old one would back off. That one is closed second,
                    # because gRPC shuts down and starts all its threads again whenever it has no channel.
                    old, self._channel = self._channel, grpc.insecure_channel(f"unix://{quote(self._socket)}", _OPTIONS)
                    self._call = self._channel.unary_unary(podresources.METHOD)
                    if old:
                        old.close()
                self._accept(self._call(b"", timeout=_CALL_SECONDS))
            except (grpc.RpcError, DecodeError) as error:
                self.cause = self._explain(error)
                log.warning("the kubelet does not say who holds the GPUs: %s", self.cause)
                self.up, self._failing_since = False, self._failing_since or started
            self._answered.set()
            if self._reply is None:
                _return_freed_memory()

    def _accept(self, reply: bytes) -> None:
        if reply != self._reply:
            allocations = podresources.parse(reply)
            if allocations != self._allocations:
                self._allocations = allocations
            self._reply = reply if len(reply) < 1 << 20 else None
        if self.up is False:
            log.info("the kubelet answers again")
        self.up, self.cause, self._failing_since = True, "", None

    def _explain(self, error: Any) -> str:
        try:
            os.stat(self._socket)
        except OSError as missing:
            return f"{self._socket}: {missing.strerror}"
        if not os.access(self._socket, os.W_OK):
            return f"{self._socket}: Permission denied"
        if not hasattr(error, "code"):
            return "its answer is not a list of pods"
        return _CAUSES.get(code := error.code().name, f"its answer is {code}")
