"""For the commands that read this machine's GPUs for a moment."""

import contextlib
import sys
import time
from collections.abc import Iterator

from exporter import app
from exporter.config.settings import Settings
from exporter.model import Snapshot
from exporter.sampling.sampler import NodeSampler

_START_SECONDS = 10.0


@contextlib.contextmanager
def started(settings: Settings) -> Iterator[tuple[NodeSampler, Snapshot]]:
    """A sampler, and the first snapshot for which its worker has answered, if it does in time."""
    parts = app.Parts(settings)
    with app.running(parts.services), contextlib.closing(parts.sampler()) as sampler:
        deadline = time.monotonic() + _START_SECONDS
        snapshot = sampler.sample(patient=True)
        while (
            not sampler.supervisor.answered and time.monotonic() < deadline and not sampler.supervisor.restarts["crash"]
        ):
            time.sleep(0.1)
            snapshot = sampler.sample(patient=True)
        yield sampler, snapshot


def second_sample(sampler: NodeSampler, settings: Settings) -> Snapshot:
    """One interval later, so that it has rates. There is no deadline to keep, so a slow GPU is waited for."""
    time.sleep(settings.interval)
    return sampler.sample(patient=True)


def why_nothing(snapshot: Snapshot) -> str:
    """Why there is no reading from the driver, or nothing if there is one."""
    if snapshot.problem or not snapshot.gpus:
        return snapshot.problem or "no GPU is left to read"
    return "" if any(gpu.up for gpu in snapshot.gpus) else "no GPU gives a reading"


def fail(cause: str) -> int:
    print(f"sysman-exporter: {cause}", file=sys.stderr)
    print("Run `sysman-exporter doctor` for remedies, or try it without a GPU: --simulate max1550x4", file=sys.stderr)
    return 1
