"""The hwmon sensors of i915 and xe. Only discrete cards have them, and every reading wakes the card."""

from typing import NamedTuple

from exporter.kernel.files import Folder

# The files of a power channel, by the level of the limit that each holds.
_POWER_LIMITS = {"sustained": "max", "burst": "cap", "peak": "crit", "default": "rated_max"}


class Sensor(NamedTuple):
    """One file such as temp2_input. `path` is below `folder`."""

    path: str
    number: int
    label: str
    tile: int | None
    folder: Folder

    def read(self) -> int:
        """The raw value: µJ, m°C or rpm. Raises OSError."""
        return self.folder.number(self.path)

    def limit(self, name: str) -> int | None:
        """One of its limits, such as `crit`, if the card gives it."""
        return self.folder.number_or_none(self.path.removesuffix("input") + name)


def sensors(function: Folder, kind: str) -> list[Sensor]:
    """The sensors of one kind (`energy`, `temp` or `fan`) in a PCI function's hwmon folder."""
    found = []
    for chip_name in (function / "hwmon").names():
        chip = function / "hwmon" / chip_name
        _, _, tile = chip.read_or("name").partition("_gt")  # i915_gt1
        for name in chip.names():
            number = name.removeprefix(kind).removesuffix("_input")
            if name == f"{kind}{number}_input" and number.isdecimal():
                label = chip.read_or(f"{kind}{number}_label")
                path = f"hwmon/{chip_name}/{name}"
                found.append(Sensor(path, int(number), label, int(tile) if tile.isdecimal() else None, function))
    return sorted(found, key=lambda sensor: sensor.number)


def power_limits(function: Folder) -> dict[str, float]:
    """The whole GPU's limits in watts, by level. The card's channel goes before the package's, and 0 means off."""
    found: dict[str, float] = {}
    for _, chip in (function / "hwmon").numbered("hwmon"):
        present = chip.names()
        for channel in ("power1", "power2"):
            for level, ending in _POWER_LIMITS.items():
                if f"{channel}_{ending}" in present and (microwatts := chip.number_or_none(f"{channel}_{ending}")):
                    found.setdefault(level, microwatts / 1e6)
    return found
