"""Divides one sample of a GPU between its workloads. The rest is unallocated, so the parts add up to the meter."""

from collections.abc import Mapping
from typing import NamedTuple

from exporter.families import power
from exporter.ledger import Amounts
from exporter.model import Workload
from exporter.readings.gpu_readings import GpuReadings
from exporter.readings.totals import FlowTotal
from exporter.workloads.usage import Split, Use

_JOULES_IN_A_KWH = 3.6e6
_IDLE_SHARE = 0.02  # a sample that is less busy shows what the GPU draws when it is idle

Shares = Mapping[Workload, float]


class Prices(NamedTuple):
    """What one GPU costs. None is not set."""

    hour: float | None = None
    kwh: float | None = None

    def of_time(self, seconds: float | None) -> float | None:
        return None if self.hour is None or seconds is None else seconds * self.hour / 3600

    def of(self, seconds: float, joules: float) -> float | None:
        if self.kwh is None:
            return self.of_time(seconds)
        return (self.of_time(seconds) or 0.0) + joules * self.kwh / _JOULES_IN_A_KWH


class Charge(NamedTuple):
    """What one workload had of one GPU in one sample. What is unknown is None."""

    seconds: float  # for which it was there
    share: float  # of the GPU's time, from now on
    held: float | None  # its share of `seconds`; None for one that only uses a GPU which others hold
    failed: float  # a part of `held`
    idle: float | None  # another part
    joules: float | None
    use: Use | None
    busy_of: float | None  # the seconds that the busy time of `use` is out of, or its share of them
    cost: float | None
    idle_cost: float | None  # a part of `cost`

    @property
    def busy(self) -> float | None:
        return self.use.general if self.use and self.busy_of is not None else None

    @property
    def amounts(self) -> Amounts:
        failed = None if self.held is None else self.failed
        return Amounts(self.held, self.busy, self.idle, failed, self.joules, self.cost, self.idle_cost)

    def last(self, seconds: float) -> "Charge":
        """The part of it that falls in the sample's last seconds."""
        if seconds >= self.seconds:
            return self
        part = seconds / self.seconds
        held, _, idle, failed, joules, cost, idle_cost = self.amounts.times(part)
        use, busy_of = self.use and self.use.times(part), self.busy_of and self.busy_of * part
        return Charge(seconds, self.share, held, failed or 0.0, idle, joules, use, busy_of, cost, idle_cost)


def _since_they_came(shares: Shares, stays: Shares, span: float) -> Shares:
    """The shares of something that covers `span` seconds. Those who were there throughout get what newcomers don't."""
    paid = {name: share * min(stays[name] / span, 1.0) if span > 0 else share for name, share in shares.items()}
    earlier = {name: share for name, share in shares.items() if stays[name] >= span}
    rest, whole = max(sum(shares.values()) - sum(paid.values()), 0.0), sum(earlier.values())
    return paid | {
        name: share + rest * (share / whole if whole else 1 / len(earlier)) for name, share in earlier.items()
    }


def _energy_shares(split: Split, time_shares: Shares, idle_part: float) -> Shares:
    """The energy of idle time is shared as time is, and so is that of work which has no name."""
    total = sum(split.weights.values())
    shares = {name: (1 - idle_part) * busy / total for name, busy in split.weights.items() if name and total}
    rest = max(1 - sum(shares.values()), 0.0)
    for name, share in time_shares.items():
        shares[name] = shares.get(name, 0.0) + rest * share
    return shares


class Divider:
    """Makes one GPU's charges, and remembers what it draws when it is idle."""

    def __init__(self) -> None:
        self._idle_watts = float("inf")

    def _energy(self, readings: GpuReadings, split: Split, time_shares: Shares, stays: Shares) -> Shares | None:
        joules = None
        for cell in readings.cells(power.ENERGY).values():
            # After a gap the counter catches up. Its readings also come a little earlier or later than the samples.
            span = cell.total.span if isinstance(cell.total, FlowTotal) else 0.0
            lenient = {name: span if span < 1.1 * stay + 1 else stay for name, stay in stays.items()}
            gain = readings.gains.get(cell, 0.0)
            busy = min(sum(split.weights.values()), 1.0)
            idle_part = 1 - busy
            if gain and span:
                if split.weights and busy < _IDLE_SHARE:
                    self._idle_watts = gain / span
                idle_part *= min(self._idle_watts * span / gain, 1.0)
            shares = _since_they_came(_energy_shares(split, time_shares, idle_part), lenient, span)
            joules = {name: gain * share for name, share in shares.items()}
        return joules

    def divide(
        self,
        readings: GpuReadings,
        split: Split,
        slots: Mapping[Workload, int],
        stays: Shares,
        seconds: float,
        prices: Prices,
        *,
        has_failed: bool,
    ) -> dict[Workload, Charge]:
        """Those in `slots` pay for the time. `stays` has every workload, with the seconds since it came."""
        all_slots = sum(slots.values())
        time_shares = {name: count / all_slots for name, count in slots.items()}
        held_shares = _since_they_came(time_shares, stays, seconds)
        energy = self._energy(readings, split, time_shares, stays)
        charges = {}
        for name, stay in stays.items():
            held = held_shares[name] * seconds if name in held_shares else None
            failed = (held or 0.0) * has_failed
            joules = None if energy is None else energy.get(name, 0.0)
            use = split.uses.get(name)
            idle = busy_of = None
            if use and split.elapsed is not None:
                if split.ratios is not None and stay < 0.9 * split.elapsed:  # the GPU's own, partly from before it came
                    use = use.times(stay / split.elapsed)
                busy_of = min(split.elapsed, stay) * time_shares.get(name, 1.0)
                if held is not None and not split.lumpy:
                    idle = 0.0 if has_failed else max(busy_of - use.general, 0.0)
            cost = prices.of(0.0, 0.0) if has_failed else prices.of(held or 0.0, joules or 0.0)
            share = time_shares.get(name, 0.0)
            charges[name] = Charge(
                min(stay, seconds), share, held, failed, idle, joules, use, busy_of, cost, prices.of_time(idle)
            )
        return charges
