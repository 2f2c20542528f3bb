"""
Puts the exporter together from its settings. Only this module chooses between a real and a simulated node, and between
running for a node and as a sidecar.

To add a service, write a class with `start` and `stop`, and add it to the list in `Exporter` or `Outputs`. One that is
optional is imported where it is turned on, so that it takes no memory elsewhere.
"""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from exporter import __version__
from exporter.config.settings import Settings
from exporter.config.values import UsageError
from exporter.evidence.gatherer import Gatherer
from exporter.evidence.line_context import SILENT_ON_KILLED_JOBS
from exporter.evidence.log_watch import LogWatch
from exporter.evidence.signs import SignBook
from exporter.evidence.slurm_holders import JobSource
from exporter.evidence.tenants import AllocationSource, ContainerNames, SidecarTenants, Tenants
from exporter.evidence.uevent_watch import UeventWatch
from exporter.families import FAMILIES
from exporter.families.base import Node
from exporter.jobs import Job
from exporter.kernel import kmsg, perf_events
from exporter.kernel.guests import Guests
from exporter.kernel.machine import LivingProcess, Machine, living_process, release_numbers, this_machine
from exporter.kernel.processes import sees_every_process
from exporter.kernel.sysfs import Sysfs
from exporter.kernel.uevents import Uevents, UeventSocket
from exporter.kubernetes.api import KubernetesApi, has_credentials
from exporter.kubernetes.kubelet import Kubelet
from exporter.kubernetes.log_links import LogLinks
from exporter.kubernetes.pods import Directory
from exporter.model import NODE, ProcessUse, Snapshot, SocketClients, Status, Workload
from exporter.outputs.otlp.settings import OtlpSettings, otlp_settings
from exporter.outputs.web.listener import Listener
from exporter.outputs.web.routes import Routes
from exporter.outputs.web.webconfig import WebConfigFile
from exporter.sampling.loop import Loop
from exporter.sampling.sampler import NodeSampler
from exporter.sampling.snapshot_maker import OutputState
from exporter.sampling.snapshots import Snapshots
from exporter.slurm import records
from exporter.store.journal import Journal
from exporter.supervision.process import WorkerProcess
from exporter.worker.node import real_node, start_driver
from exporter.worker.protocol import Options, hang_seconds

if TYPE_CHECKING:
    from exporter.geopm.board import Board
    from exporter.outputs.web.separate import SeparateListener

log = logging.getLogger(__name__)

STOP_SECONDS = 4.0  # for all services together
SAVE_SECONDS = 8.0  # for a slow disk, from the same moment. The chart and the systemd unit allow 10
_RUN = os.urandom(4).hex()


class Service(Protocol):
    """Something that runs beside the others. Its constructor starts no thread."""

    def start(self) -> None: ...

    def stop(self, deadline: float) -> None:
        """Returns by that time of the monotonic clock, even if it has not finished."""


class Backend(Protocol):
    """A node's driver, kernel and pods: the real ones, or the simulator's."""

    sysfs: Sysfs
    worker_module: str  # what a worker process runs
    copier_module: str  # and the child of the active test
    simulation: dict[str, Any] | None  # what those need to make the same node

    def node(self, options: Options) -> Node:
        """The driver and the kernel, for use in this process. The driver is not yet started."""

    def sees_every_process(self) -> bool: ...

    def perf_events_are_safe(self) -> bool:
        """Whether a card can be unbound while one is open."""

    def made_up_pods(self, labels: Sequence[str]) -> tuple[AllocationSource, Directory] | None: ...

    def made_up_jobs(self) -> JobSource | None: ...

    def guests(self, options: Options) -> Guests: ...

    def machine(self) -> Machine: ...

    def kernel_log(self, path: str) -> kmsg.Log: ...

    def kernel_release(self) -> str: ...

    def uevents(self) -> Uevents: ...

    def living_process(self, pid: int, address: str, seconds: float) -> LivingProcess | None:
        """See `machine.living_process`."""


