"""The clock that sampling is given, and the moment that one sample stands for."""

from typing import NamedTuple, Protocol


class Clock(Protocol):
    """The module `time`, or a test's stand-in."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


class Moment(NamedTuple):
    """When one sample was taken. The steps after the first read no clock, and go by this."""

    now: float  # when it began, by the monotonic clock
    time: float  # when its evidence was in, as a Unix time
    offset: float  # what turns a time of the monotonic clock into a Unix time
