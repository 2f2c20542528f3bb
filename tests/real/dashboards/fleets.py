"""
Twenty minutes in the life of some small fleets, each in a real Prometheus, made in about one.

Simulated exporters run their scenarios SPEED times as fast, and one Prometheus scrapes them and runs the rules at that
pace. All that it has is then stretched to its proper length, and written as the blocks of one Prometheus a fleet.
"""

import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import yaml

from tests.lab.servers import Prometheus, tool
from tests.real.monitoring.scenarios import simulating
from tests.real.monitoring.timeline import RULES
from tests.support.exporter import ROOT, eventually

SPEED = 20
LENGTH, STEP = 1200, 30  # seconds, once stretched
LEAD = 10  # real seconds before a scenario's first event, in which a busy machine can start its exporter
GPU_HOUR = {"Max 1550": 2, "B60": 0.4}
KWH = 0.25

FAULTS = yaml.safe_load((ROOT / "tests/preview/faults.yaml").read_text())
ADDRESSES = [f"0000:{3 + number:02x}:00.0" for number in range(8)]  # the simulator's, on every node
OLD_GUC = "70.36.0"
HANG = {"at": "700s", "gpu": 0, "incident": "hang", "pod": "chat-7c9d5b6f4-k8x2m"}


def _pod(name, gpus, load, memory, owner, team):
    namespace, name = name.split("/")
    pod = {"namespace": namespace, "name": name, "gpus": gpus, "load": load, "memory": memory, "owner": owner}
    return pod | {"labels": {"team": team}}


_TRAINING = _pod("vision/train-worker-0", [0, 1], 1, "20GiB", "Job/train", "perception")  # at its power limit
_CHAT = _pod("serving/chat-7c9d5b6f4-k8x2m", [0], 0.4, "18GiB", "Deployment/chat", "platform")
_SHARERS = [_pod(f"media/encode-{number}", [0], 0.2, "2GiB", "StatefulSet/encode", "platform") for number in range(3)]
NODES = {
    "gpu-a": FAULTS,
    "gpu-b": {"node": "b60x4", "pods": [_TRAINING]},
    "gpu-c": {"node": "flex170x2", "pods": _SHARERS},
    "gpu-d": {"node": "max1100x2", "pods": [_pod("vision/embed-0", [0], 0.6, "30GiB", "Job/embed", "perception")]},
    "gpu-e": {"node": "b60x2", "pods": [_CHAT], "events": [HANG]},
    "gpu-f": {
        "node": "b60",
        "guc": OLD_GUC,
        "pods": [_CHAT],
        "events": [HANG | {"at": f"{at}s"} for at in (400, 550, 700)],
    },
    "gpu-g": {
        "node": "b60x4",
        "pods": [
            {"name": "sim", "job": 42, "gpus": [0], "load": 0.8, "account": "physics"},
            {"name": "jellyfin", "kind": "container", "gpus": [1], "load": 0.6},
            {"name": "frigate", "kind": "container", "gpus": [1], "load": 0.2},
            {"name": "win11", "kind": "vm", "gpus": [2]},
        ],
        "events": [{"gpu": 2, "fault": "vfio"}, HANG | {"pod": "sim"}],
    },
}
DYING, DEATH = "gpu-e", 900  # its exporter is killed then
# While they are recorded, the label `cluster` keeps these apart.
FLEETS = {
    "faults": ["gpu-a", "gpu-b", "gpu-c", "gpu-d"],
    "healthy": ["gpu-b", "gpu-c", "gpu-d"],
    "dead": ["gpu-b", "gpu-c", "gpu-d", "gpu-e"],
    "mixed": ["gpu-b", "gpu-f"],
    "hosts": ["gpu-g"],
}

# The counters that grow with time, and so have to grow with its stretching. The others count events.
_FLOW = re.compile(r"_(seconds|joules|bytes|cost)_total$|hw_gpu_bill_(?!rules|start|end)")
_MOMENT = re.compile("hw_gpu_bill_(rules|start|end)")


