"""Runs a worker on a simulated node."""

from exporter.families.base import Node
from exporter.kernel import privileges
from exporter.levelzero.api import LevelZero
from exporter.simulator import driver
from exporter.simulator.kernel import SimulatedProcesses, SimulatedSysfs
from exporter.simulator.world import World
from exporter.worker.node import configured
from exporter.worker.protocol import Options
from exporter.worker.worker import main


def simulated_node(options: Options) -> Node:
    world = World(options.simulation or {})
    ze = LevelZero(driver.Driver(world))
    processes = SimulatedProcesses(world, are_visible=options.all_processes or options.sidecar)
    node = Node(ze, SimulatedSysfs(world), processes, privileges.EVERYTHING)
    node.perf_events_are_blocked = not options.perf_events
    return configured(node, options)


if __name__ == "__main__":
    main(simulated_node)
