"""Joins what the kubelet and the API server say into holders by GPU, and names for containers."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from exporter.kubernetes.podresources import Allocation
from exporter.kubernetes.pods import Directory
from exporter.model import CLAIM, POD_LABEL, TEAM, Card, Labels, Workload

_MONITOR = re.compile(r"(^|-)(xpumd|xpu-manager|sysman-exporter)-")  # in the names of the pods of their charts
_GENERATED = re.compile(r"(.+-|.{58})[bcdfghjklmnpqrstvwxz2456789]{5}")  # as the API server names a DaemonSet's pods


class Hold(NamedTuple):
    """One container's hold on one GPU."""

    labels: Labels = ()  # the further ones of hw.gpu.allocation
    slots: int = 1


Holders = dict[Workload, Hold]


class AllocationSource(Protocol):
    """Whoever says which containers hold which GPUs: the kubelet, or the simulator."""

    up: bool | None

    @property
    def asked(self) -> bool: ...

    def ask(self) -> None: ...

    def allocations(self) -> list[Allocation]: ...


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


def holder_labels(holders: Holders) -> Labels:
    """The labels for a GPU's gauges: those of its one pod, with the container if there is only one."""
    if len({holder[:2] for holder in holders}) != 1:
        return ()
    holder = next(iter(holders))
    return (holder if len(holders) == 1 else holder._replace(container="")).labels()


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
    ) -> None:
        """
        `own` is the exporter's pod, and in a sidecar the container that it speaks for.

        `team_label` is the pod label that names a pod's team. The directory has to copy it.
        """
        self._team_label = team_label
        self.kubelet = kubelet
        self.directory = directory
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

    def holders(self, cards: Sequence[Card], gone: Collection[str]) -> dict[str, Holders]:
        # A card that has gone keeps its holders, unless another has taken its name.
        addresses = {card.name: card.address for card in sorted(cards, key=lambda card: card.address not in gone)}
        holders: dict[str, Holders] = {}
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
                holders.setdefault(addresses.get(device, device), {}).setdefault(workload, Hold(labels, slots))
        return holders

    def _with_team(self, labels: Labels) -> Labels:
        team = self._team_label and dict(labels).get(POD_LABEL + self._team_label)
        return (*labels, (TEAM, team)) if team else labels

    def sources(self) -> dict[str, bool | None]:
        return {
            "kubelet": self.kubelet.up if self.kubelet else None,
            "apiserver": self.directory.up if self.directory else None,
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
