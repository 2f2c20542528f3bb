"""The running accounts of workloads and namespaces."""

import logging
from collections import Counter
from collections.abc import Iterator

from exporter.families import errors, power, throttle
from exporter.families.engines import TASK
from exporter.model import NAMESPACE, TILE, Labels, Metric, Workload
from exporter.state.ledger import Ledger
from exporter.state.series import Counters, Gauges, Values
from exporter.state.totals import FlowTotal
from exporter.workloads import metrics
from exporter.workloads.blame import Suspects
from exporter.workloads.tenants import Holders, SidecarTenants, Tenants
from exporter.workloads.usage import OTHER, Split, Splitter, Use, add

log = logging.getLogger(__name__)

MOST_WORKLOADS = 2000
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
        self.shown_at: float | None = None  # when its gauges were last set
        self.per_workload_counters = 0  # how many of the GPU's error and throttle counters it has its own of


class GpuAccounts:
    """What is remembered of one GPU."""

    def __init__(self, labels: Labels, splitter: Splitter, now: float) -> None:
        self.labels = labels
        self.splitter = splitter
        self.suspects = Suspects()
        self.time = now
        self.looked = now  # when its clients were last seen
        self.holders: Holders = {}
        self.workloads: dict[Workload, Account] = {}
        self.namespaces: dict[str, Account] = {}


def _per_gpu(labels: Labels) -> Labels:
    return tuple(pair for pair in labels if pair[0] not in (TILE, "hw.type"))


def _per_workload_gains(ledger: Ledger) -> dict[tuple[Metric, Labels], float]:
    """The tiles' errors add up; their throttled times overlap, so the longest counts."""
    gains: dict[tuple[Metric, Labels], float] = {}
    for cell, gain in ledger.gains.items():
        if per_workload := _PER_WORKLOAD_METRIC.get(cell.metric):
            key = (per_workload, _per_gpu(cell.labels))
            gains[key] = (
                gains.get(key, 0.0) + gain if per_workload is metrics.ERRORS else max(gains.get(key, 0.0), gain)
            )
    return gains


