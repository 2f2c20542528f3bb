"""One sample, from the worker's reports to a snapshot."""

import logging
import threading
import time
from collections.abc import Callable

from exporter.config.prices import hour_price
from exporter.config.settings import Settings
from exporter.families.health import MISSING
from exporter.health.advice import Advisor
from exporter.health.silence import Silences
from exporter.health.verdict import Verdict
from exporter.kernel.sysfs import Sysfs
from exporter.model import ADDRESS, NODE, Advice, Expectation, GpuView, Health, Series, Silence, Snapshot, State, Status
from exporter.sampling import own_metrics
from exporter.sampling.history import History
from exporter.sampling.inventory import Inventory
from exporter.sampling.job_keeper import JobKeeper
from exporter.sampling.log_watch import LogWatch
from exporter.sampling.resting import Resting
from exporter.sampling.supervisor import Supervisor
from exporter.sampling.tracked import TrackedGpu
from exporter.state.journal import Journal
from exporter.state.series import Gauges, Values
from exporter.worker.protocol import Options, Report
from exporter.workloads.attribution import Attribution
from exporter.workloads.charges import Prices
from exporter.workloads.tenants import Holders, Tenants

log = logging.getLogger(__name__)

_WORKS = Status(State.OK)
_PATIENT_SECONDS = 2.5
_ON_DEMAND_SECONDS = 5.0  # somebody waits for this very sample, and the next may be far off
_MOST_SKIPS = 5  # in a row, on a vacant node
_LONGEST_SKIPPING = 30.0
_SAVE_SECONDS = 1.0


