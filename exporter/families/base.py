"""What a family is made of, and what its reader is given."""

import errno
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

from exporter.families.activity_evidence import ActivityEvidence
from exporter.families.products import XE_HPC, is_a_card, product
from exporter.kernel import files, gt, pci
from exporter.kernel.files import Folder
from exporter.kernel.privileges import Privileges
from exporter.kernel.processes import Processes
from exporter.kernel.sysfs import Sysfs
from exporter.levelzero import structs
from exporter.levelzero.api import LevelZero, LevelZeroError, Part, pci_address
from exporter.levelzero.constants import Result
from exporter.model import PART, TILE, Card, Labels, Metric, Need, Source, State, Status

if TYPE_CHECKING:
    from exporter.levelzero import signatures


class Placed(Protocol):
    """The properties of a part that may be on one tile."""

    onSubdevice: int
    subdeviceId: int


T = TypeVar("T")
P = TypeVar("P", bound=Placed)


class Flow(NamedTuple):
    """One reading of a hardware counter of energy or bytes."""

    value: float
    device_seconds: float  # the counter's own clock
    host_seconds: float
    max_rate: float  # a faster rise is a reset
    wraps_at: float  # 0 unless it is known to wrap
    origin: str  # readings of different origins can't be subtracted


class OwnerUsage(NamedTuple):
    """What the DRM clients of one owner have used."""

    busy: dict[str, float]  # seconds by task
    memory: int | None  # of the device


class Usage(NamedTuple):
    """What a GPU's DRM clients have used since the last sample, by owner (see `cgroup.owner`)."""

    elapsed: float
    complete: bool  # every client was seen
    timed: bool  # the kernel gives busy time
    owners: dict[str, OwnerUsage]
    busiest: dict[str, float] = {}  # noqa: RUF012 - the busy seconds of its busiest class of engine
    host_memory: dict[str, int] = {}  # noqa: RUF012 - a named tuple's default
    lumpy: bool = False  # busy time arrives late and all at once, so only its total is right
    processes: dict[int, str] = {}  # noqa: RUF012 - the owners by PID and thread, where those are the host's
    changed_owners: frozenset[str] = frozenset()  # those of whom a client has come or gone
    may_have_had_clients: bool = False  # it has none now, but was awake, and no counter tells whether it worked


class ClockState(NamedTuple):
    """What Sysman has said of a clock, and when."""

    state: structs.FrequencyState
    time: float


class ClientLoad(NamedTuple):
    """What all of a GPU's clients together have used since the last sample."""

    elapsed: float
    seconds: dict[str, float] | None  # by task; None for a sample that may have missed some work
    source: Source


# By series number. None withdraws a series at once; one that is left out keeps its last value a little longer.
Readings = dict[int, float | str | Flow | None]

SYSMAN = Status(State.OK, Source.SYSMAN)
HWMON = Status(State.OK, Source.HWMON)
SYSFS = Status(State.OK, Source.SYSFS)


class Unavailable(Exception):
    """A family gives nothing, or not its main reading."""

    def __init__(self, state: State, cause: str, need: Need = Need.NOTHING, *, relist: bool = False) -> None:
        super().__init__(cause)
        self.status = Status(state, Source.NONE, cause, need, relist)


FAILURES = (Unavailable, LevelZeroError, OSError)


class Node:
    """What the readers of all GPUs share."""

    def __init__(self, ze: LevelZero, sysfs: Sysfs, processes: Processes, privileges: Privileges) -> None:
        self.ze = ze
        self.sysfs = sysfs
        self.processes = processes
        self.privileges = privileges
        self.interval = 1.0
        self.polled = False  # whether `Reader.poll` is called between samples
        self.all_processes = False
        self.sees_one_pod = False  # see `Mode`
        self.uses_driver = True
        self.may_open_perf_events = True
        self.perf_events_are_blocked = False  # the kernel refuses them, so a call that also tries some does no harm
        self.handles: dict[str, int] = {}  # Sysman's devices by address
        self.problem: Status | None = None  # why Sysman has none
        self.not_started: Status | None = None  # while the driver is late, or is left alone
        self.hidden: dict[str, str] = {}  # the cards that are kept from the driver, each with the cause
        self.fabric_ids: dict[int, str] = {}

    def why_dropped(self, card: Card) -> Unavailable | None:
        """What about the card itself keeps Intel's driver from listing it."""
        if card.render and self.sysfs.refuses_requests(card):
            return Unavailable(State.FAILING, f"{card.driver} has declared {card.address} wedged", Need.RESET)
        if card.driver == "xe" and (size := small_bar(self.sysfs, card)):
            cause = f"Intel's driver drops {card.address}, whose BAR of {size >> 20} MiB is too small"
            return Unavailable(State.FAILING, cause, Need.BAR)
        return None


