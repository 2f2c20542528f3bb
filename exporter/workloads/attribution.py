"""The running accounts of workloads and namespaces."""

import logging
from collections.abc import Iterable, Iterator, Mapping

from exporter.clock import Moment
from exporter.evidence.holds import Holders
from exporter.evidence.incidents import Incident
from exporter.evidence.tenants import Tenants
from exporter.evidence.tracked import whole_gpu
from exporter.evidence.values import GpuEvidence
from exporter.families import errors, power, throttle
from exporter.families.engines import TASK
from exporter.ledger import NOTHING, Amounts
from exporter.model import NAMESPACE, Blame, Fault, Labels, Metric, Verdict, Workload
from exporter.readings.gpu_readings import GpuReadings
from exporter.readings.series import Counters, Gauges, Values
from exporter.workloads import metrics
from exporter.workloads.blame import Suspects
from exporter.workloads.charges import Charge, Divider, Prices
from exporter.workloads.roster import Roster
from exporter.workloads.unseen_use import with_ended_clients, with_sole_holder
from exporter.workloads.usage import OTHER, Split, Splitter, Use, add

log = logging.getLogger(__name__)

MOST_ACCOUNTS = 2000  # of workloads, and as many of namespaces. Each has one on each of its GPUs
OTHER_NAMESPACES = "(other)"  # which no namespace can be called
LINGER_SECONDS = 120.0  # an ended workload's counters stay this long, so that its last total is scraped
NAMESPACE_SECONDS = 86400.0
_GENERAL: Labels = ((TASK, "general"),)
# The GPU's counters that are repeated for each workload that holds it.
_PER_WORKLOAD_METRIC = {errors.ERRORS: metrics.ERRORS, throttle.TIME: metrics.THROTTLE_TIME}


class Account:
    """One workload or namespace on one GPU."""

    def __init__(self, labels: Labels, now: float) -> None:
        self.counters = Counters(labels)
        self.gauges = Gauges(labels)
        self.since = now
        self.seen = now
        self.has_held = False  # then its absence shows in each sample, and not only when the clients are seen
        self.shown_at: float | None = None  # when its gauges were last set
        self.per_workload_counters = 0  # how many of the GPU's error and throttle counters it has its own of


class GpuAccounts:
    """What is remembered of one GPU."""

    def __init__(self, labels: Labels, tenants: Tenants, now: float) -> None:
        self.labels = labels
        self.splitter = Splitter(tenants)
        self.divider = Divider()
        self.suspects = Suspects(tenants)
        self.time = now
        self.looked = now  # when its clients were last seen
        self.reported = now  # the last sample in which it was not being waited for
        self.holders: Holders = {}
        self.present: set[Workload] = set()  # its holders and users
        self.vacant_seconds = 0.0  # that were skipped before this sample
        self.unallocated = Counters(labels)
        self.workloads: dict[Workload, Account] = {}
        self.namespaces: dict[str, Account] = {}


