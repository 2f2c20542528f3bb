"""The hwmon sensors of i915 and xe."""

import errno
from typing import NamedTuple

from exporter.kernel import files


class Sensor(NamedTuple):
    path: str
    number: int
    label: str
    tile: int | None

    def read(self) -> int:
        """The raw value: µJ, m°C or rpm. Raises OSError."""
        try:
            return int(files.read(self.path))
        except ValueError:
            raise OSError(errno.EINVAL, "not a number", self.path) from None


def sensors(folder: str, kind: str) -> list[Sensor]:
    """The sensors of one kind (`energy`, `temp` or `fan`) in a PCI function's hwmon folder."""
    found = []
    for chip in files.names(folder):
        _, _, tile = files.read_or(f"{folder}/{chip}/name").partition("_gt")  # i915_gt1
        for name in files.names(f"{folder}/{chip}"):
            number = name.removeprefix(kind).removesuffix("_input")
            if name == f"{kind}{number}_input" and number.isdecimal():
                label = files.read_or(f"{folder}/{chip}/{kind}{number}_label")
                found.append(
                    Sensor(f"{folder}/{chip}/{name}", int(number), label, int(tile) if tile.isdecimal() else None)
                )
    return sorted(found, key=lambda sensor: sensor.number)