class RealBackend:
    """The machine that the exporter runs on."""

    def __init__(self, settings: Settings) -> None:
        self.sysfs = Sysfs(settings.path_sysfs)
        self.worker_module = "exporter.worker"
        self.copier_module = "exporter.preflight"
        self.simulation: dict[str, Any] | None = None
        self._sysfs = settings.path_sysfs
        self._procfs = settings.path_procfs

    def node(self, options: Options) -> Node:
        return real_node(options)

    def sees_every_process(self) -> bool:
        return sees_every_process(self._procfs)

    def perf_events_are_safe(self) -> bool:
        return perf_events.are_safe(self._sysfs)

    def made_up_pods(self, labels: Sequence[str]) -> None:
        return None

    def made_up_jobs(self) -> None:
        return None

    def guests(self, options: Options) -> Guests:
        return Guests(self.sysfs, self._procfs if options.all_processes else None, options.interval)

    def machine(self) -> Machine:
        return this_machine(self._sysfs, self._procfs)

    def kernel_log(self, path: str) -> kmsg.Log:
        return kmsg.LogFile(path, self.machine().boot)

    def kernel_release(self) -> str:
        return os.uname().release

    def uevents(self) -> Uevents:
        return UeventSocket()

    def living_process(self, pid: int, address: str, seconds: float) -> LivingProcess | None:
        return living_process(self._procfs, self.sysfs, pid, address, seconds)


def choose_backend(settings: Settings) -> Backend:
    """A simulation's clock starts here."""
    if not settings.scenario:
        return RealBackend(settings)
    from exporter.simulator.backend import SimulatedBackend

    return SimulatedBackend(settings)


def worker_options(settings: Settings, backend: Backend) -> Options:
    return Options(
        families=settings.families,
        interval=settings.interval,
        polled=not settings.on_demand,
        loader=settings.ze_loader,
        sysfs=settings.path_sysfs,
        procfs=settings.path_procfs,
        all_processes=(backend.sees_every_process() if settings.all_processes is None else settings.all_processes),
        sidecar=settings.sidecar,
        simulation=backend.simulation,
        marker=-1,
        module=backend.worker_module,
        hang_seconds=hang_seconds(settings.interval),
        perf_events=settings.perf_events == "always" or backend.perf_events_are_safe(),
    )


class Parts:
    """What a sampler is made of, and the services that it depends on."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backend = choose_backend(settings)
        self.services: list[Service] = []
        self.signs = SignBook()
        self.uses_api_server = False
        self.options = worker_options(settings, self.backend)
        own = Workload(settings.pod_namespace, settings.pod_name, settings.sidecar_container)
        if settings.sidecar:
            self.tenants: Tenants = SidecarTenants(own)
        else:
            kubelet, directory, links = self._pod_sources()
            self.tenants = Tenants(
                kubelet,
                directory,
                settings.kubernetes_ignore_pods,
                own,
                settings.billing_team_label,
                self._slurm_jobs(),
                self.backend.guests(self.options),
                links,
            )

    def _slurm_jobs(self) -> JobSource | None:
        directory = self.settings.slurm_directory
        if directory is None:
            return self.backend.made_up_jobs() or records.Records(records.STANDARD_DIRECTORY)
        return records.Records(directory) if directory else None

    def _pod_sources(self) -> tuple[AllocationSource | None, Directory | None, ContainerNames | None]:
        """The kubelet, the pod watch, and the kubelet's links."""
        settings = self.settings
        reads_links = bool(settings.kubelet_log_links) and self.options.all_processes
        if not settings.kubelet_socket and (made_up := self.backend.made_up_pods(settings.copied_labels)):
            allocations, pods = made_up
            return allocations, pods if settings.simulates_watch else None, pods if reads_links else None
        kubelet = links = None
        if settings.kubelet_socket != "":
            links = LogLinks(settings.kubelet_log_links) if reads_links else None
            kubelet = Kubelet(settings.kubelet_socket, settings.interval, links)
        if not settings.kubernetes_watch_pods:
            return kubelet, None, links
        from exporter.kubernetes.watch import PodWatcher

        watcher = PodWatcher(KubernetesApi(), settings.node_name, settings.copied_labels)
        self.services.append(watcher)
        self.uses_api_server = True
        return kubelet, watcher, links

    def sampler(self, journal: Journal | None = None, kernel_log: LogWatch | None = None) -> NodeSampler:
        journal = journal or Journal()
        start_worker = partial(WorkerProcess, clock=time)
        sysfs = self.backend.sysfs
        release = self.backend.kernel_release()
        gatherer = Gatherer(
            self.settings,
            self.options,
            sysfs,
            self.tenants,
            journal,
            kernel_log,
            self.signs,
            start_worker,
            time,
            release,
        )
        return NodeSampler(self.settings, self.options, gatherer, journal, time)

    def kernel_log(self) -> LogWatch | None:
        if not (self.settings.path_kmsg and self.options.mode.reads_gpus):
            return None
        backend = self.backend
        return LogWatch(
            backend.kernel_log(self.settings.path_kmsg),
            self.signs,
            backend.sysfs,
            # The log has the host's PIDs, which in another namespace are other processes'.
            backend.living_process if self.options.all_processes else lambda pid, address, seconds: None,
            logs_killed_jobs=release_numbers(backend.kernel_release()) < SILENT_ON_KILLED_JOBS,
        )

    def journal(self) -> Journal:
        settings = self.settings
        if not settings.state_directory:
            if settings.health_error_hold == math.inf:
                log.warning("nothing can be acknowledged without state.directory, so errors last until a restart")
            return Journal()
        from exporter.store.database import Owner  # SQLite is loaded only where it is used
        from exporter.store.disk_thread import DiskThread
        from exporter.store.stored_journal import StoredJournal

        uuid, boot = self.backend.machine()
        owner = Owner(settings.node_name, uuid, bool(settings.scenario))
        return StoredJournal(settings.state_directory, owner, boot, settings.billing_time_zone, time, DiskThread)


