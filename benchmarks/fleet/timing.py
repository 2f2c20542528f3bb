"""How long each rule and each Fleet panel takes on a running Prometheus."""

import time
from collections import defaultdict

from benchmarks.fleet.history import SPAN
from dashboards.queries import queries
from tests.lab.servers import Prometheus


def time_panels(prometheus: Prometheus) -> dict[str, float]:
    """A panel's queries are sent one after another, and its time is their sum."""
    seconds: dict[str, float] = defaultdict(float)
    for query in queries("fleet"):
        now, started = time.time(), time.perf_counter()
        if query.instant:
            prometheus.query(query.expand(SPAN), now)
        else:
            prometheus.query_range(query.expand(SPAN), now - SPAN, now, query.step(SPAN))
        seconds[f"panel {query.row} / {query.panel}"] += time.perf_counter() - started
    return seconds


def time_rules(prometheus: Prometheus) -> dict[str, float]:
    """Prometheus's own account of the last evaluation, which includes storing results and expanding annotations."""
    rules = [rule for group in prometheus.api("rules", {"exclude_alerts": "true"})["groups"] for rule in group["rules"]]
    for rule in rules:
        if rule["health"] != "ok":
            raise RuntimeError(f"{rule['name']} is not evaluated: {rule.get('lastError')}")
    return {f"rule  {rule['name']}": rule["evaluationTime"] for rule in rules}
