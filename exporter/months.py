"""Calendar months, in the time zone of the bills."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

DEFAULT_ZONE = "UTC"


class Month(NamedTuple):
    """One month, from one Unix time up to another."""

    name: str  # 2026-11
    zone: str
    start: float
    end: float

    @property
    def previous(self) -> "Month":
        return month_at(self.start - 1, self.zone)


def time_zone(name: str) -> tzinfo:
    """Raises ValueError."""
    if name == DEFAULT_ZONE:
        return UTC
    from zoneinfo import ZoneInfo  # it takes memory that most exporters can do without

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("expected a time zone such as UTC or Europe/Berlin") from None


def _month(year: int, number: int, zone: str) -> Month:
    firsts = ((year, number), (year + number // 12, number % 12 + 1))
    start, end = (datetime(*first, 1, tzinfo=time_zone(zone)).timestamp() for first in firsts)
    return Month(f"{year:04}-{number:02}", zone, start, end)


def month_at(time: float, zone: str) -> Month:
    day = datetime.fromtimestamp(time, time_zone(zone))
    month = _month(day.year, day.month, zone)
    return month if time < month.end else month_at(month.end + 86400, zone)  # clocks may go back over a midnight


def month_named(text: str, now: float, zone: str) -> Month:
    """2026-11, this or last. Raises ValueError."""
    if (name := text.strip().lower()) in ("this", "last"):
        this = month_at(now, zone)
        return this if name == "this" else this.previous
    if not (found := re.fullmatch(r"(19[7-9][0-9]|2[0-9]{3})[-/](0?[1-9]|1[0-2])", name)):
        raise ValueError("expected a month such as 2026-11, this or last")
    return _month(int(found[1]), int(found[2]), zone)


def pieces(start: float, end: float, first: Month) -> Iterator[tuple[Month, float, float]]:
    """The parts of a span that lie in each month. `first` is any month of the zone, and at best the span's own."""
    month = first if first.start <= start < first.end else month_at(start, first.zone)
    while end > month.end:
        yield month, start, month.end
        month = month_at(start := month.end, month.zone)
    yield month, start, end
