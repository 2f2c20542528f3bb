"""The time by which the ledger tells its months."""

_LEAP_SECONDS = 86400.0
_LONGEST_DOUBT = 3600.0


class LedgerClock:
    """
    Follows the wall clock, but counts on by itself when that leaps by more than a day.

    A leap is believed once it has stood for an hour, or for as long as the time before it had.
    """

    def __init__(self) -> None:
        self._offset: float | None = None  # see `Moment`
        self._since = self._agreed_at = 0.0

    def go_on_from(self, time: float, now: float, offset: float) -> None:
        """`time` is the last exporter's. The node may have been off for any time, so only an earlier one is a leap."""
        self._offset = max(time - now, offset) if now + offset < time - _LEAP_SECONDS else offset
        self._since, self._agreed_at = now - _LONGEST_DOUBT, now

    def time(self, now: float, offset: float) -> float:
        if self._offset is None or abs(offset - self._offset) > _LEAP_SECONDS:
            if self._offset is not None and now - self._agreed_at <= min(self._agreed_at - self._since, _LONGEST_DOUBT):
                return now + self._offset
            self._since = now
        self._offset, self._agreed_at = offset, now
        return now + offset
