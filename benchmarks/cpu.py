"""The exporter's CPU time beside the floor's, on the same cards in the same minutes."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.measure import Row, Scraper, cpu_seconds, running_module
from benchmarks.node import (
    CARDS,
    INTERVAL,
    SCRAPE_INTERVAL,
    as_in_the_chart,
    busy_node,
    exporter_on,
    is_full,
    store_and_silent_log,
)
from tests.rig import running
from tests.support.kubelet import Kubelet

TARGETS = {"b60": 1.25, "max1550": 1.8}
WINDOW = 60  # seconds: one whole round of the slowest readings


def cpu_shares(groups: list[list[int]], scrapers: list[Scraper]) -> list[float]:
    """The share of one core that each group of processes takes in a window, while the scrapers scrape."""
    before, started = [cpu_seconds(pids) for pids in groups], time.monotonic()
    for elapsed in range(SCRAPE_INTERVAL, WINDOW + 1, SCRAPE_INTERVAL):
        for scraper in scrapers:
            scraper.scrape()
        time.sleep(max(started + elapsed - time.monotonic(), 0))
    return [(cpu_seconds(pids) - earlier) / WINDOW for pids, earlier in zip(groups, before, strict=True)]


def rows(repeats: int) -> Iterator[Row]:
    groups, scrapers = [], []
    with contextlib.ExitStack() as stack:
        for profile in TARGETS:
            rig, kubelet = stack.enter_context(busy_node(profile))
            exporter = stack.enter_context(as_in_the_chart(rig, kubelet))
            exporter.until(is_full)
            command = [*rig.prefix(), sys.executable, "-m", "benchmarks.floor"]
            floor = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(floor.terminate)
            assert floor.stdout
            floor.stdout.readline()
            groups += [running_module(exporter.process.pid, "exporter"), running_module(floor.pid, "benchmarks.floor")]
            scrapers.append(Scraper(exporter.port))
            scrapers[-1].scrape()
        windows = [cpu_shares(groups, scrapers) for _ in range(repeats)]
    for index, (profile, target) in enumerate(TARGETS.items()):
        ours, floors = ([window[2 * index + offset] for window in windows] for offset in (0, 1))
        detail = f"{1000 * median(ours):.2f} against {1000 * median(floors):.2f} millicores"
        yield Row(
            f"CPU on 8 {profile}, to the floor's",
            [a / b for a, b in zip(ours, floors, strict=True)],
            "x",
            target,
            detail,
        )


def sleeping_rows(repeats: int) -> Iterator[Row]:
    """No pod holds the cards. Each window has one turn, at which they are woken and read."""
    with running("b60", CARDS) as rig, Kubelet([]) as kubelet:
        for card in range(CARDS):
            rig.set_idle(card)
        with as_in_the_chart(rig, kubelet) as exporter:
            exporter.until(lambda series: is_full(series) and series.sum("hw_gpu_suspended") == CARDS)
            time.sleep(3 * INTERVAL)
            processes = running_module(exporter.process.pid, "exporter")
            scraper = Scraper(exporter.port)
            scraper.scrape()
            millicores = [1000 * cpu_shares([processes], [scraper])[0] for _ in range(repeats)]
    yield Row("CPU on 8 sleeping b60", millicores, "millicores", 1.5)


def history_rows(repeats: int) -> Iterator[Row]:
    """
    Three exporters on the same cards.

    Two have neither store nor log. What they differ by is too little to measure, and so is the target.
    """
    with (
        busy_node("max1550") as (rig, kubelet),
        store_and_silent_log() as flags,
        exporter_on(rig, kubelet, *flags) as full,
        exporter_on(rig, kubelet) as bare,
        exporter_on(rig, kubelet) as control,
    ):
        exporters = full, bare, control
        for exporter in exporters:
            exporter.until(is_full)
        time.sleep(3 * INTERVAL)
        groups = [running_module(exporter.process.pid, "exporter") for exporter in exporters]
        scrapers = [Scraper(exporter.port) for exporter in exporters]
        for scraper in scrapers:
            scraper.scrape()
        windows = [cpu_shares(groups, scrapers) for _ in range(repeats)]
    added = [1000 * (full - (bare + control) / 2) for full, bare, control in windows]
    noise = round(1000 * max(abs(bare - control) for _, bare, control in windows), 2)
    detail = f"to {1000 * median(bare for _, bare, _ in windows):.2f} millicores"
    yield Row("CPU that they add", added, "millicores", noise, detail)
