"""The values that pass between the exporter's parts. Nothing here imports the rest of the package."""

import itertools
import re
from collections.abc import Mapping
from enum import Enum, IntEnum, StrEnum
from typing import NamedTuple

Labels = tuple[tuple[str, str], ...]

NODE = "k8s.node.name"
ADDRESS = "pci.bdf"
TILE = "hw.gpu.subdevice"
PART = "part"  # no output has this one (see `Device.series`)
NAMESPACE = "k8s.namespace.name"
POD = "k8s.pod.name"
CONTAINER = "k8s.container.name"
POD_UID = "k8s.pod.uid"
POD_LABEL = "k8s.pod.label."
OWNERS = {kind: f"k8s.{kind.lower()}.name" for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")}
OWNER = "k8s.owner"
TEAM = "hw.gpu.team"
CLAIM = "k8s.resourceclaim.name"
WORKLOAD = "hw.gpu.workload"  # the name of any workload that is in no pod
# In the order of the fields of `Workload`.
WORKLOAD_LABELS = (
    *(NAMESPACE, POD, CONTAINER, "slurm.job.id"),
    *("container.id", "container.name", "systemd.unit", "vm.name"),
)
SLURM_ACCOUNT = "slurm.account"
SLURM_FACTS = (SLURM_ACCOUNT, "slurm.partition", "user.name")
FOR_A_VM = "for a VM"  # is shown in place of the health of a card that is passed through

_UNIT_WORDS = {
    "J": "joules",
    "W": "watts",
    "Cel": "celsius",
    "Hz": "hertz",
    "By": "bytes",
    "s": "seconds",
    "1": "ratio",
}


class Kind(Enum):
    """What a metric is, and for a counter what its reader hands over (see `readings.totals`)."""

    GAUGE = "gauge"
    UPDOWN = "up-down counter"
    INCREMENT = "counter of the amounts that were added since the last sample"
    FLOW = "counter that follows a hardware counter of energy or bytes"
    COUNT = "counter that follows a lifetime count of events"


class Metric:
    """One metric's declaration. Both outputs and the reference page derive from it."""

    __slots__ = ("counter", "description", "fleeting", "holder", "kind", "labels", "name", "prometheus", "rate", "unit")

    def __init__(
        self,
        name: str,
        unit: str,
        kind: Kind,
        description: str,
        labels: tuple[str, ...] = (),
        *,
        holder: bool = False,
        rate: "Metric | None" = None,
        fleeting: bool = False,
    ) -> None:
        """
        `labels` are those beyond the device's. `holder` puts the sole holder's labels on it. `rate` is the gauge
        that shows a flow's slope. A `fleeting` series states a fact in its labels, so it is not kept when a
        sample lacks it.
        """
        self.name = name
        self.unit = unit
        self.kind = kind
        self.description = description
        self.labels = labels
        self.holder = holder
        self.rate = rate
        self.fleeting = fleeting
        self.counter = kind not in (Kind.GAUGE, Kind.UPDOWN)
        suffix = "" if unit.startswith("{") else _UNIT_WORDS.get(unit, unit)
        self.prometheus = "_".join(filter(None, (prometheus_name(name), suffix, "total" if self.counter else "")))

    @property
    def counts_events(self) -> bool:
        """Such as errors, and not time, energy, bytes or money."""
        return self.counter and self.unit.startswith("{")

    def __repr__(self) -> str:
        return f"Metric({self.name})"


def prometheus_name(name: str) -> str:
    """The name that Prometheus gives an OpenTelemetry attribute."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name)


def otlp_name(name: str) -> str:
    """
    An attribute's name over OTLP: of several marks in a row, as in the pod label `a--b`, only the first is kept.

    The Collector would make one underscore of them, and Prometheus and VictoriaMetrics one of each.
    """
    return re.sub(r"([^A-Za-z0-9])[^A-Za-z0-9]+", r"\1", name)


class Series:
    """A metric with its labels. It is built once and compared by identity, so outputs can cache by it."""

    __slots__ = ("__weakref__", "labels", "metric", "number", "start")
    _numbers = itertools.count(1)

    def __init__(self, metric: Metric, labels: Labels, start: float) -> None:
        """`start` is the Unix time from which a sum counts."""
        self.metric = metric
        self.labels = labels
        self.start = start
        self.number = next(self._numbers)  # a later series has a higher one

    def __repr__(self) -> str:
        return f"Series({self.metric.name}, {dict(self.labels)})"


class State(StrEnum):
    """How reading one family went."""

    OK = "ok"
    UNSUPPORTED = "unsupported"  # the card, the kernel or the driver lacks it
    FORBIDDEN = "forbidden"  # the exporter lacks a privilege
    FAILING = "failing"
    BUSY = "busy"  # it is expected to pass by itself


class Source(StrEnum):
    """Where a family's readings come from."""

    NONE = ""
    SYSMAN = "sysman"
    HWMON = "hwmon"
    SYSFS = "sysfs"
    FDINFO = "fdinfo"
    RAPL = "rapl"  # the processor's meter of its own GPU
    C6 = "c6"  # the time out of the idle state, which is only an upper bound of the busy time


class Need(StrEnum):
    """What would cure a family's trouble. `doctor` has the words for each."""

    NOTHING = ""
    LOADER = "loader"
    DRIVER = "driver"
    KERNEL = "kernel"
    DEVICE = "device"
    ROOT = "root"
    PERF = "perf"
    SYS_ADMIN = "sys_admin"
    PMT = "pmt"
    PMU = "pmu"
    PROCESSES = "processes"
    PTRACE = "ptrace"
    FDINFO = "fdinfo"
    LUMPS = "lumps"
    BAR = "bar"
    RESET = "reset"
    SAFE_PERF = "safe_perf"
    METRICS = "metrics"
    KUBELET = "kubelet"
    SYSLOG = "syslog"
    STATE = "state"
    SOCKET = "socket"
    RELAY = "relay"
    RAPL = "rapl"
    SLURM = "slurm"


class Place(StrEnum):
    """Where an exporter runs, and so in whose terms a remedy has to be."""

    POD = "pod"
    CONTAINER = "container"
    HOST = "host"


class Status(NamedTuple):
    """How reading one family on one GPU went. An `ok` status with a cause lacks a part, or uses a fallback."""

    state: State
    source: Source = Source.NONE
    cause: str = ""
    need: Need = Need.NOTHING
    relist: bool = False  # the driver lists its handles once, so a new worker may find what this one lacks
    indirect: bool = False  # the card was not asked, so the readings do not show that it answers
    standby: bool = False  # Sysman is not asked while the GPU is idle, but would be
    by_choice: bool = False  # the usual install leaves out the privilege that it lacks
    own_trouble: bool = False  # the exporter is short of something, and the GPU may be fine


class Health(StrEnum):
    """The state that a GPU's verdict gives it."""

    OK = "ok"
    DEGRADED = "degraded"
    FAILED = "failed"
    UNKNOWN = "unknown"  # nothing shows whether it is well


class Fault(StrEnum):
    """A reason why a GPU is unwell. `health.faults` says what each means."""

    GONE = "gone"
    UNRESPONSIVE = "unresponsive"
    WEDGED = "wedged"
    SURVIVABILITY = "survivability"
    UNCORRECTED_ERROR = "uncorrected_error"
    MEMORY = "memory"
    OVERHEATED = "overheated"
    FABRIC = "fabric"
    REPEATED_FAULTS = "repeated_faults"


FAILURES = (Fault.GONE, Fault.UNRESPONSIVE, Fault.WEDGED, Fault.SURVIVABILITY)  # the others only degrade it


class Cause(StrEnum):
    """Something that the kernel or the card has shown. `health.ailments` says what each means for a verdict."""

    STARTED = "started"  # its kernel driver has, afresh
    RESET = "reset"  # of a whole GT
    LINK_FATAL = "link fatal"  # these three are no trouble that lasts
    BOARD_HOT = "board hot"
    BOARD_HALT = "board halt"
    WEDGED_FIRMWARE = "wedged firmware"
    WEDGED = "wedged"
    NO_PROGRESS = "no progress"
    PROBE_FAILED = "probe failed"
    UNBOUND = "unbound"
    LINK_LOST = "link lost"
    ALL_ONES = "all ones"
    SLEEP_FAILED = "sleep failed"
    BAD_MEMORY = "bad memory"
    CRITICAL_HEALTH = "critical health"


class Silence(StrEnum):
    """How much it means that a GPU is unresponsive. `health.verdict` decides."""

    NONE = ""
    BRIEF = "brief"
    NODE_WIDE = "node-wide"  # no GPU answers, so the fault may be the driver's or ours
    LASTING = "lasting"


class Severity(IntEnum):
    """The health socket's levels, with their numbers on the wire. `health.severities` says what each does."""

    UNKNOWN = 0
    OK = 1
    WARNING = 2
    CRITICAL = 3
    FAILED = 4


class Action(StrEnum):
    """What to do about a GPU's faults, in rising order of precedence."""

    COOL = "cool"
    RESET = "reset"
    REBOOT = "reboot"
    INSPECT = "inspect"
    FLASH = "flash"


class Mode(NamedTuple):
    """What differs between an exporter for a node and one that runs as a sidecar."""

    reads_gpus: bool  # and publishes them; else it knows of a GPU only through the processes that have it open
    sees_one_pod: bool  # every process that it sees is that pod's, and no other matters


NODE_MODE = Mode(reads_gpus=True, sees_one_pod=False)
SIDECAR_MODE = Mode(reads_gpus=False, sees_one_pod=True)


class Expectation(StrEnum):
    """What the main process knows of a GPU's use as a sample begins, and so how the worker is to treat it."""

    UNKNOWN = "unknown"  # it has not been read yet
    IN_USE = "in use"  # it has worked lately: hold its engine counters
    IDLE = "idle"  # it has not: open no engine counter unless it shows use
    DROWSY = "drowsy"  # it is idle, and is left alone so that it can fall asleep
    ASLEEP_AND_DUE = "asleep and due"  # it has slept since the last sample, and it is its turn to be read
    RESTING = "resting"  # it has slept since the last sample, and is left alone

    @property
    def asleep(self) -> bool:
        return self in (Expectation.ASLEEP_AND_DUE, Expectation.RESTING)


NOT_YET_BOUND = -1  # the generation of a card that is known only from an earlier boot


class Card(NamedTuple):
    """What sysfs shows of one PCI function."""

    address: str
    device_id: int = 0
    driver: str = ""
    name: str = ""  # card1
    render: str = ""  # renderD128
    parent: str = ""  # a virtual function's physical one
    survivability: bool = False
    generation: int = 0  # differs each time a kernel driver binds
    slot: str = ""  # its root port and the way down from there, which stay when the buses are numbered anew

    @property
    def integrated(self) -> bool:
        return self.address.startswith("0000:00:")

    @property
    def is_kept_for_guests(self) -> bool:
        """Its driver only hands it to a virtual machine."""
        return any(word in self.driver for word in ("vfio", "pci-stub", "pciback"))


class Workload(NamedTuple):
    """
    Whoever holds or uses a GPU: a pod's container, a Slurm job, another container, a service or a virtual machine.

    With all fields empty, it is everything else. The store keeps the fields in their order.
    """

    namespace: str = ""
    pod: str = ""
    container: str = ""
    job: str = ""
    container_id: str = ""  # these two of a container that is in no pod
    container_name: str = ""
    unit: str = ""
    vm: str = ""

    @property
    def name(self) -> str:
        if self.job:
            return f"Slurm job {self.job}"
        if self.container_name or self.container_id:
            return f"container {self.container_name or self.container_id}"
        return f"VM {self.vm}" if self.vm else "/".join(filter(None, self)) or "other"

    @property
    def tenant(self) -> "Workload":
        """The pod of a pod's container. Any other is its own."""
        return self._replace(container="") if self.container else self

    @property
    def is_unscheduled(self) -> bool:
        """It has a name, but neither Kubernetes nor Slurm has started it."""
        return any(self) and not (self.namespace or self.pod or self.job)

    def labels(self) -> Labels:
        named = tuple(pair for pair in zip(WORKLOAD_LABELS, self, strict=True) if pair[1])
        return named if self.namespace or self.pod else (*named, (WORKLOAD, self.name))


class Blame(NamedTuple):
    """Who is behind one of the kernel's incidents."""

    culprit: Workload | None = None  # whose process the kernel has named
    only_client: Workload | None = None  # where it has named none


class Verdict(NamedTuple):
    """How one GPU is doing. `health.verdict` decides, and every bill, output and command repeats it."""

    state: Health
    faults: tuple[Fault, ...] = ()
    why: str = ""  # the particulars of its faults, or why nothing is known
    action: Action | None = None
    since: float | None = None  # the Unix time since which it has had a fault
    is_up: bool = False  # it gives readings
    is_unresponsive: bool = False  # also where another failure explains that, and is the fault
    silence: Silence = Silence.NONE
    is_settled: bool = True  # else it is new to this exporter, and a source that may show a fault is still awaited
    has_failed_for_good: bool = False
    parent_failure: tuple[Fault, ...] = ()  # of a virtual function whose physical one has failed, the faults of that
    is_changing: bool = False  # it is unknown because its driver is being changed, which is no trouble
    is_acknowledged: bool = False  # and has had no fault since

    @property
    def stops_work(self) -> bool:
        return self.state is Health.FAILED or bool(self.parent_failure)

    @property
    def faults_for_holders(self) -> tuple[Fault, ...]:
        return self.parent_failure or self.faults


class GpuView(NamedTuple):
    """What a snapshot says of one GPU, besides its series."""

    address: str
    info: Mapping[str, str]  # the labels of hw.gpu.info
    verdict: Verdict
    families: Mapping[str, Status]
    holders: tuple[Workload, ...]
    memory_bytes: int  # of all its tiles, as last read; 0 if it never was
    is_passed_through: bool = False  # to a virtual machine
    versions: Mapping[str, str] = {}  # by component
    settings: Mapping[str, str] = {}  # see `sampling.gpu_settings`

    @property
    def parent(self) -> str:
        """A virtual function's physical one."""
        return self.info.get("hw.parent", "")


class Trouble(NamedTuple):
    """One thing that is wrong now."""

    name: str  # a key of `troubles.KINDS`
    gpu: str = ""  # its address; empty for the node as a whole
    action: str = ""
    reading: float | None = None
    detail: str = ""  # it names no tenant


class VersionUse(NamedTuple):
    """How one GPU has done under one version of a component, for as long as its work and its hangs were both seen."""

    component: str
    version: str
    is_current: bool = True
    hangs: int = 0
    busy_seconds: float = 0.0


class Advice(NamedTuple):
    """What the health socket says of one GPU."""

    gpu: GpuView
    severity: Severity
    reason: str  # its worst fault, or `ok` or `unknown`
    message: str


UNNAMED_CLIENT = "unnamed"  # its process can't be seen


class SocketClients(NamedTuple):
    """Who follows the GPUs' health on the socket. Clients have the names of their programs."""

    streams: int = 0
    listening: tuple[str, ...] = ()
    deaf: tuple[str, ...] = ()  # they listened to an earlier server, and have not come back


class ProcessUse(NamedTuple):
    """What one of the exporter's own processes takes."""

    cpu_seconds: float  # since the exporter started, with those of the processes that this one has replaced
    memory_bytes: int  # 0 while there is none


class Snapshot(NamedTuple):
    """Everything that is known at one moment. Nothing changes it after it is published."""

    time: float
    node: str
    values: Mapping[Series, float]
    gpus: tuple[GpuView, ...] = ()
    problem: str = ""  # why the driver gives nothing
    versions: Mapping[str, str] = {}
    read_at: Mapping[str, float] = {}  # by address, when its readings were taken
    stale: Mapping[Series, float] = {}  # the series of GPUs that are late, each with that time
    sources: Mapping[str, Status] = {}  # how the driver, sysfs, the kubelet and the others that are in use work
    families: tuple[str, ...] = ()  # those that are on
    left_out: Mapping[str, str] = {}  # the GPUs that are not read, each with the reason
    missing: int = 0  # how many fewer GPUs there are than expected
    expected_versions: tuple[tuple[str, str], ...] = ()  # each after its component
    advice: tuple[Advice, ...] = ()  # with the health socket on, of the GPUs that it lists
    socket_clients: SocketClients | None = None  # while that is served
    stands_by: bool = False  # another exporter still has the store, and it is that one that counts and tells
    troubles: tuple[Trouble, ...] = ()  # worst first
    version_uses: Mapping[str, tuple[VersionUse, ...]] = {}  # by address
    passed_through: tuple[GpuView, ...] = ()  # they are not among `gpus`, since nothing reads them
    place: Place = Place.HOST
