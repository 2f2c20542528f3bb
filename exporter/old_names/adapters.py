"""Released constructors that did more than today's: they chose their own parts, and started their own threads."""

import logging
import ssl
from collections.abc import Callable, Sequence

from exporter import app
from exporter.config.settings import Settings
from exporter.config.values import words
from exporter.health.changes import VerdictChanges
from exporter.health.conditions import is_known
from exporter.kubernetes.api import KubernetesApi
from exporter.kubernetes.pods import Directory
from exporter.kubernetes.watch import PodWatcher
from exporter.model import Health, Snapshot, Workload
from exporter.outputs.node_health import NodeHealth
from exporter.outputs.web.tls import read_terms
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
    """A reporter of node health that starts at once, and finds the changes of verdict by itself."""

    def __init__(self, api: KubernetesApi, node: str, directory: Directory | None) -> None:
        super().__init__(api, node, directory)
        self._changes: dict[str, VerdictChanges] = {}
        self._holders: dict[str, tuple[Workload, ...]] = {}
        self.start()

    def observe(self, snapshot: Snapshot) -> None:
        for gpu in snapshot.gpus:
            seen = gpu._replace(state=Health(gpu.state) if is_known(gpu, snapshot) else Health.UNKNOWN)
            if event := self._changes.setdefault(gpu.address, VerdictChanges()).follow(seen, snapshot.time):
                before = self._holders.get(gpu.address, ()) if gpu.faults else ()
                self.tell(event._replace(holders=gpu.holders or before))
            self._holders[gpu.address] = gpu.holders
        super().observe(snapshot)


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


def serve_with(tls: dict[str, str], locate: Callable[[str], str]) -> tuple[ssl.SSLContext, bool, str]:
    names = frozenset(words(tls.get("client_allowed_sans", "")))
    terms = read_terms(tls, names, locate, logging.getLogger(__name__).warning)
    return terms.context(), terms.needs_certificate, terms.public_part
