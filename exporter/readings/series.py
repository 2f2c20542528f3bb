"""Sets of series whose members come and go. A `time` is the Unix time from which a new series counts."""

from collections.abc import Iterable
from itertools import islice

from exporter.model import Labels, Metric, Series
from exporter.readings.gpu_readings import Cell

Values = dict[Series, float]


class Gauges:
    """A set of gauges. A series stays the same object for as long as each `replace` has it."""

    def __init__(self, common: Labels) -> None:
        self._common = common
        self._series: dict[tuple[Metric, Labels], Series] = {}
        self.values: Values = {}

    def replace(self, readings: Iterable[tuple[Metric, Labels, float]], time: float) -> None:
        before = self._series
        self._series = {}
        self.values = {}
        for metric, labels, value in readings:
            series = before.get((metric, labels)) or Series(metric, self._common + labels, time)
            self._series[metric, labels] = series
            self.values[series] = value


class Counters:
    """A set of counters."""

    def __init__(self, common: Labels) -> None:
        self._common = common
        self._totals: dict[tuple[Metric, Labels], float] = {}
        self._series: list[Series] = []  # in the same order

    def add(self, metric: Metric, labels: Labels, amount: float) -> None:
        key = metric, labels
        self._totals[key] = self._totals.get(key, 0.0) + amount

    def publish(self, into: Values, time: float) -> None:
        if len(self._series) < len(self._totals):
            new = islice(self._totals, len(self._series), None)
            self._series += [Series(metric, self._common + labels, time) for metric, labels in new]
        into.update(zip(self._series, self._totals.values(), strict=True))


class ReadingSeries:
    """The series of one GPU's readings."""

    def __init__(self, common: Labels) -> None:
        self._common = common
        self._holder: Labels = ()
        self._series: dict[Cell, Series] = {}

    def publish(self, into: Values, cells: list[Cell], holder: Labels, now: float, time: float) -> None:
        """`cells` only ever grows. `holder` goes on the series whose metric takes the holder's labels."""
        new = cells[len(self._series) :]
        if holder != self._holder:
            self._holder = holder
            new += [cell for cell in self._series if cell.metric.holder]
        for cell in new:
            labels = self._common + cell.labels + (holder if cell.metric.holder else ())
            self._series[cell] = Series(cell.metric, labels, time)
        for cell, series in self._series.items():
            if cell.expires > now:
                into[series] = cell.value