def small_bar(sysfs: Sysfs, card: Card) -> int | None:
    """An integrated GPU's aperture and a virtual function's share are small by design."""
    return None if card.parent or card.integrated else pci.small_bar(sysfs.folder(card))


class Device:
    """One GPU, as its readers see it."""

    def __init__(self, node: Node, card: Card, *, late: bool = False) -> None:
        """A `late` card has appeared since the driver looked for GPUs."""
        self.node = node
        self.card = card
        self.ze = node.ze
        self._late = late
        self.statuses: dict[str, Status] = {}
        self.usage: Usage | None = None
        self.client_load: ClientLoad | None = None  # None unless every client can be seen, with its busy time
        self.activity = ActivityEvidence()
        self.is_health_critical = False  # in this sample, in its firmware's own words
        self.rested_seconds = 0.0  # for how long before this sample it was left asleep
        self.clock_states: dict[int, ClockState] = {}  # by handle: frequency's, for throttle
        # For a family with a thread of its own: told its name before that thread calls the driver, and "" after.
        self.mark_burst: Callable[[str], None] = lambda family: None
        self.definitions: list[tuple[str, Labels]] = []  # by series number: the metric's name and further labels
        self._numbers: dict[tuple[str, Labels], int] = {}

    @cached_property
    def folder(self) -> Folder:
        """Its PCI function in sysfs."""
        return self.node.sysfs.folder(self.card)

    @cached_property
    def physical(self) -> Card:
        """The card itself, or for a virtual function the one that it is part of."""
        cards = self.node.sysfs.cards() if self.card.parent else []
        return next((card for card in cards if card.address == self.card.parent), self.card)

    @property
    def is_integrated(self) -> bool:
        return self.node.sysfs.is_the_processors(self.card) and not is_a_card(self.card.device_id)

    @property
    def virtual_functions(self) -> int:
        """How many are turned on."""
        return self.folder.number_or_none("sriov_numvfs") or 0

    def gts(self) -> list[gt.Gt]:
        tiled = product(self.physical.device_id).generation == XE_HPC
        return gt.find(self.node.sysfs.folder(self.physical), self.physical, tiled=tiled)

    @property
    def handle(self) -> int:
        """Raises Unavailable, with the likely cause, if Sysman does not list this GPU."""
        if self.node.not_started or (handle := self.node.handles.get(self.card.address)) is None:
            absence = self._unlisted()
            absence.status = absence.status._replace(indirect=True)
            raise absence
        return handle

    def _unlisted(self) -> Unavailable:
        card = self.card
        problem = self.node.problem
        if card.survivability:
            return Unavailable(State.FAILING, "the card is in survivability mode and needs its firmware flashed")
        if not card.render:
            return Unavailable(State.UNSUPPORTED, "neither i915 nor xe has taken the card", Need.KERNEL)
        if not self.node.uses_driver:
            return Unavailable(State.UNSUPPORTED, "Level Zero is turned off")
        if waiting := self.node.not_started:
            return Unavailable(waiting.state, waiting.cause)
        if card.address in self.node.hidden:
            return Unavailable(State.FAILING, f"it is kept from the driver: {self.node.hidden[card.address]}")
        if problem and not self.ze.has("zesInit"):
            return Unavailable(problem.state, problem.cause, problem.need)
        if self._late:
            return Unavailable(State.BUSY, "the card has just appeared, and waits for a new worker to open it")
        if dropped := self.node.why_dropped(card):
            return dropped
        if error := self.node.sysfs.open_error(card):
            return Unavailable(State.FORBIDDEN, f"/dev/dri/{card.render}: {error.strerror}", Need.DEVICE)
        return Unavailable(
            State.UNSUPPORTED, "Intel's Level Zero driver is missing or does not know this card", Need.DRIVER
        )

    def series(self, metric: Metric, *values: str, tile: int | None = None, part: str = "") -> int:
        """
        The number under which readings of a series are reported. `values` go with the metric's labels.

        A `part` of a count is followed by itself, and its gains go to the series without it.
        """
        named = zip((*metric.labels, PART), (*values, part), strict=True)
        labels = tuple((name, str(value)) for name, value in named if value)
        key = (metric.name, labels if tile is None else (*labels, (TILE, str(tile))))
        if key not in self._numbers:
            self._numbers[key] = len(self.definitions)
            self.definitions.append(key)
        return self._numbers[key]

    def _parts(self, enumerate_: "signatures.Lister", describe: Any) -> list[Part[Any]]:
        """Each handle of one kind, with its properties."""
        return [Part(handle, self.ze.get(describe, handle)) for handle in self.ze.items(enumerate_, self.handle)]

    parts = cast("signatures.Parts", _parts)

    def virtual_function(self) -> Part[structs.VfCapabilities]:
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
                return Part(handle, capabilities)
        raise failure or Unavailable(
            State.UNSUPPORTED, f"Sysman does not list it among the functions of {self.card.parent}"
        )

    def explain(self, error: Exception) -> Status:
        """The status that a failure stands for."""
        if isinstance(error, Unavailable):
            return error.status
        code = error.code if isinstance(error, LevelZeroError) else getattr(error, "errno", None)
        listing = isinstance(error, LevelZeroError) and error.function.startswith("zesDeviceEnum")
        if code in (Result.ERROR_OUT_OF_HOST_MEMORY, *files.SHORTAGES) or isinstance(error, MemoryError):
            cause = f"the exporter itself is short of memory or descriptors ({error})"
            return Status(State.FAILING, Source.NONE, cause, relist=listing, own_trouble=True)
        if code in (Result.ERROR_INSUFFICIENT_PERMISSIONS, errno.EACCES, errno.EPERM):
            return Status(
                State.FORBIDDEN, Source.NONE, str(error), Need.PERF if self.node.privileges.root else Need.ROOT
            )
        if code in (Result.ERROR_UNSUPPORTED_FEATURE, Result.ERROR_UNINITIALIZED, Result.ERROR_NOT_AVAILABLE):
            return Status(State.UNSUPPORTED, Source.NONE, str(error))
        if code in (Result.ERROR_HANDLE_OBJECT_IN_USE, Result.ERROR_DEVICE_IN_LOW_POWER_STATE):
            return Status(State.BUSY, Source.NONE, str(error))
        return Status(
            State.FAILING, Source.NONE, str(error) if isinstance(error, FAILURES) else repr(error), relist=listing
        )

    def require_safe_perf(self) -> None:
        """Call it before anything that opens a perf event. `kernel.perf_events` says why."""
        if not self.node.may_open_perf_events:
            cause = "no perf event is opened, since this kernel would free it if the card were unbound"
            raise Unavailable(State.UNSUPPORTED, cause, Need.SAFE_PERF)

    def require_perf(self, subject: str) -> None:
        """For a reader of perf events that got nothing: raises if privilege is the cause."""
        privileges = self.node.privileges
        if not (privileges.root and privileges.perf):
            lacking = "CAP_SYS_ADMIN or CAP_PERFMON" if privileges.root else "user 0 with CAP_SYS_ADMIN or CAP_PERFMON"
            raise Unavailable(State.FORBIDDEN, f"{subject} need {lacking}", Need.PERF)


