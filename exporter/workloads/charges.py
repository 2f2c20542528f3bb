"""Divides one sample of a GPU between its workloads. The rest is unallocated, so the parts add up to the meter."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from exporter.families import power
from exporter.model import Workload
from exporter.readings.gpu_readings import GpuReadings
from exporter.readings.totals import FlowTotal
from exporter.workloads.usage import Split, Use

_JOULES_IN_A_KWH = 3.6e6


class Prices(NamedTuple):
    """What one GPU costs. None is not set."""

    hour: float | None = None
    kwh: float | None = None


class Charge(NamedTuple):
    """What one workload had of one GPU in one sample. What is unknown is None."""

    seconds: float  # for which it was there
    held: float | None  # its share of those; None for one that only uses a GPU which others hold
    failed: float  # a part of `held`
    idle: float | None  # another part
    joules: float | None
    use: Use | None
    busy_of: float | None  # the seconds that the busy time of `use` is out of, or its share of them
    cost: float | None
    idle_cost: float | None  # a part of `cost`


def _equally(workloads: Collection[Workload]) -> dict[Workload, float]:
    return dict.fromkeys(workloads, 1 / len(workloads)) if workloads else {}


def _since_they_came(
    shares: Mapping[Workload, float], stays: Mapping[Workload, float], span: float
) -> dict[Workload, float]:
    """The shares of something that covers `span` seconds. Those who were there throughout get what newcomers don't."""
    paid = {name: share * min(stays[name] / span, 1.0) if span > 0 else share for name, share in shares.items()}
    if earlier := [name for name in shares if stays[name] >= span]:
        rest = sum(shares.values()) - sum(paid.values())
        paid.update({name: paid[name] + rest / len(earlier) for name in earlier})
    return paid


def _energy(
    readings: GpuReadings, shares: Mapping[Workload, float], stays: Mapping[Workload, float]
) -> dict[Workload, float] | None:
    joules = None
    for cell in readings.cells(power.ENERGY).values():
        # After a gap the counter catches up. Its readings also come a little earlier or later than the samples.
        span = cell.total.span if isinstance(cell.total, FlowTotal) else 0.0
        lenient = {name: span if span < 1.1 * stay + 1 else stay for name, stay in stays.items()}
        gain = readings.gains.get(cell, 0.0)
        joules = {name: gain * share for name, share in _since_they_came(shares, lenient, span).items()}
    return joules


def divide(
    readings: GpuReadings,
    split: Split,
    occupants: Collection[Workload],
    stays: Mapping[Workload, float],
    seconds: float,
    prices: Prices,
    *,
    has_failed: bool,
) -> dict[Workload, Charge]:
    """`occupants` pay for the time. `stays` has every workload, with the seconds since it came."""
    time_shares = _equally(occupants)
    held_shares = _since_they_came(time_shares, stays, seconds)
    energy = _energy(readings, split.shares or time_shares, stays)
    charges = {}
    for name, stay in stays.items():
        held = held_shares[name] * seconds if name in held_shares else None
        failed = (held or 0.0) * has_failed
        joules = None if energy is None else energy.get(name, 0.0)
        use = split.uses.get(name)
        idle = busy_of = None
        if use and split.elapsed is not None:
            if split.ratios is not None and stay < 0.9 * split.elapsed:  # the GPU's own, partly from before it came
                part = stay / split.elapsed
                use = use._replace(
                    busy={task: busy * part for task, busy in use.busy.items()}, busiest=use.busiest * part
                )
            busy_of = min(split.elapsed, stay) * time_shares.get(name, 1.0)
            if held is not None and not split.lumpy:
                idle = 0.0 if has_failed else max(busy_of - use.general, 0.0)
        cost = idle_cost = None
        if prices.hour is not None:
            cost = ((held or 0.0) - failed) * prices.hour / 3600
            idle_cost = None if idle is None else idle * prices.hour / 3600
        if prices.kwh is not None:
            cost = (cost or 0.0) + (0.0 if has_failed else (joules or 0.0) * prices.kwh / _JOULES_IN_A_KWH)
        charges[name] = Charge(min(stay, seconds), held, failed, idle, joules, use, busy_of, cost, idle_cost)
    return charges
