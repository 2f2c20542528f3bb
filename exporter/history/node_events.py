"""Makes the events of one sample."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from exporter.events import Event, EventKind, new_event
from exporter.evidence.values import NodeEvidence
from exporter.health.verdict import Judgement
from exporter.history.gpu_events import OMISSION_SECONDS, GpuEvents
from exporter.model import Blame, Fault
from exporter.readings.series import Values


class Happenings(NamedTuple):
    """What has happened in one sample."""

    events: list[Event]
    values: Values  # the counters of incidents
    known_faults: Mapping[str, tuple[Fault, ...]]  # by address, those of the last verdict that was not unknown


class NodeEvents:
    """Remembers what has been told, so that each thing is told once."""

    def __init__(self, *, gives_verdicts: bool) -> None:
        self._gives_verdicts = gives_verdicts
        self._gpus: dict[str, GpuEvents] = {}
        self._missing = 0
        self._lost = 0
        self._lost_told_at = -OMISSION_SECONDS

    def tell(
        self,
        node: NodeEvidence,
        judgements: Mapping[str, Judgement],
        blames: Mapping[str, Sequence[Blame]],
    ) -> Happenings:
        """`blames` has one for each incident of each GPU."""
        moment = node.moment
        self._gpus = {address: self._gpus.get(address) or GpuEvents(gpu.labels) for address, gpu in node.gpus.items()}
        events = [notice for notice in node.notices if notice.gpu not in node.gpus]
        values: Values = {}
        for address, gpu in node.gpus.items():
            own = self._gpus[address]
            if gpu.symptoms.past and self._gives_verdicts:
                own.changes.recall(gpu.symptoms.past.faults)
            notices = [notice for notice in node.notices if notice.gpu == address]
            events += own.tell(gpu, judgements[address], notices, blames[address], moment)
            if node.reads_log and not gpu.symptoms.is_passed_through:
                own.count(gpu.symptoms.incidents, values, moment.time)
        if (missing := node.missing or 0) != self._missing:
            self._missing = missing
            message = f"the node lacks {missing} of its expected GPUs" if missing else "the node has its expected GPUs"
            events.append(new_event(moment.time, "", EventKind.MISSING, message))
        self._lost += node.lost_records
        if self._lost and moment.now - self._lost_told_at >= OMISSION_SECONDS:
            message = f"{self._lost} records of the kernel's log were overwritten before they could be read"
            events.append(new_event(moment.time, "", EventKind.OMITTED, message))
            self._lost = 0
            self._lost_told_at = moment.now
        return Happenings(events, values, {address: own.changes.known_faults for address, own in self._gpus.items()})
