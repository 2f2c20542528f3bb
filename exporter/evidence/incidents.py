"""Groups the kernel's lines into incidents, in bounded memory however fast they come."""

import math
from collections import Counter, deque
from typing import NamedTuple

from exporter.events import EventKind
from exporter.kernel.crash_dump import DumpHeader
from exporter.kernel.gpu_lines import GpuLine
from exporter.kernel.line_shapes import Meaning, Shape
from exporter.kernel.machine import LivingProcess

INCIDENT_SECONDS = 10.0  # from its first line; xe can wait that long between a reset and the line that names the job
_QUIET_SECONDS = 0.2  # without a further line, before incidents are handed on
_NAMELESS_QUIET_SECONDS = 2.0  # the same, while a hang's process has not been named, or is in doubt
_LONGEST_WAIT = 3.0
_MOST_LINES = 12  # of an incident, and of a function's latest
_MOST_WAITING = 256  # incidents; further ones are only counted
_MOST_OPEN = 1024
_MOST_ADDRESSES = 512


class Incident:
    """One piece of trouble, with the lines that tell of it."""

    def __init__(self, line: GpuLine, kind: EventKind, moment: float, *, is_old: bool) -> None:
        """`moment` is by the monotonic clock. An old one came while no exporter ran."""
        self.address = line.address
        self.kind = kind
        self.moment = moment
        self.is_old = is_old
        self.is_uncorrected = line.is_uncorrected
        self.seconds = line.seconds
        self.lines: list[str] = []
        self.pid = 0
        self.name = ""
        self.queue = line.queue
        self.process: LivingProcess | None = None  # if it still lived when its line was read
        self.is_blameless = line.is_victim or line.meaning is Meaning.OWN_JOB
        self.is_doubted = line.is_doubted  # it is dropped, unless a reset or a crash dump bears it out
        self.count = 1  # more if it stands for later ones too
        self.is_waiting = False
        self.has_reset = False
        self.shapes: set[tuple[Shape, str]] = set()  # each with its GT

    def is_open(self, line: GpuLine, moment: float) -> bool:
        return max(abs(line.seconds - self.seconds), moment - self.moment) <= INCIDENT_SECONDS

    def takes(self, line: GpuLine, shape: Shape, moment: float) -> bool:
        is_same_process = not (line.pid and self.pid) or line.pid == self.pid
        return self.is_open(line, moment) and is_same_process and not (shape.once and (shape, line.gt) in self.shapes)

    @property
    def is_nameless(self) -> bool:
        """Whether a tenant may have caused it, and the kernel has not said which."""
        return self.kind in (EventKind.HANG, EventKind.PAGE_FAULT) and not (self.pid or self.is_blameless)

    def add_text(self, text: str) -> None:
        if len(self.lines) < _MOST_LINES:
            self.lines.append(text)


class Batch(NamedTuple):
    """What the log has shown since the last batch."""

    incidents: list[Incident]
    resets: Counter[str]  # of engines and GTs, by address