class NodeSampler:
    """
    Takes one sample of the whole node at a time, and makes a snapshot of it.

    It is used by one thread, which has to outlive it: the kernel ends a worker with the thread that started it.
    """

    def __init__(
        self,
        settings: Settings,
        options: Options,
        sysfs: Sysfs,
        tenants: Tenants,
        journal: Journal | None = None,
        kernel_log: LogWatch | None = None,
    ) -> None:
        self._settings = settings
        self._options = options
        self.mode = options.mode
        self.inventory = Inventory(sysfs, settings.gpus)
        self._resting = Resting(sysfs, settings.interval, settings.idle_interval)
        self.supervisor = Supervisor(options, self.inventory, self._resting)
        self.tenants = tenants
        self.sources: dict[str, Callable[[], Status | bool | None]] = {}  # others whose state is published
        self.socket_clients: Callable[[], int] = lambda: 0
        self._silences = Silences()
        self._advisor = Advisor(settings.health_withdraw) if settings.health_socket else None
        self._socket_facts = Gauges(((NODE, settings.node_name),))
        self._attribution = Attribution(tenants)
        journal = journal or Journal()
        self._history = History(self.inventory, journal, kernel_log)
        self._jobs = JobKeeper(journal, settings.interval)
        self._prices: dict[str, tuple[object, Prices]] = {}  # by address, with the description that they are for
        self._node_facts = Gauges(((NODE, settings.node_name),))
        self._missing = 0
        self._own = own_metrics.OwnMetrics(settings.node_name)
        self._gpus: dict[str, TrackedGpu] = {}
        self._problem = ""
        self._sampled_at = 0.0
        self._skipped_at = 0.0
        self._changing = threading.Lock()  # held while a sample changes what `save` keeps, and never in its waits

    def skips(self) -> bool:
        """
        Whether the sample that is due can be left out, because the node is vacant: every GPU sleeps, is well and has
        no holder. A card that wakes, a new holder or a line in the kernel's log ends that at once.
        """
        now = time.monotonic()
        interval = self._settings.interval
        skips = (
            self.mode.reads_gpus
            and now - self._sampled_at + interval / 2 < min((_MOST_SKIPS + 1) * interval, _LONGEST_SKIPPING)
            and all(gpu.view.state is Health.OK and not gpu.view.holders for gpu in self._gpus.values())
            and self._history.is_quiet
            and self._resting.all_sleep_on(now)
            and self.supervisor.sleeps_through()
            and not self._has_new_holder()
        )
        if skips:
            self._skipped_at = now
        return skips

    def _has_new_holder(self) -> bool:
        self.tenants.ask()
        holders = self.tenants.holders([gpu.card for gpu in self._gpus.values()], self.inventory.gone)
        return any(address in self._gpus for address in holders)

    def _pass_skipped_time(self) -> None:
        """So that no reading has aged, and that no new holder pays for it."""
        if self._skipped_at > self._sampled_at:
            self._attribution.pass_vacant_time(self._skipped_at)
            for gpu in self._gpus.values():
                gpu.rest(self._skipped_at)

    def sample(self, *, patient: bool = False) -> Snapshot:
        """A patient sample, such as the first, waits longer for the worker than a short interval would allow."""
        self._pass_skipped_time()
        now = self._sampled_at = time.monotonic()
        self.inventory.refresh()
        self._resting.make_plan(self.inventory.choose(()), now)
        # Their threads run while this one waits for the worker. Sooner, each look at sysfs would switch threads.
        self.tenants.ask()
        self._history.ask()
        least_wait = _ON_DEMAND_SECONDS if self._settings.on_demand else _PATIENT_SECONDS if patient else 0
        reports = self.supervisor.sample(max(self.supervisor.wait, least_wait))
        with self._changing:
            return self._finish(reports, now)

    def _finish(self, reports: list[Report], now: float) -> Snapshot:
        self._follow_inventory()
        self._take(reports, now)
        for step in (self._history.catch_up, self._history.acknowledge):
            if step(self._gpus):
                self._follow_inventory()
        self._history.prepare(self._gpus, now)
        values: Values = {}
        stale: dict[Series, float] = {}
        self._conclude(now, values, stale)
        self._time_silences(now)
        self._count_missing(values)
        self._history.record(self._gpus, self._missing, now)
        return self._snapshot(values, stale)

    def lacking(self, reports: int) -> list[str]:
        """The GPUs that have not yet given that many reports, with the driver if it is to be had."""
        worker = self.supervisor.current
        counts = worker.reports if worker and not worker.is_starting else {}
        return [card.address for card in self.inventory.chosen if counts.get(card.address, 0) < reports]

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
                    settings.node_name,
                    card,
                    settings.interval,
                    verdict,
                    simulated=bool(self._options.simulation),
                    hang_seconds=self._options.hang_seconds,
                )
            self._gpus[address] = gpu
            gpu.card = card

    def _take(self, reports: list[Report], now: float) -> None:
        """Apply the reports, and keep the readings of the GPUs that were left alone."""
        for tracked in self._gpus.values():
            tracked.ledger.begin()
        for report in reports:
            self._resting.note(report, now, answered=report.alive or not self.mode.reads_gpus)
            if gpu := self._gpus.get(report.address):
                gpu.apply(report, now)
        worker = self.supervisor.current
        self._resting.note_counters(worker.reply.counting if worker else (), now)
        if worker and self.supervisor.answered:
            read = {report.address for report in reports if report.values or not report.alive}
            for address in self._gpus.keys() - read - {*worker.reply.stuck}:
                if address in worker.reply.slow:
                    if worker.reports[address]:  # else a hang could hide behind one new worker after another
                        self._gpus[address].wait(now)
                elif self._resting.plan.get(address) in (Expectation.RESTING, Expectation.DROWSY):
                    self._gpus[address].rest(now)

    def _conclude(self, now: float, values: Values, stale: dict[Series, float]) -> None:
        worker = self.supervisor.current
        gone = self.inventory.gone
        hung = self.supervisor.hung
        problem = self.supervisor.problem
        holders = self.tenants.holders([gpu.card for gpu in self._gpus.values()], gone)
        self._attribution.counts_hangs = self._history.reads_log and self._options.all_processes
        if keeps_jobs := self.mode.reads_gpus and self._history.has_begun:
            self._jobs.begin(now)
        for address, gpu in self._gpus.items():  # in address order, so a physical function is before its VFs
            if worker and worker.hardware == self.inventory.hardware:
                gpu.returned()
            held = holders.get(address, {})
            parent = self._gpus.get(gpu.card.parent)
            gpu.conclude(
                now,
                tuple(held),
                gone=address in gone,
                asked=self.supervisor.answered,
                stuck=address in hung,
                parent_up=bool(parent and parent.view.up),
                suspended=self._resting.is_suspended(address),
                problem=problem.cause if problem else "",
                knows_past=self._history.has_begun,
            )
            self._charge(gpu, held, keeps_jobs=keeps_jobs, values=values, now=now)
            if self.mode.reads_gpus:
                gpu.ledger.hold(self._attribution.holder_labels(held) if self._settings.holder_labels else ())
                gpu.publish(values, now, stale)
        self._attribution.publish(values, now)
        if keeps_jobs:
            self._jobs.finish(now, knows_holders=self.tenants.knows_holders)

    def _charge(self, gpu: TrackedGpu, held: Holders, *, keeps_jobs: bool, values: Values, now: float) -> None:
        address = gpu.card.address
        view = gpu.view
        if (parent := self._gpus.get(gpu.card.parent)) and parent.view.state is Health.FAILED:
            view = view._replace(state=Health.FAILED, faults=parent.view.faults)
        verdict = view if self.mode.reads_gpus else None
        charges = self._attribution.settle(address, gpu.labels, gpu.ledger, held, now, verdict, self._prices_of(view))
        if keeps_jobs:
            can_blame = self._attribution.counts_hangs
            self._jobs.note(gpu, view, charges, held, now, reads_log=self._history.reads_log, can_blame=can_blame)
        for culprit in self._history.tell(gpu, self._attribution, values, now):
            self._jobs.blame(address, culprit)

    def _prices_of(self, gpu: GpuView) -> Prices:
        known = self._prices.get(gpu.address)
        if known is None or known[0] is not gpu.info:
            listed = self._settings.billing_gpu_hour
            prices = Prices(hour_price(listed, gpu.info), self._settings.billing_kwh)
            if listed and prices.hour is None and gpu.is_settled:
                log.warning("billing.gpu-hour has no price for %s, so its time costs nothing", gpu.address)
            known = self._prices[gpu.address] = (gpu.is_settled and gpu.info, prices)
        return known[1]

    def _time_silences(self, now: float) -> None:
        silences = self._silences.follow([gpu.view for gpu in self._gpus.values()], now)
        for address, gpu in self._gpus.items():
            if (silence := silences.get(address, Silence.NONE)) is not gpu.view.silence:
                gpu.view = gpu.view._replace(silence=silence)

    def _advise(self, values: Values) -> tuple[Advice, ...]:
        if not self._advisor:
            return ()
        advice = self._advisor.advise([gpu.view for gpu in self._gpus.values()])
        severities = (
            (own_metrics.SOCKET_SEVERITY, ((ADDRESS, each.gpu.address),), float(each.severity)) for each in advice
        )
        self._socket_facts.replace([*severities, (own_metrics.SOCKET_CLIENTS, (), self.socket_clients())])
        values.update(self._socket_facts.values)
        return advice

    def _count_missing(self, values: Values) -> None:
        if (
            (expected := self._settings.health_expected_gpus)
            and self.mode.reads_gpus
            and not self.inventory.sysfs.trouble
        ):
            self._missing = max(expected - self.inventory.count, 0)
            self._node_facts.replace([(MISSING, (), self._missing)])
        values.update(self._node_facts.values)

    def _source_statuses(self) -> dict[str, Status]:
        """Of those that are in use."""
        found = {}
        if self.mode.reads_gpus:
            if self._settings.ze_loader:
                found["driver"] = self.supervisor.problem or _WORKS
            if trouble := self.inventory.sysfs.trouble:
                found["sysfs"] = Status(State.FAILING, cause=trouble, own_trouble=True)
            elif not self._settings.ze_loader:
                found["sysfs"] = self.supervisor.problem or _WORKS
        for name, up in [*self.tenants.sources().items(), *((name, ask()) for name, ask in self.sources.items())]:
            if isinstance(up, Status):
                found[name] = up
            elif up is not None and found.get(name, _WORKS) is _WORKS:  # a source with two users needs both
                found[name] = _WORKS if up else Status(State.FAILING, cause="it does not answer; the log says why")
        return found | self._history.sources()

    def _snapshot(self, values: Values, stale: dict[Series, float]) -> Snapshot:
        supervisor = self.supervisor
        worker = supervisor.current
        problem = supervisor.problem.cause if supervisor.problem else ""
        if problem and problem != self._problem:
            log.warning("no readings from the driver: %s", problem)
        self._problem = problem
        sources = self._source_statuses()
        if self.mode.reads_gpus and self.inventory.sysfs.trouble:
            log.warning("GPUs that come or go can't be seen: %s", self.inventory.sysfs.trouble)
        versions = own_metrics.versions(worker.greeting.versions if worker and worker.greeting else ("", ""))
        working = {name: status == _WORKS for name, status in sources.items() if not status.by_choice}
        usage = (supervisor.cpu_seconds, worker.reply.memory_bytes if worker else 0)
        self._own.publish(values, versions, working, supervisor.restarts, usage)
        advice = self._advise(values)
        return Snapshot(
            time.time(),
            self._settings.node_name,
            values,
            tuple(gpu.view for gpu in self._gpus.values()),
            problem,
            versions,
            {address: gpu.read_at for address, gpu in self._gpus.items() if gpu.read_at},
            stale,
            sources,
            tuple(self._options.families),
            self.inventory.left_out,
            self._missing,
            advice,
        )

    def save(self) -> None:
        """Hands the running jobs and the GPUs' memories to the journal. Another thread may call this one."""
        is_between_samples = self._changing.acquire(timeout=_SAVE_SECONDS)
        try:
            self._jobs.save([])  # they have a lock of their own
            if is_between_samples:
                self._history.record(self._gpus, self._missing, time.monotonic(), is_last=True)
        finally:
            if is_between_samples:
                self._changing.release()

    def close(self) -> None:
        self.save()
        self.supervisor.close()
        self.tenants.close()
