"""Gets one month of a fleet's ledgers from Prometheus."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from exporter.bills import rules
from exporter.bills.coverage import Span, minute
from exporter.bills.ledgers import Ledgers, Row
from exporter.config.values import Failure
from exporter.ledger import NOTHING, Amounts, Payer
from exporter.model import Metric
from exporter.months import Month
from exporter.workloads.bill_metrics import END, MISSED, START, TOTALS, ZONE

Point = tuple[Mapping[str, str], float]
Ask = Callable[[str], Sequence[Point]]  # an instant query, always at the same time

_FIRST_DAY = 15 * 3600  # the month begins so much earlier in no time zone
_QUERIES_AT_ONCE = 4


class _Queries:
    """The queries of one month. They take each ledger's last total, wherever that is."""

    def __init__(self, ask: Ask, month: Month, cluster: str, now: float) -> None:
        self._matchers = f'period="{month.name}"' + f", cluster={json.dumps(cluster)}" * bool(cluster)
        since, until = (
            ask(f"max(last_over_time({name}[{rules.LONGEST_OUTAGE}]))") for name in (rules.SINCE, rules.UNTIL)
        )
        self.kept_since = since[0][1] if since else now
        self._since_kept = f"{math.ceil(now - until[0][1]) + 600 if until else 1}s"
        self._before_kept = math.ceil(self.kept_since - month.start + _FIRST_DAY)

    def last(self, metric: Metric, *labels: str) -> str:
        """A node that left before the rules began is there only for as long as Prometheus keeps its samples."""
        own = f"{metric.prometheus}{{{self._matchers}}}"
        windows = [f"{own}[{rules.RECENT}]", f"{rules.kept(metric)}{{{self._matchers}}}[{self._since_kept}]"]
        if self._before_kept > 0:
            windows.append(f"{own}[{self._before_kept}s] @ {self.kept_since:.0f}")
        found = " or ".join(f"last_over_time({window})" for window in windows)
        return f"max by ({', '.join((*rules.SHEET, *labels))}) ({found})"

    def total(self, metric: Metric, by: Sequence[str]) -> str:
        return f"sum by ({', '.join(by)}) ({self.last(metric, *rules.PAYER)})"

    def old_total(self, metric: Metric, by: Sequence[str]) -> str:
        """Of a month whose single ledgers are no longer kept."""
        found = f"last_over_time({rules.summed(metric)}{{{self._matchers}}}[{self._since_kept}])"
        return f"sum by ({', '.join(by)}) (max by (cluster, {', '.join(rules.PAYER)}) ({found}))"

    def seen_at(self, time: float) -> str:
        return f"count(last_over_time({END.prometheus}{{{self._matchers}}}[1h] @ {time:.0f}))"


def _node(labels: Mapping[str, str]) -> str:
    return "/".join(filter(None, (labels.get("cluster"), labels.get(rules.NODE_LABEL))))


def _spans(starts: Sequence[Point], ends: Sequence[Point], misses: Sequence[Point]) -> list[Span]:
    def by_ledger(points: Sequence[Point]) -> dict[tuple[str, str], Point]:
        return {(_node(point[0]), point[0].get("ledger", "")): point for point in sorted(points, key=lambda p: p[1])}

    start, missed = by_ledger(starts), by_ledger(misses)
    return [
        Span(key[0], labels.get(ZONE, "UTC"), start[key][1], end, missed[key][1])
        for key, (labels, end) in by_ledger(ends).items()
        if key in start and key in missed
    ]


def _rows(totals: Sequence[Sequence[Point]]) -> list[Row]:
    found: dict[tuple[str, Payer], Amounts] = {}
    for field, points in zip(TOTALS, totals, strict=True):
        for labels, value in points:
            key = _node(labels), Payer(*(labels.get(name, "") for name in rules.PAYER))
            found[key] = found.get(key, NOTHING)._replace(**{field: value})
    return [Row(*key, amounts) for key, amounts in found.items()]


def of_fleet(ask: Ask, month: Month, cluster: str, now: float, *, by_node: bool) -> Ledgers:
    """Raises Failure, and what `ask` does."""
    queries = _Queries(ask, month, cluster, now)
    by = (*rules.PAYER, *(("cluster", rules.NODE_LABEL) * by_node))
    with ThreadPoolExecutor(_QUERIES_AT_ONCE) as pool:
        coverage = pool.map(ask, (queries.last(START), queries.last(END, ZONE), queries.last(MISSED)))
        rows = _rows(list(pool.map(ask, (queries.total(metric, by) for metric in TOTALS.values()))))
        spans = _spans(*coverage)
        if spans and not rows:
            rows = _rows(list(pool.map(ask, (queries.old_total(metric, by) for metric in TOTALS.values()))))
            if rows and by_node:
                raise Failure(
                    f"Prometheus no longer has {month.name} by node: ask the nodes, or leave that out of --by"
                )
    first = min((span.start for span in spans), default=now)
    if queries.kept_since <= first + 3600 or ask(queries.seen_at(min(first + 3600, now))):
        return Ledgers(month, spans, rows)
    rules_are = f"have run only since {minute(queries.kept_since)}" if queries.kept_since < now else "do not run"
    lack = f"Nodes that left early in the month may be missing: the ledger's recording rules {rules_are}."
    return Ledgers(month, spans, rows, [lack])
