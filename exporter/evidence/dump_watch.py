"""
Looks for xe's crash dump after a hang. Where the log names no process, the dump's header does.

It has a thread of its own, since the dump appears a moment after the lines, and reading it can wait for the card.
"""

import contextlib
import threading
import time
from collections.abc import Callable

from exporter.kernel import crash_dump
from exporter.kernel.crash_dump import DumpHeader
from exporter.kernel.sysfs import Sysfs
from exporter.model import Card

_LOOK_SECONDS = 8.0  # xe can wait 5 s for the firmware before it makes the dump
_PAUSE_SECONDS = 0.2


class DumpWatch:
    """Gives each dump once. xe keeps one for an hour, so it must not be taken for that of a later hang."""

    def __init__(self, sysfs: Sysfs, found: Callable[[str, DumpHeader, bool], None]) -> None:
        """`found` is told the GPU's address, the header, and whether the dump is older than this exporter."""
        self._sysfs = sysfs
        self._found = found
        self._older = set(sysfs.crash_dumps())
        self._given: dict[str, str] = {}  # by address, the last dump's name
        self._lock = threading.Lock()
        self._awaited: dict[str, float] = {}  # by address, until when

    def expect(self, address: str) -> None:
        with self._lock:
            if address not in self._awaited:
                threading.Thread(target=self._await, args=(address,), name="crash dump", daemon=True).start()
            self._awaited[address] = time.monotonic() + _LOOK_SECONDS

    def _await(self, address: str) -> None:
        card = Card(address)
        while True:
            if (name := self._sysfs.crash_dump(card)) and name != self._given.get(address):
                with contextlib.suppress(OSError):  # only root may read it
                    self._found(address, crash_dump.read_header(self._sysfs.folder(card)), name in self._older)
                self._given[address] = name
            with self._lock:
                if time.monotonic() > self._awaited[address]:
                    del self._awaited[address]
                    return
            time.sleep(_PAUSE_SECONDS)
