"""The RAS counts of Intel's out-of-tree i915, which has one file in sysfs for each kind of error."""

import re
from typing import NamedTuple

from exporter.kernel.files import Folder
from exporter.kernel.gt import Gt
from exporter.model import Card

# The first that matches a file's whole name is its category. They are Sysman's, which leaves out those under soc.
_CATEGORIES = {
    "engine_reset": "reset",
    "eu_attention": "programming",
    "driver_.*": "driver",
    "fatal_l3_fabric|soc_fatal_.*mdfi.*": "l3_fabric",
    "soc_nonfatal_.*mdfi.*|soc_fatal_(hbm_ss.*|cd0|iosf_pcieer)": "soc",
    "(soc|sgunit|gsc)_.*": "non_compute",
    "(fatal|correctable)_(l3.*|array_bist|idi_parity|sqidi|tlb)": "cache",
    "(fatal|correctable)_.*": "compute",
}


class ErrorKind(NamedTuple):
    """What a count is of."""

    tile: int | None
    is_corrected: bool
    category: str


class ErrorCounters:
    """The folders `error_counter` of one card: one for each GT, and the card's own, which goes with the first."""

    def __init__(self, function: Folder, card: Card, gts: list[Gt]) -> None:
        places = [(gt.folder / "error_counter", gt.tile) for gt in gts]
        places += [(function / "drm" / card.name / "error_counter", gt.tile) for gt in gts[:1]]
        self._files = [
            (folder.keep_open(name), folder, name, ErrorKind(tile, "correctable" in name, category))
            for folder, tile in places
            for name in folder.names()
            if (category := _category(name))
        ]
        self._zeros = {kind: 0 for *_, kind in self._files}
        self.exist = bool(self._files)

    def read(self) -> dict[ErrorKind, int]:
        """The counts since the kernel driver took the card. Raises OSError."""
        counts = self._zeros.copy()
        for read, folder, name, kind in self._files:  # a Max has some 170
            if (text := read()) != "0":
                counts[kind] += folder.as_number(name, text)
        return counts


def _category(name: str) -> str:
    return next((category for pattern, category in _CATEGORIES.items() if re.fullmatch(pattern, name)), "")
