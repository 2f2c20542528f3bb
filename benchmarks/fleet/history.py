"""The past that long windows read, sent to Prometheus before it scrapes, so that a run need not last days."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.fleet import ledgers
from benchmarks.fleet.nodes import TROUBLED, Fleet
from dashboards.queries import queries
from tests.lab import remote_write
from tests.lab.servers import Prometheus

SPAN = 6 * 3600
SPANS = {"fleet": SPAN, "node": 3600, "workloads": 3600}  # each dashboard's default range

# The raw series that a rule or a panel reads on every node further back than 5 minutes, and how far in seconds.
_REACH = {
    "hw_gpu_info": 3600,
    "hw_gpu_up": 1800,
    "sysman_exporter_source_up": SPAN,
    "sysman_exporter_family_status": 1800,
    "sysman_exporter_worker_restarts_total": 1800,
    "hw_gpu_allocation": 3600,
    "hw_gpu_errors_lifetime": 1800,
    "hw_gpu_kernel_events_total": 1800,
    "hw_gpu_memory_utilization_ratio": 900,
    "hw_gpu_pcie_errors_total": 1800,
    "hw_gpu_workload_hangs_total": 3600,
    **dict.fromkeys(ledgers.NAMES, 900),
}
_GPU = ("k8s_node_name", "pci_bdf")
_WINDOW = 3600  # Prometheus refuses a sample that is older than its newest by more
_SERIES_IN_A_REQUEST = 5000


class Past(NamedTuple):
    """A series that has kept its present value."""

    name: str
    labels: dict[str, str]
    value: float
    reach: int  # in seconds
    step: int


def _parsed(text: str) -> Iterator[tuple[str, dict[str, str], float]]:
    for name, labels, value in re.findall(r"^([\w:]+)\{(.*)\} (\S+)$", text, re.MULTILINE):
        yield name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value)


def _of_node(fleet: Fleet, number: int, scrape_interval: int) -> Iterator[Past]:
    """Node and GPU, and the graphs of Workloads, read all that the first node has."""
    reach = defaultdict(lambda: SPANS["node"], _REACH)
    text = fleet.exposition(number).decode()
    if number:
        text = "\n".join(line for line in text.splitlines() if line.partition("{")[0] in _REACH)
    for name, labels, value in _parsed(text):
        if labels.get("hw_gpu_event", "hang") == "hang":
            yield Past(name, labels | fleet.target_labels(number), value, reach[name], scrape_interval)
        if name == "hw_gpu_allocation":  # as if each holder kept its GPU fully busy, which is the costly case
            holder = {key: labels[key] for key in (*_GPU, "k8s_namespace_name", "k8s_pod_name")}
            yield Past("holder:hw_power_watts:busy5m", holder, 500, SPAN, 60)
    if not number % TROUBLED:
        fault = {"k8s_node_name": fleet.name(number), "pci_bdf": "0000:05:00.0"}
        yield Past("gpu:hw_gpu_fault:last_seen", fault | {"hw_gpu_fault_reason": "uncorrected_error"}, 1, SPAN, 10)


def _of_graphs(fleet: Fleet) -> Iterator[Past]:
    drawn = " ".join(query.expression for query in queries("fleet") if not query.instant)
    for rule in set(re.findall(r"\w+:\w+:\w+", drawn)):
        if rule.startswith("cluster:"):
            yield Past(rule, {}, 1, SPAN, 60)
        else:
            for number in range(0, fleet.size, TROUBLED):
                yield Past(rule, {"k8s_node_name": fleet.name(number), "error_category": "cache"}, 1, SPAN, 60)


def _series(fleet: Fleet, scrape_interval: int) -> Iterator[Past]:
    nodes = [fleet.name(number) for number in range(fleet.size)]
    for number in range(fleet.size):
        yield from _of_node(fleet, number, scrape_interval)
    yield from _of_graphs(fleet)
    for text in ledgers.recorded(nodes):
        yield from (Past(*sample, ledgers.OUTAGE_SECONDS, ledgers.INTERVAL_SECONDS) for sample in _parsed(text))


def backfill(fleet: Fleet, prometheus: Prometheus, scrape_interval: int) -> None:
    """Prometheus cuts and compacts its blocks as it would have over those days."""
    alike: dict[tuple[float, int, int], set[bytes]] = defaultdict(set)
    for past in _series(fleet, scrape_interval):
        alike[past.value, past.reach, past.step].add(remote_write.encoded_labels(past.name, past.labels))
    began = int(time.time())
    start = (began - ledgers.OUTAGE_SECONDS) // _WINDOW * _WINDOW
    while (end := min(start + _WINDOW, int(time.time()))) > start + 60 or start < began:
        series: list[bytes] = []
        for (value, reach, step), members in alike.items():
            first = max(start, began - reach)
            if samples := remote_write.encoded_samples((at, value) for at in range(first + -first % step, end, step)):
                series += (labels + samples for labels in members)
        for first in range(0, len(series), _SERIES_IN_A_REQUEST):
            remote_write.write(prometheus, series[first : first + _SERIES_IN_A_REQUEST])
        start = end
