"""
Decides why a GPU is unwell. Throttling is no fault, nor is an error that a tenant can cause.

A fault needs evidence, and so does its end: it stays while its source is silent, and through a change of worker.
"""

from collections.abc import Collection
from typing import NamedTuple

from exporter.families import errors, pcie, temperature
from exporter.model import TILE, Card, Fault, Health, Labels
from exporter.state.ledger import Cell, Ledger

STATES = tuple(Health)
FAILED = {
    Fault.GONE: "has left the PCI bus, or its kernel driver",
    Fault.UNRESPONSIVE: "does not answer",
    Fault.WEDGED: "is wedged and needs a reset",
    Fault.SURVIVABILITY: "is in survivability mode and needs its firmware flashed",
}
DEGRADED = {
    Fault.UNCORRECTED_ERROR: "had an uncorrected hardware error",
    Fault.MEMORY: "reports unhealthy memory",
    Fault.OVERHEATED: "is over its temperature limit",
    Fault.FABRIC: "has a failed Xe Link port",
}
MEANINGS = FAILED | DEGRADED

_COOLED_BY = 3  # how far below its limit an overheated GPU has to get, so that the verdict does not flap


def state_of(faults: Collection[Fault], *, known: bool = True) -> Health:
    """The one place where a verdict is decided. Every output and command repeats it."""
    if not faults:
        return Health.OK if known else Health.UNKNOWN
    return Health.DEGRADED if FAILED.keys().isdisjoint(faults) else Health.FAILED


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


class _Heat(NamedTuple):
    """A sensor that has reached its limit."""

    limit: float
    description: str


class Verdict:
    """Decides one GPU's faults from sample to sample."""

    def __init__(self, error_hold: float) -> None:
        self._error_hold = error_hold
        self._error_until = 0.0
        self._errors = ""
        self._hot: dict[Labels, _Heat] = {}  # by sensor
        self._reported: set[Fault] = set()  # by the card itself
        self._card: Card | None = None
        self.details: dict[Fault, str] = {}  # of the faults that were last given, where there is more to say

    def _follow_card(self, card: Card) -> None:
        if self._card and card.generation != self._card.generation:  # the kernel driver has started afresh
            self._reported -= {Fault.WEDGED, Fault.SURVIVABILITY}
        if self._card and card.device_id != self._card.device_id:  # it is another card, with other sensors
            self._reported = set()
            self._hot = {}
        self._card = card

    def _follow_temperatures(self, ledger: Ledger, now: float) -> None:
        temperatures = ledger.cells(temperature.TEMPERATURE)
        for labels, heat in list(self._hot.items()):
            if temperatures[labels].expires > now and temperatures[labels].value < heat.limit - _COOLED_BY:
                del self._hot[labels]
        for (location, _, *tile), limit in ledger.cells(temperature.LIMIT).items():
            labels = (location, *tile)
            sensor = temperatures.get(labels)
            if not sensor or min(sensor.expires, limit.expires) <= now or sensor.value < limit.value:
                continue
            if labels not in self._hot or limit.value < self._hot[labels].limit:
                text = f"the {location[1]} sensor{_place(labels)} reached {sensor.value:g} °C, and its limit is"
                self._hot[labels] = _Heat(limit.value, f"{text} {limit.value:g} °C")

    def faults(self, ledger: Ledger, card: Card, now: float, *, gone: bool, silent: bool) -> tuple[Fault, ...]:
        """Call it once for each sample. A `silent` GPU is one that `Liveness` has found unresponsive."""
        self._follow_card(card)
        self._follow_temperatures(ledger, now)
        for fault, holds in ledger.fault_evidence.items():
            self._reported = self._reported | {fault} if holds else self._reported - {fault}
        if new := [_describe_error(cell, count) for cell, count in ledger.gains.items() if _is_hardware_error(cell)]:
            self._error_until = now + self._error_hold
            self._errors = ", ".join(new)
        found = dict.fromkeys([Fault.GONE] if gone else self._reported, "")
        if card.survivability and not gone:
            found[Fault.SURVIVABILITY] = ""
        if silent and found.keys().isdisjoint(FAILED):
            found[Fault.UNRESPONSIVE] = ""
        if self._hot and not gone:
            found[Fault.OVERHEATED] = ", ".join(heat.description for heat in self._hot.values())
        if now < self._error_until:
            found[Fault.UNCORRECTED_ERROR] = self._errors
        self.details = found
        return tuple(reason for reason in MEANINGS if reason in found) if found else ()
