"""
Tells whether a GPU is being used, without keeping it awake.

Sysman's engine counters measure use best, but while they are open they keep an xe card from sleeping. So they are
opened only once something else shows use: a DRM client that gains busy time, or a GT that has been out of its idle
state (C6).
"""

import time
from typing import NamedTuple

from exporter.kernel import runtime_pm
from exporter.kernel.files import Folder
from exporter.kernel.gt import Gt
from exporter.model import Expectation

AWAKE_THROUGHOUT = 0.9
CLEARLY_BUSY = 0.1
_LEAST_COUNTED_SHARE = 0.001
_LEAST_AWAKE_SHARE = 0.01  # reading a GT takes it out of C6 too
_ROUNDING_SECONDS = 0.005
_FIRST_LOOK_SECONDS = 0.02
_HANDOVER_SECONDS = 0.5  # the worker that is replaced holds its counters, and so the GT, a moment longer


class _IdleTimes(NamedTuple):
    """How long each GT had been idle or suspended, at some moment between `began` and `ended`."""

    seconds: list[float]
    began: float
    ended: float


class ActivityEvidence:
    """The evidence of one GPU's use in the present sample. The families add to it as they are read."""

    def __init__(self) -> None:
        self.expectation = Expectation.UNKNOWN
        self.holds_counters = False
        self.counted_share: float | None = None  # of the busiest engine
        self.awake_share: float | None = None  # of the GT that was out of C6 longest; an upper bound of its use
        self.awake_by_gt: dict[Gt, float] = {}  # the same for each GT, and only over a whole sample
        self.span = 0.0  # the seconds that those cover
        self.clients_worked: bool | None = None  # None unless there are clients whose busy time is known
        self.has_no_client = False  # for certain
        self.outran_clients = False  # `outruns_clients`, of the last sample in which the counters were read
        self.serves_guests = False  # a virtual machine uses its function through no client of ours
        self._clock_runs: bool | None = None
        self._is_blind = False  # its GTs show neither their idle time nor a clock
        self._idle_times: _IdleTimes | None = None
        self._slack = 0.0
        self._fell_idle = False  # for a good part of the time since the last sample

    def begin(self, expectation: Expectation, function: Folder, gts: list[Gt], rested_seconds: float) -> None:
        """
        Start a sample. This wakes a sleeping card, which has to come before anything else: its telemetry gives
        nothing while it sleeps, and Sysman would then turn to another energy counter without a word.
        """
        if self.counted_share is not None:
            self.outran_clients = self.outruns_clients
        self.expectation = expectation
        self.counted_share = self.awake_share = self.clients_worked = self._clock_runs = None
        self.has_no_client = self._fell_idle = False
        self.awake_by_gt = {}
        if self.holds_counters:  # they keep an xe GT out of C6, and they tell more
            return
        self.serves_guests = bool(function.number_or_none("sriov_numvfs"))
        before = self._idle_times
        now = self._idle_times = _read_idle_times(function, gts)
        if now is None:
            self._is_blind = bool(gts) and not any(gt.has_clock for gt in gts)
            self._clock_runs = None if self._is_blind else clock_runs(gts)
            return
        if before:
            self.awake_by_gt = _awake_by_gt(gts, before, now)
            self.span = now.ended - before.ended
        if before is None and expectation is Expectation.UNKNOWN:
            time.sleep(_FIRST_LOOK_SECONDS)
            before = now
            now = self._idle_times = _read_idle_times(function, gts)
        if before and now:
            self.awake_share = _awake_share(before, now, self._slack, rested_seconds)
            self._fell_idle = (_awake_share(before, now, 0.0, 0.0) or 0.0) <= AWAKE_THROUGHOUT
        self._slack = 0.0 if before else _HANDOVER_SECONDS

    @property
    def worked(self) -> bool | None:
        """Whether the GPU has worked since the last sample. None if nothing tells yet."""
        if self.expectation.asleep:
            return False
        if self.counted_share is not None:
            return self.counted_share > _LEAST_COUNTED_SHARE
        if self.clients_worked:
            return True
        is_vacant = self.has_no_client and not self.serves_guests and self.expectation is Expectation.IDLE
        if is_vacant and not self._fell_idle:
            return False  # another monitor holds the GT awake; a client that came and went would not have done that
        if self.awake_share is not None:
            return self.awake_share > _LEAST_AWAKE_SHARE
        if self._clock_runs is None and self._is_blind:  # only the clients can show that it is idle
            return not (self.has_no_client or self.clients_worked is False)
        return self._clock_runs

    @property
    def outruns_clients(self) -> bool:
        """Whether the counters show work for which no client has gained busy time. That will come in a lump."""
        return (self.counted_share or 0.0) > CLEARLY_BUSY and self.clients_worked is False

    @property
    def needs_counters(self) -> bool:
        if self.expectation is Expectation.IN_USE:
            return True
        return self.expectation is Expectation.UNKNOWN if self.worked is None else self.worked


def clock_runs(gts: list[Gt]) -> bool:
    """A GT's actual clock is 0 in C6. One that can't be read may run. Asking wakes an xe card, but no i915 card."""
    return not gts or any(gt.folder.number_or_none(gt.files.actual) != 0 for gt in gts)


def _read_idle_times(function: Folder, gts: list[Gt]) -> _IdleTimes | None:
    began = time.monotonic()
    try:
        idle = [gt.folder.number(gt.files.idle_milliseconds) for gt in gts]
    except OSError:
        return None
    suspended = runtime_pm.suspended_milliseconds(function)  # the GT's own count need not go on meanwhile
    return _IdleTimes([(each + suspended) / 1000 for each in idle], began, time.monotonic()) if idle else None


def _awake_by_gt(gts: list[Gt], before: _IdleTimes, now: _IdleTimes) -> dict[Gt, float]:
    """A GT whose count has wrapped is left out."""
    elapsed = now.ended - before.ended
    return {
        gt: max(1 - (after - earlier) / elapsed, 0.0)
        for gt, earlier, after in zip(gts, before.seconds, now.seconds, strict=True)
        if earlier <= after
    }


def _awake_share(before: _IdleTimes, now: _IdleTimes, slack: float, rested_seconds: float) -> float | None:
    """Of the time since its rest, or a short burst would vanish in that."""
    elapsed = now.began - before.ended
    idle = min(after - earlier for earlier, after in zip(before.seconds, now.seconds, strict=True))
    if idle < 0 or elapsed <= 0:  # i915's count wraps after 49 days
        return None
    return max(elapsed - idle - _ROUNDING_SECONDS - min(slack, elapsed / 2), 0.0) / max(elapsed - rested_seconds, 1e-3)
