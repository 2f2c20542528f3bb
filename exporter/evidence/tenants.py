"""Joins what the kubelet, the API server, Slurm and the host say into holders by GPU, and names for workloads."""

import fnmatch
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from exporter.evidence.holds import Hold, Holders
from exporter.evidence.slurm_holders import JobSource, SlurmHolders
from exporter.kernel import cgroup
from exporter.kernel.guests import Guests
from exporter.kubernetes.podresources import IOMMU_GROUP, Allocation
from exporter.kubernetes.pods import Directory
from exporter.model import CLAIM, POD_LABEL, TEAM, Card, Labels, Workload

_UNNAMED_VM = Workload(vm="unnamed")
_MONITOR = re.compile(r"(^|-)(xpumd|xpu-manager|sysman-exporter)-")  # in the names of the pods of their charts
_GENERATED = re.compile(r"(.+-|.{58})[bcdfghjklmnpqrstvwxz2456789]{5}")  # as the API server names a DaemonSet's pods


class AllocationSource(Protocol):
    """Whoever says which containers hold which GPUs: the kubelet, or the simulator."""

    up: bool | None

    @property
    def asked(self) -> bool: ...

    def ask(self) -> None: ...

    def allocations(self) -> list[Allocation]: ...


class ContainerNames(Protocol):
    """Whoever knows the names of the pods' containers: the pod watch, the kubelet's links, or the simulator."""

    up: bool | None

    def container(self, container_id: str) -> Workload | None: ...

    def has_container(self, name: Workload) -> bool: ...


def _monitors(allocations: Sequence[Allocation], cards: Sequence[Card], gone: Collection[str]) -> set[Workload]:
    """The kubelet does not tell an admin claim from a tenant's. A name alone would be too easy a way out of a bill."""
    claimed: dict[Workload, set[str]] = {}
    for workload, device, claim, _ in allocations:
        if claim and _MONITOR.search(workload.pod):
            claimed.setdefault(workload, set()).add(device)
    if not claimed:
        return set()
    offered = {card.address for card in cards if card.render and not (card.parent or card.integrated)} - set(gone)
    return {workload for workload, devices in claimed.items() if devices >= offered}


def _family(workload: Workload) -> tuple[str, str]:
    """What the pods of one DaemonSet have in common. Two of the exporter's are on a node during an upgrade."""
    generated = _GENERATED.fullmatch(workload.pod)
    return workload.namespace, f"{generated[1]}*" if generated else workload.pod


class Tenants:
    """Says who holds each GPU, and which pods count as tenants."""

    bills_namespaces = True
    sole_user: Workload | None = None  # to whom every DRM client belongs

    def __init__(
        self,
        kubelet: AllocationSource | None,
        directory: Directory | None,
        ignored: Sequence[str],
        own: Workload,
        team_label: str,
        slurm: JobSource | None = None,
        guests: Guests | None = None,
        links: ContainerNames | None = None,
    ) -> None:
        """
        `own` is the exporter's pod, and in a sidecar the container that it speaks for.

        `team_label` is the pod label that names a pod's team. The directory has to copy it.
        """
        self._team_label = team_label
        self.kubelet = kubelet
        self.directory = directory
        self._names: list[ContainerNames] = [source for source in (links, directory) if source]
        self.slurm = SlurmHolders(slurm)
        self._guests = guests
        self._own_family = _family(own)
        self._ignored = re.compile("|".join(map(fnmatch.translate, ignored)) or "(?!)")

    def ask(self) -> None:
        if self.kubelet:
            self.kubelet.ask()

    @property
    def knows_holders(self) -> bool:
        """Whether the kubelet has answered the last time, or there is none to ask."""
        kubelet = self.kubelet
        return kubelet is None or (not kubelet.asked if kubelet.up is None else kubelet.up)

    def is_tenant(self, workload: Workload) -> bool:
        is_ours = _family(workload) == self._own_family
        return not (is_ours or self._ignored.match(f"{workload.namespace}/{workload.pod}"))

    def named(self, owner: str) -> Workload | None:
        """Of an owner of processes (see `cgroup`). None for a container whose name is not known."""
        if (workload := cgroup.workload(owner)) is not None:
            return self.slurm.by_number(workload)
        found = (source.container(each) for each in cgroup.container_ids(owner) for source in self._names)
        return next(filter(None, found), None)

    @property
    def names_containers(self) -> bool:
        return any(source.up is not False for source in self._names)

    def knows_containers(self, holders: Collection[Workload]) -> bool:
        """If not, a container without a name may be one of those holders."""
        working = [source for source in self._names if source.up is not False]
        pods = [holder for holder in holders if holder.pod]
        return bool(working) and all(any(source.has_container(each) for source in working) for each in pods)

    def holders(self, cards: Sequence[Card], gone: Collection[str]) -> dict[str, Holders]:
        """By address, those that a GPU was given to."""
        # A card that has gone keeps its holders, unless another has taken its name.
        in_order = sorted(cards, key=lambda card: card.address not in gone)
        addresses = {name: card.address for card in in_order for name in (card.name, card.render)}
        for_guests = [card for card in cards if card.is_kept_for_guests]
        if self._guests:
            addresses |= {IOMMU_GROUP + self._guests.iommu_group(card): card.address for card in for_guests}
        holders: dict[str, Holders] = {}
        for device, workload, hold in (*self._pods(cards, gone), *self.slurm.given()):
            holders.setdefault(addresses.get(device, device), {}).setdefault(workload, hold)
        unheld = [card for card in for_guests if card.address not in holders]
        for address, owner in self._guests.owners(unheld).items() if self._guests else ():
            guest = self.named(owner)
            holders[address] = {guest if guest and any(guest) else _UNNAMED_VM: Hold()}
        return holders

    def _pods(self, cards: Sequence[Card], gone: Collection[str]) -> Iterator[tuple[str, Workload, Hold]]:
        allocations = self.kubelet.allocations() if self.kubelet else []
        monitors = _monitors(allocations, cards, gone)
        for workload, device, claim, slots in allocations:
            if not self.is_tenant(workload) or workload in monitors:
                continue
            pod = self.directory and self.directory.pod(workload.namespace, workload.pod)
            if self.directory and not pod:
                self.directory.look_for(workload[:2])
            if not (pod and pod.finished):
                labels = self._with_team(pod.labels if pod else ()) + (((CLAIM, claim),) if claim else ())
                yield device, workload, Hold(labels, slots)

    def _with_team(self, labels: Labels) -> Labels:
        team = self._team_label and dict(labels).get(POD_LABEL + self._team_label)
        return (*labels, (TEAM, team)) if team else labels

    def sources(self) -> dict[str, bool | None]:
        return {
            "kubelet": self.kubelet.up if self.kubelet else None,
            "apiserver": self.directory.up if self.directory else None,
            "slurm": self.slurm.source.up if self.slurm.source else None,
        }

    def close(self) -> None:
        if self.directory:
            self.directory.close()


class SidecarTenants(Tenants):
    """In a sidecar, all use is one pod's. It knows nothing of the others in its namespace, so it bills none."""

    bills_namespaces = False

    def __init__(self, own: Workload) -> None:
        super().__init__(None, None, (), own, "")
        self.sole_user = own