class Attribution:
    """Charges each GPU's time, energy and errors to workloads and namespaces."""

    def __init__(self, tenants: Tenants) -> None:
        self._tenants = tenants
        self._gpus: dict[str, GpuAccounts] = {}
        self._roster = Roster()

    def settle(
        self, evidence: GpuEvidence, verdict: Verdict | None, prices: Prices, moment: Moment, *, can_blame: bool
    ) -> tuple[dict[Workload, Charge], Amounts]:
        """
        Charge one sample of one GPU, and give the unallocated rest. That, and failed and idle time, need its `verdict`.

        `can_blame` is whether the kernel's log is read, and its PIDs can be looked up.
        """
        address = evidence.symptoms.card.address
        readings, holders, now = evidence.readings, evidence.holders, moment.now
        if address not in self._gpus:
            self._gpus[address] = GpuAccounts(evidence.labels, self._tenants, now)
        gpu = self._gpus[address]
        split = gpu.splitter.split(readings, holders, now)
        split = with_sole_holder(split, readings, holders, now - gpu.reported, now)
        earlier, gpu.present = gpu.present, {*holders, *split.uses}
        split = with_ended_clients(split, readings, earlier, now)
        if can_blame:
            gpu.suspects.note(readings.usage, gpu.splitter.names, now)
        occupants = self._occupants(holders, split)
        seconds = now - gpu.time
        # After a gap, a newcomer may have come at any time. It pays for no more than it would have without the gap.
        came = now - readings.interval if seconds > 1.5 * readings.interval + 0.5 else gpu.time
        workloads = dict.fromkeys((*occupants, *split.uses))
        accounts = {workload: self._account(gpu, workload, now, came) for workload in workloads}
        stays = {workload: now - account.since for workload, account in accounts.items()}
        has_failed = verdict is not None and verdict.stops_work
        charges = gpu.divider.divide(readings, split, occupants, stays, seconds, prices, has_failed=has_failed)
        uses: dict[Account, Use] = {}
        allocations: dict[Account, Labels] = {}
        for workload, account in accounts.items():
            if can_blame and workload != OTHER:
                account.counters.add(metrics.HANGS, (), 0.0)
            is_billed = workload.namespace and self._tenants.bills_namespaces
            namespace = self._namespace(gpu, workload.namespace, now) if is_billed else None
            for metric, namespace_metric, extra, amount in _amounts(charges[workload], knows_verdict=bool(verdict)):
                if amount is not None:
                    account.counters.add(metric, extra, amount)
                    if namespace and namespace_metric:
                        namespace.counters.add(namespace_metric, extra, amount)
            if workload in split.uses:
                uses[account] = add(uses.get(account), split.uses[workload])
            if workload in holders:
                account.has_held = holders[workload].is_given
                allocations[account] = holders[workload].labels if workload in gpu.workloads else ()
        rest = NOTHING
        if verdict:
            rest = _unallocated(gpu, readings, charges, 0.0 if Fault.GONE in verdict.faults_for_holders else seconds)
        # While a slow GPU is being read, what its clients last showed stays.
        is_unchanged = readings.is_waiting and holders == gpu.holders
        kept = {each for each in gpu.workloads.values() if each.shown_at == gpu.time} if is_unchanged else set()
        for account in kept:
            account.seen = account.shown_at = now
        for account in (uses.keys() | allocations.keys()) - kept:
            account.shown_at = now
            account.gauges.replace(_gauges(allocations.get(account), uses.get(account), split), moment.time)
        self._charge_errors_and_throttling(gpu, evidence)
        gpu.holders = holders
        gpu.time = now
        gpu.looked = now if readings.usage else gpu.looked
        if not readings.is_waiting:  # a new worker's counters begin at its first reading, which waits for its start
            gpu.reported = now if split.ratios else max(now, evidence.symptoms.read_began)
        return charges, rest

    def _occupants(self, holders: Holders, split: Split) -> Mapping[Workload, int]:
        """Who pays for the GPU's time, with their slots: its holders, or else whoever is busy."""
        if holders or self._tenants.sole_user:
            return {holder: hold.slots for holder, hold in holders.items()}
        busy = split.uses if split.lumpy else [each or OTHER for each, share in split.weights.items() if share]
        return dict.fromkeys(busy, 1)

    def pass_vacant_time(self, until: float) -> None:
        """Nobody has held or used any GPU from the last sample until then."""
        for gpu in self._gpus.values():
            gpu.vacant_seconds += until - gpu.time
            gpu.time = gpu.reported = until

    def blame(self, address: str, incident: Incident) -> Blame:
        """Call it after `settle`."""
        return self._gpus[address].suspects.blame(incident)

    def charge_hang(self, address: str, workload: Workload, moment: Moment) -> None:
        gpu = self._gpus[address]
        now = moment.now
        if (account := gpu.workloads.get(workload)) and account.seen != now:  # it has ended
            account.gauges.replace((), moment.time)
        self._account(gpu, workload, now, now).counters.add(metrics.HANGS, (), 1.0)

    def _charge_errors_and_throttling(self, gpu: GpuAccounts, evidence: GpuEvidence) -> None:
        readings, holders = evidence.readings, evidence.holders
        kinds = sum(len(readings.cells(metric)) for metric in _PER_WORKLOAD_METRIC)
        for holder in holders:
            if (account := gpu.workloads.get(holder)) and account.per_workload_counters != kinds:
                account.per_workload_counters = kinds
                for metric, per_workload in _PER_WORKLOAD_METRIC.items():
                    for labels in readings.cells(metric):
                        account.counters.add(per_workload, whole_gpu(labels), 0.0)
        # An error belongs to those who held the GPU when the interval began: it may be what ended them.
        blamed = holders if gpu.holders.keys() <= holders.keys() else gpu.holders
        for metric, gains, payers in (
            (metrics.ERRORS, evidence.errors, blamed),
            (metrics.THROTTLE_TIME, evidence.throttled, holders),
        ):
            for labels, gain in gains.items():
                for account in filter(None, map(gpu.workloads.get, payers)):
                    account.counters.add(metric, labels, gain)

    def _account(self, gpu: GpuAccounts, workload: Workload, now: float, came: float) -> Account:
        if workload not in gpu.workloads:
            named = sum(len(each.workloads) - (OTHER in each.workloads) for each in self._gpus.values())
            if workload != OTHER and named >= MOST_ACCOUNTS:
                log.warning("more than %d workloads on the GPUs: the rest are counted as other", MOST_ACCOUNTS)
                return self._account(gpu, OTHER, now, came)
            if workload.is_unscheduled and not self._roster.admits(workload, self._unscheduled(), now):
                return self._account(gpu, OTHER, now, came)
            gpu.workloads[workload] = Account(gpu.labels + workload.labels(), came)
        account = gpu.workloads[workload]
        if account.seen < (gpu.time if account.has_held else gpu.looked):  # it has come back
            account.since = came
        account.seen = now
        return account

    def _unscheduled(self) -> set[Workload]:
        return {workload for gpu in self._gpus.values() for workload in gpu.workloads if workload.is_unscheduled}

    def _namespace(self, gpu: GpuAccounts, name: str, now: float) -> Account:
        if name not in gpu.namespaces:
            if name != OTHER_NAMESPACES and not self._make_room_for_a_namespace(now):
                log.warning("more than %d namespaces on the GPUs: the rest are counted together", MOST_ACCOUNTS)
                return self._namespace(gpu, OTHER_NAMESPACES, now)
            gpu.namespaces[name] = Account((*gpu.labels, (NAMESPACE, name)), now)
        account = gpu.namespaces[name]
        account.seen = now
        return account

    def _make_room_for_a_namespace(self, now: float) -> bool:
        """The one that left longest ago goes before its day is up, if there has been time to scrape its last totals."""
        if sum(len(gpu.namespaces) for gpu in self._gpus.values()) < MOST_ACCOUNTS:
            return True
        seen, address, name = min(
            (account.seen, address, name)
            for address, gpu in self._gpus.items()
            for name, account in gpu.namespaces.items()
        )
        if has_left := now - seen > LINGER_SECONDS:
            del self._gpus[address].namespaces[name]
        return has_left

    def publish(self, moment: Moment) -> Values:
        """Call it once for each sample, after `settle`."""
        now = moment.now
        into: Values = {}
        for address, gpu in list(self._gpus.items()):
            if gpu.time == now:
                gpu.unallocated.publish(into, moment.time)
            for workload, account in list(gpu.workloads.items()):
                if now - account.seen > LINGER_SECONDS:
                    del gpu.workloads[workload]
                    continue
                account.counters.publish(into, moment.time)
                if account.seen == now:
                    into.update(account.gauges.values)
            for name, account in list(gpu.namespaces.items()):
                if now - account.seen > NAMESPACE_SECONDS:
                    del gpu.namespaces[name]
                else:
                    account.counters.publish(into, moment.time)
            if gpu.time != now and not gpu.workloads and not gpu.namespaces:
                del self._gpus[address]
        return into


