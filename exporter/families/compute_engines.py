"""
How many of an i915 card's compute engines share its EUs.

i915 lists up to four on a tile. By default a job runs on one of them, which then has all of the tile's EUs. A job may
ask for two or four, and only debugfs tells that. xe lists only the engines that have EUs.
"""

from collections import deque
from collections.abc import Collection, Iterator, Mapping

_MODES = (1, 2, 4)
# Busy time can be counted late, but over this many samples one engine can't seem busier than the bound below.
_SAMPLES = 3
_MOST_OF_ONE = 1.5
_MOST_OF_TWO = 2.25


def mode_for(engines: int) -> int:
    """The narrowest mode that has so many engines on a tile."""
    return next((mode for mode in _MODES if mode >= engines), engines)


def _mode_at(engines_at_once: float) -> int:
    return 1 if engines_at_once <= _MOST_OF_ONE else 2 if engines_at_once <= _MOST_OF_TWO else 4


class _Work:
    """What one client has done since it was first seen."""

    def __init__(self, since: float, doubted_lumps: int) -> None:
        self.since = since
        self.seconds = 0.0
        self._largest = [0.0] * doubted_lumps  # they may hold earlier work, so they are left out

    def add(self, gain: float) -> None:
        smallest, *self._largest = sorted([gain, *self._largest])
        self.seconds += smallest


class ComputeMode:
    """
    Tells the mode from how many engines the clients keep busy at once.

    The last few samples show that. Where busy time comes in lumps they don't, but the mean of the clients' lives does.
    """

    def __init__(self, tiles: int) -> None:
        self._tiles = tiles
        self._mode = 1
        self._shown_by: set[int] = set()
        self._at_once: deque[float] = deque([0.0], _SAMPLES)  # on one tile
        self._now = 0.0
        self._work: dict[int, _Work] = {}

    def engines(self, listed: int) -> int:
        """Of the whole GPU."""
        return min(self._mode * self._tiles, listed)

    def follow(self, gains: Mapping[int, float], elapsed: float, new: Collection[int]) -> bool:
        """
        True if the mode is wider now.

        `gains` has every client's busy seconds in this sample. The `new` ones were opened since the last.
        """
        if self._shown_by.isdisjoint(gains):
            self._mode = 1
        self._at_once.append(sum(gains.values()) / elapsed / self._tiles if elapsed else 0.0)
        since = self._now - elapsed  # the list of clients can be a sample late
        self._now += elapsed
        self._work = {
            client: self._work.get(client) or _Work(since, 0 if client in new else self._tiles) for client in gains
        }
        for client, gain in gains.items():
            self._work[client].add(gain)
        before = self._mode
        for at_once, clients in self._evidence(gains):
            if _mode_at(at_once) > self._mode:
                self._mode, self._shown_by = _mode_at(at_once), set(clients)
        return self._mode > before

    def _evidence(self, gains: Mapping[int, float]) -> Iterator[tuple[float, list[int]]]:
        """Engines at once, and whose: first in the last samples, and then since each client came."""
        yield min(self._at_once), [client for client, gain in gains.items() if gain]
        seconds, clients = 0.0, []
        for client, work in sorted(self._work.items(), key=lambda each: -each[1].since):
            if work.seconds and self._now > work.since:
                seconds += work.seconds
                clients.append(client)
                yield seconds / (self._now - work.since) / self._tiles, clients
