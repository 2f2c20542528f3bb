"""One GPU as the main process follows it, through its own absence and that of the worker."""

import logging
import time
from collections.abc import Iterator

from exporter.families import FAMILIES
from exporter.families.device import INFO, SUSPENDED, UP
from exporter.families.health import FAULT, STATUS
from exporter.families.products import product
from exporter.health.verdict import STATES, Verdict, state_of
from exporter.model import ADDRESS, NODE, Card, GpuView, Health, Labels, Metric, Series, State, Workload
from exporter.sampling.own_metrics import FAMILY_STATUS, SAMPLE_DURATION, SAMPLE_TIMESTAMP
from exporter.state.ledger import Ledger
from exporter.state.series import Gauges, Values
from exporter.worker.protocol import Report

log = logging.getLogger(__name__)


class TrackedGpu:
    """One GPU's ledger and verdict, and the series that state them."""

    def __init__(self, node: str, card: Card, interval: float, verdict: Verdict | None, *, simulated: bool) -> None:
        self.card = card
        self._interval = interval
        self._verdict = verdict
        self._simulated = simulated
        own: Labels = ((NODE, node), (ADDRESS, card.address))
        self.labels = (*own, ("hw.id", card.address))
        self.ledger = Ledger(self.labels, interval)
        self.view = GpuView(card.address, {}, False, Health.OK, (), {}, ())
        self._identity: Labels = ()
        self._described: tuple[Card, Labels] = (card, ())
        self._info = self._describe()
        self._facts = Gauges(self.labels)
        self._statuses = Gauges(own)
        self._timing = [Series(metric, own, time.time()) for metric in (SAMPLE_TIMESTAMP, SAMPLE_DURATION)]
        self._timings: Values = {}
        self._alive_until = 0.0
        self._misses = 0
        self._suspended: bool | None = None
        self._generation = card.generation

    def apply(self, report: Report, now: float) -> None:
        if not report.first_number and self._generation != self.card.generation:
            self.ledger.rediscovered()
        self.ledger.apply(report, now)
        if report.slow_values is not None:
            live = [labels for labels, cell in self.ledger.cells(INFO).items() if cell.expires > now]
            self._identity = live[0] if live else self._identity
        if report.alive:
            self._alive_until = now + 1.5 * self._interval
            self._misses = -1
            self._timings = dict(zip(self._timing, (time.time(), report.duration), strict=True))

    def rest(self, now: float) -> None:
        """It was left asleep in this sample."""
        self.ledger.rest(now)
        if self.view.up:
            self._alive_until = now + 1.5 * self._interval
            self._misses = -1

    def returned(self) -> None:
        """A worker that has opened the card as it is now has taken over."""
        self._generation = self.card.generation

    def conclude(
        self,
        now: float,
        holders: tuple[Workload, ...],
        *,
        gone: bool,
        asked: bool,
        stuck: bool,
        parent_up: bool,
        suspended: bool | None = None,
    ) -> None:
        """`asked` is whether a working driver was asked for this GPU in this sample."""
        if gone:
            self._alive_until = 0.0
            self._generation = -1
        up = now < self._alive_until or (parent_up and not gone)
        self._misses = self._misses + 1 if asked or self._misses < 0 else self._misses
        silent = not up and self._misses >= 2 and (stuck or bool(self._timings))
        faults = self._verdict.faults(self.ledger, self.card, now, gone=gone, silent=silent) if self._verdict else ()
        families = {} if gone else self.ledger.statuses
        if not up and (stuck or self._timings):  # what worked no longer does
            families = {
                name: status
                for name, status in families.items()
                if status.state != State.OK or FAMILIES[name].of_processes
            }
        if (self.card, self._identity) != self._described:
            self._described = (self.card, self._identity)
            self._info = self._describe()
        view = GpuView(self.card.address, self._info, up, state_of(faults), faults, families, holders)
        if view != self.view or suspended != self._suspended:
            self._log_changes(view)
            self._suspended = suspended
            self.view = view
            self._facts.replace(self._fact_readings())
            self._statuses.replace(self._status_readings())

    def _describe(self) -> dict[str, str]:
        card = self.card
        from_sysfs = {
            "hw.name": card.name,
            "pci.device_id": f"0x{card.device_id:04x}" if card.device_id else "",
            "hw.gpu.kernel_driver": card.driver,
            "hw.gpu.generation": product(card.device_id).generation,
            "hw.gpu.simulated": str(self._simulated).lower(),
            "hw.parent": card.parent,
        }
        return {name: value for name, value in from_sysfs.items() if value} | dict(self._identity)

    def _fact_readings(self) -> Iterator[tuple[Metric, Labels, float]]:
        yield INFO, tuple(self.view.info.items()), 1.0
        yield UP, (), float(self.view.up)
        if self._suspended is not None and self.view.up and not self.card.parent:
            yield SUSPENDED, (), float(self._suspended)
        for state in STATES if self._verdict else ():
            yield STATUS, (("hw.type", "gpu"), ("hw.state", state.value)), float(state == self.view.state)
        for fault in self.view.faults:
            yield FAULT, ((FAULT.labels[0], fault.value),), 1.0

    def _status_readings(self) -> Iterator[tuple[Metric, Labels, float]]:
        for family, status in self.view.families.items():
            labels = (("family", family), ("state", status.state.value), ("source", status.source.value))
            yield FAMILY_STATUS, labels if status.source else labels[:2], 1.0

    def _log_changes(self, new: GpuView) -> None:
        old = self.view
        if new.faults != old.faults:
            level = logging.WARNING if new.faults else logging.INFO
            log.log(level, "%s is %s%s", new.address, new.state, f": {', '.join(new.faults)}" if new.faults else "")
        for family, status in new.families.items():
            before = old.families.get(family)
            if status.cause and status != before:
                matters = status.state in (State.FAILING, State.FORBIDDEN) or FAMILIES[family].identifies
                level = logging.WARNING if matters and not status.by_choice else logging.DEBUG
                log.log(level, "%s on %s is %s: %s", family, new.address, status.state, status.cause)

    def publish(self, into: Values, now: float) -> None:
        into.update(self._facts.values)
        if self.view.up:
            self.ledger.publish(into, now)
        into.update(self._statuses.values)
        into.update(self._timings)
