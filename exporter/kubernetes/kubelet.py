"""Asks the kubelet which containers hold which GPUs, in a thread of its own."""

import logging
import os
import threading
import time

from exporter.kubernetes import podresources
from exporter.kubernetes.log_links import LogLinks
from exporter.kubernetes.podresources import Allocation

log = logging.getLogger(__name__)

STANDARD_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
KEPT_INTERVALS = 24  # holders outlast a silent kubelet this long: two minutes by default
_CALL_SECONDS = 5.0
_GRACE_SECONDS = 0.05  # for an answer that is on its way when the GPUs have been read
_FIRST_GRACE_SECONDS = 1.0
_NOBODY: list[Allocation] = []


class Kubelet:
    """The kubelet's latest word on who holds each GPU."""

    def __init__(self, socket: str | None, interval: float, links: LogLinks | None = None) -> None:
        """
        With no socket, the standard one is used from the moment that it exists.

        `links` are refreshed with each call, so that a slow disk holds up no sample.
        """
        self._links = links
        self._socket = os.path.abspath(socket or STANDARD_SOCKET)
        self._optional = socket is None
        self._kept_seconds = KEPT_INTERVALS * interval
        self.up: bool | None = None
        self.cause = ""
        self._allocations: list[Allocation] = []
        self._reply: bytes | None = b""  # the last one, unless it was large
        self._failing_since: float | None = None
        self._asked = threading.Event()
        self._answered = threading.Event()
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
        from google.protobuf.message import DecodeError

        from exporter.kubernetes import grpc_client

        client = grpc_client.Client(self._socket)
        while self._asked.wait():
            self._asked.clear()
            if self._links:
                self._links.refresh()
            started = time.monotonic()
            try:
                self._accept(client.call(podresources.METHOD, _CALL_SECONDS))
            except (grpc_client.CallError, DecodeError) as error:
                self.cause = (
                    str(error) if isinstance(error, grpc_client.CallError) else "its answer is not a list of pods"
                )
                log.warning("the kubelet does not say who holds the GPUs: %s", self.cause)
                self.up = False
                self._failing_since = self._failing_since or started
            self._answered.set()

    def _accept(self, reply: bytes) -> None:
        if reply != self._reply:
            allocations = podresources.parse(reply)
            if allocations != self._allocations:
                self._allocations = allocations
            self._reply = reply if len(reply) < 1 << 20 else None
        if self.up is False:
            log.info("the kubelet answers again")
        self.up = True
        self.cause = ""
        self._failing_since = None
