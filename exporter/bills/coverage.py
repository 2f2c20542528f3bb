"""Which part of a month the ledgers cover, and what a bill of them may lack."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from exporter.events import rfc3339
from exporter.months import Month, month_named

_LATE_SECONDS = 900.0  # a ledger's totals take a scrape and a rule to arrive
_MOST_MISSED = 0.001  # of the month, on one node: some 43 minutes, for its upgrades and reboots
_MOST_NAMED = 10


class Span(NamedTuple):
    """The part of the month that one ledger covers."""

    node: str
    zone: str
    start: float
    end: float
    missed: float


class Coverage(NamedTuple):
    """The same for all ledgers together."""

    month: Month
    start: float | None
    end: float | None
    nodes: int
    silent: dict[str, float]  # the nodes that fell silent, and when
    missed: dict[str, float]  # the nodes that missed too many seconds, and how many
    lacks: list[str]  # why the month is not whole, in sentences


def _chained(spans: Sequence[Span]) -> tuple[float, float, float]:
    """The end of one node's ledgers, the seconds missed in and between them, and those that two of them cover."""
    end, missed, doubled = min(span.start for span in spans), 0.0, 0.0
    for span in sorted(spans, key=lambda span: span.start):
        missed += span.missed + max(span.start - end, 0.0)
        doubled += max(min(end, span.end) - span.start - span.missed, 0.0)
        end = max(end, span.end)
    return end, missed, doubled


def minute(time: float) -> str:
    return f"{rfc3339(time)[:16]}Z"


def _named(what: str, details: dict[str, str]) -> list[str]:
    names = [f"{node} ({detail})" for node, detail in sorted(details.items())]
    more = f", and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return [f"{what}: {', '.join(names[:_MOST_NAMED])}{more}."] if names else []


def _hours(seconds: dict[str, float]) -> dict[str, str]:
    return {node: f"{each / 3600:.1f} h" for node, each in seconds.items()}


def coverage(month: Month, spans: Iterable[Span], now: float) -> Coverage:
    """The ledgers' own time zone says where the month begins. A node that has joined during it lacks nothing."""
    by_node = defaultdict(list)
    for span in (spans := sorted(spans, key=lambda span: span.end)):
        by_node[span.node].append(span)
    if not spans:
        return Coverage(month, None, None, 0, {}, {}, [f"No ledger has {month.name}."])
    month = month_named(month.name, now, spans[-1].zone)
    start, end = min(span.start for span in spans), spans[-1].end
    chains = {node: _chained(own) for node, own in by_node.items()}
    most = _MOST_MISSED * (month.end - month.start)
    silent = {node: last for node, (last, _, _) in chains.items() if last < min(now, month.end) - _LATE_SECONDS}
    missed = {node: seconds for node, (_, seconds, _) in chains.items() if seconds > most}
    doubled = {node: seconds for node, (_, _, seconds) in chains.items() if seconds > most}
    lacks = []
    if start > month.start + _LATE_SECONDS:
        lacks.append(f"No ledger covers the time before {minute(start)}.")
    if end < month.end:
        lacks.append("The month is not over." if now < month.end else f"No ledger covers the time after {minute(end)}.")
    if len(zones := {span.zone for span in spans}) > 1:
        lacks.append(f"The nodes' months begin in different time zones: {', '.join(sorted(zones))}.")
    lacks += _named("These nodes fell silent", {node: minute(last) for node, last in silent.items()})
    lacks += _named("These nodes were not watched for a while", _hours(missed))
    lacks += _named("Two exporters billed these nodes at once", _hours(doubled))
    return Coverage(month, start, end, len(by_node), silent, missed, lacks)