class CannotListen(Exception):
    """The address to serve on is taken, or is not this machine's."""


class Exporter:
    """The services of `serve`, in the order in which they start."""

    def __init__(self, settings: Settings, on_failure: Callable[[], None]) -> None:
        """`on_failure` is called if sampling ends. Raises UsageError and CannotListen."""
        otlp = otlp_settings(os.environ, "METRICS")
        otlp_logs = otlp_settings(os.environ, "LOGS")
        web_config = WebConfigFile(settings.web_config_file, settings.web_token_file)
        problems = [each.problem for each in (otlp, otlp_logs) if each]
        if all(problems) and not (settings.web_listen_address or settings.has_health_socket):
            why = problems[0] if problems else "set --web.listen-address or OTEL_EXPORTER_OTLP_ENDPOINT"
            raise UsageError(f"there is no output: {why}")
        parts = Parts(settings)
        if (parts.uses_api_server or settings.kubernetes_report_health) and not has_credentials():
            raise UsageError("kubernetes.watch-pods and kubernetes.report-health need a service account or KUBECONFIG")
        if parts.backend.simulation:
            log.warning("the GPUs are simulated, and every reading is made up")
        unwatched = [name for name in settings.families_disable if FAMILIES[name].finds_faults]
        if unwatched and settings.gives_verdicts:
            log.warning(
                "verdicts will miss the faults that these families find, which are off: %s", ", ".join(unwatched)
            )
        journal = self.journal = parts.journal()
        journal.job_subscribers.append(_log_job)
        snapshots = self.snapshots = Snapshots(settings)
        kernel_log = parts.kernel_log()
        self.services = parts.services
        if kernel_log:
            self.services.append(kernel_log)
        if parts.options.mode.reads_gpus:
            self.services.append(UeventWatch(parts.backend.uevents(), parts.signs))
        outputs = Outputs(snapshots, journal)
        if address := settings.web_listen_address:
            self.services.append(outputs.listener(address, settings, web_config))
        if settings.kubernetes_report_health:
            self.services.append(outputs.node_health(settings, parts.tenants.directory))
        resource = partial(_resource, settings, journal)
        self.services += [outputs.otlp(each, resource) for each in (otlp, otlp_logs) if each]
        socket = [outputs.health_socket(settings)] if settings.has_health_socket else []
        loop = Loop(
            parts.sampler(journal, kernel_log), settings, snapshots, outputs.observers, outputs.state, on_failure
        )
        # The socket stops first of all, since its clients do not survive being cut off. The other outputs stop after
        # the loop and the journal, and then have their last word.
        self.services += [journal, loop, *socket]


def _log_job(job: Job) -> None:
    from exporter.workloads.job_report import summary

    log.info("%s", summary(job))


