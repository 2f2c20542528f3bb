"""Load a real Prometheus with a simulated fleet, and print what it costs. Needs the lab's tools, not its cluster."""

import argparse
import os
import re
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.fleet.history import backfill
from benchmarks.fleet.nodes import GPUS, Fleet, Simulator
from benchmarks.fleet.timing import RuleTimes, time_bills, time_panels
from tests.lab import remote_write
from tests.lab.servers import Prometheus

RULES = Path(__file__).resolve().parents[2] / "charts/sysman-exporter/rules/gpu.rules.yaml"
TARGET = 2.0  # seconds for any one evaluation
RULES_TARGET = 7.0  # seconds a minute for all rules together, at 1,000 nodes
WARM_UP = 360  # seconds, so that the 5-minute windows are full and every group has run


def own_metric(prometheus: Prometheus, name: str) -> float:
    return float(re.findall(rf"^{name} (\S+)", prometheus.get("/metrics"), re.MULTILINE)[0])


def private_memory(prometheus: Prometheus) -> int:
    """Resident bytes, without the mapped files that the kernel can drop."""
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{prometheus.process.pid}/status").read_text())[0])


def print_rules(rules: RuleTimes, nodes: int) -> bool:
    """Tells whether all together meet the target, which is in proportion to the nodes."""
    groups = rules.in_a_minute()
    print(f"{'':84} s a minute")
    for group, members in groups.items():
        dearest = max(members, key=members.__getitem__)
        print(f"group {group:78} {sum(members.values()):6.3f}  of which {members[dearest]:.3f} {dearest}")
    total, target = sum(sum(members.values()) for members in groups.values()), RULES_TARGET * nodes / 1000
    print(f"all rules together     {total:.2f} s a minute, target {target:g}  {'met' if total <= target else 'MISSED'}")
    return total <= target


def measure(prometheus: Prometheus, fleet: Fleet, rounds: int, empty: int) -> bool:
    """Draw the dashboards and ask for the bills once a minute. Tells whether every target is met."""
    times: dict[str, list[float]] = defaultdict(list)
    memory, load = [], []
    started, cpu = time.monotonic(), own_metric(prometheus, "process_cpu_seconds_total")
    rules = RuleTimes(prometheus)
    with ThreadPoolExecutor(1) as beside:
        watched = beside.submit(rules.watch, 60 * rounds)
        for done in range(1, rounds + 1):
            for name, taken in (time_panels(prometheus, fleet.name(0)) | time_bills(prometheus, fleet.size)).items():
                times[name].append(taken)
            memory.append(private_memory(prometheus))
            load.append(os.getloadavg()[0])
            time.sleep(max(started + 60 * done - time.monotonic(), 0))
        watched.result()
    times |= {f"rule  {name}": seconds for name, seconds in rules.each().items()}
    cores = (own_metric(prometheus, "process_cpu_seconds_total") - cpu) / (time.monotonic() - started)
    scraped = prometheus.value("sum(max_over_time(scrape_samples_scraped[2m]))") or 0
    answered = prometheus.value("avg(avg_over_time(up[5m]))") or 0
    held = own_metric(prometheus, "prometheus_tsdb_head_series")

    print(f"{'':84} median  slowest  target {TARGET:g} s")
    for name, seconds in times.items():
        print(f"{name:84} {median(seconds):6.3f} {max(seconds):8.3f}  {'met' if max(seconds) < TARGET else 'MISSED'}")
    rules_are_cheap = print_rules(rules, fleet.size)
    print(f"series per GPU         {scraped / fleet.size / GPUS:.0f} ({scraped:,.0f} in a scrape of every node)")
    print(f"series in memory       {held:,.0f}, with recorded and ended ones")
    print(f"memory                 {max(memory) / 2**30:.2f} GiB at most, {empty / 2**30:.2f} GiB when empty")
    print(f"memory per series      {(max(memory) - empty) / held / 1024:.1f} KiB")
    print(f"CPU                    {cores:.2f} cores, with all three dashboards drawn once a minute")
    print(f"scrapes that succeeded {answered:.1%}")
    print(f"load average           {median(load):.1f} on {os.cpu_count()} cores")
    return answered > 0.99 and rules_are_cheap and all(max(seconds) < TARGET for seconds in times.values())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help=f"nodes of {GPUS} GPUs (default: %(default)s)")
    parser.add_argument("--card", default="max1550", help="a card of the simulator (default: %(default)s)")
    parser.add_argument("--scrape-interval", type=int, default=30, help="seconds (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="measurements, a minute apart (default: %(default)s)")
    parser.add_argument("--rules", type=Path, default=RULES, help="a rules file (default: the chart's)")
    settings = parser.parse_args()
    if min(settings.nodes, settings.scrape_interval, settings.rounds) < 1:
        parser.error("--nodes, --scrape-interval and --rounds must be at least 1")

    print(f"{settings.nodes} nodes of {GPUS} {settings.card}, scraped every {settings.scrape_interval} s", flush=True)
    with Prometheus() as idle:
        empty = private_memory(idle)
    with Simulator(settings.card, troubled=False) as healthy, Simulator(settings.card, troubled=True) as troubled:
        fleet = Fleet(settings.nodes, healthy, troubled)
        with fleet.serving() as job, Prometheus(flags=[remote_write.FLAG]) as prometheus:
            print("writing the past", flush=True)
            backfill(fleet, prometheus, settings.scrape_interval)
            interval = f"{settings.scrape_interval}s"
            prometheus.reconfigure([job | {"scrape_timeout": interval}], [settings.rules.resolve()], interval)
            print(f"warming up for {WARM_UP} s, then measuring for {settings.rounds} min", flush=True)
            time.sleep(WARM_UP)
            return 0 if measure(prometheus, fleet, settings.rounds, empty) else 1


if __name__ == "__main__":
    sys.exit(main())
