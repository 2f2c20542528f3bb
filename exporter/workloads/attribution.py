"""The running accounts of workloads and namespaces."""

import logging
from collections import Counter
from collections.abc import Iterator

from exporter.families import errors, power, throttle
from exporter.families.engines import TASK
from exporter.model import NAMESPACE, TILE, Labels, Metric, Workload
from exporter.sampling.ledger import Ledger
from exporter.series import Counters, Gauges, Values
from exporter.workloads import metrics
from exporter.workloads.tenants import Holders, Tenants
from exporter.workloads.usage import OTHER, Split, Splitter, Use, add

log = logging.getLogger(__name__)

MOST_WORKLOADS = 2000
LINGER_SECONDS = 120.0  # an ended workload's counters stay this long, so that its last total is scraped
NAMESPACE_SECONDS = 86400.0
_GENERAL: Labels = ((TASK, "general"),)
_TWINS = {errors.ERRORS: metrics.ERRORS, throttle.TIME: metrics.THROTTLE_TIME}


class Account:
    """One workload or namespace on one GPU."""

    def __init__(self, labels: Labels, now: float) -> None:
        self.counters, self.gauges = Counters(labels), Gauges(labels)
        self.since = self.seen = now
        self.twins = 0  # how many of the GPU's error and throttle counters it has its own of


class Book:
    """What is remembered of one GPU."""

    def __init__(self, labels: Labels, splitter: Splitter, now: float) -> None:
        self.labels, self.splitter, self.time = labels, splitter, now
        self.looked = now  # when its clients were last seen
        self.holders: Holders = {}
        self.workloads: dict[Workload, Account] = {}
        self.namespaces: dict[str, Account] = {}


def _per_gpu(labels: Labels) -> Labels:
    return tuple(pair for pair in labels if pair[0] not in (TILE, "hw.type"))


def _twin_gains(ledger: Ledger) -> dict[tuple[Metric, Labels], float]:
    """The tiles' errors add up; their throttled times overlap, so the longest counts."""
    gains: dict[tuple[Metric, Labels], float] = {}
    for cell, gain in ledger.gains.items():
        if twin := _TWINS.get(cell.metric):
            key = (twin, _per_gpu(cell.labels))
            gains[key] = gains.get(key, 0.0) + gain if twin is metrics.ERRORS else max(gains.get(key, 0.0), gain)
    return gains


