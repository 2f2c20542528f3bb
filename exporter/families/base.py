"""What a family is made of, and what its reader is given."""

import errno
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from exporter.kernel.privileges import Privileges
from exporter.kernel.processes import Processes
from exporter.kernel.sysfs import Sysfs
from exporter.levelzero.api import LevelZero, LevelZeroError, pci_address
from exporter.levelzero.constants import Result
from exporter.model import TILE, Card, Labels, Metric, Status

T = TypeVar("T")

# A hardware counter: its value, its own clock and the host's (both in seconds), the fastest that it can grow in a
# second, where it wraps (or 0), and a name for where it came from.
Flow = tuple[float, float, float, float, float, str]
# By series number. None withdraws a series at once; one that is left out keeps its last value a little longer.
Readings = dict[int, float | str | Flow | None]
# The seconds that it covers, whether every client was seen, whether busy time is known, and by owner the busy seconds
# of each task and the bytes of memory.
Usage = tuple[float, bool, bool, dict[str, tuple[dict[str, float], int | None]]]

SYSMAN = Status("ok", "sysman")


class Unavailable(Exception):
    """A family gives nothing, or not its main reading."""

    def __init__(self, state: str, cause: str, need: str = "") -> None:
        super().__init__(cause)
        self.status = Status(state, "", cause, need)


FAILURES = (Unavailable, LevelZeroError, OSError)


class Node:
    """What the readers of all GPUs share."""

    def __init__(self, ze: LevelZero, sysfs: Sysfs, processes: Processes, privileges: Privileges) -> None:
        self.ze, self.sysfs, self.processes, self.privileges = ze, sysfs, processes, privileges
        self.interval = 1.0
        self.polled = False  # whether `Reader.poll` is called between samples
        self.all_processes = False
        self.sidecar = False
        self.handles: dict[str, int] = {}  # Sysman's devices by address
        self.problem: Status | None = None  # why Sysman has none
        self.fabric_ids: dict[int, str] = {}


