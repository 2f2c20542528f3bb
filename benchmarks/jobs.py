"""A full store of job records, and a node full of running jobs, on the simulator."""

import contextlib
import json
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.measure import MIB, Row, Scraper, descendants
from benchmarks.node import LISTENER
from exporter.jobs import GpuUse, Job
from exporter.model import Workload
from exporter.store.books import Books
from exporter.store.database import Store
from exporter.store.query import JobQuery
from tests.support.exporter import Exporter, run

RECORDS, DAYS = 100_000, 80
WORKLOADS = 2000
_INTERVAL = 1
_USE = GpuUse(
    "Intel(R) Arc(TM) Pro B60 Graphics", 1234.567, 1234.567, 0.0, 987.654, 1229.567, 198765.432, None, 17 << 30,
    1 << 28, 24 << 30, 2839504.1, 1229.567, {"any": 12.5, "sustained_power": 12.5}, {}, 0, 0,
)  # fmt: skip


def _fill(folder: str) -> None:
    def job(number: int) -> Job:
        end = time.time() - DAYS * 86400 * (1 - number / RECORDS)
        workload = Workload(f"team-{number % 10}", f"train-{number}-x7k2p", "main")
        return Job(
            f"{number:016x}",
            workload,
            end - _USE.seconds,
            end,
            True,
            uid=str(uuid.uuid4()),
            owner=f"Job/train-{number}",
            gpus={"0000:03:00.0": _USE},
        )

    with contextlib.closing(Store(folder, create=True)) as store:
        store.save_books("", list(map(job, range(RECORDS))), Books())
        if len(store.ended_job_places(JobQuery(limit=RECORDS))) < RECORDS:
            raise ValueError("the store has not kept every record")


def _timed(*arguments: str) -> float:
    began = time.perf_counter()
    done = run("jobs", "--since=1d", *arguments)
    if done.returncode or len(done.stdout.splitlines()) < 1000:
        raise ValueError(f"jobs gave too little: {done.stderr}")
    return time.perf_counter() - began


def _longest_pause(exporter: Any, seconds: float) -> float:
    """Between two samples, while one query follows another. Each has to look at every record."""
    end = time.monotonic() + seconds

    def ask() -> None:
        while time.monotonic() < end:
            exporter.document("/api/v1/jobs?since=1d&limit=200")
            exporter.document("/api/v1/jobs?pod=nobody")

    asker = threading.Thread(target=ask)
    asker.start()
    stamps = set()
    while time.monotonic() < end:
        stamps.add(exporter.scrape().value("sysman_exporter_sample_timestamp_seconds"))
        time.sleep(_INTERVAL / 4)
    asker.join()
    return float(max(later - earlier for earlier, later in pairwise(sorted(stamps))))


def _peak_memory(folder: str) -> float:
    """The sum of each process's own peak, which counts their shared pages once for each."""
    pods = [
        {"namespace": f"team-{number % 10}", "name": f"pod-{number}", "gpus": number % 8, "load": 0.003}
        for number in range(WORKLOADS)
    ]
    scenario = Path(folder, "node.yaml")
    scenario.write_text(json.dumps({"node": "max1550x8", "pods": pods}))
    flags = LISTENER, f"--state.directory={folder}", "--billing.gpu-hour=1", "--billing.kwh=0.25"
    with Exporter("--simulate", scenario, *flags) as exporter:
        exporter.until(lambda series: len(series.find("hw_gpu_workload_idle_cost_total")) == WORKLOADS, timeout=90)
        scraper = Scraper(exporter.port)
        for _ in range(5):  # beyond the first save of the running jobs
            time.sleep(15)
            scraper.scrape()
        exporter.document("/api/v1/jobs?limit=10000")
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in descendants(exporter.process.pid))
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / MIB


def rows(repeats: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        _fill(folder)
        state = f"--state.directory={folder}"
        size = f"{Path(folder, 'state.db').stat().st_size / MIB:.0f} MiB on disk"
        yield Row("jobs --since 1d, from a store of 100,000", [_timed(state) for _ in range(repeats)], "s", 1, size)
        with Exporter("--simulate=b60", f"--interval={_INTERVAL}", state) as exporter:
            exporter.until(lambda series: series.value("sysman_exporter_source_up", source="state") == 1)
            yield Row("The same from its exporter", [_timed("--url", exporter.url) for _ in range(repeats)], "s", 1)
            pauses = [_longest_pause(exporter, 15) / _INTERVAL for _ in range(repeats)]
            yield Row("Longest time between samples under queries", pauses, "intervals", 1.1)
        yield Row("Peak memory with 2,000 workloads, prices and that store", [_peak_memory(folder)], "MiB", 256)
