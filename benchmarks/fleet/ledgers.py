"""The ledgers of a fleet that has run for 13 months. A simulator's own has only its first minutes."""

import time
from collections.abc import Iterator

from exporter.bills import rules
from exporter.months import Month, month_at
from exporter.workloads.bill_metrics import END, MISSED, START, TOTALS

PAYERS = 10  # of a node in each month
NAMESPACES = 200
OUTAGE_SECONDS = 3 * 86400  # how far back the rules read their own series


def _months() -> list[Month]:
    months = [month_at(time.time(), "UTC")]
    while len(months) < 13:
        months.append(months[-1].previous)
    return months


def _lines(number: int, node: str, months: list[Month], *, has_totals: bool) -> Iterator[tuple[str, str]]:
    """Each sample's name, and the rest of its line."""
    for month in months:
        sheet = f'k8s_node_name="{node}",ledger="{number:016x}",period="{month.name}"'
        yield START.prometheus, f"{{{sheet}}} {month.start}"
        yield END.prometheus, f'{{{sheet},time_zone="UTC"}} {min(month.end, time.time())}'
        yield MISSED.prometheus, f"{{{sheet}}} 0"
        for payer in range(number * 7, number * 7 + PAYERS * has_totals):
            labels = f'{sheet},k8s_namespace_name="ns-{payer % NAMESPACES}",team="team-{payer % 20}",model="Max 1550"'
            yield from ((metric.prometheus, f"{{{labels}}} 3600") for metric in TOTALS.values())


def published(number: int, node: str) -> str:
    return "".join(f"{name}{rest}\n" for name, rest in _lines(number, node, _months()[:2], has_totals=True))


def kept(number: int, node: str) -> Iterator[tuple[str, int]]:
    """
    The rules' own past, and how far back each line goes. The rules of one kind cost alike, and a full past of them
    all would take long to write, so only those of the cost and of the ledger's end have it.
    """
    months = _months()
    for some, has_totals in ((months[:2], True), (months[2:], False)):
        for name, rest in _lines(number, node, some, has_totals=has_totals):
            is_full = name in (TOTALS["cost"].prometheus, END.prometheus)
            yield f"ledger:{name}:kept{rest}", OUTAGE_SECONDS if is_full else 900
    if not number:
        yield f"{rules.SINCE} {months[-1].start}", 900
