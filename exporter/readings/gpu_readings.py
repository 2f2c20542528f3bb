"""One GPU's readings and running totals. It outlasts the workers that feed it."""

from collections.abc import Iterable
from typing import Any

from exporter.families import FAMILIES
from exporter.families.base import OwnerUsage, Readings, Usage
from exporter.families.device import INFO
from exporter.families.health import FAULT
from exporter.model import PART, Fault, Kind, Labels, Metric, State, Status
from exporter.readings.totals import CountTotal, FlowTotal
from exporter.store.saved_state import Baseline
from exporter.worker.protocol import Report, slow_period

_DECLARED = {metric.name: (metric, family.name) for family in FAMILIES.values() for metric in family.metrics}
_KEPT_PERIODS = 1.5  # a reading survives one miss, and goes with the second


class Cell:
    """One reading or total of a GPU."""

    __slots__ = ("expires", "labels", "metric", "rate", "slow", "total", "value", "whole")

    def __init__(self, metric: Metric, labels: Labels) -> None:
        self.metric = metric
        self.labels = labels
        self.value = self.expires = 0.0
        self.slow = False
        self.total: FlowTotal | CountTotal | None = None
        self.rate: Cell | None = None
        self.whole: Cell | None = None  # of a part of a count


class GpuReadings:
    """Takes the worker's reports of one GPU."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self._cells: dict[Metric, dict[Labels, Cell]] = {}
        self.published: list[Cell] = []
        self._numbered: list[Cell] = []
        self._worked: set[str] = set()
        self.statuses: dict[str, Status] = {}
        self.gains: dict[Cell, float] = {}  # what the counters gained in this sample
        self.usage: list[Usage] = []
        self.has_unseen_work = False  # in this sample; see `Report`
        self.fault_evidence: dict[Fault, bool] = {}  # what this sample has shown to hold, or not to
        self.is_waiting = False  # in this sample, for a report that is late
        self._fault_numbers: dict[int, Fault] = {}
        self._last_usage: Usage | None = None
        self._last_time = 0.0  # of a report or a rest
        self._counts: list[tuple[Cell, CountTotal]] = []
        self._recalled: list[Baseline] = []  # until their counters have been read
        self._may_have_restarted = False

    def cells(self, metric: Metric) -> dict[Labels, Cell]:
        return self._cells.get(metric, {})

    def live(self, metric: Metric, now: float) -> dict[Labels, float]:
        """The values that have not expired."""
        return {labels: cell.value for labels, cell in self.cells(metric).items() if cell.expires > now}

    def is_fresh(self, cell: Cell, now: float) -> bool:
        """Whether this sample has read it, or has left the GPU asleep."""
        return cell.expires > now + self.interval

    def begin(self) -> None:
        """Start a sample, which may bring any number of reports."""
        self.gains = {}
        self.usage = []
        self.has_unseen_work = False
        self.fault_evidence = {}
        self.is_waiting = False

    def apply(self, report: Report, now: float) -> None:
        if report.definitions or not report.first_number:
            defined = [self._cell(_DECLARED[name][0], labels) for name, labels in report.definitions]
            self._numbered[report.first_number :] = defined
            self._fault_numbers = {
                number: Fault(cell.labels[0][1]) for number, cell in enumerate(self._numbered) if cell.metric is FAULT
            }
        for readings in (report.slow_values or {}, report.values):
            for number, fault in self._fault_numbers.items():
                if number in readings:
                    self.fault_evidence[fault] = bool(readings[number])
        for family, status in report.statuses.items():
            self._note_status(family, status)
        if report.slow_values is not None:
            self._withdraw([metric for metric in self._cells if metric.fleeting], slow=True)
            self._enter(report.slow_values, now, slow_period(self.interval))
            for number in report.slow_values:
                self._numbered[number].slow = True
        self._enter(report.values, now, self.interval)
        for family in report.unchanged:
            for cell in (cell for metric in FAMILIES[family].metrics for cell in self.cells(metric).values()):
                if cell.expires and not cell.slow:
                    cell.expires += now - self._last_time
        self._last_usage = report.usage
        self._last_time = now
        if self._last_usage:
            self.usage.append(self._last_usage)
            self.has_unseen_work |= report.has_unseen_work

    def wait(self, now: float) -> None:
        """The GPU's next report is on its way, so its readings stay."""
        self.is_waiting = True
        self._prolong(now)

    def _prolong(self, now: float) -> float:
        elapsed = now - self._last_time
        self._last_time = now
        for cell in self.published:
            if cell.expires:
                cell.expires += elapsed
        return elapsed

    def rest(self, now: float) -> None:
        """The GPU was left asleep: its readings do not age, and its clients hold their memory and do no work."""
        elapsed = self._prolong(now)
        if usage := self._last_usage:
            owners = {
                owner: OwnerUsage(dict.fromkeys(busy, 0.0), memory) for owner, (busy, memory) in usage.owners.items()
            }
            usage = usage._replace(changed_owners=frozenset(), may_have_had_clients=False)
            self.usage.append(usage._replace(elapsed=elapsed, owners=owners, busiest={}))

    def _cell(self, metric: Metric, labels: Labels) -> Cell:
        if PART in dict(labels):
            return self._part(self._cell(metric, tuple(pair for pair in labels if pair[0] != PART)), labels)
        cells = self._cells.setdefault(metric, {})
        if labels not in cells:
            cell = Cell(metric, labels)
            if metric.kind is Kind.FLOW:
                cell.total = FlowTotal(min(self.interval / 2, 0.3))
                cell.rate = self._cell(metric.rate, labels) if metric.rate else None
            elif metric.kind is Kind.COUNT:
                cell.total = CountTotal()
                self._counts.append((cell, cell.total))
            cells[labels] = cell
            if metric not in (INFO, FAULT):  # these are put together from more than the worker knows
                self.published.append(cell)
        return cells[labels]

    def _part(self, whole: Cell, labels: Labels) -> Cell:
        if found := self._count(whole.metric, labels):
            return found[0]
        part = Cell(whole.metric, labels)
        part.whole = whole
        part.total = CountTotal()
        self._counts.append((part, part.total))
        return part

    def _count(self, metric: Metric, labels: Labels) -> tuple[Cell, CountTotal] | None:
        return next((each for each in self._counts if (each[0].metric, each[0].labels) == (metric, labels)), None)

    def _note_status(self, family: str, status: Status) -> None:
        if status.state == State.OK:
            before = self.statuses.get(family)
            if before and before.source != status.source:  # one source may have tiles where the other has none
                rates = {metric.rate for metric in FAMILIES[family].metrics}
                self._withdraw([metric for metric in FAMILIES[family].metrics if metric not in rates], slow=False)
            self._worked.add(family)
        elif status.state == State.UNSUPPORTED and family in self._worked and not FAMILIES[family].of_processes:
            status = status._replace(state=State.FAILING)  # the driver says the same of a file that it can't read
        self.statuses = {**self.statuses, family: status}

    def _withdraw(self, metrics: list[Metric], *, slow: bool) -> None:
        for metric in metrics:
            for cell in self.cells(metric).values():
                if cell.slow == slow:
                    cell.expires = 0.0

    def _enter(self, readings: Readings, now: float, period: float) -> None:
        numbered = self._numbered
        expires = now + _KEPT_PERIODS * period
        reading: Any
        for number, reading in readings.items():
            cell = numbered[number]
            cell.expires = 0.0 if reading is None else expires
            if reading is None:
                continue
            if not cell.metric.counter:
                cell.value = reading
                continue
            if cell.total is None:
                gain = reading
            elif isinstance(cell.total, FlowTotal):
                gain = cell.total.gain(reading)
                if cell.rate and cell.total.rate is not None:
                    cell.rate.value = cell.total.rate
                    cell.rate.expires = expires
            else:
                gain = cell.total.gain(reading, now)
            if gain > 0:
                self._gain(cell, gain)

    def _gain(self, cell: Cell, gain: float) -> None:
        cell = cell.whole or cell
        cell.value += gain
        self.gains[cell] = self.gains.get(cell, 0.0) + gain

    def add(self, metric: Metric, labels: Labels, amount: float, now: float) -> None:
        """Count something that the worker does not see, or take back what it has counted in this sample."""
        cell = self._cell(metric, labels)
        cell.expires = max(cell.expires, now + _KEPT_PERIODS * self.interval)
        cell.value += amount
        if gain := self.gains.pop(cell, 0.0) + amount:
            self.gains[cell] = gain

    @property
    def counts(self) -> int:
        """How many counters of events it has."""
        return len(self._counts)

    @property
    def has_counted(self) -> bool:
        """Whether a counter of events has risen in this sample."""
        return any(gain and isinstance(cell.total, CountTotal) for cell, gain in self.gains.items())

    def baselines(self) -> tuple[Baseline, ...]:
        own = (
            Baseline(cell.metric.name, cell.labels, total.baseline)
            for cell, total in self._counts
            if total.baseline is not None
        )
        return (*own, *(() if self._may_have_restarted else self._recalled))

    def recall(self, baselines: Iterable[Baseline], *, may_have_restarted: bool) -> None:
        """Take over an earlier exporter's baselines, so that what came while none ran is new."""
        self._recalled = [baseline for baseline in baselines if baseline.metric in _DECLARED]
        self._may_have_restarted = may_have_restarted

    def catch_up(self) -> None:
        """Call it in each sample, after the reports."""
        for baseline in list(self._recalled):
            if (found := self._count(_DECLARED[baseline.metric][0], baseline.labels)) and found[1].first is not None:
                cell, total = found
                self._recalled.remove(baseline)
                if gain := total.gain_since(baseline.value, may_have_restarted=self._may_have_restarted):
                    self._gain(cell, gain)

    def rediscovered(self) -> None:
        """The kernel driver has started afresh, and its counts with it."""
        for _, total in self._counts:
            total.rediscovered = True
