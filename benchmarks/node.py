"""The node on which the exporter is measured: 8 of the rig's cards, each held and used by one pod."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from tests.rig import running
from tests.support.exporter import Exporter
from tests.support.kubelet import Kubelet, container, link_log, pod

CARDS = 8
INTERVAL, SCRAPE_INTERVAL = 5, 15
LISTENER = "--web.user=65533"


def container_id(card: int) -> str:
    return str(card) * 64


@contextlib.contextmanager
def busy_node(profile: str) -> Iterator[tuple[Any, Any]]:
    """The rig and its kubelet."""
    pods = [pod("bench", f"train-{card}", container("main", f"card{card}-0")) for card in range(CARDS)]
    with running(profile, CARDS) as rig, Kubelet(pods) as kubelet, contextlib.ExitStack() as clients:
        for card in range(CARDS):
            link_log(kubelet.links, "bench", f"train-{card}", "main", container_id(card))
            cgroup = f"/kubepods/pod{card}/{container_id(card)}"
            clients.enter_context(rig.client(card, busy={"ccs": 0.5}, memory=1 << 30, cgroup=cgroup))
        yield rig, kubelet


def exporter_on(rig: Any, kubelet: Any, *flags: str, env: dict[str, str] | None = None) -> Any:
    """With its defaults. The rig's PID namespace stands for the host's."""
    flags = (f"--kubelet.socket={kubelet.socket if kubelet else ''}", "--all-processes", *flags)
    return Exporter(*flags, f"--kubelet.log-links={kubelet.links if kubelet else ''}", prefix=rig.prefix(), env=env)


@contextlib.contextmanager
def store_and_silent_log() -> Iterator[tuple[str, str]]:
    """Their flags. The log is a pipe that stays open, on which a read waits."""
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(pipe := f"{folder}/kmsg")
        with open(pipe, "r+b", buffering=0):
            yield f"--path.kmsg={pipe}", f"--state.directory={folder}/state"


@contextlib.contextmanager
def as_in_the_chart(rig: Any, kubelet: Any, *more_flags: str, env: dict[str, str] | None = None) -> Iterator[Any]:
    """With the chart's defaults: also the listener apart, a store, and a silent kernel log."""
    with store_and_silent_log() as flags, exporter_on(rig, kubelet, LISTENER, *flags, *more_flags, env=env) as exporter:
        yield exporter


def is_full(series: Any) -> bool:
    """Whether a scrape has the rates of every card."""
    rated = {sample.labels["pci_bdf"] for sample in series.find("hw_gpu_utilization_ratio")}
    return len(series.find("hw_power_watts")) == len(rated) == CARDS
