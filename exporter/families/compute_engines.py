"""
How many of an i915 card's compute engines share its EUs.

i915 lists up to four on a tile. By default a job runs on one of them, which then has all of the tile's EUs. A job may
ask for two or four, and only debugfs tells that. xe lists only the engines that have EUs.
"""

from collections import deque
from collections.abc import Collection

_MODES = (1, 2, 4)
# Busy time can be counted late, but over this many samples one engine can't seem busier than the bound below.
_SAMPLES = 3
_MOST_OF_ONE = 1.5
_MOST_OF_TWO = 2.25


def mode_for(engines: int) -> int:
    """The narrowest mode that has so many engines on a tile."""
    return next((mode for mode in _MODES if mode >= engines), engines)


class ComputeMode:
    """Tells the mode from how many engines the clients keep busy at once."""

    def __init__(self, tiles: int) -> None:
        self._tiles = tiles
        self._mode = 1
        self._shown_by: set[int] = set()
        self._at_once: deque[float] = deque([0.0], _SAMPLES)  # on one tile

    def engines(self, listed: int) -> int:
        """Of the whole GPU."""
        return min(self._mode * self._tiles, listed)

    def follow(self, at_once: dict[int, float], clients: Collection[int]) -> bool:
        """`at_once` has the engines that each client has kept busy in this sample. True if the mode is wider now."""
        if self._shown_by.isdisjoint(clients):
            self._mode = 1
        self._at_once.append(sum(at_once.values()) / self._tiles)
        least = min(self._at_once)
        mode = 1 if least <= _MOST_OF_ONE else 2 if least <= _MOST_OF_TWO else 4
        if is_wider := mode > self._mode:
            self._mode = mode
            self._shown_by = {client for client, engines in at_once.items() if engines}
        return is_wider
