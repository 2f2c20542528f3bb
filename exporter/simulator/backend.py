"""The simulator in the place of the real node (see `app.Backend`)."""

from collections.abc import Sequence
from typing import Any

from exporter.families.base import Node
from exporter.kernel.sysfs import Sysfs
from exporter.simulator.cluster import SimulatedCluster
from exporter.simulator.kernel import SimulatedSysfs
from exporter.simulator.worker import simulated_node
from exporter.simulator.world import World
from exporter.worker.protocol import Options


class SimulatedBackend:
    """A made-up driver, kernel, kubelet and API server."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.sysfs: Sysfs = SimulatedSysfs(world)
        self.worker_module = "exporter.simulator.worker"
        self.simulation: dict[str, Any] | None = world.spec

    def node(self, options: Options) -> Node:
        return simulated_node(options)

    def sees_every_process(self) -> bool:
        return True

    def made_up_pods(self, labels: Sequence[str]) -> tuple[SimulatedCluster, SimulatedCluster]:
        cluster = SimulatedCluster(self._world, labels)
        return cluster, cluster
