"""While another exporter counts, this one's counters stay at 0. They then count from that one's last word."""

import math
from collections import deque
from collections.abc import Mapping

from exporter.model import Series
from exporter.readings.series import Values


def _counters(values: Mapping[Series, float]) -> Values:
    """Those of the GPUs and workloads, and not of the exporter itself."""
    return {one: value for one, value in values.items() if one.metric.counter and one.metric.name.startswith("hw.")}


class CounterStarts:
    """Knows the value from which each counter is published."""

    def __init__(self, interval: float) -> None:
        self._kept_seconds = 4 * interval + 2  # after a kill, the other's counters have gone beyond its last word
        self._samples: deque[tuple[float, Values]] = deque()
        self._starts: Values = {}

    def hold(self, values: Mapping[Series, float], now: float) -> None:
        self._starts = _counters(values)
        self._samples.append((now, self._starts))
        while now - self._samples[0][0] > self._kept_seconds:
            self._samples.popleft()

    def take_over(self, values: Mapping[Series, float], now: float, last_word: float | None) -> None:
        if not self._samples:
            return
        samples = [*self._samples, (now, _counters(values))]
        self._samples.clear()
        moment = min(max(last_word or 0.0, samples[0][0]), now)
        position = sum(at <= moment for at, _ in samples[1:-1])
        (since, before), (until, after) = samples[position : position + 2]
        part = (moment - since) / (until - since)
        for series, value in after.items():
            gain = part * (value - (start := before.get(series, 0.0)))
            before[series] = start + (math.floor(gain) if series.metric.counts_events else gain)
        self._starts = before

    def applied(self, values: Mapping[Series, float]) -> Mapping[Series, float]:
        if not self._starts:
            return values
        return {
            **values,
            **{one: max(values[one] - start, 0.0) for one, start in self._starts.items() if one in values},
        }
