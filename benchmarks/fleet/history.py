"""The past that long windows read, written as blocks before Prometheus starts, so that a run need not last hours."""

import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.fleet import ledgers
from benchmarks.fleet.nodes import TROUBLED, Fleet
from dashboards.queries import queries
from tests.lab.servers import tool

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
    "hw_gpu_pcie_errors_total": 1800,
    "hw_gpu_workload_hangs_total": 3600,
}
_BLOCK = 2 * 3600


def _target(fleet: Fleet, number: int) -> str:
    return ",".join(f'{name}="{value}"' for name, value in fleet.target_labels(number).items())


def _series(fleet: Fleet, scrape_interval: int) -> Iterator[tuple[str, int, int]]:
    """A sample's line without its time, how far back it goes, and how often."""
    wanted = re.compile(rf"^({'|'.join(_REACH)})\{{(.*)", re.MULTILINE)
    for number in range(fleet.size):
        target = _target(fleet, number)
        for name, rest in wanted.findall(fleet.exposition(number).decode()):
            if "hw_gpu_event=" not in rest or 'hw_gpu_event="hang"' in rest:
                yield f"{name}{{{target},{rest}", _REACH[name], scrape_interval
        yield from ((line, reach, 300) for line, reach in ledgers.kept(number, fleet.name(number)))
    # Node and GPU, and the graphs of Workloads, read all that one node has.
    target = _target(fleet, 0)
    for name, rest in re.findall(r"^(\w+)\{(.*)", fleet.exposition(0).decode(), re.MULTILINE):
        if name not in _REACH and "_bill_" not in name:
            yield f"{name}{{{target},{rest}", SPANS["node"], scrape_interval
    drawn = " ".join(query.expression for query in queries("fleet") if not query.instant)
    for rule in set(re.findall(r"\w+:\w+:\w+", drawn)):
        if rule.startswith("cluster:"):
            yield f"{rule} 1", SPAN, 60
        else:
            for number in range(0, fleet.size, TROUBLED):
                yield f'{rule}{{k8s_node_name="{fleet.name(number)}",error_category="cache"}} 1', SPAN, 60


def backfill(fleet: Fleet, storage: Path, scrape_interval: int) -> None:
    """Each series keeps its present value throughout."""
    series, now = list(_series(fleet, scrape_interval)), int(time.time())
    text = storage.with_name("history.txt")
    # promtool reads its whole input once for each block, so it gets one block at a time.
    for start in range((now - ledgers.OUTAGE_SECONDS) // _BLOCK * _BLOCK, now, _BLOCK):
        endings = {
            (reach, step): [f" {at}\n" for at in range(start, min(start + _BLOCK, now), step) if at >= now - reach]
            for reach, step in {(reach, step) for _, reach, step in series}
        }
        with text.open("w") as file:
            file.writelines(line.join(["", *endings[reach, step]]) for line, reach, step in series)
            file.write("# EOF\n")
        subprocess.run([tool("promtool"), "tsdb", "create-blocks-from", "openmetrics", "-q", text, storage], check=True)
    text.unlink()