class Outputs:
    """Makes the outputs, and knows how each is doing."""

    def __init__(self, snapshots: Snapshots, journal: Journal) -> None:
        self._snapshots = snapshots
        self._journal = journal
        self.observers: list[Callable[[Snapshot], None]] = []
        self._sources: list[tuple[str, Callable[[], Status | bool | None]]] = []
        self._socket_clients: Callable[[], SocketClients] = SocketClients
        self._processes: dict[str, Callable[[], ProcessUse]] = {}

    def state(self) -> OutputState:
        processes = {name: ask() for name, ask in self._processes.items()}
        return OutputState([(name, ask()) for name, ask in self._sources], self._socket_clients(), processes)

    def listener(self, address: tuple[str, int], settings: Settings, web_config: WebConfigFile) -> Service:
        routes = Routes(self._snapshots, self._journal, settings.billing_time_zone)
        listener: Listener | SeparateListener
        try:
            if settings.web_user:
                from exporter.outputs.web import separate

                listener = separate.SeparateListener(settings, web_config, routes.answer)
                self._processes["listener"] = listener.use
            else:
                listener = Listener(address, web_config, routes.answer)
        except (OSError, UnicodeError) as error:
            cause = str(getattr(error, "strerror", error)).partition(" (while ")[0]
            raise CannotListen(f"can't listen on {address[0]}:{address[1]}: {cause}") from None
        log.info("sysman-exporter %s serves %s/metrics", __version__, listener.url)
        return listener

    def node_health(self, settings: Settings, directory: Directory | None) -> Service:
        from exporter.outputs.node_health import NodeHealth

        reporter = NodeHealth(KubernetesApi(), settings.node_name, directory, settings.kubernetes_usable_condition)
        self.observers.append(reporter.observe)
        self._journal.subscribers.append(reporter.tell)
        self._journal.job_subscribers.append(reporter.report_job)
        self._sources.append(("apiserver", lambda: reporter.up))
        return reporter

    def otlp(self, settings: OtlpSettings, resource: Callable[[], dict[str, str]]) -> Service:
        from exporter.outputs.otlp.event_pusher import EventPusher
        from exporter.outputs.otlp.metric_pusher import MetricPusher

        pusher: MetricPusher | EventPusher
        if settings.signal == "METRICS":
            pusher = MetricPusher(settings, resource, self._snapshots)
        else:
            pusher = EventPusher(settings, resource, self._snapshots.ready)
            self._journal.subscribers.append(pusher.tell)
            self._journal.job_subscribers.append(pusher.tell)
        self._sources.append(("otlp", lambda: pusher.up))
        return pusher

    def health_socket(self, settings: Settings) -> Service:
        from exporter.outputs.health_socket.output import HealthOutput, Server

        if not settings.state_directory:
            log.warning("without state.directory, a restart can put a withdrawn GPU back in service")
        server: Server
        if settings.health_relay:
            from exporter.outputs.health_socket.relay import RelayLink

            server = link = RelayLink(settings.health_relay)
            self._processes["relay"] = lambda: link.use
        else:
            from exporter.outputs.health_socket.server import HealthServer

            server = HealthServer(settings.health_socket)
        output = HealthOutput(server)
        self.observers.append(output.observe)
        self._journal.subscribers.append(output.tell)
        self._sources.append(("socket", lambda: server.status))
        self._socket_clients = lambda: server.clients
        return server


def _instance(settings: Settings, journal: Journal) -> str:
    """Two exporters that run at once must not have the same, or a backend would take their series for one."""
    if settings.sidecar:
        return f"{settings.pod_namespace}/{settings.pod_name}"
    if settings.pod_name or journal.has_met_another:
        return f"{settings.node_name}/{settings.pod_name or _RUN}"
    return settings.node_name


def _resource(settings: Settings, journal: Journal) -> dict[str, str]:
    return {
        "service.name": "sysman-exporter",
        "service.version": __version__,
        "service.instance.id": _instance(settings, journal),
        NODE: settings.node_name,
    }


@contextlib.contextmanager
def running(services: Sequence[Service]) -> Iterator[None]:
    """Starts the services in order. Those that have started are stopped in reverse, within one deadline."""
    started: list[Service] = []
    try:
        for service in services:
            service.start()
            started.append(service)
        yield
    finally:
        deadline = time.monotonic() + STOP_SECONDS
        for service in reversed(started):
            service.stop(deadline)


def open_node(settings: Settings) -> Node:
    """
    Opens the driver in this process, for a command that calls it itself, as it does even in a sidecar.

    That blocks on a card that hangs, and works only once.
    """
    parts = Parts(settings)
    node = parts.backend.node(parts.options._replace(sidecar=False))
    start_driver(node)
    return node


def open_board(settings: Settings) -> "Board":
    from exporter.geopm.board import Board

    return Board(open_node(settings), settings.gpus)