class Attribution:
    def __init__(self, tenants: Tenants, *, sidecar: bool) -> None:
        self._tenants, self._sidecar = tenants, sidecar
        self._books: dict[str, Book] = {}
        self._accounts: Counter[Workload] = Counter()  # on how many GPUs each workload has one

    @staticmethod
    def holder_labels(holders: Holders) -> Labels:
        """The labels for a GPU's gauges: those of its one pod, with the container if there is only one."""
        if len({holder[:2] for holder in holders}) != 1:
            return ()
        holder = next(iter(holders))
        return (holder if len(holders) == 1 else holder._replace(container="")).labels()

    def settle(self, address: str, labels: Labels, ledger: Ledger, holders: Holders, now: float) -> None:
        """Book one sample of one GPU."""
        if address not in self._books:
            self._books[address] = Book(labels, Splitter(self._tenants, sidecar=self._sidecar), now)
        book = self._books[address]
        split = book.splitter.split(ledger.usage, holders, now)
        uses: dict[Account, Use] = {}
        allocations: dict[Account, Labels] = {}
        for workload in dict.fromkeys((*holders, *split.uses, *split.shares)):
            account = self._account(book, workload, now)
            for metric, namespace_metric, extra, amount in self._amounts(book, ledger, holders, split, workload, now):
                account.counters.add(metric, extra, amount)
                if namespace_metric and workload.namespace and not self._sidecar:
                    self._namespace(book, workload.namespace, now).counters.add(namespace_metric, extra, amount)
            if workload in split.uses:
                uses[account] = add(uses.get(account), split.uses[workload])
            if workload in holders:
                allocations[account] = holders[workload] if workload in book.workloads else ()
        for account in uses.keys() | allocations.keys():
            account.gauges.replace(
                _gauges(allocations.get(account), uses.get(account), None if split.lumpy else split.elapsed)
            )
        self._book_twins(book, ledger, holders)
        book.holders, book.time, book.looked = holders, now, now if ledger.usage else book.looked

    def _amounts(
        self, book: Book, ledger: Ledger, holders: Holders, split: Split, workload: Workload, now: float
    ) -> Iterator[tuple[Metric, Metric | None, Labels, float]]:
        if workload in holders:
            yield metrics.HELD_TIME, metrics.NAMESPACE_HELD_TIME, (), (now - book.time) / len(holders)
        for cell in ledger.cells(power.ENERGY).values():
            joules = ledger.gains.get(cell, 0.0) * split.shares.get(workload, 0.0)
            # After a gap the GPU's counter catches up, also on the time before this workload came.
            present = now - book.workloads[workload].since if workload in book.workloads else now - book.time
            if joules and cell.total.span > 1.5 * (now - book.time) + 1 and cell.total.span > 1.1 * present:
                joules *= present / cell.total.span
            yield metrics.ENERGY, metrics.NAMESPACE_ENERGY, (), joules
        if split.elapsed is not None and (use := split.uses.get(workload)):
            yield metrics.BUSY_TIME, metrics.NAMESPACE_BUSY_TIME, _GENERAL, use.general
            for task, seconds in use.busy.items():
                yield metrics.BUSY_TIME, None, ((TASK, task),), seconds

    def _book_twins(self, book: Book, ledger: Ledger, holders: Holders) -> None:
        kinds = sum(len(ledger.cells(metric)) for metric in _TWINS)
        for holder in holders:
            if (account := book.workloads.get(holder)) and account.twins != kinds:
                account.twins = kinds
                for metric, twin in _TWINS.items():
                    for labels in ledger.cells(metric):
                        account.counters.add(twin, _per_gpu(labels), 0.0)
        # An error belongs to those who held the GPU when the interval began: it may be what ended them.
        blamed = holders if book.holders.keys() <= holders.keys() else book.holders
        for (twin, labels), gain in _twin_gains(ledger).items():
            for holder in blamed if twin is metrics.ERRORS else holders:
                if account := book.workloads.get(holder):
                    account.counters.add(twin, labels, gain)

    def _account(self, book: Book, workload: Workload, now: float) -> Account:
        if workload not in book.workloads:
            named = len(self._accounts) - (OTHER in self._accounts)
            if workload != OTHER and workload not in self._accounts and named >= MOST_WORKLOADS:
                log.warning("more than %d workloads: the rest are counted as other", MOST_WORKLOADS)
                return self._account(book, OTHER, now)
            book.workloads[workload] = Account(book.labels + workload.labels(), book.time)
            self._accounts[workload] += 1
        account = book.workloads[workload]
        if account.seen < book.looked:  # it has come back
            account.since = book.time
        account.seen = now
        return account

    def _namespace(self, book: Book, name: str, now: float) -> Account:
        if name not in book.namespaces:
            book.namespaces[name] = Account((*book.labels, (NAMESPACE, name)), now)
        account = book.namespaces[name]
        account.seen = now
        return account

    def publish(self, into: Values, now: float) -> None:
        for address, book in list(self._books.items()):
            for workload, account in list(book.workloads.items()):
                if now - account.seen > LINGER_SECONDS:
                    del book.workloads[workload]
                    self._accounts[workload] -= 1
                    if not self._accounts[workload]:
                        del self._accounts[workload]
                    continue
                account.counters.publish(into)
                if account.seen == now:
                    into.update(account.gauges.values)
            for name, account in list(book.namespaces.items()):
                if now - account.seen > NAMESPACE_SECONDS:
                    del book.namespaces[name]
                else:
                    account.counters.publish(into)
            if book.time != now and not book.workloads and not book.namespaces:
                del self._books[address]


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
