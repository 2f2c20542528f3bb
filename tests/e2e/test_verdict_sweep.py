"""
Seeded nodes of 1 to 16 GPUs, on a clock that runs 20 times as fast. They have slow calls, hangs, crashes and restarts,
reset loops, silent firmware, cards that fall off the bus, cured hangs, rebinds and stays in virtual machines.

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
from exporter.evidence import line_context, line_signs
from exporter.simulator import scenario
from tests.support.health_socket import OK

SPEED = 20
INTERVAL = 5
HANG = 10
SAMPLES = 36
CALLS = (
    *("zesInit", "sysfs", "zesPowerGetEnergyCounter", "zesTemperatureGetState", "zesFrequencyGetState"),
    *("zesEngineGetActivity", "zesMemoryGetState", "zesMemoryGetBandwidth", "zesRasGetStateExp", "zesDeviceGetState"),
)
SIZES = (1, 2, 16, 3, 8, 5, 4, 12)
# The ways of being unable to work, each with the seconds between its lines.
FAILURES = (
    ("hang", 0),
    ("reset_loop", 0.5),
    ("failing", 0),
    ("firmware_silent", 2),
    ("hang", 0),
    ("off_bus", 0),
    ("reset_loop", 12),
)
MOST_LATE_SAMPLES = 60 // INTERVAL
# The log's own limits, which have to go by the same clock.
LIMITS = {line_signs: ("LASTING_SECONDS",), line_context: ("_AFTER_RESET_SECONDS", "_QUEUE_SECONDS")}


def harmless(dice, gpu, kind):
    """Trouble for a GPU that can work all the same."""
    at = dice.uniform(10, 60)
    if kind == "cured hangs":  # each needs a reset of the whole GT
        every = dice.uniform(2, 20)
        incidents = ("reset_failed", "gt_reset", "hang")
        return [{"gpu": gpu, "incident": each, "at": at / SPEED, "every": every / SPEED} for each in incidents]
    steps = {"rebind": [("unbound", dice.uniform(1, 20))], "hand-over": [("unbound", 2), ("vfio", 40), ("unbound", 2)]}
    events = []
    for fault, seconds in steps[kind]:
        events.append({"gpu": gpu, "fault": fault, "at": at / SPEED, "until": (at + seconds) / SPEED})
        at += seconds
    return events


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
    for number, gpu in enumerate(dice.sample(range(count), min(count // 2 or seed // len(SIZES) % 2, 2))):
        faulty[gpu] = dice.choice((0, dice.uniform(20, 80)))
        fault, every = FAILURES[(2 * seed + number) % len(FAILURES)]
        events.append({"gpu": gpu, "fault": fault, "at": faulty[gpu] / SPEED, "every": every / SPEED})
    for gpu in [gpu for gpu in range(count) if gpu not in faulty][:3]:
        events += harmless(dice, gpu, ("cured hangs", "rebind", "hand-over")[(seed + gpu) % 3])
    if seed % 2:
        at = dice.uniform(20, 100) / SPEED
        events.append({"gpu": dice.randrange(count), "fault": "crash", "at": at, "until": at + INTERVAL / SPEED})
    models = [dice.choice(("b60", "max1100", "flex170")) for _ in range(count)]
    return scenario.load(",".join(models)) | {"pods": [], "events": [{"until": 1e9} | each for each in events]}, faulty


@pytest.mark.parametrize("seed", range(int(os.environ.get("VERDICT_SEEDS", len(SIZES)))))
def test_no_wrong_verdict_in_either_direction(seed, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    for module, names in LIMITS.items():
        for name in names:
            monkeypatch.setattr(module, name, getattr(module, name) / SPEED)
    spec, faulty = node(seed)
    kill_at = random.Random(seed).randrange(4, SAMPLES // 2)
    parts = app.Parts(Settings(scenario=spec, interval=INTERVAL / SPEED, idle_interval=0, health_socket="unused"))
    parts.options = parts.options._replace(hang_seconds=HANG / SPEED)
    epoch = parts.options.simulation["epoch"]
    was_failed = set()
    late_samples = dict.fromkeys(faulty, 0)
    kernel_log = parts.kernel_log()
    with app.running([kernel_log]), closing(parts.sampler(None, kernel_log)) as sampler:
        for number in range(20 * SAMPLES):
            now = (time.monotonic() - epoch) * SPEED
            if number == kill_at and sampler.gatherer.supervisor.workers.current:
                sampler.gatherer.supervisor.workers.current.process.kill()
            snapshot = sampler.sample(patient=number < 2)
            assert len(snapshot.gpus) + len(snapshot.left_out) == len(spec["gpus"])
            for advice in snapshot.advice:
                is_well = now < faulty.get(index_of(advice.gpu), 1e9) - 4 * INTERVAL
                assert advice.severity <= OK or not is_well, f"{advice.gpu.address} is withdrawn: {advice.message}"
            for gpu in snapshot.gpus:
                index = index_of(gpu)
                if now < faulty.get(index, 1e9) - 4 * INTERVAL:
                    assert not gpu.verdict.faults, (
                        f"{gpu.address} answers, and is {gpu.verdict.state}: {gpu.verdict.why}"
                    )
                if now > faulty.get(index, 1e9):
                    # Samples are counted, not seconds, since a busy machine stretches the time of both sides alike.
                    late_samples[index] += 1
                    assert gpu.verdict.state != "ok" or late_samples[index] <= MOST_LATE_SAMPLES, (
                        f"{gpu.address} is still ok"
                    )
                assert gpu.verdict.state == "failed" or index not in was_failed, (
                    f"{gpu.address} healed without evidence"
                )
                was_failed |= {index} if gpu.verdict.state == "failed" else set()
            if (
                number >= SAMPLES
                and was_failed == faulty.keys()
                and not snapshot.left_out
                and healthy_are_read(snapshot, faulty)
            ):
                return
            time.sleep(INTERVAL / SPEED)
    pytest.fail(f"it never settled: {[(gpu.verdict, gpu.families.get('power')) for gpu in snapshot.gpus]}")


def index_of(gpu):
    return int(gpu.address[5:7], 16) - 3


def healthy_are_read(snapshot, faulty):
    measured = {dict(series.labels)["pci.bdf"] for series in snapshot.values if series.metric.name == "hw.power"}
    return all(
        gpu.verdict.state == "ok" and gpu.address in measured and gpu.families["power"].source == "sysman"
        for gpu in snapshot.gpus
        if index_of(gpu) not in faulty
    )