class Attribution:
    """Charges each GPU's time, energy and errors to workloads and namespaces."""

    def __init__(self, tenants: Tenants, *, sidecar: bool = False) -> None:
        """`sidecar` takes all use for that of the pod `tenants.own`, as `SidecarTenants` does."""
        self._tenants = SidecarTenants(tenants.own) if sidecar else tenants
        self._gpus: dict[str, GpuAccounts] = {}
        self._accounts: Counter[Workload] = Counter()  # on how many GPUs each workload has one
        self.counts_hangs = False  # whether the kernel's log is read, and its PIDs can be looked up

    @staticmethod
    def holder_labels(holders: Holders) -> Labels:
        """The labels for a GPU's gauges: those of its one pod, with the container if there is only one."""
        if len({holder[:2] for holder in holders}) != 1:
            return ()
        holder = next(iter(holders))
        return (holder if len(holders) == 1 else holder._replace(container="")).labels()

    def settle(self, address: str, labels: Labels, ledger: Ledger, holders: Holders, now: float) -> None:
        """Charge one sample of one GPU."""
        if address not in self._gpus:
            self._gpus[address] = GpuAccounts(labels, Splitter(self._tenants), now)
        gpu = self._gpus[address]
        split = gpu.splitter.split(ledger.usage, holders, now)
        if self.counts_hangs:
            gpu.suspects.note(ledger.usage, gpu.splitter.names, now)
        uses: dict[Account, Use] = {}
        allocations: dict[Account, Labels] = {}
        for workload in dict.fromkeys((*holders, *split.uses, *split.shares)):
            account = self._account(gpu, workload, now)
            if self.counts_hangs and workload != OTHER:
                account.counters.add(metrics.HANGS, (), 0.0)
            for metric, namespace_metric, extra, amount in self._amounts(gpu, ledger, holders, split, workload, now):
                account.counters.add(metric, extra, amount)
                if namespace_metric and workload.namespace and self._tenants.bills_namespaces:
                    self._namespace(gpu, workload.namespace, now).counters.add(namespace_metric, extra, amount)
            if workload in split.uses:
                uses[account] = add(uses.get(account), split.uses[workload])
            if workload in holders:
                allocations[account] = holders[workload] if workload in gpu.workloads else ()
        # While a slow GPU is being read, what its clients last showed stays.
        is_unchanged = ledger.is_waiting and holders == gpu.holders
        kept = {each for each in gpu.workloads.values() if each.shown_at == gpu.time} if is_unchanged else set()
        for account in kept:
            account.seen = account.shown_at = now
        for account in (uses.keys() | allocations.keys()) - kept:
            account.shown_at = now
            account.gauges.replace(
                _gauges(allocations.get(account), uses.get(account), None if split.lumpy else split.elapsed)
            )
        self._charge_errors_and_throttling(gpu, ledger, holders)
        gpu.holders = holders
        gpu.time = now
        gpu.looked = now if ledger.usage else gpu.looked

    def pass_vacant_time(self, until: float) -> None:
        """Nobody has held or used any GPU from the last sample until then."""
        for gpu in self._gpus.values():
            gpu.time = until

    def culprit(self, address: str, pid: int, living_owner: str | None) -> Workload | None:
        """See `Suspects.culprit`. Call it after `settle`."""
        return self._gpus[address].suspects.culprit(pid, living_owner, self._tenants.directory) if pid else None

    def charge_hang(self, address: str, workload: Workload, now: float) -> None:
        gpu = self._gpus[address]
        if (account := gpu.workloads.get(workload)) and account.seen != now:  # it has ended
            account.gauges.replace(())
        self._account(gpu, workload, now).counters.add(metrics.HANGS, (), 1.0)

    def _amounts(
        self, gpu: GpuAccounts, ledger: Ledger, holders: Holders, split: Split, workload: Workload, now: float
    ) -> Iterator[tuple[Metric, Metric | None, Labels, float]]:
        if workload in holders:
            yield metrics.HELD_TIME, metrics.NAMESPACE_HELD_TIME, (), (now - gpu.time) / len(holders)
        for cell in ledger.cells(power.ENERGY).values():
            joules = ledger.gains.get(cell, 0.0) * split.shares.get(workload, 0.0)
            # After a gap the GPU's counter catches up, also on the time before this workload came.
            present = now - gpu.workloads[workload].since if workload in gpu.workloads else now - gpu.time
            span = cell.total.span if isinstance(cell.total, FlowTotal) else 0.0
            if joules and span > 1.5 * (now - gpu.time) + 1 and span > 1.1 * present:
                joules *= present / span
            yield metrics.ENERGY, metrics.NAMESPACE_ENERGY, (), joules
        if split.elapsed is not None and (use := split.uses.get(workload)):
            yield metrics.BUSY_TIME, metrics.NAMESPACE_BUSY_TIME, _GENERAL, use.general
            for task, seconds in use.busy.items():
                yield metrics.BUSY_TIME, None, ((TASK, task),), seconds

    def _charge_errors_and_throttling(self, gpu: GpuAccounts, ledger: Ledger, holders: Holders) -> None:
        kinds = sum(len(ledger.cells(metric)) for metric in _PER_WORKLOAD_METRIC)
        for holder in holders:
            if (account := gpu.workloads.get(holder)) and account.per_workload_counters != kinds:
                account.per_workload_counters = kinds
                for metric, per_workload in _PER_WORKLOAD_METRIC.items():
                    for labels in ledger.cells(metric):
                        account.counters.add(per_workload, _per_gpu(labels), 0.0)
        # An error belongs to those who held the GPU when the interval began: it may be what ended them.
        blamed = holders if gpu.holders.keys() <= holders.keys() else gpu.holders
        for (per_workload, labels), gain in _per_workload_gains(ledger).items():
            for holder in blamed if per_workload is metrics.ERRORS else holders:
                if account := gpu.workloads.get(holder):
                    account.counters.add(per_workload, labels, gain)

    def _account(self, gpu: GpuAccounts, workload: Workload, now: float) -> Account:
        if workload not in gpu.workloads:
            named = len(self._accounts) - (OTHER in self._accounts)
            if workload != OTHER and workload not in self._accounts and named >= MOST_WORKLOADS:
                log.warning("more than %d workloads: the rest are counted as other", MOST_WORKLOADS)
                return self._account(gpu, OTHER, now)
            gpu.workloads[workload] = Account(gpu.labels + workload.labels(), gpu.time)
            self._accounts[workload] += 1
        account = gpu.workloads[workload]
        if account.seen < gpu.looked:  # it has come back
            account.since = gpu.time
        account.seen = now
        return account

    def _namespace(self, gpu: GpuAccounts, name: str, now: float) -> Account:
        if name not in gpu.namespaces:
            gpu.namespaces[name] = Account((*gpu.labels, (NAMESPACE, name)), now)
        account = gpu.namespaces[name]
        account.seen = now
        return account

    def publish(self, into: Values, now: float) -> None:
        for address, gpu in list(self._gpus.items()):
            for workload, account in list(gpu.workloads.items()):
                if now - account.seen > LINGER_SECONDS:
                    del gpu.workloads[workload]
                    self._accounts[workload] -= 1
                    if not self._accounts[workload]:
                        del self._accounts[workload]
                    continue
                account.counters.publish(into)
                if account.seen == now:
                    into.update(account.gauges.values)
            for name, account in list(gpu.namespaces.items()):
                if now - account.seen > NAMESPACE_SECONDS:
                    del gpu.namespaces[name]
                else:
                    account.counters.publish(into)
            if gpu.time != now and not gpu.workloads and not gpu.namespaces:
                del self._gpus[address]


def _gauges(
    allocation: Labels | None, use: Use | None, elapsed: float | None
) -> Iterator[tuple[Metric, Labels, float]]:
    if allocation is not None:
        yield metrics.ALLOCATION, allocation, 1.0
    if use and use.memory is not None:
        yield metrics.MEMORY, (), use.memory
    if use and use.host_memory is not None:
        yield metrics.HOST_MEMORY, (), use.host_memory
    if use and elapsed:
        yield metrics.UTILIZATION, _GENERAL, min(use.general / elapsed, 1.0)
        for task, seconds in use.busy.items():
            yield metrics.UTILIZATION, ((TASK, task),), min(seconds / elapsed, 1.0)
