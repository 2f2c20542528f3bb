"""One sample, from the worker's reports to a snapshot."""

import logging
import time
from collections.abc import Callable

from exporter.config.settings import Settings
from exporter.health.verdict import Verdict
from exporter.kernel.sysfs import Sysfs
from exporter.model import Expectation, Snapshot
from exporter.sampling import own_metrics
from exporter.sampling.inventory import Inventory
from exporter.sampling.resting import Resting
from exporter.sampling.supervisor import Supervisor
from exporter.sampling.tracked import TrackedGpu
from exporter.state.series import Values
from exporter.worker.protocol import Options, Report
from exporter.workloads.attribution import Attribution
from exporter.workloads.tenants import Tenants

log = logging.getLogger(__name__)

_PATIENT_SECONDS = 2.5


class NodeSampler:
    """
    Takes one sample of the whole node at a time, and makes a snapshot of it.

    It is used by one thread, which has to outlive it: the kernel ends a worker with the thread that started it.
    """

    def __init__(self, settings: Settings, options: Options, sysfs: Sysfs, tenants: Tenants) -> None:
        self._settings = settings
        self._options = options
        self.mode = options.mode
        self.inventory = Inventory(sysfs, settings.gpus)
        self._resting = Resting(sysfs, settings.interval, settings.idle_interval)
        self.supervisor = Supervisor(options, self.inventory, self._resting)
        self.tenants = tenants
        self.sources: dict[str, Callable[[], bool | None]] = {}  # others whose state is published
        self._attribution = Attribution(tenants)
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
        settings = self._settings
        inventory = self.inventory
        inventory.choose(())
        before = self._gpus
        self._gpus = {}
        for address, card in inventory.known.items():
            if address in inventory.left_out:
                continue
            if (gpu := before.get(address)) is None:
                verdict = Verdict(settings.health_error_hold) if settings.gives_verdicts else None
                gpu = TrackedGpu(
                    settings.node_name, card, settings.interval, verdict, simulated=bool(self._options.simulation)
                )
            self._gpus[address] = gpu
            gpu.card = card
            gpu.ledger.begin()

    def _take(self, reports: list[Report], now: float) -> None:
        """Apply the reports, and keep the readings of the GPUs that were left alone."""
        for report in reports:
            self._resting.note(report, now, answered=report.alive or not self.mode.reads_gpus)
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
        worker = self.supervisor.current
        gone = self.inventory.gone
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
            if self.mode.reads_gpus:
                gpu.ledger.hold(self._attribution.holder_labels(held) if self._settings.holder_labels else ())
                gpu.publish(values, now)
        self._attribution.publish(values, now)

    def _snapshot(self, values: Values) -> Snapshot:
        supervisor = self.supervisor
        worker = self.supervisor.current
        problem = supervisor.problem.cause if supervisor.problem else ""
        if problem and problem != self._problem:
            log.warning("no readings from the driver: %s", problem)
        self._problem = problem
        versions = own_metrics.versions(worker.greeting.versions if worker and worker.greeting else ("", ""))
        own_source = "driver" if self._settings.ze_loader else "sysfs"
        sources = {own_source: not problem if self.mode.reads_gpus else None, **self.tenants.sources()}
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
