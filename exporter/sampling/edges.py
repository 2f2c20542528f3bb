"""Opens the driver and the kernel's files, real or simulated."""

from exporter.families.base import Node
from exporter.kernel import privileges
from exporter.kernel.processes import Processes
from exporter.kernel.sysfs import Sysfs
from exporter.levelzero import api
from exporter.levelzero.api import LevelZero, LevelZeroError
from exporter.model import Status
from exporter.sampling.protocol import Options


def open_node(options: Options) -> Node:
    """Calls zesInit, which blocks on a card that hangs and works only once in a process."""
    node = _simulated(options) if options.simulation else _real(options)
    node.interval, node.polled, node.sidecar = options.interval, options.polled, options.sidecar
    node.all_processes = options.all_processes
    node.uses_driver = options.uses_driver
    if node.uses_driver and not node.problem:
        node.problem = _discover(node)
    return node


def _real(options: Options) -> Node:
    library, problem = None, None
    try:
        library = api.load(options.loader) if options.uses_driver else None
    except OSError as error:
        problem = Status("unsupported", "", f"the Level Zero loader can't be loaded: {error}", "loader")
    sysfs = Sysfs(options.sysfs)
    node = Node(LevelZero(library), sysfs, Processes(options.procfs, sysfs.address_of), privileges.current())
    node.problem = problem
    return node


def _simulated(options: Options) -> Node:
    from exporter.simulator.driver import Driver
    from exporter.simulator.kernel import SimulatedProcesses, SimulatedSysfs
    from exporter.simulator.world import World

    world = World(options.simulation or {})
    return Node(LevelZero(Driver(world)), SimulatedSysfs(world), SimulatedProcesses(world), privileges.EVERYTHING)


def _discover(node: Node) -> Status | None:
    ze = node.ze
    if not ze.has("zesInit"):
        return Status("unsupported", "", "the Level Zero loader is too old: it has no zesInit", "loader")
    try:
        ze.call("zesInit", 0)
        devices = [device for driver in ze.items("zesDriverGet") for device in ze.items("zesDeviceGet", driver)]
    except LevelZeroError as error:
        return _why_none(node, f"Level Zero found no Intel driver, or no GPU that it may open ({error})")
    for device in devices:
        try:
            node.handles[api.pci_address(ze.get("zesDevicePciGetProperties", device).address)] = device
        except LevelZeroError:  # it is then reported like any GPU that only sysfs shows
            continue
    return None if node.handles else _why_none(node, "Level Zero lists no GPU")


def _why_none(node: Node, cause: str) -> Status:
    """A driver that is installed and has dropped every card looks like none at all."""
    dropped = (node.why_dropped(card) for card in node.sysfs.cards() if not card.parent)
    return next((why.status for why in dropped if why), Status("unsupported", "", cause, "driver"))
