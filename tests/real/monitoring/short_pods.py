"""A node at constant power on which 1,000 pods run, each for less than a scrape interval, and its Prometheus."""

from contextlib import contextmanager

import yaml

from tests.lab.servers import Prometheus
from tests.real.monitoring.scenarios import simulating
from tests.real.monitoring.timeline import RULES

GPUS, TURNS, LIFE, WATTS = 8, 125, 0.6, 150
PODS = GPUS * TURNS
FIRST, PAUSE = 15, 5  # seconds before the first pod, and with no holder half-way through
LAST = FIRST + TURNS * LIFE + PAUSE
SPEED = 20  # how much shorter the rules' windows are


def _pods():
    everywhere = list(range(GPUS))
    yield {"namespace": "neighbour", "name": "before", "gpus": everywhere, "until": FIRST}
    for turn in range(TURNS):
        start = FIRST + turn * LIFE + PAUSE * (turn > TURNS // 2)
        times = {"at": round(start, 1), "until": round(start + LIFE, 1)}
        yield from ({"namespace": "burst", "name": f"job-{turn}-{gpu}", "gpus": [gpu], **times} for gpu in everywhere)
    yield {"namespace": "neighbour", "name": "after", "gpus": everywhere, "at": LAST}


@contextmanager
def running(directory):
    scenario = {
        "node": f"b60x{GPUS}",
        "pods": list(_pods()),
        "events": [{"gpu": gpu, "set": {"power": WATTS}} for gpu in range(GPUS)],
    }
    groups = yaml.safe_load(RULES.read_text())["groups"]
    billing = [rule for group in groups for rule in group["rules"] if rule.get("record", "").startswith("namespace:")]
    rules = directory / "rules.yaml"
    rules.write_text(yaml.safe_dump({"groups": [{"name": "billing", "rules": billing}]}))
    unneeded = "--families.disable=temperature,frequency,throttle,engines,memory,bandwidth,errors,pcie,fans"
    with (
        simulating(scenario, directory, unneeded, interval="200ms", opt_in=False) as exporter,
        Prometheus([exporter.port], rules=[rules], speed=SPEED) as prometheus,
    ):
        yield exporter, prometheus
