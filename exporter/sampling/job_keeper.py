"""Feeds the jobs' records from each sample, and carries them to and from the journal."""

import os
import threading
import time
from collections.abc import Mapping

from exporter.events import EventKind
from exporter.families import errors, frequency, throttle
from exporter.jobs import Job
from exporter.model import TILE, GpuView, Workload
from exporter.sampling.tracked import TrackedGpu
from exporter.state.journal import Journal
from exporter.state.ledger import Ledger
from exporter.workloads.charges import Charge
from exporter.workloads.job_book import JobBook, Sample
from exporter.workloads.tenants import Holders

_SAVE_SECONDS = 60.0
_GPU_CLOCK = (frequency.FREQUENCY.labels[0], "gpu")


def _hertz(ledger: Ledger, now: float) -> float | None:
    """The mean of the tiles that are awake."""
    cells = ledger.cells(frequency.FREQUENCY).items()
    clocks = [cell.value for labels, cell in cells if labels[0] == _GPU_CLOCK and cell.expires > now and cell.value]
    return sum(clocks) / len(clocks) if clocks else None


def _throttled_and_errors(ledger: Ledger) -> tuple[dict[str, float] | None, dict[str, float] | None]:
    """The tiles' errors add up; their throttled times overlap, so the longest counts."""
    throttled: dict[str, float] = {}
    counts: dict[str, float] = {}
    for cell, gain in ledger.gains.items():
        if cell.metric is throttle.TIME:
            reason = cell.labels[0][1]
            throttled[reason] = max(throttled.get(reason, 0.0), gain)
        elif cell.metric is errors.ERRORS:
            kind = " ".join(value for name, value in cell.labels if name not in (TILE, "hw.type"))
            counts[kind] = counts.get(kind, 0.0) + gain
    return throttled if ledger.cells(throttle.TIME) else None, counts if ledger.cells(errors.ERRORS) else None


class JobKeeper:
    """The sampler's thread calls all but `running`, which any thread may."""

    def __init__(self, journal: Journal, interval: float) -> None:
        self._journal = journal
        self._book = JobBook(interval, lambda: os.urandom(8).hex())
        self._lock = threading.Lock()
        self._saved_at = time.monotonic()
        self._had_running = False  # at the last save
        self._wall = 0.0
        journal.running_jobs = self.running

    def running(self) -> list[Job]:
        with self._lock:
            return self._book.running()

    def begin(self, now: float) -> None:
        self._wall = time.time() - (time.monotonic() - now)
        jobs, has_rebooted = self._journal.take_jobs()
        if jobs:
            self._had_running = True
            with self._lock:
                self._book.recall(jobs, now, has_rebooted=has_rebooted)

    def note(
        self,
        gpu: TrackedGpu,
        view: GpuView,
        charges: Mapping[Workload, Charge],
        holders: Holders,
        now: float,
        *,
        reads_log: bool,
        can_blame: bool,
    ) -> None:
        hangs = sum(each.kind is EventKind.HANG for each in gpu.incidents) if reads_log else None
        sample = Sample(view, _hertz(gpu.ledger, now), *_throttled_and_errors(gpu.ledger), hangs, can_blame)
        with self._lock:
            self._book.note(sample, charges, holders, now, self._wall)

    def blame(self, address: str, workload: Workload) -> None:
        with self._lock:
            self._book.blame(address, workload)

    def finish(self, now: float, *, knows_holders: bool) -> None:
        with self._lock:
            ended = self._book.close_sample(now, knows_holders=knows_holders)
        if now - self._saved_at >= _SAVE_SECONDS:
            self.save(ended)
        elif ended:
            self._journal.record_jobs(ended, None)

    def save(self, ended: list[Job]) -> None:
        """With the running ones."""
        self._saved_at = time.monotonic()
        running = self.running()
        if ended or running or self._had_running:
            self._journal.record_jobs(ended, running)
        self._had_running = bool(running)
