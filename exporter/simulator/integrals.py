"""
A simulated GPU's counters.

Its state is constant through each short step and its counters are the integrals, so they depend only on the time, and
a new worker finds them where the last one left them.
"""

import bisect
import threading
from collections.abc import Callable

_STEP = 2.0
_LONGEST_REPLAY = 3600.0  # a worker that starts later than this finds the counters reset

Rates = dict[object, float]


class Integrals:
    """Each counter's total at the start of the present step, and its rate in that step."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start = self._end = -1.0
        self._totals: Rates = {}
        self._rates: Rates = {}

    def total(self, key: object, now: float) -> float:
        with self._lock:
            return self._totals.get(key, 0.0) + self._rates.get(key, 0.0) * (now - self._start)

    def advance(self, now: float, changes: list[float], step: Callable[[float, float], Rates]) -> None:
        """A step also ends at each of the `changes`. `step` is told its start, and the length of the one before."""
        with self._lock:
            if self._end < 0:
                self._start = self._end = max(now - _LONGEST_REPLAY, 0.0) // _STEP * _STEP
            while now >= self._end:
                length = self._end - self._start
                totals = {key: self._totals.get(key, 0.0) + rate * length for key, rate in self._rates.items()}
                self._start = self._end
                self._end = min(changes[bisect.bisect_right(changes, self._start)], (self._start // _STEP + 1) * _STEP)
                self._rates = step(self._start, length)
                self._totals = {key: totals.get(key, 0.0) for key in self._rates}
