"""
Many samples in a short time, with pods that come and go and random faults: nothing may grow.

The sampler runs in this process with its real worker, and each output's cache is fed as if it were scraped.
"""

import argparse
import logging
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from benchmarks.measure import MIB, Row
from exporter import app
from exporter.config.settings import Settings
from exporter.kernel import files
from exporter.outputs.otlp.metric_pusher import Endings
from exporter.outputs.prometheus import Renderer
from exporter.sampling.sampler import NodeSampler
from exporter.simulator import scenario
from exporter.workloads import attribution

INTERVAL = 0.005
_FAULTS = ("hang", "crash", "failing", "unplug", "wedged", "telemetry_lost", "fabric_down", "error_dip", "low_power")
_POD_SAMPLES = 20
_FAULT_SECONDS = 3.0
# How far the last quarter's level may be above the second's.
_ALLOWED = {"main memory": 1.0, "worker memory": 1.0, "descriptors": 0, "threads": 0, "worker threads": 2, "series": 0}


def _spec(seconds: float) -> dict[str, Any]:
    dice, life = random.Random(1), _POD_SAMPLES * INTERVAL
    pods = [
        {"name": f"pod-{n}", "namespace": f"team-{n % 3}", "gpus": [n % 2], "at": n * life, "until": (n + 3) * life}
        for n in range(int(seconds / life))
    ]
    events = [
        {"gpu": dice.randrange(2), "fault": dice.choice(_FAULTS), "at": at, "until": at + dice.uniform(0.05, 0.4)}
        for at in (number * _FAULT_SECONDS for number in range(1, int(seconds / _FAULT_SECONDS)))
    ]
    return scenario.load("max1550,b60") | {"pods": pods, "events": events}


def _levels(sampler: NodeSampler, series: int) -> dict[str, float] | None:
    if not (worker := sampler.gatherer.supervisor.workers.current):
        return None
    return {
        "main memory": files.resident_bytes() / MIB,
        "worker memory": worker.reply.memory_bytes / MIB,
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "worker threads": len(files.names(f"/proc/{worker.process.pid}/task")),
        "series": series,
    }


def soak(samples: int) -> Iterator[Row]:
    attribution.LINGER_SECONDS = 24 * INTERVAL  # as many samples as with the default interval
    logging.disable(logging.ERROR)
    renderer, endings = Renderer(), Endings()
    quarters: list[dict[str, list[float]]] = [{name: [] for name in _ALLOWED} for _ in range(4)]
    # Restarts take far longer than these samples, so the script has to outlast the plan.
    seconds, started = 3 * samples * INTERVAL + 120, time.monotonic()
    with closing(app.Parts(Settings(scenario=_spec(seconds), interval=INTERVAL)).sampler()) as sampler:
        for number in range(samples):
            due = time.monotonic() + INTERVAL
            snapshot = sampler.sample(patient=True)
            if number % 3 == 0:
                renderer.gzipped(snapshot)
            if number % 12 == 0:
                endings.points(snapshot)
                endings.delivered(snapshot)
                for name, level in (_levels(sampler, len(snapshot.values)) or {}).items():
                    quarters[4 * number // samples][name].append(level)
            time.sleep(max(due - time.monotonic(), 0))
        restarts = sum(sampler.gatherer.supervisor.restarts.values())
    if time.monotonic() - started > seconds:
        raise TimeoutError("the pods and faults ran out before the samples did; try an idle machine")
    for name, allowed in _ALLOWED.items():
        # Faults add to descriptors and threads for a while, and take from the series.
        pick = min if name in ("descriptors", "threads", "worker threads") else max
        early, late = pick(quarters[1][name]), pick(quarters[3][name])
        detail = f"from {early:.4g} to {late:.4g}, through {restarts} restarts"
        most = 0.1 * early if name == "series" else allowed
        yield Row(
            f"Soak of {samples} samples, growth of {name}", [late - early], "MiB" * ("memory" in name), most, detail
        )


def rows(repeats: int) -> Iterator[Row]:
    return soak(50_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--samples", type=int, default=50_000)
    results = list(soak(parser.parse_args().samples))
    print(*results, sep="\n")
    sys.exit(not all(row.met for row in results))
