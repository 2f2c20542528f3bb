"""Sets of series whose members come and go, for the values that the main process works out itself."""

import time
from collections.abc import Iterable

from exporter.model import Labels, Metric, Series

Values = dict[Series, float]


class Gauges:
    """A set of gauges. A series stays the same object for as long as each `replace` has it."""

    def __init__(self, common: Labels) -> None:
        self._common = common
        self._series: dict[tuple[Metric, Labels], Series] = {}
        self.values: Values = {}

    def replace(self, readings: Iterable[tuple[Metric, Labels, float]]) -> None:
        before = self._series
        self._series = {}
        self.values = {}
        for metric, labels, value in readings:
            series = before.get((metric, labels)) or Series(metric, self._common + labels, time.time())
            self._series[metric, labels] = series
            self.values[series] = value


class Counters:
    """
    A set of counters.

    Each counter shows 0 in its first snapshot, so that `increase()` sees the first thing that it counts.
    """

    def __init__(self, common: Labels) -> None:
        self._common = common
        self._series: dict[tuple[Metric, Labels], Series] = {}
        self._values: Values = {}
        self._unshown: list[Series] = []

    def add(self, metric: Metric, labels: Labels, amount: float) -> None:
        series = self._series.get((metric, labels))
        if series is None:
            series = self._series[metric, labels] = Series(metric, self._common + labels, time.time())
            self._values[series] = 0.0
            self._unshown.append(series)
        self._values[series] += amount

    def publish(self, into: Values) -> None:
        into.update(self._values)
        while self._unshown:
            into[self._unshown.pop()] = 0.0
