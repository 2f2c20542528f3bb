"""The store's own clock, which goes on through a reboot and does not follow a wall clock that is set."""

import time
from typing import NamedTuple

_LONGEST_ABSENCE = 30 * 86400.0  # so that a wrong date after a reboot can't age every event out


class Tick(NamedTuple):
    """One reading of the store's clock, with the machine's clocks at that moment."""

    seconds: float
    boot: str
    uptime: float
    wall: float

    def is_other_boot(self, later: "Tick") -> bool:
        return later.boot != self.boot or later.uptime < self.uptime


def tick(last: Tick | None, boot: str) -> Tick:
    """The clock now. Across a reboot only the wall clock can tell the time away, and never less than none."""
    now = Tick(0.0, boot, time.clock_gettime(time.CLOCK_BOOTTIME), time.time())
    if last is None:
        return now
    if not last.is_other_boot(now):
        return now._replace(seconds=last.seconds + now.uptime - last.uptime)
    return now._replace(seconds=last.seconds + max(min(now.wall - last.wall, _LONGEST_ABSENCE), 0.0))
