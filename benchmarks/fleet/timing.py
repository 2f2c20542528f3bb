"""How long each rule, each panel and `bill` take on a running Prometheus."""

import time
from collections import defaultdict
from statistics import mean

from benchmarks.fleet.history import SPANS
from benchmarks.fleet.ledgers import PAYERS
from dashboards.queries import Query, annotations, derived, queries
from tests.lab.servers import Prometheus
from tests.support.exporter import run


def time_panels(prometheus: Prometheus, node: str) -> dict[str, float]:
    """Each dashboard as it opens, with every variable at All. A panel's time is the sum of its queries' times."""
    seconds: dict[str, float] = defaultdict(float)
    variables = {"node": node}

    def ask(name: str, query: Query) -> list[dict[str, str]]:
        span, now, started = SPANS[name], time.time(), time.perf_counter()
        expression = query.expand(span, **variables)
        if query.instant:
            found = [point.labels for point in prometheus.query(expression, now)]
        else:
            found = [curve.labels for curve in prometheus.query_range(expression, now - span, now, query.step(span))]
        row = "Pod" if "$" in query.row else query.row or "Top"
        seconds[f"panel {name} / {row} / {query.panel}"] += time.perf_counter() - started
        return found

    for name in SPANS:
        for query, label in derived(name):
            variables[query.panel] = ask(name, query)[0].get(label, "")  # a pod has no label of other workloads
        for query in (*annotations(name), *queries(name)):
            ask(name, query)
    return seconds


def time_bills(prometheus: Prometheus, nodes: int) -> dict[str, float]:
    """The whole command, with Python's start."""
    seconds = {}
    for by in ("namespace", "node,team"):
        started = time.perf_counter()
        done = run("bill", f"--prometheus={prometheus.url}", f"--by={by}")
        seconds[f"bill  --by={by}"] = time.perf_counter() - started
        if done.returncode or f" {nodes * PAYERS:.2f} " not in done.stdout:
            raise RuntimeError(f"the bill is not whole: {done.stdout[-1000:]}{done.stderr}")
    return seconds


class RuleTimes:
    """Prometheus's own account of every evaluation, which includes storing results and expanding annotations."""

    def __init__(self, prometheus: Prometheus) -> None:
        self._prometheus = prometheus
        self._evaluations: dict[str, dict[str, float]] = defaultdict(dict)  # for each rule, by their time
        self._groups: dict[str, tuple[str, float]] = {}  # of each rule, with its interval

    def watch(self, seconds: float) -> None:
        """Prometheus tells only of a rule's last evaluation, so this asks twice as often as any rule runs."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            groups = self._prometheus.api("rules", {"exclude_alerts": "true"})["groups"]
            for group in groups:
                for rule in group["rules"]:
                    if rule["health"] != "ok":
                        raise RuntimeError(f"{rule['name']} is not evaluated: {rule.get('lastError')}")
                    self._evaluations[rule["name"]][rule["lastEvaluation"]] = rule["evaluationTime"]
                    self._groups[rule["name"]] = group["name"], group["interval"]
            time.sleep(min(group["interval"] for group in groups) / 2)

    def each(self) -> dict[str, list[float]]:
        return {name: list(seconds.values()) for name, seconds in self._evaluations.items()}

    def in_a_minute(self) -> dict[str, dict[str, float]]:
        """For each group, the mean time of each rule by the number of its evaluations in a minute."""
        groups: dict[str, dict[str, float]] = defaultdict(dict)
        for name, seconds in self.each().items():
            group, interval = self._groups[name]
            groups[group][name] = mean(seconds) * 60 / interval
        return groups
