"""Turns the driver's counters into gains that never step back and never invent anything."""

from exporter.families.base import Flow

LOWER_FOR_GOOD_SECONDS = 600.0
_LONGEST_LAG = 2.0  # seconds; a counter's clock that falls further behind has stood still while the card slept


class FlowTotal:
    """
    Follows a hardware counter of energy or bytes.

    A step that the hardware could not have made is a reset or another counter, and is left out.
    """

    __slots__ = ("_last", "_shortest", "rate", "span")

    def __init__(self, shortest: float) -> None:
        """A reading that follows the last by less than `shortest` seconds is passed over: its rate would be noise."""
        self._shortest = shortest
        self._last: Flow | None = None
        self.rate: float | None = None  # the slope of the last gain
        self.span = 0.0  # the seconds that it covers

    def gain(self, now: Flow) -> float:
        last = self._last
        self.rate = None
        if last is None or now.origin != last.origin:
            self._last = now
            return 0.0
        gain = now.value - last.value
        elapsed = now.device_seconds - last.device_seconds
        self.span = now.host_seconds - last.host_seconds
        if self.span < self._shortest or (not elapsed and not gain):  # the second: the card has not refreshed it
            return 0.0
        self._last = now
        if not 0 < elapsed <= 1.25 * self.span + 0.25:  # another clock, so another counter
            return 0.0
        if gain < 0 and last.value < now.wraps_at:
            gain += now.wraps_at
        most = now.max_rate * elapsed
        if not 0 <= gain <= most:
            return 0.0
        if not now.wraps_at or now.value >= now.wraps_at or most < now.wraps_at:  # else whole wraps may be missing
            self.rate = gain / max(elapsed, self.span - _LONGEST_LAG)
        return gain


class CountTotal:
    """
    Follows a lifetime count of events, or the name of the latest event where nothing counts them.

    A count dips when one of the driver's sources fails, so only what exceeds its highest value is new.
    """

    __slots__ = ("_highest", "_lower_since", "_name", "first", "rediscovered")

    def __init__(self) -> None:
        self._highest: float | None = None
        self._lower_since: float | None = None
        self._name: str | None = None
        self.rediscovered = False  # the next count is believed even if it is lower
        self.first: float | str | None = None  # reading

    @property
    def is_number(self) -> bool:
        return self._highest is not None

    @property
    def baseline(self) -> float | str | None:
        """What a reading has to exceed, or differ from."""
        return self._name if self._highest is None else self._highest

    def gain_since(self, baseline: float | str, *, may_have_restarted: bool) -> float:
        """
        What came between an earlier exporter's baseline and the first reading.

        Some counts outlast a reboot, so one that is not lower afterwards is taken to have gone on.
        """
        first = self.first
        if isinstance(first, str):
            return float(isinstance(baseline, str) and first not in ("", baseline))
        if first is None or self._highest is None or isinstance(baseline, str):
            return 0.0
        if first >= baseline:
            return first - baseline
        if may_have_restarted:
            return first
        self._highest = max(self._highest, baseline)
        return 0.0

    def gain(self, reading: float | str, now: float) -> float:
        if self.first is None:
            self.first = reading
        if isinstance(reading, str):
            new = bool(reading) and self._name not in (None, reading)
            self._name = reading or self._name or ""
            return float(new)
        highest = self._highest
        rediscovered = self.rediscovered
        self.rediscovered = False
        if highest is not None and reading < highest and not rediscovered:
            self._lower_since = now if self._lower_since is None else self._lower_since
            if now - self._lower_since < LOWER_FOR_GOOD_SECONDS:
                return 0.0
        self._highest = reading
        self._lower_since = None
        return 0.0 if highest is None else max(reading - highest, 0.0)
