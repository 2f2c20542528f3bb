"""
Tells a call that hangs from a GPU that is only slow, by looking now and then at where each reading thread is.

A thread is in the same call while its innermost frame in `levelzero` or `kernel` has not moved, and it is in the same
system call as well: one call into the driver can make dozens. Looking costs the readings nothing, and is done only
while some are late.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Mapping
from types import FrameType
from typing import NamedTuple

from exporter import kernel, levelzero
from exporter.kernel import files

PR_SET_DUMPABLE = 4
LOOKS = 10  # within the time after which a call counts as hung

_CALLING_PACKAGES = (f"{levelzero.__name__}.", f"{kernel.__name__}.")  # `make lint` keeps the calls in these
_FUTEX = "202"  # on x86-64
_IOCTL = "16"


class _SystemCall(NamedTuple):
    """What a thread waits for in the kernel."""

    number: str
    place: tuple[str, ...]  # the same for as long as that call lasts


class Wait:
    """How long one thread has been seen in one call."""

    def __init__(self, frame: FrameType | None) -> None:
        self.frame = frame  # while it is held here, no later call can have the same one
        self.instruction = frame and frame.f_lasti
        self.system_call: _SystemCall | None = None
        self.cpu_seconds: float | None = None
        self.seconds = 0.0
        self.own_seconds = 0.0  # of those, the ones that it did not spend behind a lock or waiting for a CPU


class CallWatch:
    """Follows some threads, each under the name of its task."""

    def __init__(self, hang_seconds: float) -> None:
        self.period = hang_seconds / LOOKS
        self.waits: dict[str, Wait] = {}
        self._looked = 0.0

    def look(self, threads: Mapping[str, threading.Thread]) -> None:
        now = time.monotonic()
        elapsed = min(now - self._looked, 1.5 * self.period)  # if we were held up ourselves, they may have been too
        self._looked = now
        frames = sys._current_frames() if threads else {}
        self.waits = {name: self._follow(name, thread, frames, elapsed) for name, thread in threads.items()}

    def _follow(self, name: str, thread: threading.Thread, frames: dict[int, FrameType], elapsed: float) -> Wait:
        frame = frames.get(thread.ident or 0)
        while frame and not frame.f_globals["__name__"].startswith(_CALLING_PACKAGES):
            frame = frame.f_back
        wait = self.waits.get(name)
        if not (frame and wait and wait.frame is frame and wait.instruction == frame.f_lasti):
            return Wait(frame)
        call = _system_call(thread)
        cpu_seconds = _cpu_seconds(thread)
        if call is None:
            wait.own_seconds += elapsed
        elif call.number == "running":  # the driver repeats some ioctls without end
            wait.own_seconds += min(cpu_seconds - (wait.cpu_seconds or cpu_seconds), elapsed)
        elif call.number != _FUTEX:
            if wait.system_call not in (None, call):
                wait = Wait(frame)
            wait.system_call = call
            wait.own_seconds += elapsed if wait.seconds else 0.0
        wait.cpu_seconds = cpu_seconds
        wait.seconds += elapsed
        return wait


def _cpu_seconds(thread: threading.Thread) -> float:
    return int(files.read_or(f"/proc/self/task/{thread.native_id}/schedstat", "0").split()[0]) / 1e9


def _system_call(thread: threading.Thread) -> _SystemCall | None:
    """None where the kernel does not tell. While a process may not dump core, only root can open this file."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_DUMPABLE, ctypes.c_ulong(1))
    fields = files.read_or(f"/proc/self/task/{thread.native_id}/syscall").split()
    prctl(PR_SET_DUMPABLE, ctypes.c_ulong(0))
    if not fields:
        return None
    if len(fields) < 9:  # it runs, or it waits outside any system call
        return _SystemCall("running", ())
    # Registers that a call does not use hold anything. The last two fields are its stack and instruction pointers.
    return _SystemCall(fields[0], (*fields[1 : 3 if fields[0] == _IOCTL else 1], *fields[-2:]))
