"""Makes one GPU's events: what happened, who held it, who did it, and how it read in the minute before."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator

from exporter.events import KERNEL_KINDS, Event, EventKind, Reading, new_event
from exporter.families import engines, frequency, memory, power, temperature
from exporter.health.changes import with_verdict
from exporter.health.incidents import Incident
from exporter.model import Kind, Labels, Metric, Workload
from exporter.sampling.tracked import TrackedGpu
from exporter.state.ledger import Ledger
from exporter.state.series import Counters, Values

KERNEL_EVENTS = Metric(
    "hw.gpu.kernel.events",
    "{event}",
    Kind.INCREMENT,
    f"Incidents in the kernel's log, not lines: {', '.join(KERNEL_KINDS)}.",
    ("hw.gpu.event",),
)
MINUTE = 60.0

_READING_SECONDS = 4.0  # at least, between two that are kept
_MOST_AT_ONCE = 200  # events of one kind, other than verdicts; after those, one a minute
_MOST_HOLDERS = 64
_HAPPENED = {
    EventKind.HANG: "had a hang",
    EventKind.CULPRIT: "had a hang, whose process is now known",
    EventKind.GT_RESET: "was reset",
    EventKind.RESET_FAILED: "could not be reset",
    EventKind.PAGE_FAULT: "had a page fault",
    EventKind.FIRMWARE: "had a firmware failure",
    EventKind.HARDWARE_ERROR: "had a hardware error",
    EventKind.WEDGED: "was declared wedged",
}
# Each value of a reading: its metric, a label that its series must have, and how several series add up.
_VALUES: dict[str, tuple[Metric, tuple[str, str] | None, Callable[[list[float]], float]]] = {
    "power_watts": (power.POWER, None, max),
    "temperature_celsius": (temperature.TEMPERATURE, None, max),
    "utilization_ratio": (engines.UTILIZATION, (engines.TASK, "general"), max),
    "frequency_hertz": (frequency.FREQUENCY, (frequency.FREQUENCY.labels[0], "gpu"), max),
    "memory_usage_bytes": (memory.USAGE, None, sum),
}


def _reading(ledger: Ledger, taken: float) -> Reading:
    """The last one, even if the GPU has stopped answering since."""
    then = time.monotonic() - (time.time() - taken)
    reading = {"time": taken}
    for name, (metric, label, combine) in _VALUES.items():
        cells = ledger.cells(metric).items()
        if found := [cell.value for labels, cell in cells if cell.expires > then and (not label or label in labels)]:
            reading[name] = round(combine(found), 3)
    return reading


class Chronicle:
    """One GPU's recent past, and its counters of incidents."""

    def __init__(self, gpu: TrackedGpu) -> None:
        self._gpu = gpu
        self._readings: deque[Reading] = deque(maxlen=int(MINUTE / _READING_SECONDS))
        self._read_at = -MINUTE
        self._last_holders: tuple[Workload, ...] = ()
        self._counters: Counters | None = None
        self._allowances: dict[EventKind, tuple[float, float]] = {}  # each with its time
        self._omitted: Counter[EventKind] = Counter()
        self._omitted_since = 0.0

    def count(self, incidents: list[Incident], into: Values) -> None:
        """Call it once for each sample in which the log is read."""
        if self._counters is None:
            self._counters = Counters(self._gpu.labels)
            for kind in KERNEL_KINDS:
                self._counters.add(KERNEL_EVENTS, _kind_label(kind), 0)
        for incident in incidents:
            if incident.kind in KERNEL_KINDS:
                self._counters.add(KERNEL_EVENTS, _kind_label(incident.kind), incident.count)
        self._counters.publish(into)

    def events(
        self,
        incidents: list[tuple[Incident, Workload | None]],
        lines: Callable[[], tuple[str, ...]],
        now: float,
    ) -> list[Event]:
        """Call it once for each sample. Each incident comes with its culprit, and `lines` are the last minute's."""
        gpu = self._gpu
        found = [
            self._of_incident(incident, culprit)
            for incident, culprit in incidents
            if self._allows(incident.kind, incident.count, now)
        ]
        found += [self.completed(event._replace(lines=lines())) for event in self._own_events(now)]
        if gpu.read_at and gpu.view.up and now - self._read_at >= _READING_SECONDS:
            self._read_at = now
            if not self._readings or self._readings[-1]["time"] != gpu.read_at:
                self._readings.append(_reading(gpu.ledger, gpu.read_at))
        self._last_holders = gpu.view.holders
        return found

    def _own_events(self, now: float) -> Iterator[Event]:
        gpu = self._gpu
        address = gpu.card.address
        if gpu.verdict and (errors := gpu.verdict.new_errors) and self._allows(EventKind.UNCORRECTED_ERROR, 1, now):
            yield new_event(time.time(), address, EventKind.UNCORRECTED_ERROR, f"{address} had {errors}")
        if change := gpu.changes.follow(gpu.view, time.time()):
            yield change
        if self._omitted and now - self._omitted_since >= MINUTE:
            counts = ", ".join(f"{count} {kind}" for kind, count in self._omitted.items())
            self._omitted.clear()
            yield new_event(time.time(), address, EventKind.OMITTED, f"{address} had too many events to list: {counts}")

    def _allows(self, kind: EventKind, count: int, now: float) -> bool:
        """So that a tenant who hangs the GPU in a loop can't push all else out of the store."""
        allowance, since = self._allowances.get(kind, (_MOST_AT_ONCE, now))
        allowance = min(allowance + (now - since) / MINUTE, _MOST_AT_ONCE)
        is_allowed = allowance >= 1
        self._allowances[kind] = (allowance - is_allowed, now)
        if count > is_allowed:
            self._omitted_since = self._omitted_since if self._omitted else now
            self._omitted[kind] += count - is_allowed
        return is_allowed

    def _of_incident(self, incident: Incident, culprit: Workload | None) -> Event:
        address = self._gpu.card.address
        when = time.time() - (time.monotonic() - incident.moment)
        message = f"{address} {_HAPPENED[incident.kind]}{' while no exporter ran' * incident.is_old}"
        event = new_event(when, address, incident.kind, message)._replace(
            blamed=culprit,
            process=f"{incident.name} [{incident.pid}]" if incident.pid else "",
            lines=tuple(incident.lines),
        )
        event = self.completed(event)
        return event._replace(holders=(), readings=()) if incident.is_old else event

    def completed(self, event: Event) -> Event:
        """With the GPU's verdict, holders and readings."""
        gpu = self._gpu
        # The trouble may have ended its holder within this very interval.
        holders = dict.fromkeys((*(self._last_holders if event.is_trouble else ()), *gpu.view.holders))
        readings = list(self._readings)
        if gpu.read_at and not (readings and readings[-1]["time"] == gpu.read_at):
            readings.append(_reading(gpu.ledger, gpu.read_at))
        return with_verdict(event, gpu.view)._replace(
            holders=tuple(holders)[:_MOST_HOLDERS],
            readings=tuple(reading for reading in readings if reading["time"] >= event.time - MINUTE),
        )


def _kind_label(kind: EventKind) -> Labels:
    return ((KERNEL_EVENTS.labels[0], kind.value),)