class Device:
    """One GPU, as its readers see it."""

    def __init__(self, node: Node, card: Card, *, late: bool = False) -> None:
        """A `late` card has appeared since the driver looked for GPUs."""
        self.node, self.card, self.ze, self._late = node, card, node.ze, late
        self.statuses: dict[str, Status] = {}
        self.usage: Usage | None = None
        self.clock_states: dict[int, tuple[Any, float]] = {}  # by handle, with the time: frequency's, for throttle
        # For a family with a thread of its own: told its name before that thread calls the driver, and "" after.
        self.mark_aside: Callable[[str], None] = lambda family: None
        self.definitions: list[tuple[str, Labels]] = []  # by series number: the metric's name and further labels
        self._numbers: dict[tuple[str, Labels], int] = {}

    @property
    def handle(self) -> int:
        """Raises Unavailable, with the likely cause, if Sysman does not list this GPU."""
        if (handle := self.node.handles.get(self.card.address)) is None:
            raise self._unlisted()
        return handle

    def _unlisted(self) -> Unavailable:
        card, problem = self.card, self.node.problem
        if card.survivability:
            return Unavailable("failing", "the card is in survivability mode and needs its firmware flashed")
        if not card.render:
            return Unavailable("unsupported", "neither i915 nor xe has taken the card", "kernel")
        if problem and problem.need == "loader":
            return Unavailable(problem.state, problem.cause, problem.need)
        if self._late:
            return Unavailable("busy", "the card has just appeared, and waits for a new worker to open it")
        if error := self.node.sysfs.open_error(card):
            return Unavailable("forbidden", f"/dev/dri/{card.render}: {error.strerror}", "device")
        return Unavailable("unsupported", "Intel's Level Zero driver is missing or does not know this card", "driver")

    def series(self, metric: Metric, *values: str, tile: int | None = None) -> int:
        """The number under which readings of a series are reported. `values` go with the metric's labels."""
        labels = tuple(pair for pair in zip(metric.labels, values, strict=True) if pair[1])
        key = (metric.name, labels if tile is None else (*labels, (TILE, str(tile))))
        if key not in self._numbers:
            self._numbers[key] = len(self.definitions)
            self.definitions.append(key)
        return self._numbers[key]

    def parts(self, enumerate_: str, describe: str) -> list[tuple[int, Any]]:
        """Each handle of one kind, with its properties."""
        return [(handle, self.ze.get(describe, handle)) for handle in self.ze.items(enumerate_, self.handle)]

    def virtual_function(self) -> tuple[int, Any]:
        """The handle and capabilities of this VF, which its physical function gives."""
        parent = self.node.handles.get(self.card.parent)
        failure = None
        for handle in self.ze.items("zesDeviceEnumEnabledVFExp", parent) if parent else ():
            try:
                capabilities = self.ze.get("zesVFManagementGetVFCapabilitiesExp2", handle)
            except LevelZeroError as error:  # it may be another function's
                failure = failure or error
                continue
            if pci_address(capabilities.address) == self.card.address:
                return handle, capabilities
        raise failure or Unavailable(
            "unsupported", f"Sysman does not list it among the functions of {self.card.parent}"
        )

    def explain(self, error: Exception) -> Status:
        """The status that a failure stands for."""
        if isinstance(error, Unavailable):
            return error.status
        code = error.code if isinstance(error, LevelZeroError) else getattr(error, "errno", None)
        if code in (Result.ERROR_INSUFFICIENT_PERMISSIONS, errno.EACCES, errno.EPERM):
            return Status("forbidden", "", str(error), "perf" if self.node.privileges.root else "root")
        if code in (Result.ERROR_UNSUPPORTED_FEATURE, Result.ERROR_UNINITIALIZED, Result.ERROR_NOT_AVAILABLE):
            return Status("unsupported", "", str(error))
        if code in (Result.ERROR_HANDLE_OBJECT_IN_USE, Result.ERROR_DEVICE_IN_LOW_POWER_STATE):
            return Status("busy", "", str(error))
        return Status("failing", "", str(error) if isinstance(error, FAILURES) else repr(error))

    def require_perf(self, subject: str) -> None:
        """For a reader of perf events that got nothing: raises if privilege is the cause."""
        privileges = self.node.privileges
        if not (privileges.root and privileges.perf):
            lacking = "CAP_SYS_ADMIN or CAP_PERFMON" if privileges.root else "user 0 with CAP_SYS_ADMIN or CAP_PERFMON"
            raise Unavailable("forbidden", f"{subject} need {lacking}", "perf")


class Reader:
    """
    Reads one family on one GPU. The constructor finds the handles. It and the read methods may raise any of
    `FAILURES`; what was put in `out` before that still counts. A reader defines the methods that it needs.
    """

    def __init__(self, device: Device) -> None:
        self.device, self.ze = device, device.ze

    def read(self, out: Readings) -> Status | None:
        """Called for each sample. Gives the family's status, or None to leave that to `read_slow`."""
        return None

    def read_slow(self, out: Readings) -> Status | None:
        """Called about once a minute, before `read`."""
        return None

    def poll(self) -> None:
        """Called four times between samples."""


class Family(NamedTuple):
    name: str
    summary: str
    metrics: tuple[Metric, ...]
    reader: Callable[[Device], Reader]
    opt_in: bool = False
    firmware: bool = False  # it may reach the card's firmware, which takes one request at a time
    vital: bool = True  # its readings come from the card each time, so they show that it answers
    virtual: bool = False  # a VF has readings of its own; other families would repeat the parent's


def tile_of(properties: Any) -> int | None:
    return int(properties.subdeviceId) if properties.onSubdevice else None


def one_level(parts: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """The tiles' parts if there are any, else the whole GPU's, so that a sum counts nothing twice."""
    return [part for part in parts if part[1].onSubdevice] or parts


def each(items: Iterable[T], read: Callable[[T], None]) -> None:
    """Read every item, and only then raise the first failure."""
    failure = None
    for item in items:
        try:
            read(item)
        except FAILURES as error:
            failure = failure or error
    if failure:
        raise failure


def byte_flow(value: int, microseconds: int, fastest: float) -> Flow:
    return (value, microseconds / 1e6, time.monotonic(), fastest, 0, "")
