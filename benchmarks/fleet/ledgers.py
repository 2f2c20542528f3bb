"""The ledgers of a fleet that has run for 13 months. A simulator's own has only its first minutes."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

from exporter.bills import rules
from exporter.months import Month, month_at
from exporter.workloads.bill_metrics import END, MISSED, START, TOTALS

PAYERS = 10  # of a node in each month
NAMESPACES = 200
OUTAGE_SECONDS = 3 * 86400  # how far back the rules read their own series
INTERVAL_SECONDS = 300
NAMES = [metric.prometheus for metric in (START, END, MISSED, *TOTALS.values())]


def _months() -> list[Month]:
    months = [month_at(time.time(), "UTC")]
    while len(months) < 13:
        months.append(months[-1].previous)
    return months


def _payers(number: int) -> Iterator[str]:
    for payer in range(number * 7, number * 7 + PAYERS):
        yield f'k8s_namespace_name="ns-{payer % NAMESPACES}",team="team-{payer % 20}",model="Max 1550"'


def _lines(number: int, node: str, months: list[Month], *, has_totals: bool) -> Iterator[tuple[str, str]]:
    """Each sample's name, and the rest of its line."""
    for month in months:
        sheet = f'k8s_node_name="{node}",ledger="{number:016x}",period="{month.name}"'
        yield START.prometheus, f"{{{sheet}}} {month.start}"
        yield END.prometheus, f'{{{sheet},time_zone="UTC"}} {min(month.end, int(time.time()))}'
        yield MISSED.prometheus, f"{{{sheet}}} 0"
        for payer in _payers(number) if has_totals else ():
            yield from ((metric.prometheus, f"{{{sheet},{payer}}} 3600") for metric in TOTALS.values())


def published(number: int, node: str) -> str:
    return "".join(f"{name}{rest}\n" for name, rest in _lines(number, node, _months()[:2], has_totals=True))


def recorded(nodes: Sequence[str]) -> Iterator[str]:
    """The series that the ledger's rules write and read again, as lines of a scrape."""
    months = _months()
    for number, node in enumerate(nodes):
        for some, has_totals in ((months[:2], True), (months[2:], False)):
            lines = _lines(number, node, some, has_totals=has_totals)
            yield "".join(f"ledger:{name}:kept{rest}\n" for name, rest in lines)
    payers = Counter(payer for number in range(len(nodes)) for payer in _payers(number))
    for month, metric in product(months, TOTALS.values()):
        name = rules.summed(metric)
        yield "".join(f'{name}{{period="{month.name}",{payer}}} {3600 * count}\n' for payer, count in payers.items())
    yield f"{rules.SINCE}{{}} {months[-1].start}"
