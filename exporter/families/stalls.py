"""Why the execution units wait, by stall sampling. The command `stalls` gives the same by instruction."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from exporter.families.base import Device, Family, Reader
from exporter.model import Kind, Metric, Need, Source, State, Status

if TYPE_CHECKING:
    from exporter.families.bursts import StreamSource
    from exporter.levelzero.streams import Group

STALLS = Metric(
    "hw.gpu.eu.stalls",
    "1",
    Kind.GAUGE,
    "Each reason's share of the sampled stalls. They sum to 1, and are absent while nothing stalls.",
    ("hw.gpu.eu.stall.reason",),
    holder=True,
)

REASONS = {
    "ControlStall": "control",
    "PipeStall": "pipe",
    "SendStall": "send",
    "DistStall": "dist",
    "SbidStall": "sbid",
    "SyncStall": "sync",
    "InstrFetchStall": "instruction_fetch",
    "PSDepStall": "ps_dependency",
    "OtherStall": "other",
}
RATES = range(251, 8 * 251, 251)  # cycles from one sample to the next

_BURST_SECONDS = 0.02
_MAX_SERIES = 0x0B  # the upper byte of those cards' PCI ids


def shape(group: "Group", cycles: int = RATES[-1]) -> tuple[int, int]:
    """
    A stream's period and its (fixed) buffer.

    The driver divides the period by the tick of the timestamp clock, not of the GPU's, and takes the quotient as
    cycles. On i915 it then rounds down to a rate and on xe to the nearest, so it is only ever given an exact one.
    """
    return min(RATES, key=lambda rate: abs(rate - cycles)) * group.tile.tick_nanoseconds, 1


def _shares(tables: Iterable[dict[str, list[Any]]]) -> Iterator[tuple[Metric, tuple[str, ...], float | None]]:
    counts: dict[str, int] = {}
    for table in tables:
        for name, column in table.items():
            counts[name] = counts.get(name, 0) + sum(column)
    total = sum(counts.values())
    for name, reason in REASONS.items():
        yield STALLS, (reason,), counts[name] / total if total and name in counts else None


def _absence(device: Device) -> Status:
    """The driver tries the stream once, as it starts. It starts only if it can read something on every card."""
    if device.card.driver == "i915" and device.card.device_id >> 8 != _MAX_SERIES:
        return Status(
            State.UNSUPPORTED, Source.NONE, "the card does not sample stalls: only the Max series and Xe2 or later do"
        )
    if not device.node.privileges.perf:
        return Status(State.FORBIDDEN, Source.NONE, "metric streams need CAP_SYS_ADMIN or CAP_PERFMON", Need.PERF)
    cause = (
        "a card of this node or its kernel driver does not sample stalls; any others then need the metrics libraries"
    )
    return Status(State.UNSUPPORTED, Source.NONE, cause, Need.METRICS)


def source(device: Device) -> "StreamSource":
    from exporter.families.bursts import STALL_GROUP, StreamSource

    return StreamSource(device, STALL_GROUP, _absence)


def _reader(device: Device) -> Reader:
    from exporter.families.bursts import Bursts

    return Bursts(
        device, "stalls", source(device), seconds=_BURST_SECONDS, shape=shape, metrics=set(REASONS), shares=_shares
    )


FAMILY = Family("stalls", "Why EUs stall", (STALLS,), _reader, opt_in=True, vital=False)
