"""Gives names to the owners of DRM clients, and splits a GPU's energy between them."""

from collections.abc import Collection
from typing import NamedTuple

from exporter.families.base import Usage
from exporter.kernel import cgroup
from exporter.model import Workload
from exporter.workloads.tenants import Tenants

OTHER = Workload()
_NAMING_SECONDS = 60.0  # a container that the pod watch has not named by then is none of Kubernetes's


class Use(NamedTuple):
    busy: dict[str, float]  # seconds by task
    memory: int | None


class Split(NamedTuple):
    """One GPU in one sample."""

    elapsed: float | None  # the seconds that `uses` covers; None if busy time is unknown
    uses: dict[Workload, Use]
    shares: dict[Workload, float]  # of the energy; they sum to 1 if the GPU is held


def add(first: Use | None, second: Use) -> Use:
    if first is None:
        return second
    busy = {task: first.busy.get(task, 0.0) + second.busy.get(task, 0.0) for task in first.busy | second.busy}
    return Use(busy, second.memory if first.memory is None else first.memory + (second.memory or 0))


def _combine(reports: list[Usage]) -> Usage:
    """Several reports in one sample: busy time adds up, and memory is the last one's."""
    elapsed, complete, timed, owners = reports[-1]
    for earlier in reports[:-1]:
        elapsed += earlier[0]
        owners = dict(owners)
        for owner, (busy, _) in earlier[3].items():
            owners[owner] = add(Use(busy, None), Use(*owners.get(owner, ({}, None))))
    return elapsed, complete, timed, owners


class Splitter:
    """For one GPU."""

    def __init__(self, tenants: Tenants, *, sidecar: bool) -> None:
        self._tenants, self._sidecar = tenants, sidecar
        self._nameless_since: dict[str, float] = {}
        self._has_memory = False
        self._weights: dict[Workload | None, float] = {}

    def split(self, reports: list[Usage], holders: Collection[Workload], now: float) -> Split:
        elapsed, complete, timed, owners = _combine(reports) if reports else (0.0, False, False, {})
        self._has_memory |= any(memory is not None for _, memory in owners.values())
        active = {owner for owner, (busy, memory) in owners.items() if memory or any(busy.values())}
        names = self._name(active, owners, holders, now)
        uses: dict[Workload, Use] = {}
        weights: dict[Workload | None, float] = {}
        for owner, name in names.items():
            use = Use(*owners[owner])
            uses[name or OTHER] = add(uses.get(name or OTHER), use)
            weights[name] = weights.get(name, 0.0) + max(use.busy.values(), default=0.0)
        if reports and not elapsed:  # a new worker's first look tells who is there, but not how busy
            weights = {name: self._weights.get(name, 0.0) for name in weights}
        self._weights = weights if reports else self._weights
        known = timed and (complete or (bool(holders) and all(holder in uses for holder in holders)))
        # A holder with no client is idle, unless a container without a name could be it.
        if timed and complete and None not in weights and (len(holders) == 1 or self._tenants.directory):
            for holder in holders:
                uses.setdefault(holder, Use({}, 0 if self._has_memory else None))
        return Split(elapsed if timed else None, uses, _shares(weights if known else {}, holders))

    def _name(
        self, active: set[str], owners: Collection[str], holders: Collection[Workload], now: float
    ) -> dict[str, Workload | None]:
        """None is a container that has no name yet. Those that neither hold nor use the GPU are left out."""
        if self._sidecar:
            return dict.fromkeys(owners, self._tenants.own)
        directory = self._tenants.directory
        watched = bool(directory and directory.up is not False)
        names: dict[str, Workload | None] = {}
        before, self._nameless_since = self._nameless_since, {}
        for owner in owners:
            name: Workload | None = OTHER
            if owner.startswith(cgroup.JOB):
                name = Workload(job=owner.removeprefix(cgroup.JOB))
            elif owner.startswith(cgroup.CONTAINER):
                name = directory.container(owner.removeprefix(cgroup.CONTAINER)) if directory else None
                if name is None and watched:
                    self._nameless_since[owner] = before.get(owner, now)
                    name = OTHER if now - self._nameless_since[owner] > _NAMING_SECONDS else None
                elif name and name not in holders and not self._tenants.is_tenant(name):
                    name = OTHER
            if owner in active or name in holders or (name and name.job):
                names[owner] = name
        nameless = [owner for owner, name in names.items() if name is None]
        if not watched and len(holders) == len(nameless) == 1 and not any(name in holders for name in names.values()):
            (names[nameless[0]],) = holders
        return names


def _shares(weights: dict[Workload | None, float], holders: Collection[Workload]) -> dict[Workload, float]:
    total = sum(weights.values())
    shares = {name: weight / total for name, weight in weights.items() if name is not None} if total else {}
    unclaimed = weights.get(None, 0.0) / total if total else float(bool(holders))
    heirs = holders or ([OTHER] if unclaimed else [])
    for heir in heirs:
        shares[heir] = shares.get(heir, 0.0) + unclaimed / len(heirs)
    return shares
