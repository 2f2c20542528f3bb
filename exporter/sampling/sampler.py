"""One sample, from the worker's reports to a snapshot."""

import logging
import time
from collections.abc import Callable
from typing import Any

from exporter.config.settings import Settings
from exporter.health.verdict import Verdict
from exporter.kernel.processes import sees_every_process
from exporter.kernel.sysfs import Sysfs
from exporter.model import Expectation, Snapshot
from exporter.sampling import own_metrics
from exporter.sampling.inventory import Inventory
from exporter.sampling.protocol import Options, Report
from exporter.sampling.resting import Resting
from exporter.sampling.supervisor import Supervisor
from exporter.sampling.tracked import TrackedGpu
from exporter.series import Values
from exporter.workloads.attribution import Attribution
from exporter.workloads.tenants import Tenants, open_tenants

log = logging.getLogger(__name__)

_PATIENT_SECONDS = 2.5


def worker_options(settings: Settings) -> Options:
    """A simulation's clock starts with this call."""
    simulation: dict[str, Any] | None = settings.simulate and {**settings.simulate, "epoch": time.monotonic()}
    all_processes = settings.all_processes
    if all_processes is None:
        all_processes = bool(simulation) or sees_every_process(settings.path_procfs)
    return Options(
        families=settings.families,
        interval=settings.interval,
        polled=not settings.on_demand,
        loader=settings.ze_loader,
        sysfs=settings.path_sysfs,
        procfs=settings.path_procfs,
        all_processes=all_processes,
        sidecar=settings.sidecar,
        simulation=simulation,
        marker=-1,
    )


class Sampler:
    """Used by one thread, which has to outlive it: the kernel ends a worker with the thread that started it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        options = worker_options(settings)
        world = None
        if options.simulation:
            from exporter.simulator.kernel import SimulatedSysfs
            from exporter.simulator.world import World

            world = World(options.simulation)
        self.inventory = Inventory(SimulatedSysfs(world) if world else Sysfs(settings.path_sysfs), settings.gpus)
        self._resting = Resting(self.inventory.sysfs, settings.interval, settings.idle_interval)
        self.supervisor = Supervisor(options, self.inventory, self._resting)
        self.tenants: Tenants = open_tenants(settings, world)
        self.sources: dict[str, Callable[[], bool | None]] = {}  # others whose state is published
        self._attribution = Attribution(self.tenants, sidecar=settings.sidecar)
        self._own = own_metrics.OwnMetrics(settings.node_name)
        self._gpus: dict[str, TrackedGpu] = {}
        self._problem = ""

    def sample(self, *, patient: bool = False) -> Snapshot:
        """A patient sample, such as the first, waits longer for the worker than a short interval would allow."""
        now = time.monotonic()
        self.tenants.ask()
        self.inventory.refresh()
        self._resting.make_plan(self.inventory.choose(()), now)
        reports = self.supervisor.sample(max(self.supervisor.wait, _PATIENT_SECONDS if patient else 0))
        self._follow_inventory()
        self._take(reports, now)
        values: Values = {}
        self._conclude(now, values)
        return self._snapshot(values)

    def _follow_inventory(self) -> None:
        settings, inventory = self._settings, self.inventory
        inventory.choose(())
        before, self._gpus = self._gpus, {}
        for address, card in inventory.known.items():
            if address in inventory.left_out:
                continue
            if (gpu := before.get(address)) is None:
                verdict = Verdict(settings.health_error_hold) if "health" in settings.families else None
                gpu = TrackedGpu(
                    settings.node_name, card, settings.interval, verdict, simulated=bool(settings.simulate)
                )
            self._gpus[address], gpu.card = gpu, card
            gpu.ledger.begin()

    def _take(self, reports: list[Report], now: float) -> None:
        """Apply the reports, and keep the readings of the GPUs that were left alone."""
        for report in reports:
            self._resting.note(report, now, answered=report.alive or self._settings.sidecar)
            if gpu := self._gpus.get(report.address):
                gpu.apply(report, now)
        worker = self.supervisor.current
        self._resting.note_counters(worker.reply.counting if worker else (), now)
        if worker and self.supervisor.answered:
            read = {*(report.address for report in reports), *worker.reply.stuck}
            for address, expectation in self._resting.plan.items():
                if expectation in (Expectation.RESTING, Expectation.DROWSY) and address in self._gpus.keys() - read:
                    self._gpus[address].rest(now)

    def _conclude(self, now: float, values: Values) -> None:
        worker, gone = self.supervisor.current, self.inventory.gone
        asked = self.supervisor.answered and not self.supervisor.problem
        holders = self.tenants.holders([gpu.card for gpu in self._gpus.values()], gone)
        for address, gpu in self._gpus.items():  # in address order, so a physical function is before its VFs
            if worker and worker.hardware == self.inventory.hardware:
                gpu.returned()
            held = holders.get(address, {})
            parent = self._gpus.get(gpu.card.parent)
            gpu.conclude(
                now,
                tuple(held),
                gone=address in gone,
                asked=asked,
                stuck=bool(worker and address in worker.reply.stuck),
                parent_up=bool(parent and parent.view.up),
                suspended=self._resting.is_suspended(address),
            )
            self._attribution.settle(address, gpu.labels, gpu.ledger, held, now)
            if not self._settings.sidecar:
                gpu.ledger.hold(self._attribution.holder_labels(held) if self._settings.holder_labels else ())
                gpu.publish(values, now)
        self._attribution.publish(values, now)

    def _snapshot(self, values: Values) -> Snapshot:
        supervisor, worker = self.supervisor, self.supervisor.current
        problem = supervisor.problem.cause if supervisor.problem else ""
        if problem and problem != self._problem:
            log.warning("no readings from the driver: %s", problem)
        self._problem = problem
        versions = own_metrics.versions(worker.greeting.versions if worker and worker.greeting else ("", ""))
        own_source = "driver" if self._settings.ze_loader else "sysfs"
        sources = {own_source: None if self._settings.sidecar else not problem, **self.tenants.sources()}
        for name, ask in self.sources.items():
            if (up := ask()) is not None and sources.get(name) is not False:  # a source with two users needs both
                sources[name] = up
        usage = (supervisor.cpu_seconds, worker.reply.memory_bytes if worker else 0)
        self._own.publish(values, versions, sources, supervisor.restarts, usage)
        gpus = tuple(gpu.view for gpu in self._gpus.values())
        return Snapshot(time.time(), self._settings.node_name, values, gpus, problem, versions)

    def close(self) -> None:
        self.supervisor.close()
        self.tenants.close()
