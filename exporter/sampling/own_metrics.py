"""What the exporter says about itself."""

import sys
from collections.abc import Iterator, Mapping
from time import process_time

from exporter import __version__
from exporter.evidence.values import WorkerEvidence
from exporter.kernel import files
from exporter.model import ADDRESS, NODE, Kind, Labels, Metric, ProcessUse, SocketClients
from exporter.readings.series import Counters, Gauges, Values

BUILD_INFO = Metric(
    "sysman_exporter.build.info",
    "",
    Kind.GAUGE,
    "Always 1; the labels give versions.",
    ("version", "python_version", "loader_version", "driver_version"),
)
SOURCE_UP = Metric(
    "sysman_exporter.source.up",
    "",
    Kind.GAUGE,
    "Whether the driver (with Level Zero off, sysfs), kubelet, apiserver, otlp, kmsg, state or socket works.",
    ("source",),
)
FAMILY_STATUS = Metric(
    "sysman_exporter.family.status",
    "",
    Kind.GAUGE,
    "1 on the state of each family on each GPU, with where its readings come from.",
    (ADDRESS, "family", "state", "source"),
)
SAMPLE_TIMESTAMP = Metric(
    "sysman_exporter.sample.timestamp", "s", Kind.GAUGE, "When a GPU's readings were taken.", (ADDRESS,)
)
SAMPLE_DURATION = Metric("sysman_exporter.sample.duration", "s", Kind.GAUGE, "How long that took.", (ADDRESS,))
RESTARTS = Metric(
    "sysman_exporter.worker.restarts",
    "",
    Kind.INCREMENT,
    "Workers replaced, by crash, hang, rediscovery, or idle: to close an idle GPU's engine counters.",
    ("reason",),
)
CPU_TIME = Metric(
    "sysman_exporter.cpu.time",
    "s",
    Kind.INCREMENT,
    "CPU time of each of its processes: main, worker, and where they run, listener and relay.",
    ("process",),
)
MEMORY = Metric(
    "sysman_exporter.memory.usage",
    "By",
    Kind.UPDOWN,
    "Resident memory of each. Pages that they share count for each, so the sum is more than the pod takes.",
    ("process",),
)
SOCKET_SEVERITY = Metric(
    "sysman_exporter.health_socket.severity",
    "",
    Kind.GAUGE,
    "What the health socket says of a GPU, or would while it waits: 0 unknown, 1 ok, 2 warning, 3 critical, 4 failed.",
    (ADDRESS,),
)
SOCKET_CLIENTS = Metric(
    "sysman_exporter.health_socket.clients", "{client}", Kind.GAUGE, "How many clients follow the GPUs' health there."
)
SOCKET_CLIENT_UP = Metric(
    "sysman_exporter.health_socket.client.up",
    "",
    Kind.GAUGE,
    "1 for each program that listens there, and 0 for one that did and has gone deaf.",
    ("client",),
)

ALL = (
    *(BUILD_INFO, SOURCE_UP, FAMILY_STATUS, SAMPLE_TIMESTAMP, SAMPLE_DURATION, RESTARTS, CPU_TIME, MEMORY),
    *(SOCKET_SEVERITY, SOCKET_CLIENTS, SOCKET_CLIENT_UP),
)


def versions(level_zero: tuple[str, str]) -> dict[str, str]:
    found = zip(BUILD_INFO.labels, (__version__, sys.version.split()[0], *level_zero), strict=True)
    return {name: version for name, version in found if version}


def of_socket_clients(clients: SocketClients) -> Iterator[tuple[Metric, Labels, float]]:
    yield SOCKET_CLIENTS, (), clients.streams
    for name in {*clients.listening, *clients.deaf}:
        yield SOCKET_CLIENT_UP, (("client", name),), float(name not in clients.deaf)


class OwnMetrics:
    """The series about the exporter as a whole."""

    def __init__(self, node: str) -> None:
        self._gauges = Gauges(((NODE, node),))
        self._counters = Counters(((NODE, node),))
        self._totals: dict[tuple[Metric, Labels], float] = {}

    def publish(
        self,
        into: Values,
        versions: Mapping[str, str],
        sources: Mapping[str, bool],
        worker: WorkerEvidence,
        others: Mapping[str, ProcessUse],
        time: float,
    ) -> None:
        """`others` are its processes besides this one and the worker."""
        processes = {
            "main": ProcessUse(process_time(), files.resident_bytes()),
            "worker": ProcessUse(worker.cpu_seconds, worker.memory_bytes),
            **others,
        }
        self._gauges.replace(
            [
                (BUILD_INFO, tuple(versions.items()), 1.0),
                *((SOURCE_UP, (("source", name),), float(up)) for name, up in sources.items()),
                *((MEMORY, (("process", name),), size) for name, (_, size) in processes.items() if size),
            ],
            time,
        )
        totals: dict[tuple[Metric, Labels], float] = {
            **{(CPU_TIME, (("process", name),)): use.cpu_seconds for name, use in processes.items()},
            **{(RESTARTS, (("reason", reason),)): count for reason, count in worker.restarts.items()},
        }
        for key, total in totals.items():
            self._counters.add(*key, total - self._totals.get(key, 0.0))
        self._totals = totals
        into.update(self._gauges.values)
        self._counters.publish(into, time)
