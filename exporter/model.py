"""The values that pass between the exporter's parts. Nothing here imports the rest of the package."""

import re
from collections.abc import Mapping
from enum import Enum, StrEnum
from typing import NamedTuple

Labels = tuple[tuple[str, str], ...]

NODE = "k8s.node.name"
ADDRESS = "pci.bdf"
TILE = "hw.gpu.subdevice"
NAMESPACE = "k8s.namespace.name"
POD = "k8s.pod.name"
CONTAINER = "k8s.container.name"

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
    """What a metric is, and for a counter what its reader hands over (see `sampling.totals`)."""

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
        self.name, self.unit, self.kind, self.description, self.labels = name, unit, kind, description, labels
        self.holder, self.rate, self.fleeting = holder, rate, fleeting
        self.counter = kind not in (Kind.GAUGE, Kind.UPDOWN)
        suffix = "" if unit.startswith("{") else _UNIT_WORDS.get(unit, unit)
        self.prometheus = "_".join(filter(None, (prometheus_name(name), suffix, "total" if self.counter else "")))

    def __repr__(self) -> str:
        return f"Metric({self.name})"


def prometheus_name(name: str) -> str:
    """The name that Prometheus gives an OpenTelemetry attribute."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


class Series:
    """A metric with its labels. It is built once and compared by identity, so outputs can cache by it."""

    __slots__ = ("labels", "metric", "start")

    def __init__(self, metric: Metric, labels: Labels, start: float) -> None:
        """`start` is the Unix time from which a sum counts."""
        self.metric, self.labels, self.start = metric, labels, start

    def __repr__(self) -> str:
        return f"Series({self.metric.name}, {dict(self.labels)})"


class Status(NamedTuple):
    """How reading one family on one GPU went. An `ok` status with a cause lacks a part, or uses a fallback."""

    state: str  # ok, unsupported, forbidden, failing or busy
    source: str = ""  # sysman, hwmon, sysfs or fdinfo
    cause: str = ""
    need: str = ""  # what would cure it: a key of `commands.doctor.REMEDIES`
    relist: bool = False  # the driver lists its handles once, so a new worker may find what this one lacks
    indirect: bool = False  # the card was not asked, so the readings do not show that it answers
    standby: bool = False  # Sysman is not asked while the GPU is idle, but would be


class Expectation(StrEnum):
    """What the main process knows of a GPU's use as a sample begins, and so how the worker is to treat it."""

    UNKNOWN = "unknown"  # it has not been read yet
    IN_USE = "in use"  # it has worked lately: hold its engine counters
    IDLE = "idle"  # it has not: open no engine counter unless it shows use
    DROWSY = "drowsy"  # it is idle, and is left alone so that it can fall asleep
    ASLEEP = "asleep"  # it has slept since the last sample, and it is its turn to be read
    RESTING = "resting"  # it has slept since the last sample, and is left alone

    @property
    def asleep(self) -> bool:
        return self in (Expectation.ASLEEP, Expectation.RESTING)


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

    @property
    def integrated(self) -> bool:
        return self.address.startswith("0000:00:")


class Workload(NamedTuple):
    """A container, a Slurm job, or with all fields empty, everything else."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    job: str = ""

    def labels(self) -> Labels:
        named = zip((NAMESPACE, POD, CONTAINER, "slurm.job.id"), self, strict=True)
        return tuple(pair for pair in named if pair[1]) or (("hw.gpu.workload", "other"),)


class Gpu(NamedTuple):
    address: str
    info: Mapping[str, str]  # the labels of hw.gpu.info
    up: bool
    state: str  # ok, degraded or failed
    faults: tuple[str, ...]
    families: Mapping[str, Status]
    holders: tuple[Workload, ...]


class Snapshot(NamedTuple):
    """Everything that is known at one moment. Nothing changes it after it is published."""

    time: float
    node: str
    values: Mapping[Series, float]
    gpus: tuple[Gpu, ...] = ()
    problem: str = ""  # why the driver gives nothing
    versions: Mapping[str, str] = {}
