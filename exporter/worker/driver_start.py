"""Starts the driver in a thread of its own, so that the kernel's readings need not wait for a start that blocks."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable

from exporter.families.base import Node
from exporter.model import Source, State, Status
from exporter.worker.call_watch import CallWatch
from exporter.worker.node import start_driver
from exporter.worker.protocol import Greeting, Options

_LONGEST_FIRST_WAIT = 2.0  # a start that takes less is waited for, so that the first sample has the best source
_NAME = "start"


class DriverStart:
    """The one start of the driver that a process has."""

    def __init__(self, node: Node, options: Options, mark: Callable[[int], None]) -> None:
        """`mark` is told 1 before the driver is called, and 0 once it has started."""
        self._mark = mark
        self._node = node
        self._options = options
        self._watch = CallWatch(options.hang_seconds)
        self._thread = threading.Thread(target=self._run, daemon=True)

    def begin(self) -> None:
        """Returns when the driver has started, or is late."""
        node = self._node
        if not node.uses_driver or node.problem:
            return
        if self._options.driver_off:
            node.problem = node.not_started = Status(State.FAILING, Source.NONE, self._options.driver_off)
            return
        node.not_started = Status(State.BUSY, Source.NONE, "the driver is starting")
        self._thread.start()
        deadline = time.monotonic() + min(_LONGEST_FIRST_WAIT, self._options.hang_seconds)
        while self.is_running and (left := deadline - time.monotonic()) > 0:
            self._thread.join(min(self._watch.period, left))
            self.look()

    def _run(self) -> None:
        node = self._node
        try:
            node.hidden = self._options.hidden
            if node.hidden:
                cards = node.sysfs.cards()
                node.sysfs.hide([card for card in cards if (card.parent or card.address) in node.hidden])
            self._mark(1)
            start_driver(node)
            self._mark(0)
        except Exception:
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def look(self) -> None:
        self._watch.look({_NAME: self._thread} if self.is_running else {})

    @property
    def stalled_seconds(self) -> float:
        """For how long it has been in one call."""
        return self._watch.waits[_NAME].own_seconds if _NAME in self._watch.waits else 0.0

    def greeting(self) -> Greeting:
        node = self._node
        if self.is_running and node.not_started:
            return Greeting(node.not_started, [], ("", ""), starting=True)
        if not self._options.driver_off:
            node.not_started = None
        versions = node.ze.loader_version(), _driver_version()
        return Greeting(node.problem, list(node.handles), versions)


def _driver_version() -> str:
    """Sysman does not give its own version, but the name of the file that the loader has mapped does."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        return next((line.rpartition(".so.")[2].strip() for line in maps if "/libze_intel_gpu.so." in line), "")
    return ""
