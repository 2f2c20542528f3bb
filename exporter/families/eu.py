"""What the execution units (vector engines) do, averaged over all of a tile's."""

from collections.abc import Iterable, Iterator
from typing import Any

from exporter.families.base import Device, Family, Reader, Unavailable
from exporter.model import Kind, Metric, Need, Source, State, Status

UTILIZATION = Metric(
    "hw.gpu.eu.utilization",
    "1",
    Kind.GAUGE,
    "The share of time that the average EU executes, waits with threads loaded, or has none. The three sum to 1.",
    ("hw.gpu.eu.state",),
    holder=True,
)
OCCUPANCY = Metric("hw.gpu.eu.occupancy", "1", Kind.GAUGE, "The share of the EUs' thread slots in use.", holder=True)

_TIME = "GpuTime"
# Active, stalled and occupancy, in per cent: from Max and Xe2 on, on Alchemist and Meteor Lake, and before those.
_NAMES = (
    ("XVE_ACTIVE", "XVE_STALL", "XVE_THREADS_OCCUPANCY_ALL"),
    ("XveActive", "XveStall", "XveThreadOccupancy"),
    ("EuActive", "EuStall", "EuThreadOccupancy"),
)
_BURST_SECONDS = 0.05
_PERIOD_NANOSECONDS = 10_000_000
_BUFFERED_REPORTS = 1024  # a context switch makes a report too
_ROUNDING = 101  # the most per cent that active and stalled may sum to


def _shares(tables: Iterable[dict[str, list[Any]]]) -> Iterator[tuple[Metric, tuple[str, ...], float]]:
    """The mean of the possible reports, each weighted by the time that it covers."""
    covered = active = stalled = occupancy_covered = occupancy = 0.0
    for table in tables:
        names = next((names for names in _NAMES if table.keys() >= {_TIME, *names[:2]}), None)
        if names is None:
            raise Unavailable(State.UNSUPPORTED, "the group ComputeBasic has no EU metrics of a known name")
        for row, weight in enumerate(table[_TIME]):
            executing = table[names[0]][row]
            waiting = table[names[1]][row]
            if 0 <= executing <= 100 and 0 <= waiting <= 100 and executing + waiting <= _ROUNDING:
                covered = covered + weight
                active = active + weight * executing
                stalled = stalled + weight * waiting
            if names[2] in table and 0 <= (slots := table[names[2]][row]) <= 100:
                occupancy_covered = occupancy_covered + weight
                occupancy = occupancy + weight * slots
    if not covered:
        raise Unavailable(State.FAILING, "the stream gave no usable report")
    whole = max(100 * covered, active + stalled)
    yield UTILIZATION, ("active",), active / whole
    yield UTILIZATION, ("stalled",), stalled / whole
    yield UTILIZATION, ("idle",), (whole - (active + stalled)) / whole
    if occupancy_covered:
        yield OCCUPANCY, (), occupancy / occupancy_covered / 100


def _absence(device: Device) -> Status:
    cause = "Intel's metrics libraries are missing, or do not know a card of this node"
    return Status(State.UNSUPPORTED, Source.NONE, cause, Need.METRICS)


def _reader(device: Device) -> Reader:
    from exporter.families.bursts import Bursts, StreamSource

    return Bursts(
        device,
        "eu",
        StreamSource(device, "ComputeBasic", _absence),
        seconds=_BURST_SECONDS,
        shape=lambda _: (_PERIOD_NANOSECONDS, _BUFFERED_REPORTS),
        metrics={_TIME}.union(*_NAMES),
        shares=_shares,
    )


FAMILY = Family("eu", "EU activity and occupancy", (UTILIZATION, OCCUPANCY), _reader, opt_in=True, vital=False)