def _amounts(charge: Charge, *, knows_verdict: bool) -> Iterator[tuple[Metric, Metric | None, Labels, float | None]]:
    """Each counter of the workload, with its namespace's."""
    yield metrics.HELD_TIME, metrics.NAMESPACE_HELD_TIME, (), charge.held
    yield metrics.ENERGY, metrics.NAMESPACE_ENERGY, (), charge.joules
    if charge.use and charge.busy is not None:
        yield metrics.BUSY_TIME, metrics.NAMESPACE_BUSY_TIME, _GENERAL, charge.busy
        for task, seconds in charge.use.busy.items():
            yield metrics.BUSY_TIME, None, ((TASK, task),), seconds
    if knows_verdict and charge.held is not None:
        yield metrics.FAILED_TIME, metrics.NAMESPACE_FAILED_TIME, (), charge.failed
        yield metrics.IDLE_TIME, metrics.NAMESPACE_IDLE_TIME, (), charge.idle
    if charge.cost is not None:
        yield metrics.COST, metrics.NAMESPACE_COST, (), charge.cost
        yield metrics.IDLE_COST, metrics.NAMESPACE_IDLE_COST, (), charge.idle_cost


def _unallocated(gpu: GpuAccounts, readings: GpuReadings, charges: dict[Workload, Charge], seconds: float) -> Amounts:
    """Counts what the meter shows, less what was charged. Rounding must not make a counter step back, or creep."""

    def add_rest(metric: Metric, whole: float, parts: Iterable[float | None]) -> float:
        rest = whole - sum(filter(None, parts))
        gpu.unallocated.add(metric, (), rest := rest if rest > 1e-9 * whole else 0.0)
        return rest

    vacant_seconds, gpu.vacant_seconds = gpu.vacant_seconds, 0.0
    time = add_rest(metrics.UNALLOCATED_TIME, vacant_seconds + seconds, (charge.held for charge in charges.values()))
    joules = None
    for cell in readings.cells(power.ENERGY).values():
        gain = readings.gains.get(cell, 0.0)
        joules = add_rest(metrics.UNALLOCATED_ENERGY, gain, (charge.joules for charge in charges.values()))
    return Amounts(held=time, joules=joules)


def _gauges(allocation: Labels | None, use: Use | None, split: Split) -> Iterator[tuple[Metric, Labels, float]]:
    if allocation is not None:
        yield metrics.ALLOCATION, allocation, 1.0
    if use and use.memory is not None:
        yield metrics.MEMORY, (), use.memory
    if use and use.host_memory is not None:
        yield metrics.HOST_MEMORY, (), use.host_memory
    if use and split.ratios is not None:
        for task, ratio in split.ratios.items():
            yield metrics.UTILIZATION, ((TASK, task),), ratio
    elif use and split.elapsed and not split.lumpy:
        yield metrics.UTILIZATION, _GENERAL, min(use.general / split.elapsed, 1.0)
        for task, seconds in use.busy.items():
            yield metrics.UTILIZATION, ((TASK, task),), min(seconds / split.elapsed, 1.0)
