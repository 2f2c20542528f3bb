"""The rules that keep each ledger's last totals in Prometheus, whatever becomes of its node and its old samples."""

import textwrap
from collections.abc import Iterator

from charts.rule_text import call, rule
from exporter.bills.rules import (
    INTERVAL,
    LONGEST_OUTAGE,
    MONTHS,
    PAYER,
    RECENT,
    SHEET,
    SHEET_IN_ANY_CLUSTER,
    SINCE,
    UNTIL,
    kept,
    summed,
)
from exporter.model import Metric
from exporter.workloads.bill_metrics import END, MISSED, START, TOTALS, ZONE

_DAY = 86400
_LEDGER_DAYS = 63  # from a month's start. The exporters publish it until the next one's end
_SUM_DAYS = 397


def _last(metric: Metric, *labels: str) -> str:
    found = f"last_over_time({metric.prometheus}[{RECENT}])\nor last_over_time({kept(metric)}[{LONGEST_OUTAGE}])"
    return call(f"max by ({', '.join((*SHEET, *labels))})", found)


def _rules() -> Iterator[str]:
    comment = (
        "Which part of each month each ledger covers, for 13 months.\n"
        "If its cluster is given a name, or another, `topk` keeps the ledger under one name only."
    )
    newest = f"topk by ({', '.join(SHEET_IN_ANY_CLUSTER)}) (1,\n{textwrap.indent(_last(END, ZONE), '  ')}\n)"
    yield rule(kept(END), f"{newest}\n> time() - {_SUM_DAYS} * {_DAY}", comment)
    if_kept = f"and on (cluster, ledger, period) {kept(END)}"
    for metric in (START, MISSED):
        yield rule(kept(metric), f"{_last(metric)}\n{if_kept}")
    yield rule(MONTHS, f"min by (cluster, period) ({kept(START)})")
    is_recent = f"{MONTHS} > time() - {_LEDGER_DAYS} * {_DAY}"
    by = ", ".join(("cluster", "period", *PAYER))
    comment = "Each ledger's totals are kept for two months, and their sums for 13."
    for metric in TOTALS.values():
        yield rule(kept(metric), f"{_last(metric, *PAYER)}\nand on (cluster, period) {is_recent}\n{if_kept}", comment)
        earlier = f"max by ({by}) (last_over_time({summed(metric)}[{LONGEST_OUTAGE}]))"
        # If the rule before this one fails, a recent month gets no sum rather than an outdated one.
        of_old = f"{earlier}\nunless on (cluster, period) {is_recent}"
        either = call("", f"sum by ({by}) ({kept(metric)})\nor {of_old}").lstrip()
        yield rule(summed(metric), f"{either}\nand on (cluster, period) {MONTHS}")
        comment = ""
    comment = "From when to when these rules have run, so that `bill` can tell what they may have missed."
    yield rule(SINCE, f"min(last_over_time({SINCE}[{LONGEST_OUTAGE}])) or vector(time())", comment)
    yield rule(UNTIL, "vector(time())")


def group() -> str:
    head = f"""\
  - name: sysman-exporter.ledger
    interval: {INTERVAL}
    rules:
      # Each of these reads its own last sample, so it outlasts Prometheus's retention. docs/bills.md says how.
"""
    return head + "\n".join(_rules()) + "\n"
