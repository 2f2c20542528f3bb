"""Opens the driver and the kernel's files."""

import resource

from exporter.families.base import Node
from exporter.kernel import perf_events, privileges
from exporter.kernel.processes import Processes
from exporter.kernel.sysfs import Sysfs
from exporter.levelzero import api
from exporter.levelzero.api import LevelZero, LevelZeroError
from exporter.model import Need, Source, State, Status
from exporter.worker.protocol import Options


def real_node(options: Options) -> Node:
    # Eight cards hold over 500 descriptors, and the driver silently drops the engines that it can't open.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    library = None
    problem = None
    try:
        library = api.load(options.loader) if options.uses_driver else None
    except OSError as error:
        problem = Status(State.UNSUPPORTED, Source.NONE, f"the Level Zero loader can't be loaded: {error}", Need.LOADER)
    sysfs = Sysfs(options.sysfs)
    node = Node(LevelZero(library), sysfs, Processes(options.procfs, sysfs.address_of), privileges.current())
    node.problem = problem
    node.perf_events_are_blocked = options.uses_driver and not options.perf_events and perf_events.block()
    return configured(node, options)


def configured(node: Node, options: Options) -> Node:
    node.interval = options.interval
    node.polled = options.polled
    node.sees_one_pod = options.mode.sees_one_pod
    node.all_processes = options.all_processes
    node.uses_driver = options.uses_driver
    node.may_open_perf_events = options.perf_events
    return node


def start_driver(node: Node) -> None:
    """Calls zesInit, which blocks on a card that hangs and works only once in a process."""
    if node.uses_driver and not node.problem:
        node.problem = _discover(node)


def _discover(node: Node) -> Status | None:
    ze = node.ze
    if not ze.has("zesInit"):
        return Status(
            State.UNSUPPORTED, Source.NONE, "the Level Zero loader is too old: it has no zesInit", Need.LOADER
        )
    try:
        ze.call("zesInit", 0)
        devices = [device for driver in ze.items("zesDriverGet") for device in ze.items("zesDeviceGet", driver)]
    except LevelZeroError as error:
        return _why_none(node, f"Level Zero found no Intel driver, or no GPU that it may open ({error})")
    handles = {}
    for device in devices:
        try:
            handles[api.pci_address(ze.get("zesDevicePciGetProperties", device).address)] = device
        except LevelZeroError:  # it is then reported like any GPU that only sysfs shows
            continue
    node.handles = handles
    return None if handles else _why_none(node, "Level Zero lists no GPU")


def _why_none(node: Node, cause: str) -> Status:
    """A driver that is installed and has dropped every card looks like none at all."""
    dropped = (
        node.why_dropped(card) for card in node.sysfs.cards() if not card.parent and card.address not in node.hidden
    )
    need = Need.NOTHING if node.hidden else Need.DRIVER
    return next((why.status for why in dropped if why), Status(State.UNSUPPORTED, Source.NONE, cause, need))
