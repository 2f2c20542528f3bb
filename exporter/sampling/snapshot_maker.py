"""The last step of a sample: puts what the others have made into one snapshot."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from exporter.config.settings import Settings
from exporter.evidence.holds import holder_labels
from exporter.evidence.values import NodeEvidence
from exporter.families.health import MISSING
from exporter.health.severities import SocketSeverities
from exporter.health.trouble_watch import TroubleWatch
from exporter.kernel.machine import this_place
from exporter.model import (
    ADDRESS,
    NODE,
    Blame,
    GpuView,
    Labels,
    Metric,
    ProcessUse,
    Snapshot,
    SocketClients,
    State,
    Status,
    Verdict,
)
from exporter.readings.series import Gauges, Values
from exporter.sampling import own_metrics, trouble_series
from exporter.sampling.counter_starts import CounterStarts
from exporter.sampling.gpu_series import GpuSeries

_WORKS = Status(State.OK)
_SILENT = Status(State.FAILING, cause="it does not answer; the log says why")


class OutputState(NamedTuple):
    """How the outputs were doing when a sample began, which it publishes like any other reading."""

    sources: Sequence[tuple[str, Status | bool | None]] = ()  # as in `NodeEvidence`
    socket_clients: SocketClients = SocketClients()
    processes: Mapping[str, ProcessUse] = {}  # those that the outputs run in, by name


def _statuses(sources: Iterable[tuple[str, Status | bool | None]]) -> dict[str, Status]:
    """A source with two users needs both."""
    found: dict[str, Status] = {}
    for name, status in sources:
        if status is not None and found.get(name, _WORKS) == _WORKS:
            found[name] = status if isinstance(status, Status) else _WORKS if status else _SILENT
    return found


class SnapshotMaker:
    """Keeps the series of the GPUs and of the node from snapshot to snapshot."""

    def __init__(self, settings: Settings, *, reads_gpus: bool) -> None:
        self._settings = settings
        self._families = tuple(settings.families)
        self._reads_gpus = reads_gpus
        self._place = this_place()
        self._gpus: dict[str, GpuSeries] = {}
        self._severities = SocketSeverities(settings.health_withdraw) if settings.has_health_socket else None
        self.trouble_watch = TroubleWatch(settings.health_expected_versions, gives_verdicts=settings.gives_verdicts)
        self._facts = Gauges(((NODE, settings.node_name),))
        self._starts = CounterStarts(settings.interval)
        self._own = own_metrics.OwnMetrics(settings.node_name)

    def make(
        self,
        node: NodeEvidence,
        verdicts: Mapping[str, Verdict],
        blames: Mapping[str, Sequence[Blame]],
        others: Values,
        outputs: OutputState,
    ) -> Snapshot:
        """`others` are the series of the charges and the events."""
        settings = self._settings
        time = node.moment.time
        read = node.read_gpus
        self._gpus = {
            address: self._gpus.get(address) or GpuSeries(gpu.labels, time, gives_verdicts=settings.gives_verdicts)
            for address, gpu in node.gpus.items()
        }
        values = dict(others)
        stale: Values = {}
        views: list[GpuView] = []
        passed_through: list[GpuView] = []
        for address, gpu in node.gpus.items():
            view = self._gpus[address].follow(gpu, verdicts[address], node.moment)
            (passed_through if view.is_passed_through else views).append(view)
            if self._reads_gpus:
                holder = holder_labels(gpu.holders) if settings.holder_labels else ()
                self._gpus[address].publish(values, stale, gpu, holder, node.moment)
        facts: list[tuple[Metric, Labels, float]] = [] if node.missing is None else [(MISSING, (), node.missing)]
        advice = self._severities.advise([*views, *passed_through]) if self._severities else ()
        if self._severities:
            facts += [
                (own_metrics.SOCKET_SEVERITY, ((ADDRESS, one.gpu.address),), float(one.severity)) for one in advice
            ]
            facts += own_metrics.of_socket_clients(outputs.socket_clients)
        sources = _statuses((*node.sources, *outputs.sources))
        working = {name: status == _WORKS for name, status in sources.items() if not status.by_choice}
        down = {name: sources[name] for name, works in working.items() if not works}
        clients = outputs.socket_clients if working.get("socket") else None
        troubles = self.trouble_watch.follow(node, views, blames, down, clients) if self._reads_gpus else ()
        self._facts.replace([*facts, *trouble_series.of_troubles(troubles)], time)
        values.update(self._facts.values)
        versions = own_metrics.versions(node.worker.versions)
        self._own.publish(values, versions, working, node.worker, outputs.processes, time)
        if node.stands_by:
            self._starts.hold(values, node.moment.now)
        elif node.takeover:
            word = node.takeover.books.word
            self._starts.take_over(values, node.moment.now, word and word.moment)
        return Snapshot(
            time=time,
            node=settings.node_name,
            values=self._starts.applied(values),
            gpus=tuple(views),
            problem=node.worker.problem,
            versions=versions,
            read_at={address: gpu.read_at for address, gpu in read.items() if gpu.read_at},
            stale=stale,
            sources=sources,
            families=self._families,
            left_out=node.left_out,
            missing=node.missing or 0,
            expected_versions=settings.health_expected_versions,
            advice=advice,
            socket_clients=clients,
            stands_by=node.stands_by,
            troubles=troubles,
            version_uses={address: gpu.version_uses for address, gpu in read.items()},
            passed_through=tuple(passed_through),
            place=self._place,
        )