class Recording(NamedTuple):
    curves: list  # of all fleets, at the scenarios' own pace
    start: int  # and end, of the stretched time
    end: int
    alerts: list  # those that fire at the end, as Prometheus's API gives them
    longest_run: float  # of an exporter, in stretched seconds

    def of(self, fleet):
        """The fleet's curves, without the label `cluster`."""
        return [
            curve._replace(labels={name: value for name, value in curve.labels.items() if name != "cluster"})
            for curve in self.curves
            if curve.labels.get("cluster") == fleet
        ]


def _hurried(scenario):
    def hurry(item):
        return item | {key: f"{LEAD + int(item[key][:-1]) / SPEED}s" for key in ("at", "until") if key in item}

    return scenario | {key: [*map(hurry, scenario[key])] for key in ("pods", "events") if key in scenario}


def record(directory):
    prices = ",".join(f"{model}={price}" for model, price in GPU_HOUR.items())
    flags = [f"--billing.gpu-hour={prices},default=1", f"--billing.kwh={KWH}", "--billing.team-label=team"]
    began = time.time()
    with ExitStack() as stack:
        exporters = {
            name: simulating(_hurried(scenario), directory, *flags, node=name) for name, scenario in NODES.items()
        }
        for exporter in exporters.values():
            stack.enter_context(exporter)
        start = time.time() + LEAD
        targets = [
            {"targets": [f"127.0.0.1:{exporters[name].port}" for name in names], "labels": {"cluster": fleet}}
            for fleet, names in FLEETS.items()
        ]
        # One exporter stands for a node of several fleets, and the rules bill a ledger of one name only once.
        own_ledger = {"source_labels": ["ledger", "cluster"], "regex": "(.+;.+)", "target_label": "ledger"}
        job = {"job_name": "sysman-exporter", "static_configs": targets, "metric_relabel_configs": [own_ledger]}
        interval = f"{1000 * STEP // SPEED}ms"
        live = stack.enter_context(Prometheus(scrape_configs=[job], rules=[RULES], interval=interval, speed=SPEED))

        def is_ready():
            return live.value(f'count(up{{cluster="healthy"}} == 1 and on () vector(time()) > {start + DEATH / SPEED})')

        eventually(lambda: is_ready() == len(FLEETS["healthy"]), timeout=300, pause=0.5)
        exporters[DYING].stop()
        time.sleep((LENGTH - DEATH) / SPEED)
        now = int(time.time())
        curves = live.query_range('{cluster!=""}', now - LENGTH // SPEED, now, STEP / SPEED)
        alerts = [alert for alert in live.api("alerts")["alerts"] if alert["state"] == "firing"]
    end = now // 60 * 60

    def stretch(name, value):
        return end - (now - value) * SPEED if _MOMENT.search(name) else value * SPEED if _FLOW.search(name) else value

    stretched = [
        curve._replace(values=[(end - round((now - at) * SPEED), stretch(name, value)) for at, value in curve.values])
        for curve in curves
        for name in [curve.labels["__name__"]]
    ]
    return Recording(stretched, end - LENGTH, end, alerts, (now - began) * SPEED)


@contextmanager
def replaying(curves):
    """A Prometheus that has these curves and nothing else."""
    # Blocks that are made from text can't mark the end of a series, so it ends with the first sample that it lacks.
    prometheus = Prometheus(flags=[f"--query.lookback-delta={STEP}s"])
    text = prometheus.directory / "history.txt"
    with text.open("w") as file:
        for labels, values in curves:
            pairs = ",".join(f'{name}="{value}"' for name, value in labels.items() if name != "__name__")
            file.writelines(f"{labels['__name__']}{{{pairs}}} {value} {at}\n" for at, value in values)
        file.write("# EOF\n")
    command = [tool("promtool"), "tsdb", "create-blocks-from", "openmetrics", "-q", text, prometheus.storage]
    if curves:
        subprocess.run(command, check=True)
    with prometheus:
        yield prometheus