class Incidents:
    """Takes lines one by one, and hands on incidents once their lines have stopped coming."""

    def __init__(self) -> None:
        self._open: dict[tuple[object, ...], Incident] = {}  # oldest first
        self._batch = Batch([], Counter())
        self._latest_waiting: dict[tuple[str, EventKind, bool, bool], Incident] = {}
        self._latest: dict[str, Incident] = {}
        self._unpaired_resets: dict[str, tuple[Incident, bool]] = {}  # with whether it was only implied
        self._recent: dict[str, deque[tuple[float, str]]] = {}
        self._first_added = self._last_added = 0.0

    def add(self, line: GpuLine, moment: float, now: float, *, is_old: bool = False) -> Incident | None:
        """Gives the incident whose process this line has named, if that is still to be handed on."""
        if line.address not in self._recent and len(self._recent) >= _MOST_ADDRESSES:
            self._forget(next(iter(self._recent)))
        self._recent.setdefault(line.address, deque(maxlen=_MOST_LINES)).append((moment, line.text))
        if line.shape is None or line.shape.kind is None:
            if (latest := self._latest.get(line.address)) and latest.is_waiting and latest.is_open(line, moment):
                latest.add_text(line.text)
                latest.is_doubted &= line.meaning is not Meaning.DUMPED
            return None
        self._note_addition(now)
        incident = self._incident_of(line, line.shape, line.shape.kind, moment, is_old=is_old)
        incident.shapes.add((line.shape, line.gt))
        incident.is_doubted &= line.is_doubted
        incident.is_blameless |= line.meaning is Meaning.OWN_JOB
        incident.add_text(line.text)
        self._count_reset(incident, line, line.shape, moment)
        return self._name(incident, line, moment)

    def add_dump(self, address: str, header: DumpHeader, now: float, *, is_older: bool) -> Incident | None:
        """As `add`, for the header of a crash dump. One that `is_older` than this exporter needs its hang's time."""
        for hang in reversed(self._open.values()):
            if hang.address != address or hang.kind is not EventKind.HANG or header.queue not in ("", hang.queue):
                continue
            if is_older or hang.is_old:
                age = math.inf if header.seconds is None else abs(header.seconds - hang.seconds)
            else:
                age = now - hang.moment
            if age <= INCIDENT_SECONDS:
                self._note_addition(now)
                hang.is_doubted = False
                return self._name(hang, GpuLine(address, "", hang.seconds, pid=header.pid, name=header.name), now)
        return None

    def _note_addition(self, now: float) -> None:
        if not self._batch.incidents:
            self._first_added = now
        self._last_added = now

    def _name(self, incident: Incident, line: GpuLine, moment: float) -> Incident | None:
        if not line.pid or incident.pid:
            return None
        incident.pid = line.pid
        if not incident.is_waiting and incident.kind is EventKind.HANG and len(self._batch.incidents) < _MOST_WAITING:
            hang = incident
            incident = self._queue(
                Incident(line._replace(is_doubted=False), EventKind.CULPRIT, moment, is_old=hang.is_old)
            )
            incident.lines = [line.text] if line.text else hang.lines
            incident.pid = line.pid
        incident.name = line.name
        return incident if incident.is_waiting else None

    def _forget(self, address: str) -> None:
        for table in (self._recent, self._latest, self._unpaired_resets):
            table.pop(address, None)

    def _incident_of(self, line: GpuLine, shape: Shape, kind: EventKind, moment: float, *, is_old: bool) -> Incident:
        queue = line.queue if kind is EventKind.HANG else ""
        key = (line.address, kind, line.is_uncorrected, queue and (line.gt, queue))
        candidates = (self._open.get((*key, 0)), self._open.get((*key, line.pid)))  # the latest, and this process's
        incident = next((each for each in candidates if each and each.takes(line, shape, moment)), None)
        incident = incident or self._queue(Incident(line, kind, moment, is_old=is_old))
        for pid in (line.pid, 0):
            self._open.pop((*key, pid), None)
            self._open[*key, pid] = incident
        while len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]
        self._latest[line.address] = incident
        return incident

    def _queue(self, incident: Incident) -> Incident:
        key = (incident.address, incident.kind, incident.is_uncorrected, incident.is_doubted)
        if len(self._batch.incidents) >= _MOST_WAITING and key in self._latest_waiting:
            self._latest_waiting[key].count += 1
        elif len(self._latest_waiting) < _MOST_OPEN:
            incident.is_waiting = True
            self._batch.incidents.append(incident)
            self._latest_waiting[key] = incident
        return incident

    def _count_reset(self, incident: Incident, line: GpuLine, shape: Shape, moment: float) -> None:
        """When i915 ends a hang by resetting the whole GT, it logs both, and that is one reset."""
        if incident.has_reset or not (shape.shows_reset or shape.implies_reset):
            return
        incident.has_reset = True
        other, was_implied = self._unpaired_resets.pop(line.address, (None, False))
        if not (other and was_implied != shape.implies_reset and other.is_open(line, moment)):
            self._batch.resets[line.address] += 1
            self._unpaired_resets[line.address] = (incident, shape.implies_reset)

    @property
    def is_any_waiting(self) -> bool:
        return bool(self._batch.incidents)

    def take(self, now: float) -> Batch | None:
        """None while more lines are expected. A batch covers every line that has been added."""
        waiting = [each for each in self._batch.incidents if not each.is_old]
        if waiting and now - self._first_added < _LONGEST_WAIT:
            is_open = any(each.kind is EventKind.HANG and (each.is_nameless or each.is_doubted) for each in waiting)
            if now - self._last_added < (_NAMELESS_QUIET_SECONDS if is_open else _QUIET_SECONDS):
                return None
        batch = self._batch
        self._batch = Batch([], Counter())
        self._latest_waiting = {}
        for incident in batch.incidents:
            incident.is_waiting = False
        if any(each.is_doubted for each in batch.incidents):
            self._open = {key: each for key, each in self._open.items() if not each.is_doubted}
        return Batch([each for each in batch.incidents if not each.is_doubted], batch.resets)

    def lines_since(self, address: str, moment: float) -> tuple[str, ...]:
        return tuple(text for when, text in self._recent.get(address, ()) if when >= moment)
