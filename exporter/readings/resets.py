"""Counts the resets that the kernel's log shows, where no RAS counter does."""

import math

from exporter.families import errors
from exporter.model import State
from exporter.readings.gpu_readings import GpuReadings
from exporter.readings.totals import CountTotal

_LABELS = tuple(zip(errors.ERRORS.labels, ("gpu", "uncorrected", "reset"), strict=True))
_SETTLED = (State.OK, State.UNSUPPORTED, State.FORBIDDEN)
_MATCH_SECONDS = 5.0
_MATCH_SAMPLES = 3


def _has_ras(readings: GpuReadings) -> bool:
    return any(
        isinstance(cell.total, CountTotal) and cell.total.is_number and (errors.CATEGORY, "reset") in labels
        for labels, cell in readings.cells(errors.ERRORS).items()
    )


class LoggedResets:
    """Adds one GPU's logged resets to its readings. A reset and a crash dump that come close together count once."""

    def __init__(self, interval: float) -> None:
        self._window = max(_MATCH_SAMPLES, math.ceil(_MATCH_SECONDS / interval))  # in samples
        self._waiting = 0  # until it is known whether the card has RAS
        self._since_reset = self._since_dump = math.inf  # samples since one that has not met the other

    def settle(self, readings: GpuReadings, resets: int, now: float) -> None:
        """Call it once for each sample, after the reports."""
        self._waiting += resets
        status = readings.statuses.get(errors.FAMILY.name)
        if _has_ras(readings):
            self._waiting = 0
            return
        if status is None or status.state not in _SETTLED:
            return
        cell = readings.cells(errors.ERRORS).get(_LABELS)
        self._since_dump = 0 if cell in readings.gains else self._since_dump + 1
        self._since_reset = 0 if self._waiting else self._since_reset + 1
        is_matched = max(self._since_dump, self._since_reset) <= self._window
        if is_matched:
            self._since_reset = self._since_dump = math.inf
        readings.add(errors.ERRORS, _LABELS, self._waiting - is_matched, now)
        self._waiting = 0
