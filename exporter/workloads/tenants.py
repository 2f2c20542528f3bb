"""Joins what the kubelet and the API server say into holders by GPU, and names for containers."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from typing import Protocol

from exporter.kubernetes.podresources import Allocation
from exporter.kubernetes.pods import Directory
from exporter.model import Card, Labels, Workload
from exporter.workloads.metrics import CLAIM

Holders = dict[Workload, Labels]  # with the further labels of hw.gpu.allocation


class AllocationSource(Protocol):
    """Whoever says which containers hold which GPUs: the kubelet, or the simulator."""

    up: bool | None

    def ask(self) -> None: ...

    def allocations(self) -> list[Allocation]: ...


class Tenants:
    """Says who holds each GPU, and which pods count as tenants."""

    bills_namespaces = True
    sole_user: Workload | None = None  # to whom every DRM client belongs

    def __init__(
        self, kubelet: AllocationSource | None, directory: Directory | None, ignored: Sequence[str], own: Workload
    ) -> None:
        """`own` is the exporter's pod, and in a sidecar the container that it speaks for."""
        self.kubelet = kubelet
        self.directory = directory
        self.own = own
        self._ignored = re.compile("|".join(map(fnmatch.translate, ignored)) or "(?!)")

    def ask(self) -> None:
        if self.kubelet:
            self.kubelet.ask()

    def is_tenant(self, workload: Workload) -> bool:
        return workload[:2] != self.own[:2] and not self._ignored.match(f"{workload.namespace}/{workload.pod}")

    def holders(self, cards: Sequence[Card], gone: Collection[str]) -> dict[str, Holders]:
        # A card that has gone keeps its holders, unless another has taken its name.
        addresses = {card.name: card.address for card in sorted(cards, key=lambda card: card.address not in gone)}
        holders: dict[str, Holders] = {}
        for workload, device, claim in self.kubelet.allocations() if self.kubelet else ():
            pod = self.directory and self.directory.pod(workload.namespace, workload.pod)
            if self.is_tenant(workload) and not (pod and pod.finished):
                labels = (pod.labels if pod else ()) + (((CLAIM, claim),) if claim else ())
                holders.setdefault(addresses.get(device, device), {}).setdefault(workload, labels)
        return holders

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
        super().__init__(None, None, (), own)
        self.sole_user = own
