"""
Seeded nodes of 1 to 16 GPUs, with slow calls, hangs, crashes and restarts, on a clock that runs 20 times as fast.

Times here are in the seconds of a node with default settings. VERDICT_SEEDS=N tries more nodes than the usual few.
"""

import logging
import os
import random
import time
from contextlib import closing

import pytest

from exporter import app
from exporter.config.settings import Settings
from exporter.simulator import scenario

SPEED = 20
INTERVAL = 5
HANG = 10
SAMPLES = 36
CALLS = (
    *("zesInit", "sysfs", "zesPowerGetEnergyCounter", "zesTemperatureGetState", "zesFrequencyGetState"),
    *("zesEngineGetActivity", "zesMemoryGetState", "zesMemoryGetBandwidth", "zesRasGetStateExp", "zesDeviceGetState"),
)
SIZES = (1, 2, 16, 3, 8, 5, 4, 12)


def node(seed):
    """The scenario, and when each faulty GPU's trouble begins."""
    dice = random.Random(seed)
    count = SIZES[seed % len(SIZES)]
    events, faulty = [], {}
    for gpu in range(count):
        for call in (CALLS[(seed + gpu) % len(CALLS)], dice.choice(CALLS)):
            if not any(event["gpu"] == gpu and event["call"] == call for event in events):
                delay = dice.choice((0, 0.07, 0.5, 2, dice.uniform(0, 2)))
                events.append({"gpu": gpu, "fault": "slow", "call": call, "delay": delay / SPEED, "at": 0})
    for gpu in dice.sample(range(count), min(count // 2 or seed // len(SIZES) % 2, 2)):
        faulty[gpu] = dice.choice((0, dice.uniform(20, 80)))
        events.append({"gpu": gpu, "fault": dice.choice(("hang", "hang", "failing")), "at": faulty[gpu] / SPEED})
    if seed % 2:
        at = dice.uniform(20, 100) / SPEED
        events.append({"gpu": dice.randrange(count), "fault": "crash", "at": at, "until": at + INTERVAL / SPEED})
    models = [dice.choice(("b60", "max1100", "flex170")) for _ in range(count)]
    return scenario.load(",".join(models)) | {"pods": [], "events": [{"until": 1e9} | each for each in events]}, faulty


@pytest.mark.parametrize("seed", range(int(os.environ.get("VERDICT_SEEDS", len(SIZES)))))
def test_no_wrong_verdict_in_either_direction(seed, caplog):
    caplog.set_level(logging.INFO)
    spec, faulty = node(seed)
    kill_at = random.Random(seed).randrange(4, SAMPLES // 2)
    parts = app.Parts(Settings(scenario=spec, interval=INTERVAL / SPEED, idle_interval=0))
    parts.options = parts.options._replace(hang_seconds=HANG / SPEED)
    epoch = parts.options.simulation["epoch"]
    was_failed = set()
    late_samples = dict.fromkeys(faulty, 0)
    with closing(parts.sampler()) as sampler:
        for number in range(20 * SAMPLES):
            now = (time.monotonic() - epoch) * SPEED
            if number == kill_at and sampler.gatherer.supervisor.workers.current:
                sampler.gatherer.supervisor.workers.current.process.kill()
            snapshot = sampler.sample(patient=number < 2)
            assert len(snapshot.gpus) == len(spec["gpus"])
            for index, gpu in enumerate(snapshot.gpus):
                if now < faulty.get(index, 1e9) - 4 * INTERVAL:
                    assert not gpu.verdict.faults, (
                        f"{gpu.address} answers, and is {gpu.verdict.state}: {gpu.verdict.why}"
                    )
                if now > faulty.get(index, 1e9):
                    # Samples are counted, not seconds, since a busy machine stretches the time of both sides alike.
                    late_samples[index] += 1
                    assert gpu.verdict.state != "ok" or late_samples[index] < 30, f"{gpu.address} is still ok"
                assert gpu.verdict.state == "failed" or index not in was_failed, (
                    f"{gpu.address} healed without evidence"
                )
                was_failed |= {index} if gpu.verdict.state == "failed" else set()
            if number >= SAMPLES and was_failed == faulty.keys() and healthy_are_read(snapshot, faulty):
                return
            time.sleep(INTERVAL / SPEED)
    pytest.fail(f"it never settled: {[(gpu.verdict, gpu.families.get('power')) for gpu in snapshot.gpus]}")


def healthy_are_read(snapshot, faulty):
    measured = {dict(series.labels)["pci.bdf"] for series in snapshot.values if series.metric.name == "hw.power"}
    return all(
        gpu.verdict.state == "ok" and gpu.address in measured and gpu.families["power"].source == "sysman"
        for index, gpu in enumerate(snapshot.gpus)
        if index not in faulty
    )
