"""The simulator in the place of the real node (see `app.Backend`)."""

import time
from collections.abc import Sequence
from typing import Any

from exporter.families.base import Node
from exporter.kernel import kmsg, perf_events
from exporter.kernel.machine import Machine
from exporter.kernel.sysfs import Sysfs
from exporter.simulator.cluster import SimulatedCluster
from exporter.simulator.kernel import SimulatedSysfs
from exporter.simulator.kernel_log import SimulatedLog
from exporter.simulator.worker import simulated_node
from exporter.simulator.world import World
from exporter.worker.protocol import Options


class SimulatedBackend:
    """A made-up driver, kernel, kubelet and API server."""

    def __init__(self, scenario: dict[str, Any], machine: Machine) -> None:
        """`machine` is the real one, whose boot is the simulated node's too unless the scenario names another."""
        world = World({"epoch": time.monotonic(), **scenario})
        self._machine = machine._replace(boot=world.spec.get("boot") or machine.boot)
        self._world = world
        self.sysfs: Sysfs = SimulatedSysfs(world)
        self.worker_module = "exporter.simulator.worker"
        self.simulation: dict[str, Any] | None = world.spec

    def node(self, options: Options) -> Node:
        return simulated_node(options)

    def sees_every_process(self) -> bool:
        return True

    def perf_events_are_safe(self) -> bool:
        release = self._world.spec.get("kernel")
        return not release or perf_events.release_is_safe(release)

    def made_up_pods(self, labels: Sequence[str]) -> tuple[SimulatedCluster, SimulatedCluster]:
        cluster = SimulatedCluster(self._world, labels)
        return cluster, cluster

    def machine(self) -> Machine:
        return self._machine

    def kernel_log(self, path: str) -> kmsg.Log:
        """Never the machine's own."""
        return SimulatedLog(self._world) if path == kmsg.STANDARD_PATH else kmsg.LogFile(path, self._machine.boot)

    def owner_since(self, pid: int, seconds: float) -> str | None:
        now = self._world.now()
        return next((pod.owner_key for gpu in self._world.gpus for pod in gpu.pods(now) if pod.number == pid), None)
