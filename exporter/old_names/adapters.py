"""Released constructors that did more than today's: they chose their own parts, and started their own threads."""

from collections.abc import Sequence

from exporter import app
from exporter.config.settings import Settings
from exporter.kubernetes.api import KubernetesApi
from exporter.kubernetes.pods import Directory
from exporter.kubernetes.watch import PodWatcher
from exporter.outputs.node_health import NodeHealth
from exporter.sampling.sampler import NodeSampler
from exporter.simulator.backend import SimulatedBackend
from exporter.simulator.world import World
from exporter.workloads.tenants import Tenants


class PodWatch(PodWatcher):
    """A pod watcher that starts at once."""

    def __init__(self, api: KubernetesApi, node: str, wanted_labels: Sequence[str]) -> None:
        super().__init__(api, node, wanted_labels)
        self.start()


class Reporter(NodeHealth):
    """A reporter of node health that starts at once."""

    def __init__(self, api: KubernetesApi, node: str, directory: Directory | None) -> None:
        super().__init__(api, node, directory)
        self.start()


class Sampler(NodeSampler):
    """A sampler that takes its parts from the settings, and starts them."""

    def __init__(self, settings: Settings) -> None:
        parts = app.Parts(settings)
        super().__init__(settings, parts.options, parts.backend.sysfs, parts.tenants)
        for service in parts.services:
            service.start()


def open_tenants(settings: Settings, world: World | None) -> Tenants:
    parts = app.Parts(settings, SimulatedBackend(world) if world else app.RealBackend(settings))
    for service in parts.services:
        service.start()
    return parts.tenants
