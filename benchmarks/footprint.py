"""The exporter's memory, and how soon it gives a full scrape."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import cpu
from benchmarks.measure import MIB, Row, Scraper, memory_alone, running_module
from benchmarks.node import CARDS, INTERVAL, LISTENER, as_in_the_chart, busy_node, container_id, exporter_on, is_full
from tests.support.apiserver import ApiServer, pod
from tests.support.exporter import eventually
from tests.support.health_socket import SocketFolder, Stream, relay_flag, relaying
from tests.support.kernel_log import KernelLog
from tests.support.otlp import Receiver

_SAMPLES = 3  # before memory is measured


def _settled_memory(starting: Any, sources: set[str], beside: Sequence[int] = ()) -> float:
    def all_up(series: Any) -> bool:
        return {one.labels["source"] for one in series.find("sysman_exporter_source_up") if one.value} == sources

    with starting as exporter:
        exporter.until(lambda series: is_full(series) and all_up(series))
        scraper = Scraper(exporter.port)
        for _ in range(_SAMPLES):
            time.sleep(INTERVAL)
            scraper.scrape()
        return memory_alone([*running_module(exporter.process.pid, "exporter"), *beside]) / MIB


def memory_rows(repeats: int) -> Iterator[Row]:
    pods = [pod("bench", f"train-{card}", {"main": container_id(card)}) for card in range(CARDS)]
    with (
        busy_node("max1550") as (rig, kubelet),
        tempfile.TemporaryDirectory() as folder,
        ApiServer(Path(folder), pods) as api,
        Receiver("grpc") as receiver,
        SocketFolder() as path,
        relaying(path) as relay,
        Stream(path),
    ):
        plain = [_settled_memory(exporter_on(rig, None), {"driver"}) for _ in range(repeats)]
        yield Row("Memory outside Kubernetes, with no setting", plain, "MiB")

        def charted(more_sources: set[str], *flags: str, beside: Sequence[int] = (), **env: str) -> list[float]:
            sources = {"driver", "kubelet", "kmsg", "state"} | more_sources
            return [
                _settled_memory(as_in_the_chart(rig, kubelet, *flags, env=env), sources, beside) for _ in range(repeats)
            ]

        yield Row("Memory with the chart's defaults", charted(set()), "MiB", 80)
        recommended = "--kubernetes.watch-pods", "--kubernetes.report-health"
        yield Row("Memory with the recommended values", charted({"apiserver"}, *recommended, **api.env), "MiB")
        otlp = receiver.env | {"OTEL_METRIC_EXPORT_INTERVAL": str(1000 * INTERVAL), "OTEL_LOGS_EXPORTER": "otlp"}
        flags = *recommended, relay_flag(path), "--families.enable=each_engine", "--billing.gpu-hour=default=1"
        sources, env = {"apiserver", "otlp", "socket"}, api.env | otlp
        yield Row("Memory with everything on, without the relay", charted(sources, *flags, **env), "MiB")
        yield Row("Memory with everything on", charted(sources, *flags, beside=[relay.pid], **env), "MiB", 130)


def listener_rows(repeats: int) -> Iterator[Row]:
    """What it adds to have the listener in a process of its own."""
    sources = {"driver", "kubelet"}
    with busy_node("max1550") as (rig, kubelet):
        added = [
            _settled_memory(exporter_on(rig, kubelet, LISTENER), sources)
            - _settled_memory(exporter_on(rig, kubelet), sources)
            for _ in range(repeats)
        ]
    yield Row("Memory that the separate listener adds", added, "MiB", 12)


def socket_rows(repeats: int) -> Iterator[Row]:
    """What the health socket adds with its relay, as in the chart, and with two clients."""
    sources = {"driver", "kubelet"}
    with busy_node("max1550") as (rig, kubelet), SocketFolder() as path:
        added, alone = [], []
        for _ in range(repeats):
            with relaying(path) as relay, Stream(path) as first, Stream(path) as second:
                exporter = exporter_on(rig, kubelet, relay_flag(path))
                served = _settled_memory(exporter, sources | {"socket"}, [relay.pid])
                alone.append(memory_alone([relay.pid]) / MIB)
            if not (first.replies and second.replies):
                raise ValueError("a client of the socket heard nothing")
            added.append(served - _settled_memory(exporter_on(rig, kubelet), sources))
    yield Row("Memory that the health socket adds, with its relay", added, "MiB")
    yield Row("Memory of the relay alone", alone, "MiB", 48)


def history_rows(repeats: int) -> Iterator[Row]:
    """What the store and the kernel's log add. The store holds 1,000 hangs, and the log is a file of their lines."""
    with busy_node("max1550") as (rig, kubelet), tempfile.TemporaryDirectory() as folder:
        log = KernelLog(Path(folder))
        flags = log.flag, f"--state.directory={folder}/state"
        with exporter_on(rig, kubelet, *flags) as exporter:
            exporter.until(is_full)
            for number in range(1000):
                log.hang(rig.cards[number % CARDS].bdf, 10_000 + number)
                time.sleep(0.025)
            eventually(lambda: len(exporter.events()) == 1000)
        sources = {"driver", "kubelet"}
        added = [
            _settled_memory(exporter_on(rig, kubelet, *flags), sources | {"kmsg", "state"})
            - _settled_memory(exporter_on(rig, kubelet), sources)
            for _ in range(repeats)
        ]
    yield Row("Memory that the store and the log add", added, "MiB", 4)
    yield from cpu.history_rows(repeats)


def _age(pid: int) -> float:
    ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def start_rows(repeats: int) -> Iterator[Row]:
    for profile in ("b60", "max1550"):
        times = []
        with busy_node(profile) as (rig, kubelet):
            for _ in range(2 * repeats):
                with as_in_the_chart(rig, kubelet) as exporter:
                    eventually(lambda: exporter.get("/readyz")[0] == 200, pause=0.02)
                    exporter.get("/metrics")
                    times.append(_age(running_module(exporter.process.pid, "exporter")[0]))
                    if not is_full(exporter.scrape()):
                        raise ValueError("the first scrape after /readyz lacks rates")
        yield Row(f"Start to first full scrape, 8 {profile}", times, "s", 1.5)
