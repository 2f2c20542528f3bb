"""Gets one month of a fleet's ledgers from Prometheus."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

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
_DUE_SECONDS = 450  # within which rules that run have run
_QUERIES_AT_ONCE = 4


def _only(cluster: str) -> str:
    return f", cluster={json.dumps(cluster)}" * bool(cluster)


def _first_of(windows: Sequence[str]) -> str:
    return " or ".join(f"last_over_time({window})" for window in windows)


class _Queries:
    """The queries of one month. They take each ledger's last total, wherever that is."""

    def __init__(self, ask: Ask, month: Month, cluster: str, now: float) -> None:
        def by_cluster(rule: str, window: str) -> dict[str, int]:
            points = ask(f"max by (cluster) (last_over_time({rule}[{window}]))")
            times = {labels.get("cluster", ""): math.ceil(time) for labels, time in points}
            return {name: time for name, time in times.items() if not cluster or name in ("", cluster)}

        self._matchers = f'period="{month.name}"' + _only(cluster)
        self.kept_since = max(by_cluster(rules.SINCE, rules.LONGEST_OUTAGE).values(), default=now)
        self._before_kept = math.ceil(self.kept_since - month.start + _FIRST_DAY)
        # A store such as Thanos has the rules of several servers, and some of those may have stopped for good.
        last_runs = by_cluster(rules.UNTIL, f"{max(math.ceil(now - month.start), 0) + _FIRST_DAY}s")
        running = [time for time in last_runs.values() if time > now - _DUE_SECONDS]
        stopped = [(name, time) for name, time in last_runs.items() if time not in running]
        self._runs = [("", min(running, default=math.ceil(now))), *stopped]
        have_run = bool(running) and not stopped and self._before_kept <= 0
        self.rules_have_all = have_run and bool(ask(f"count({self.summed(TOTALS['held'])})"))

    def _recorded(self, rule: str) -> list[str]:
        """As of the rules' last whole run, since the one under way has written only some of them."""
        return [f"{rule}{{{self._matchers}{_only(name)}}}[{rules.RECENT}] @ {time}" for name, time in self._runs]

    def last(self, metric: Metric, *labels: str) -> str:
        """A node that left before the rules began is there only for as long as Prometheus keeps its samples."""
        own = f"{metric.prometheus}{{{self._matchers}}}"
        windows = self._recorded(rules.kept(metric))
        if not self.rules_have_all:
            windows.insert(0, f"{own}[{rules.RECENT}]")
        if self._before_kept > 0:
            windows.append(f"{own}[{self._before_kept}s] @ {self.kept_since:.0f}")
        return f"max by ({', '.join((*rules.SHEET, *labels))}) ({_first_of(windows)})"

    def total(self, metric: Metric, by: Sequence[str], *, is_renamed: bool) -> str:
        """A ledger counts once, though it may be there under its cluster's old name and under the new one."""
        totals = self.last(metric, *rules.PAYER)
        if is_renamed:
            totals = f"topk by ({', '.join((*rules.SHEET_IN_ANY_CLUSTER, *rules.PAYER))}) (1, {totals})"
        return f"sum by ({', '.join(by)}) ({totals})"

    def summed(self, metric: Metric) -> str:
        """The rules' own sum, which is quick, and outlasts the single ledgers."""
        found = _first_of(self._recorded(rules.summed(metric)))
        return f"sum by ({', '.join(rules.PAYER)}) (max by (cluster, {', '.join(rules.PAYER)}) ({found}))"

    def seen_at(self, time: float) -> str:
        return f"count(last_over_time({END.prometheus}{{{self._matchers}}}[1h] @ {time:.0f}))"


def _node(labels: Mapping[str, str]) -> str:
    return "/".join(filter(None, (labels.get("cluster"), labels.get(rules.NODE_LABEL))))


def _ledger(labels: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(labels.get(name, "") for name in rules.SHEET_IN_ANY_CLUSTER)


def _is_renamed(ends: Sequence[Point]) -> bool:
    """Whether any ledger is there under two names of its cluster."""
    named = {(_ledger(labels), labels.get("cluster")) for labels, _ in ends}
    return len(named) > len({ledger for ledger, _ in named})


def _spans(starts: Sequence[Point], ends: Sequence[Point], misses: Sequence[Point]) -> list[Span]:
    def by_ledger(points: Sequence[Point]) -> dict[tuple[str, ...], Point]:
        return {_ledger(point[0]): point for point in sorted(points, key=lambda point: point[1])}

    start, missed = by_ledger(starts), by_ledger(misses)
    return [
        Span(_node(labels), labels.get(ZONE, "UTC"), start[key][1], end, missed[key][1])
        for key, (labels, end) in by_ledger(ends).items()
        if key in start and key in missed
    ]


def _rows(totals: Iterable[Sequence[Point]]) -> list[Row]:
    """From the points of each total, in the order of `Amounts`."""
    found: dict[tuple[str, ...], list[Any]] = defaultdict(lambda: list(NOTHING))
    for place, points in enumerate(totals):
        for labels, value in points:
            found[_node(labels), *(labels.get(name, "") for name in rules.PAYER)][place] = value
    return [Row(node, Payer(*payer), Amounts(*amounts)) for (node, *payer), amounts in found.items()]


def of_fleet(ask: Ask, month: Month, cluster: str, now: float, *, by_node: bool) -> Ledgers:
    """Raises Failure, and what `ask` does."""
    queries = _Queries(ask, month, cluster, now)
    by = (*rules.PAYER, *(("cluster", rules.NODE_LABEL) * by_node))
    totals = [TOTALS[field] for field in Amounts._fields]
    with ThreadPoolExecutor(_QUERIES_AT_ONCE) as pool:
        starts, ends, misses = pool.map(ask, (queries.last(START), queries.last(END, ZONE), queries.last(MISSED)))
        spans, is_renamed = _spans(starts, ends, misses), _is_renamed(ends)
        rows = []
        if by_node or is_renamed or not queries.rules_have_all:
            rows = _rows(pool.map(ask, (queries.total(metric, by, is_renamed=is_renamed) for metric in totals)))
        if spans and not rows:
            rows = _rows(pool.map(ask, map(queries.summed, totals)))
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
