"""One month of some ledgers, as a node or Prometheus gives it, and the lines of a bill that it makes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from exporter.bills.coverage import Span
from exporter.events import Document, unix_time
from exporter.ledger import FIELDS, NOTHING, UNALLOCATED, Amounts, Payer
from exporter.months import Month

KEYS = ("namespace", "team", "model", "account", "node")
_OF_PAYERS = ("namespace", "team", "account")


class Row(NamedTuple):
    """What one payer has had of one node, or of all."""

    node: str
    payer: Payer
    amounts: Amounts


class Ledgers(NamedTuple):
    """All that is known of one month."""

    month: Month
    spans: Sequence[Span]
    rows: Sequence[Row]
    lacks: Sequence[str] = ()  # what their source may be without, in sentences


class Line(NamedTuple):
    """One line of a bill."""

    names: tuple[str, ...]
    amounts: Amounts
    is_unallocated: bool


def of_node(month: Month, answer: Document) -> Ledgers:
    """From what /api/v1/bill gives. Raises KeyError, TypeError and ValueError."""
    node = answer["node"]
    spans = [
        Span(node, each["time_zone"], unix_time(each["start"]), unix_time(each["end"]), float(each["missed_seconds"]))
        for each in answer["ledgers"]
    ]
    rows = [
        Row(node, Payer(*(row[key] for key in Payer._fields)), Amounts(*(row[key] for key in FIELDS)))
        for row in answer["rows"]
    ]
    return Ledgers(month, spans, rows)


def _names(row: Row, by: Sequence[str]) -> tuple[str, ...]:
    """What is unallocated never shares a line with what somebody pays."""
    names = row.payer._asdict() | {"node": row.node}
    if row.payer.namespace == UNALLOCATED:
        marked = next((key for key in by if key in _OF_PAYERS), by[0])
        names[marked] = UNALLOCATED if marked in _OF_PAYERS else f"{names[marked]} {UNALLOCATED}"
    elif row.payer.account and "account" not in by:
        names["namespace"] = "(slurm)"
    return tuple(names[key] for key in by)


def lines(rows: Iterable[Row], by: Sequence[str]) -> list[Line]:
    """The dearest first, and the unallocated last."""
    sums: dict[tuple[tuple[str, ...], bool], Amounts] = {}
    for row in rows:
        key = _names(row, by), row.payer.namespace == UNALLOCATED
        sums[key] = sums.get(key, NOTHING).plus(row.amounts)
    found = (Line(names, amounts, is_unallocated) for (names, is_unallocated), amounts in sums.items())
    return sorted(
        found, key=lambda line: (line.is_unallocated, -(line.amounts.cost or 0), -(line.amounts.held or 0), line.names)
    )
