"""Joins what the kubelet and the API server say into holders by GPU, and names for containers."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Protocol

from exporter.config.settings import Settings
from exporter.kubernetes_api import KubernetesApi
from exporter.model import Card, Labels, Workload
from exporter.workloads.kubelet import Kubelet
from exporter.workloads.metrics import CLAIM
from exporter.workloads.podresources import Allocation
from exporter.workloads.pods import Directory
from exporter.workloads.watch import PodWatch

if TYPE_CHECKING:
    from exporter.simulator.world import World

Holders = dict[Workload, Labels]  # with the further labels of hw.gpu.allocation


class AllocationSource(Protocol):
    up: bool | None

    def ask(self) -> None: ...

    def allocations(self) -> list[Allocation]: ...


class Tenants:
    def __init__(
        self, kubelet: AllocationSource | None, directory: Directory | None, ignored: Sequence[str], own: Workload
    ) -> None:
        """`own` is the exporter's pod, and in a sidecar the container that it speaks for."""
        self.kubelet, self.directory, self.own = kubelet, directory, own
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
        if isinstance(self.directory, PodWatch):
            self.directory.close()


def open_tenants(settings: Settings, world: "World | None") -> Tenants:
    own = Workload(settings.pod_namespace, settings.pod_name, settings.sidecar_container)
    if settings.sidecar:
        return Tenants(None, None, (), own)
    kubelet: AllocationSource | None = None
    directory: Directory | None = None
    if world and not settings.kubelet_socket:
        from exporter.simulator.cluster import SimulatedCluster

        kubelet = directory = SimulatedCluster(world, settings.kubernetes_pod_labels)
    else:
        if settings.kubelet_socket != "":
            kubelet = Kubelet(settings.kubelet_socket, settings.interval)
        if settings.kubernetes_watch_pods:
            directory = PodWatch(KubernetesApi(), settings.node_name, settings.kubernetes_pod_labels)
    return Tenants(kubelet, directory, settings.kubernetes_ignore_pods, own)
