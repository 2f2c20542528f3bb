"""Gives names to the owners of DRM clients, and splits a GPU's use between them."""

from collections.abc import Collection
from typing import NamedTuple

from exporter.evidence.tenants import Tenants
from exporter.families.base import Usage
from exporter.model import Workload
from exporter.readings.gpu_readings import GpuReadings

OTHER = Workload()
_NAMING_SECONDS = 60.0  # a container that has no name by then is none of Kubernetes's


class Use(NamedTuple):
    """What one owner or workload has used of one GPU in one sample."""

    busy: dict[str, float]  # seconds by task
    memory: int | None
    host_memory: int | None = None
    busiest: float = 0.0  # the seconds of its busiest class of engine

    @property
    def general(self) -> float:
        return max(self.busiest, *self.busy.values(), 0.0)

    def times(self, part: float) -> "Use":
        """Its use in a part of the sample."""
        return self._replace(busy={task: busy * part for task, busy in self.busy.items()}, busiest=self.busiest * part)


class Split(NamedTuple):
    """Who used what of one GPU in one sample."""

    elapsed: float | None  # the seconds that `uses` covers; None if busy time is unknown
    uses: dict[Workload, Use]
    weights: dict[Workload | None, float]  # each one's busy share, if all are known. None has no name yet
    lumpy: bool = False  # see `Usage.lumpy`
    sees_all: bool = False  # every client, and its busy time
    ratios: dict[str, float] | None = None  # the GPU's own utilization by task, where it stands for the holder's
    unsteady: tuple[Workload, ...] = ()  # the holders that have no client, or of whom one has come or gone


def _sum(first: int | None, second: int | None) -> int | None:
    return second if first is None else first + (second or 0)


def add(first: Use | None, second: Use) -> Use:
    if first is None:
        return second
    busy = {task: first.busy.get(task, 0.0) + second.busy.get(task, 0.0) for task in first.busy | second.busy}
    memory = _sum(first.memory, second.memory)
    # They may have used different classes, so the sum of their busiest would be too much.
    return Use(busy, memory, _sum(first.host_memory, second.host_memory), max(first.busiest, second.busiest))


def _uses(usage: Usage) -> dict[str, Use]:
    return {
        owner: Use(busy, memory, usage.host_memory.get(owner), usage.busiest.get(owner, 0.0))
        for owner, (busy, memory) in usage.owners.items()
    }


def _combine(reports: list[Usage]) -> dict[str, Use]:
    """Several reports in one sample: busy time adds up, and memory is the last one's."""
    uses = _uses(reports[-1]) if reports else {}
    for earlier in reports[:-1]:
        for owner, use in _uses(earlier).items():
            later = uses.get(owner, Use({}, None))
            both = add(use._replace(memory=None, host_memory=None), later)
            uses[owner] = both._replace(busiest=use.busiest + later.busiest)
    return uses


class Splitter:
    """Splits one GPU's use between workloads."""

    def __init__(self, tenants: Tenants) -> None:
        self._tenants = tenants
        self._nameless_since: dict[str, float] = {}
        self._idle_use = Use({}, None)  # with 0 for each kind of memory that this GPU's clients show
        self._weights: dict[Workload | None, float] = {}
        self.names: dict[str, Workload | None] = {}  # of the owners in the last sample

    def split(self, readings: GpuReadings, holders: Collection[Workload], now: float) -> Split:
        reports = readings.usage
        last = reports[-1] if reports else Usage(0.0, False, False, {})
        elapsed = sum(report.elapsed for report in reports)
        # Work that no client shows will come in a lump, so until then the clients must not read 0.
        lumpy = readings.has_unseen_work or any(report.lumpy for report in reports)
        owners = _combine(reports)
        if any(use.memory is not None for use in owners.values()):
            self._idle_use = self._idle_use._replace(memory=0)
        if last.host_memory:
            self._idle_use = self._idle_use._replace(host_memory=0)
        active = {owner for owner, use in owners.items() if use.memory or use.host_memory or use.general}
        names = self.names = self._name(active, owners, holders, now)
        uses: dict[Workload, Use] = {}
        weights: dict[Workload | None, float] = {}
        for owner, name in names.items():
            uses[name or OTHER] = add(uses.get(name or OTHER), owners[owner])
            weights[name] = weights.get(name, 0.0) + (owners[owner].general / elapsed if elapsed else 0.0)
        if reports and not elapsed:  # a new worker's first look tells who is there, but not how busy
            weights = {name: self._weights.get(name, 0.0) for name in weights}
        self._weights = weights if reports else self._weights
        sees_all = last.timed and last.complete
        known = last.timed and (last.complete or (bool(holders) and all(holder in uses for holder in holders)))
        # A holder with no client is idle, unless it could be a container without a name, or a process that has ended.
        for holder in holders if sees_all and not last.may_have_had_clients else ():
            if not holder.pod or (None not in weights and (len(holders) == 1 or self._tenants.names_containers)):
                uses.setdefault(holder, self._idle_use)
        weights = {**dict.fromkeys(holders, 0.0), **weights} if known and not lumpy else {}
        steady = {name for owner, name in names.items() if owner not in last.changed_owners}
        unsteady = tuple(holder for holder in holders if holder not in steady)
        return Split(elapsed if last.timed else None, uses, weights, lumpy, sees_all, None, unsteady)

    def _name(
        self, active: set[str], owners: Collection[str], holders: Collection[Workload], now: float
    ) -> dict[str, Workload | None]:
        """None is a container that has no name yet. Those that neither hold nor use the GPU are left out."""
        if self._tenants.sole_user:
            return dict.fromkeys(owners, self._tenants.sole_user)
        directory = self._tenants.directory
        knows_holders = self._tenants.knows_containers(holders)
        names: dict[str, Workload | None] = {}
        before = self._nameless_since
        self._nameless_since = {}
        for owner in owners:
            name = self._tenants.named(owner)
            if name is None:
                is_absent = not directory or directory.look_for(owner)
                if knows_holders:
                    self._nameless_since[owner] = before.get(owner, now)
                    name = OTHER if is_absent and now - self._nameless_since[owner] > _NAMING_SECONDS else None
            elif name.pod and name not in holders and not self._tenants.is_tenant(name):
                name = OTHER
            if owner in active or name in holders:
                names[owner] = name
        nameless = [owner for owner, name in names.items() if name is None]
        unseen = [holder for holder in holders if holder.pod and holder not in names.values()]
        if not knows_holders and len(holders) == len(nameless) == len(unseen) == 1:
            names[nameless[0]] = unseen[0]
        return names
