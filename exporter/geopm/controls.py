"""Changes controls: all are checked first, and either all are set or all are put back."""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping

from exporter.config.values import UsageError
from exporter.families import frequency
from exporter.families.base import FAILURES, Unavailable, tile_of
from exporter.geopm.board import Place, read_now
from exporter.geopm.signals import CONTROLS, SIGNALS, number
from exporter.levelzero.constants import EngineType, FrequencyDomain
from exporter.model import State

MIN = "GPU_CORE_FREQUENCY_MIN_CONTROL"
MAX = "GPU_CORE_FREQUENCY_MAX_CONTROL"
FACTOR = "GPU_CORE_PERFORMANCE_FACTOR_CONTROL"

ControlValues = dict[str, float]  # one chip's, by control

_HERTZ = {"": 1.0, "hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_SHARE = {"": 1.0, "%": 0.01}


def parse(control: str, text: str) -> float:
    """A value in SI units, or with a unit. Raises ValueError."""
    units = _SHARE if control == FACTOR else _HERTZ
    text = re.sub(r"(?<=\d)_(?=\d)", "", text.strip().lower())
    match = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z%]*)", text, re.ASCII)
    if not match or match[2] not in units:
        example = "0.5 or 50%" if control == FACTOR else "1.2e9 or 1200MHz"
        raise ValueError(f"expected a value such as {example}")
    value = float(number(float(match[1]) * units[match[2]]))
    if control == FACTOR and not 0 <= value <= 1:
        raise ValueError("expected a factor from 0 to 1")
    return value


def current(chip: Place) -> ControlValues:
    """Every chip has a frequency range, but not every one a factor. Raises Unavailable."""
    values = {}
    for name, control in CONTROLS.items():
        try:
            values[name] = read_now(control, chip)
        except Unavailable as error:
            if name != FACTOR or error.status.state != State.UNSUPPORTED:
                raise
    return values


def _megahertz(hertz: float) -> str:
    return f"{hertz / 1e6:.10g} MHz"


class ControlChange:
    """A change of one chip's frequency range, or of its performance factor."""

    def __init__(self, chip: Place, names: tuple[str, ...], wanted: ControlValues) -> None:
        """Raises UsageError for values that the chip can't take, and any of `FAILURES`."""
        self.chip = chip
        self._names = names
        self.before = self.read()
        self.after = {name: wanted.get(name, value) for name, value in self.before.items()}
        if FACTOR in names:
            parts = chip.device.parts("zesDeviceEnumPerformanceFactorDomains", "zesPerformanceFactorGetProperties")
            handles = {tile_of(each): handle for handle, each in parts if each.engines == EngineType.COMPUTE}
        else:
            self._check_range(wanted)
            clocks = frequency.domains(chip.device)
            handles = {tile_of(each): handle for handle, each in clocks if each.type == FrequencyDomain.GPU}
        self._handle = handles[chip.tile]

    def _check_range(self, wanted: ControlValues) -> None:
        lowest, highest = (read_now(SIGNALS[f"GPU_CORE_FREQUENCY_{end}_AVAIL"], self.chip) for end in ("MIN", "MAX"))
        for name in (MIN, MAX):
            if name in wanted and not lowest <= (value := wanted[name]) <= highest:
                span = f"its range is {_megahertz(lowest)} to {_megahertz(highest)}"
                hint = f"; did you mean {number(value)}MHz?" if lowest <= value * 1e6 <= highest else ""
                raise UsageError(f"{self.chip} can't take {number(value)} Hz for {name}: {span}{hint}")
        if self.after[MIN] > self.after[MAX]:
            least = _megahertz(self.after[MIN])
            most = _megahertz(self.after[MAX])
            hint = "" if {MIN, MAX} <= wanted.keys() else f"; change {MAX if MIN in wanted else MIN} first"
            raise UsageError(f"{self.chip} would have a minimum of {least} above its maximum of {most}{hint}")

    def read(self) -> ControlValues:
        return {name: read_now(CONTROLS[name], self.chip) for name in self._names}

    def set(self, values: ControlValues) -> None:
        ze = self.chip.device.ze
        if FACTOR in values:
            ze.call("zesPerformanceFactorSetConfig", self._handle, values[FACTOR] * 100)
        else:
            ze.set_frequency_range(self._handle, values[MIN] / 1e6, values[MAX] / 1e6)

    def undo(self) -> bool:
        """Whether it is as before. A call that fails may have set one bound, or nothing, so only a reading tells."""
        with contextlib.suppress(*FAILURES):
            if self.after == self.before or self._is_as_before():
                return True
        with contextlib.suppress(*FAILURES):
            self.set(self.before)
        with contextlib.suppress(*FAILURES):
            return self._is_as_before()
        return False

    def _is_as_before(self) -> bool:
        return all(math.isclose(value, self.before[name]) for name, value in self.read().items())


def plan(wanted: Mapping[Place, ControlValues]) -> list[ControlChange]:
    """Changes nothing. Raises UsageError, and any of `FAILURES`."""
    return [
        ControlChange(chip, names, values)
        for chip, values in wanted.items()
        for names in ((MIN, MAX), (FACTOR,))
        if not values.keys().isdisjoint(names)
    ]


def apply(changes: list[ControlChange]) -> dict[Place, ControlValues]:
    """What the driver granted. Raises Unavailable, which says whether all could be put back."""
    granted: dict[Place, ControlValues] = {}
    for position, change in enumerate(changes):
        try:
            if change.after != change.before:
                change.set(change.after)
            granted.setdefault(change.chip, {}).update(change.read())
        except FAILURES as error:
            status = change.chip.device.explain(error)
            need = (
                " (it takes user 0)"
                if status.state == State.FORBIDDEN
                else " (/sys is read-only)" * _sysfs_is_read_only()
            )
            outcome = ", ".join(_undo(changes[: position + 1])) or "nothing is changed"
            where = "" if isinstance(error, Unavailable) else f"{change.chip}: "
            raise Unavailable(status.state, f"{where}{status.cause}{need}; {outcome}") from None
    return granted


def _sysfs_is_read_only() -> bool:
    """As in most containers. The driver gives only UNKNOWN for that."""
    return os.path.isdir("/sys") and bool(os.statvfs("/sys").f_flag & os.ST_RDONLY)


def _undo(changes: list[ControlChange]) -> Iterator[str]:
    for change in reversed(changes):
        if not change.undo():
            before = " and ".join(f"{name} {number(value)}" for name, value in change.before.items())
            yield f"{change.chip} could not be put back to {before}"
