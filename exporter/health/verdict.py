"""Why a GPU is unwell. Unknown is not unhealthy; nor is throttling, nor an error that a tenant can cause."""

from collections.abc import Collection

from exporter.families import errors, pcie, temperature
from exporter.families.health import FAULT
from exporter.model import Card, Fault, Health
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


def state_of(faults: Collection[Fault]) -> Health:
    return Health.OK if not faults else Health.DEGRADED if FAILED.keys().isdisjoint(faults) else Health.FAILED


def _is_hardware_error(cell: Cell) -> bool:
    if cell.metric is not errors.ERRORS and cell.metric is not pcie.ERRORS:
        return False
    labels = dict(cell.labels)
    return labels[errors.TYPE] == "uncorrected" and labels.get(errors.CATEGORY) not in errors.WORKLOAD_CATEGORIES


class Verdict:
    """Decides one GPU's faults from sample to sample."""

    def __init__(self, error_hold: float) -> None:
        self._error_hold = error_hold
        self._error_until = 0.0
        self._overheated = False

    def _is_overheated(self, ledger: Ledger, now: float) -> bool:
        """Decided here, because the worker is replaced from time to time."""
        margin = _COOLED_BY if self._overheated else 0
        temperatures = ledger.cells(temperature.TEMPERATURE)
        self._overheated = False
        for labels, limit in ledger.cells(temperature.LIMIT).items():
            sensor = temperatures.get((labels[0], *labels[2:]))  # its labels, less the kind of limit
            if sensor and min(sensor.expires, limit.expires) > now and sensor.value >= limit.value - margin:
                self._overheated = True
        return self._overheated

    def faults(self, ledger: Ledger, card: Card, now: float, *, gone: bool, silent: bool) -> tuple[Fault, ...]:
        if any(map(_is_hardware_error, ledger.gains)):
            self._error_until = now + self._error_hold
        found = {Fault(labels[0][1]) for labels, cell in ledger.cells(FAULT).items() if cell.expires > now and not gone}
        if gone:
            found.add(Fault.GONE)
        elif card.survivability:
            found.add(Fault.SURVIVABILITY)
        elif silent and found.isdisjoint(FAILED):
            found.add(Fault.UNRESPONSIVE)
        if self._is_overheated(ledger, now) and not gone:
            found.add(Fault.OVERHEATED)
        if now < self._error_until:
            found.add(Fault.UNCORRECTED_ERROR)
        return tuple(reason for reason in MEANINGS if reason in found) if found else ()
