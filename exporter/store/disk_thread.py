"""The one thread that touches the disk, so that no disk delays a sample."""

import threading
from collections.abc import Callable

from exporter.clock import Clock

SLOW_SECONDS = 2.0


class DiskThread:
    """Does one round of work each time that it is woken, and a last one when it is stopped."""

    def __init__(self, work: Callable[[bool], None], clock: Clock) -> None:
        """`work` is told whether the round is the last."""
        self._work = work
        self._clock = clock
        self._wake = threading.Event()
        self._idle = threading.Event()
        self._has_worked = threading.Event()
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._stopping = False
        self._busy_since: float | None = None

    def start(self) -> None:
        self._wake.set()
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def begin_round(self) -> None:
        """Unless one is under way."""
        if self._idle.is_set():
            self._idle.clear()
            self._wake.set()

    def await_round(self, seconds: float) -> None:
        self._idle.wait(seconds)

    def await_first_round(self) -> None:
        self._has_worked.wait(SLOW_SECONDS)

    def stop(self, deadline: float) -> bool:
        """Whether the last round has ended by then. It can be called again, to wait longer."""
        self._stopping = True
        self._wake.set()
        self._thread.join(max(deadline - self._clock.monotonic(), 0))
        return not self._thread.is_alive()

    @property
    def is_slow(self) -> bool:
        since = self._busy_since
        return since is not None and self._clock.monotonic() - since > SLOW_SECONDS

    def _run(self) -> None:
        is_last = False
        while not is_last:
            self._wake.wait()
            self._wake.clear()
            is_last = self._stopping
            self._idle.clear()
            self._busy_since = self._clock.monotonic()
            self._work(is_last)
            self._busy_since = None
            self._has_worked.set()
            self._idle.set()