class Reader:
    """
    Reads one family on one GPU. The constructor finds the handles. It and the read methods may raise any of
    `FAILURES`; what was put in `out` before that still counts. A reader defines the methods that it needs.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.ze = device.ze

    def read(self, out: Readings) -> Status | None:
        """Called for each sample. Gives the family's status, or None to leave that to `read_slow`."""
        return None

    def read_slow(self, out: Readings) -> Status | None:
        """Called about once a minute, before `read`."""
        return None

    def poll(self) -> None:
        """Called four times between samples."""


class Family(NamedTuple):
    """One subject, such as power: its metrics, and how to make its reader."""

    name: str
    summary: str
    metrics: tuple[Metric, ...]
    reader: Callable[[Device], Reader]
    opt_in: bool = False
    firmware: bool = False  # it may reach the card's firmware, which takes one request at a time
    vital: bool = True  # its readings come from the card each time, so they show that it answers
    virtual: bool = False  # a VF has readings of its own; other families would repeat the parent's
    identifies: bool = False  # it says what the GPU is, so it can't be turned off, and its trouble is the whole GPU's
    still_in_sleep: bool = False  # nothing of it changes while the card sleeps
    finds_faults: bool = False  # a verdict misses something while it is off
    of_processes: bool = False  # it reads the GPU's users, and goes on whether or not the GPU answers


def tile_of(properties: Placed) -> int | None:
    return int(properties.subdeviceId) if properties.onSubdevice else None


def one_level(parts: list[Part[P]]) -> list[Part[P]]:
    """The tiles' parts if there are any, else the whole GPU's, so that a sum counts nothing twice."""
    return [part for part in parts if part.properties.onSubdevice] or parts


def try_all(items: Iterable[T], read: Callable[[T], None]) -> None:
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
    """Raises Unavailable for a reply that the driver has not filled in."""
    if not microseconds:
        raise Unavailable(State.UNSUPPORTED, "the driver's reply is all zeros")
    return Flow(value, microseconds / 1e6, time.monotonic(), fastest, 0, "")
