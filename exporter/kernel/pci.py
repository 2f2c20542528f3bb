"""What the PCI core shows of a GPU: its link, the link's errors, and the size of its memory window."""

import errno
from typing import NamedTuple

from exporter.kernel.files import Folder

INTEL = "0x8086"

_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6}  # by GT/s
_SEVERITIES = ("correctable", "nonfatal", "fatal")
_SMALLEST_MEMORY = 2 << 30  # no discrete card has less


class Speed(NamedTuple):
    """A link's generation and width. Each is 0 where it is unknown."""

    generation: int
    lanes: int


class Link:
    """
    The link between a card and the host.

    A card has a switch of its own, so that link ends at the switch's upstream port, two folders above the GPU. The
    GPU's function says 2.5 GT/s x1 whatever the slot gives, and on Arc it counts no errors. A virtual machine sees
    no such port.
    """

    def __init__(self, function: Folder) -> None:
        port = function / "../.."
        has_port = port.read_or("vendor") == INTEL and function.read_or("../vendor") in (INTEL, "")
        self.has_port = has_port
        self._end = port if has_port else function
        self._is_real = has_port or (function.number_or_none("max_link_width") or 0) > 1
        ends = [function, port] if has_port else [function]
        counting = [end for end in ends if "aer_dev_fatal" in end.names()]
        self._counts = [
            (severity, end.keep_open(f"aer_dev_{severity}")) for severity in _SEVERITIES for end in counting
        ]

    def speed(self, which: str) -> Speed:
        """The `current` or the `max` speed. Asking wakes the port."""
        if not self._is_real:
            return Speed(0, 0)
        transfers = self._end.read_or(f"{which}_link_speed").partition(" ")[0].removesuffix(".0")
        lanes = self._end.number_or_none(f"{which}_link_width") or 0
        # A port that has gone reads as all ones.
        return Speed(_GENERATIONS.get(transfers, 0), lanes if lanes <= 32 else 0)

    def errors(self) -> dict[str, int]:
        """The AER totals by severity. Empty where the firmware keeps AER to itself. Raises OSError."""
        totals: dict[str, int] = {}
        for severity, read in self._counts:
            totals[severity] = totals.get(severity, 0) + _total(read(), severity)
        return totals


def _total(text: str, severity: str) -> int:
    total = text.rpartition("TOTAL_ERR_")[2].split()
    if len(total) != 2 or not total[1].isdecimal():
        raise OSError(errno.EINVAL, f"aer_dev_{severity} has no total")
    return int(total[1])


def small_bar(function: Folder) -> int | None:
    """The bytes of BAR 2, through which the host sees a discrete card's memory, if that is too small to show it all."""
    try:
        start, end, _ = function.read("resource").split("\n")[2].split()
        size = int(end, 16) - int(start, 16) + 1
    except (OSError, IndexError, ValueError):
        return None
    return size if 1 < size < _SMALLEST_MEMORY else None
