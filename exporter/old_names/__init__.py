"""
Keeps released import paths and names working after they have changed. Nothing in this project uses them.

To move a module or rename something public, add one line to a table here.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# An old path gives the new module itself.
MODULES = {
    "exporter.health.reporter": "exporter.outputs.node_health",
    "exporter.kubernetes_api": "exporter.kubernetes.api",
    "exporter.late": "exporter.lazy_import",
    "exporter.outputs.basicauth": "exporter.outputs.web.basicauth",
    "exporter.outputs.connections": "exporter.outputs.web.connections",
    "exporter.outputs.listener": "exporter.outputs.web.listener",
    "exporter.outputs.page": "exporter.outputs.web.page",
    "exporter.outputs.routes": "exporter.outputs.web.routes",
    "exporter.outputs.tls": "exporter.outputs.web.tls",
    "exporter.outputs.webconfig": "exporter.outputs.web.webconfig",
    "exporter.sampling.backoff": "exporter.backoff",
    "exporter.sampling.edges": "exporter.worker.node",
    "exporter.sampling.ledger": "exporter.state.ledger",
    "exporter.sampling.protocol": "exporter.worker.protocol",
    "exporter.sampling.reading": "exporter.worker.reading",
    "exporter.sampling.sweep": "exporter.worker.sweep",
    "exporter.sampling.totals": "exporter.state.totals",
    "exporter.sampling.worker": "exporter.worker.worker",
    "exporter.series": "exporter.state.series",
    "exporter.simulator.models": "exporter.config.simulated_models",
    "exporter.simulator.scenario": "exporter.config.scenario",
    "exporter.workloads.kubelet": "exporter.kubernetes.kubelet",
    "exporter.workloads.podresources": "exporter.kubernetes.podresources",
    "exporter.workloads.pods": "exporter.kubernetes.pods",
    "exporter.workloads.unary": "exporter.kubernetes.grpc_client",
    "exporter.workloads.watch": "exporter.kubernetes.watch",
}

# Old names in today's modules. Each leads to a name beside it, or to one in another module.
NAMES = {
    "exporter.backoff:Quarantine": "exporter.sampling.quarantine:Quarantine",
    "exporter.families.base:each": "try_all",
    "exporter.families.base:Node.sidecar": "sees_one_pod",
    "exporter.families.bursts:Source": "StreamSource",
    "exporter.families.throttle:Tile": "ThrottledTile",
    "exporter.geopm.board:Board.open": "exporter.app:open_board",
    "exporter.geopm.invocation:Patience": "exporter.config.driver_timeout:DriverTimeout",
    "exporter.kubernetes.watch:PodWatch": "exporter.old_names.adapters:PodWatch",
    "exporter.levelzero.streams:Tile": "CoreTile",
    "exporter.model:Gpu": "GpuView",
    "exporter.outputs.node_health:CONDITION": "exporter.health.conditions:CONDITION",
    "exporter.outputs.node_health:Condition": "exporter.health.conditions:Condition",
    "exporter.outputs.node_health:condition_of": "exporter.health.conditions:condition_of",
    "exporter.outputs.node_health:Reporter": "exporter.old_names.adapters:Reporter",
    "exporter.outputs.web.routes:PROBES": "exporter.outputs.web.messages:PROBES",
    "exporter.outputs.web.tls:serve_with": "exporter.old_names.adapters:serve_with",
    "exporter.sampling.process:WorkerProcess.autopsy": "exit_report",
    "exporter.sampling.quarantine:Quarantine.accuse": "record_crash",
    "exporter.sampling.sampler:Sampler": "exporter.old_names.adapters:Sampler",
    "exporter.sampling.sampler:worker_options": "exporter.app:worker_options",
    "exporter.simulator.gpu:FAULTS": "exporter.config.simulated_models:FAULTS",
    "exporter.simulator.gpu:Gpu": "SimulatedGpu",
    "exporter.simulator.gpu:Tile": "SimulatedTile",
    "exporter.simulator.pods:TASK_CLASSES": "exporter.config.simulated_models:TASK_CLASSES",
    "exporter.top.frame:Gpu": "GpuRows",
    "exporter.worker.node:open_node": "exporter.app:open_node",
    "exporter.worker.reading:Entry": "FamilyOnGpu",
    "exporter.worker.sweep:Turnstile": "StealableLock",
    "exporter.workloads.attribution:Book": "GpuAccounts",
    "exporter.workloads.metrics:POD_LABEL": "exporter.model:POD_LABEL",
    "exporter.workloads.tenants:open_tenants": "exporter.old_names.adapters:open_tenants",
}


def _find(owner: object, new: str) -> Any:
    module, _, name = new.rpartition(":")
    return getattr(importlib.import_module(module) if module else owner, name)


class _Member:
    """An old name in a class."""

    def __init__(self, new: str) -> None:
        self._new = new

    def __get__(self, instance: object, owner: type) -> Any:
        return _find(owner if instance is None else instance, self._new)

    def __set__(self, instance: object, value: object) -> None:
        setattr(instance, self._new, value)


class _LoaderWithOldNames(SourceFileLoader):
    """Loads one of today's modules, and then gives it its old names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)

        def find_old(name: str) -> Any:
            if (new := NAMES.get(f"{self.name}:{name}")) is None:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return _find(module, new)

        vars(module)["__getattr__"] = find_old
        for old, new in NAMES.items():
            where, _, name = old.partition(":")
            class_name, _, member = name.partition(".")
            if where == self.name and member:
                setattr(vars(module)[class_name], member, _Member(new))


class _MovedLoader(SourceFileLoader):
    """Puts the new module in the place of an old one."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = importlib.import_module(MODULES[self.name])


class _Finder:
    """Takes part in the import of the modules that the tables name."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in MODULES:
            return ModuleSpec(name, _MovedLoader(name, ""))
        if not any(old.startswith(f"{name}:") for old in NAMES):
            return None
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _LoaderWithOldNames(name, spec.origin)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
