"""Ten times the GPUs and workloads, on the simulator."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.cpu import cpu_shares
from benchmarks.measure import MIB, Row, Scraper, descendants, memory_alone
from tests.support.exporter import Exporter

SIZES = ((8, 100), (80, 1000))


def _scenario(folder: str, gpus: int, workloads: int) -> Path:
    pods = [
        {"namespace": f"team-{number % 10}", "name": f"pod-{number}", "gpus": number % gpus, "load": 0.05}
        for number in range(workloads)
    ]
    # An empty node is one whose only GPU never appears, so that it has loaded the same code.
    events = [] if workloads else [{"gpu": 0, "fault": "unplug"}]
    path = Path(folder, f"{gpus}.yaml")
    path.write_text(json.dumps({"node": f"max1550x{gpus}", "pods": pods, "events": events}))
    return path


def _has_all(workloads: int, series: Any) -> bool:
    found = series.find("hw_gpu_workload_utilization_ratio", hw_gpu_task="general")
    return bool(series.samples) and len(found) == workloads


def rows(repeats: int) -> Iterator[Row]:
    groups, scrapers = [], []
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for gpus, workloads in ((1, 0), *SIZES):
            exporter = stack.enter_context(Exporter("--simulate", _scenario(folder, gpus, workloads)))
            exporter.until(partial(_has_all, workloads), timeout=60)
            groups.append(descendants(exporter.process.pid))
            scrapers.append(Scraper(exporter.port))
            scrapers[-1].scrape()
        cpus, memories = [], []
        for _ in range(repeats):
            cpus.append([1000 * share for share in cpu_shares(groups, scrapers)])
            memories.append([memory_alone(pids) / MIB for pids in groups])
    for what, figures, unit, target in (("CPU", cpus, "millicores", 15), ("memory", memories, "MiB", 11)):
        ratios = [(large - empty) / (small - empty) for empty, small, large in figures]
        detail = "empty {:.1f}, small {:.1f}, large {:.1f} ".format(*map(median, zip(*figures, strict=True))) + unit
        yield Row(f"80 GPUs and 1,000 workloads to 8 and 100, {what}", ratios, "x", target, detail)
