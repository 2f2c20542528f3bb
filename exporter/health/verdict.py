"""
Decides why a GPU is unwell. Throttling is no fault, nor is an error that a tenant can cause.

A fault needs evidence, and so does its end: it stays while its source is silent, and through a change of worker or
of exporter.
"""

from collections.abc import Collection, Iterable

from exporter.events import EventKind
from exporter.families import errors, pcie, temperature
from exporter.health.incidents import Incident
from exporter.health.strikes import Strikes
from exporter.model import FAILURES, TILE, Action, Card, Fault, GpuView, Health, Labels
from exporter.state.ledger import Cell, Ledger
from exporter.state.memory import Heat, VerdictMemory

STATES = tuple(Health)
MEANINGS = {
    Fault.GONE: "has left the PCI bus, or its kernel driver",
    Fault.UNRESPONSIVE: "does not answer",
    Fault.WEDGED: "is wedged and needs a reset",
    Fault.SURVIVABILITY: "is in survivability mode and needs its firmware flashed",
    Fault.UNCORRECTED_ERROR: "had an uncorrected hardware error",
    Fault.MEMORY: "reports unhealthy memory",
    Fault.OVERHEATED: "is over its temperature limit",
    Fault.FABRIC: "has a failed Xe Link port",
    Fault.REPEATED_FAULTS: "keeps failing and needs inspection",
}
FAILED = {fault: MEANINGS[fault] for fault in FAILURES}
DEGRADED = {fault: meaning for fault, meaning in MEANINGS.items() if fault not in FAILURES}
ACTIONS = {
    Fault.GONE: Action.REBOOT,
    Fault.UNRESPONSIVE: Action.REBOOT,  # a call that is stuck in the kernel would block an unbind too
    Fault.WEDGED: Action.RESET,
    Fault.SURVIVABILITY: Action.FLASH,
    Fault.UNCORRECTED_ERROR: Action.RESET,
    Fault.MEMORY: Action.REBOOT,
    Fault.OVERHEATED: Action.COOL,
    Fault.FABRIC: Action.REBOOT,
    Fault.REPEATED_FAULTS: Action.INSPECT,
}

_COOLED_BY = 3  # how far below its limit an overheated GPU has to get, so that the verdict does not flap


def state_of(faults: Collection[Fault], *, known: bool = True) -> Health:
    """The one place where a verdict is decided. Every output and command repeats it."""
    if not faults:
        return Health.OK if known else Health.UNKNOWN
    return Health.DEGRADED if FAILED.keys().isdisjoint(faults) else Health.FAILED


def action_of(faults: Collection[Fault]) -> Action | None:
    return max((ACTIONS[fault] for fault in faults), key=list(Action).index) if faults else None


def describe(gpu: GpuView) -> str:
    if not gpu.faults:
        return f"GPU {gpu.address} is healthy again"
    faults = " and ".join(f"{MEANINGS[fault]} ({fault})" for fault in gpu.faults)
    return f"GPU {gpu.address} {faults}" + (f": {gpu.why}" if gpu.why else "")


def _is_hardware_error(cell: Cell) -> bool:
    if cell.metric is not errors.ERRORS and cell.metric is not pcie.ERRORS:
        return False
    labels = dict(cell.labels)
    return labels[errors.TYPE] == "uncorrected" and labels.get(errors.CATEGORY) not in errors.WORKLOAD_CATEGORIES


def _place(labels: Labels) -> str:
    return f" on tile {dict(labels)[TILE]}" if TILE in dict(labels) else ""


def _describe_error(cell: Cell, count: float) -> str:
    category = dict(cell.labels).get(errors.CATEGORY, "PCIe")
    return f"{count:g} uncorrected {category} error{'s' * (count != 1)}{_place(cell.labels)}"


