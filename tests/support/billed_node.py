"""
A node whose whole exporters, with fake workers and a real store, come and go on a clock of the test's own.

Each GPU draws 100 W and is half busy. A second costs 1, and so do 1,000 J.
"""

import contextlib
import math
import time
from typing import NamedTuple
from unittest import mock

from exporter.config.settings import Settings
from exporter.evidence.gatherer import Gatherer
from exporter.evidence.signs import SignBook
from exporter.evidence.tenants import Tenants
from exporter.families import device, engines, power
from exporter.kubernetes.podresources import Allocation
from exporter.kubernetes.pods import Directory, Pod
from exporter.ledger import NOTHING
from exporter.model import POD_LABEL, Workload
from exporter.months import month_named
from exporter.sampling.sampler import NodeSampler
from exporter.store.database import Store
from exporter.store.journal import Journal
from tests.support.bills import PRICES, WATTS
from tests.support.readings import INTERVAL
from tests.support.store import manual_journal, stored_events, stored_jobs
from tests.support.workers import OPTIONS, Crew, FakeSysfs, card

MODEL = "Intel(R) Arc(TM) Pro B60 Graphics"
GENERAL = (engines.TASK, "general")


class Stay(NamedTuple):
    """A pod on one GPU, in seconds since the test's beginning."""

    namespace: str
    gpu: int = 0
    start: float = -math.inf
    end: float = math.inf
    pod: str = "train"


class BilledNode:
    """It is its own clock and its own kubelet. `seconds` go on through a reboot and a step of the wall clock."""

    up = asked = True
    CLOCK_BOOTTIME = time.CLOCK_BOOTTIME

    def __init__(self, folder, wall, stays=(), gpus=2):
        self.folder, self.stays, self.seconds = folder, list(stays), 0.0
        self.wall_at_first, self._booted_at, self.boot = wall, -1000.0, "first"
        self.sysfs = FakeSysfs(*(card(3 + number) for number in range(gpus)))
        self.readings = {}  # further ones, of the first GPU
        self.runs = []

    def monotonic(self):
        return self.seconds - self._booted_at

    now = property(monotonic)

    def clock_gettime(self, _):
        return self.monotonic()

    def time(self):
        return self.wall_at_first + self.seconds

    def ask(self):
        pass

    def allocations(self):
        there = (stay for stay in self.stays if stay.start <= self.seconds < stay.end)
        return [Allocation(Workload(stay.namespace, stay.pod, "main"), f"card{3 + stay.gpu}") for stay in there]

    @contextlib.contextmanager
    def on_its_clock(self):
        with mock.patch("exporter.store.clock.time", self), mock.patch("exporter.store.database.time", self):
            yield

    def start(self, **settings):
        self.runs.append(Run(self, **settings))
        self.runs[-1].sample()
        return self.runs[-1]

    def run_for(self, seconds, step=None):
        """Each exporter samples at its own interval, or else every `step` seconds."""
        end = self.seconds + seconds
        while due := [run for run in self.runs if run.is_alive and run.sampled_at + (step or INTERVAL) <= end]:
            run = min(due, key=lambda run: run.sampled_at)
            self.seconds = max(self.seconds, run.sampled_at + (step or INTERVAL))
            run.sample()
        self.seconds = end

    def reboot(self, seconds):
        """The pods end with it."""
        self.kill_all()
        self.stays = [
            each._replace(end=min(each.end, self.seconds)) if each.start < self.seconds else each for each in self.stays
        ]
        self.seconds += seconds
        self._booted_at, self.boot = self.seconds - 10, f"after {self.seconds}"

    def kill_all(self):
        for run in self.runs:
            run.kill()

    def store(self):
        return contextlib.closing(Store(self.folder))

    def jobs(self):
        with self.store() as store:
            return stored_jobs(store)

    def events(self):
        with self.store() as store:
            return stored_events(store)

    def sheets(self, *months, zone="UTC"):
        with self.store() as store:
            return [sheet for name in months for sheet in store.sheets(month_named(name, 0, zone))]

    def totals(self, *months):
        """By namespace."""
        found = {}
        for sheet in self.sheets(*months):
            for payer, amounts in sheet.rows.items():
                found[payer.namespace] = found.get(payer.namespace, NOTHING).plus(amounts)
        return found


class Teams(Directory):
    """A pod's team is its namespace's first letter."""

    def pod(self, namespace, name):
        return Pod("", False, ((f"{POD_LABEL}team", namespace[0]),), {})


class Run:
    """One exporter."""

    def __init__(self, node, *, has_store=True, **settings):
        self._node, self.is_alive, self.sampled_at = node, True, node.seconds
        settings = Settings(**{"idle_interval": 0, "node_name": "node-1", **PRICES} | settings)
        zone = settings.billing_time_zone
        self.journal = manual_journal(node.folder, node, node.boot, zone) if has_store else Journal()
        self._has_store = has_store
        self._crew = Crew(node.sysfs, node)
        tenants = Tenants(node, Teams(), (), Workload(), "team")
        gatherer = Gatherer(settings, OPTIONS, node.sysfs, tenants, self.journal, None, SignBook(), self._crew, node)
        self._sampler = NodeSampler(settings, OPTIONS, gatherer, self.journal, node)

    def sample(self):
        node = self._node
        now, elapsed, self.sampled_at = node.monotonic(), node.seconds - self.sampled_at, node.seconds
        readings = {(power.ENERGY,): (WATTS * now, now, now, 400, 0, "")}
        readings |= {(engines.UTILIZATION, GENERAL): 0.5, (engines.BUSY_TIME, GENERAL): elapsed / 2}
        for each in node.sysfs.present:
            own = readings | (node.readings if each is node.sysfs.present[0] else {})
            self._crew.reports[each.address] = {"readings": own, "slow": {(device.INFO, ("hw.model", MODEL)): 1}}
        with node.on_its_clock():
            self.snapshot = self._sampler.sample()
            if self._has_store:
                self.journal.thread.await_first_round()

    def stop(self):
        with self._node.on_its_clock():
            self._sampler.save()
            self.journal.stop(0)
        self.is_alive = False

    def kill(self):
        if self._has_store:
            self.journal._folder.close()
        self.is_alive = False