class Verdict:
    """Decides one GPU's faults from sample to sample."""

    def __init__(self, error_hold: float) -> None:
        self._error_hold = error_hold
        self._error_at: float | None = None
        self._errors = ""
        self._hot: dict[Labels, Heat] = {}  # by sensor
        self._reported: set[Fault] = set()  # by the card itself
        self._unconfirmed: set[Fault] = set()  # only an earlier exporter has seen these
        self._error_strikes = Strikes(2, "uncorrected errors")
        self._wedge_strikes = Strikes(3, "wedges or failed resets")
        self._is_wedge_counted = False
        self._card: Card | None = None
        self.details: dict[Fault, str] = {}  # of the faults that were last given, where there is more to say
        self.new_errors = ""  # those that the counters showed in the last sample

    def remember(self) -> VerdictMemory:
        return VerdictMemory(
            self._error_at,
            self._errors,
            tuple(sorted(self._reported)),
            tuple(self._hot.values()),
            self._error_strikes.remember(),
            self._wedge_strikes.remember(),
        )

    def recall(self, memory: VerdictMemory, *, driver_has_restarted: bool) -> None:
        if self._error_at is None:
            self._error_at = memory.error_at
            self._errors = memory.errors
        self._unconfirmed = {*memory.reported, Fault.OVERHEATED} - self._reported
        self._reported.update(memory.reported)
        self._hot = {heat.sensor: heat for heat in memory.hot} | self._hot
        self._error_strikes.recall(memory.error_strikes)
        self._wedge_strikes.recall(memory.wedge_strikes)
        self._is_wedge_counted = Fault.WEDGED in self._reported
        if driver_has_restarted:
            self._follow_restart()

    def acknowledge(self) -> None:
        """Forget the past. What the card has shown to this exporter stays until it shows otherwise."""
        self._error_at = None
        self._error_strikes.clear()
        self._wedge_strikes.clear()
        self._reported -= self._unconfirmed
        if Fault.OVERHEATED in self._unconfirmed:
            self._hot = {}

    def _follow_restart(self) -> None:
        """The kernel driver has started afresh."""
        self._reported -= {Fault.WEDGED, Fault.SURVIVABILITY}
        self._is_wedge_counted = False
        self._wedge_strikes.end_burst()

    def _follow_card(self, card: Card) -> None:
        if self._card and card.generation != self._card.generation:
            self._follow_restart()
        if self._card and card.device_id != self._card.device_id:  # it is another card, with other sensors
            self._reported = set()
            self._hot = {}
        self._card = card

    def _follow_temperatures(self, ledger: Ledger, now: float) -> None:
        temperatures = ledger.cells(temperature.TEMPERATURE)
        for labels, heat in list(self._hot.items()):
            if (sensor := temperatures.get(labels)) and sensor.expires > now:
                self._unconfirmed.discard(Fault.OVERHEATED)
                if sensor.value < heat.limit - _COOLED_BY:
                    del self._hot[labels]
        for (location, _, *tile), limit in ledger.cells(temperature.LIMIT).items():
            labels = (location, *tile)
            sensor = temperatures.get(labels)
            if not sensor or min(sensor.expires, limit.expires) <= now or sensor.value < limit.value:
                continue
            self._unconfirmed.discard(Fault.OVERHEATED)
            if labels not in self._hot or limit.value < self._hot[labels].limit:
                text = f"the {location[1]} sensor{_place(labels)} reached {sensor.value:g} °C, and its limit is"
                self._hot[labels] = Heat(labels, limit.value, f"{text} {limit.value:g} °C")

    def _note_error(self, description: str, moment: float, now: float) -> None:
        self._error_at = now
        self._errors = description
        self._error_strikes.add(moment)

    def _follow_log(self, incidents: Iterable[Incident], now: float) -> None:
        """A tenant can cause hangs, resets and page faults, and firmware time-outs follow those. None counts here."""
        has_error = False
        for incident in incidents:
            if incident.is_uncorrected:
                has_error = True
                self._note_error("the kernel logged an uncorrected error", incident.moment, now)
            elif incident.kind in (EventKind.WEDGED, EventKind.RESET_FAILED):
                self._wedge_strikes.add(incident.moment)
            if incident.kind is EventKind.WEDGED:
                self._is_wedge_counted = True
                if not incident.is_old:  # else the card may have been bound again since
                    self._reported.add(Fault.WEDGED)
                    self._unconfirmed.discard(Fault.WEDGED)
        if has_error:  # a counter may only now show the same error
            self._error_strikes.prolong_burst(now)

    def _follow_evidence(self, ledger: Ledger, now: float) -> None:
        for fault, holds in ledger.fault_evidence.items():
            self._reported = self._reported | {fault} if holds else self._reported - {fault}
            self._unconfirmed.discard(fault)
        if (is_wedged := ledger.fault_evidence.get(Fault.WEDGED)) is not None:
            if is_wedged and not self._is_wedge_counted:
                self._wedge_strikes.add(now)
            self._is_wedge_counted = is_wedged
        new = [_describe_error(cell, count) for cell, count in ledger.gains.items() if _is_hardware_error(cell)]
        self.new_errors = ", ".join(new)
        if new:
            self._note_error(self.new_errors, now, now)

    def faults(
        self, ledger: Ledger, card: Card, now: float, *, gone: bool, silent: bool, incidents: Iterable[Incident] = ()
    ) -> tuple[Fault, ...]:
        """Call it once for each sample. A `silent` GPU is one that `Liveness` has found unresponsive."""
        self._follow_card(card)
        self._follow_temperatures(ledger, now)
        self._follow_log(incidents, now)
        self._follow_evidence(ledger, now)
        found = dict.fromkeys([Fault.GONE] if gone else self._reported, "")
        if card.survivability and not gone:
            found[Fault.SURVIVABILITY] = ""
        if silent and found.keys().isdisjoint(FAILED):
            found[Fault.UNRESPONSIVE] = ""
        if self._hot and not gone:
            found[Fault.OVERHEATED] = ", ".join(heat.description for heat in self._hot.values())
        if self._error_at is not None and now - self._error_at < self._error_hold:
            found[Fault.UNCORRECTED_ERROR] = self._errors
        else:
            self._error_at = None  # or a longer hold would bring it back
        if repeated := self._error_strikes.verdict or self._wedge_strikes.verdict:
            found[Fault.REPEATED_FAULTS] = repeated
        self.details = found
        return tuple(reason for reason in MEANINGS if reason in found) if found else ()
