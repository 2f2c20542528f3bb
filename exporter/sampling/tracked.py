"""One GPU as the main process follows it, through its own absence and that of the worker."""

import logging
import time
from collections.abc import Iterator

from exporter.families import FAMILIES
from exporter.families.device import INFO, SUSPENDED, UP
from exporter.families.health import ACTION, FAULT, STATUS
from exporter.families.memory import LIMIT
from exporter.families.products import product
from exporter.health.changes import VerdictChanges
from exporter.health.incidents import Incident
from exporter.health.liveness import Liveness
from exporter.health.verdict import STATES, Verdict, action_of, state_of
from exporter.model import ADDRESS, NODE, Card, Fault, GpuView, Health, Labels, Metric, Series, Silence, State, Workload
from exporter.sampling.own_metrics import FAMILY_STATUS, SAMPLE_DURATION, SAMPLE_TIMESTAMP
from exporter.state.ledger import Ledger
from exporter.state.memory import GpuMemory, VerdictMemory
from exporter.state.resets import LoggedResets
from exporter.state.series import Gauges, Values
from exporter.worker.protocol import Report

log = logging.getLogger(__name__)

_SERIAL = "hw.serial_number"
_LONGEST_SETTLING = 30.0  # the driver has started by then, even beside a card that hangs


def _whole_memory(ledger: Ledger, now: float) -> int:
    """The size of a GPU's memory, or 0 unless every tile's has been read."""
    cells = ledger.cells(LIMIT)
    for parts in ([cell for labels, cell in cells.items() if labels], [cells[()]] if () in cells else []):
        if parts and all(cell.expires > now for cell in parts):
            return int(sum(cell.value for cell in parts))
    return 0


class TrackedGpu:
    """One GPU's ledger and verdict, and the series that state them."""

    def __init__(
        self,
        node: str,
        card: Card,
        interval: float,
        verdict: Verdict | None,
        *,
        simulated: bool,
        hang_seconds: float = 10.0,
    ) -> None:
        self.card = card
        self._interval = interval
        self.verdict = verdict
        self._simulated = simulated
        own: Labels = ((NODE, node), (ADDRESS, card.address))
        self.labels = (*own, ("hw.id", card.address))
        self.ledger = Ledger(self.labels, interval)
        self.view = GpuView(card.address, {}, False, Health.UNKNOWN, (), {}, ())
        self._identity: Labels = ()
        self._described: tuple[Card, Labels] = (card, ())
        self._info = self._describe()
        self._facts = Gauges(self.labels)
        self._statuses = Gauges(own)
        self._timing = [Series(metric, own, time.time()) for metric in (SAMPLE_TIMESTAMP, SAMPLE_DURATION)]
        self._timings: Values = {}
        self._liveness = Liveness(interval, hang_seconds)
        self._own_trouble = ""
        self.changes = VerdictChanges()
        self.resets = LoggedResets(interval)
        self.incidents: list[Incident] = []  # what the kernel's log has shown in this sample
        self._since: float | None = None
        self._last_card = (card.device_id, "")  # its model and serial number, as far as they have been seen
        self._is_late = False
        self._began = 0.0  # of its last sample with a reading, by the monotonic clock
        self.read_at: float | None = None  # the same as a Unix time
        self._suspended: bool | None = None
        self._generation = card.generation
        self._memory_bytes = 0
        self._settled_at = time.monotonic() + _LONGEST_SETTLING

    def apply(self, report: Report, now: float) -> None:
        if not report.first_number and self._generation != self.card.generation:
            self.ledger.rediscovered()
        self.ledger.apply(report, now)
        if report.slow_values is not None:
            live = [labels for labels, cell in self.ledger.cells(INFO).items() if cell.expires > now]
            self._identity = live[0] if live else self._identity
        if report.slow_values is not None or not self._memory_bytes:
            self._memory_bytes = _whole_memory(self.ledger, now) or self._memory_bytes
        if report.asked_everything:
            self._settled_at = min(self._settled_at, now)
        self._own_trouble = report.own_trouble
        if not report.alive:
            self._liveness.note_no_answer(now, failing=report.failing)
            return
        self._liveness.note_answer(now, asked_everything=report.asked_everything)
        self._began = max(self._began, report.began or now)
        self._is_late = now - self._began > self._interval / 2
        self.read_at = time.time() - (time.monotonic() - self._began)
        self._timings = dict(zip(self._timing, (self.read_at, report.duration), strict=True))

    @property
    def serial(self) -> str:
        """The last that was seen, if the card has one."""
        return dict(self._identity).get(_SERIAL) or self._last_card[1]

    def notice_replacement(self) -> bool:
        """Whether another card has taken this one's address. That one has a clean record."""
        before = self._last_card
        if (self.card, self._identity) == self._described:
            return False
        is_other_model = bool(before[0]) and before[0] != self.card.device_id
        if is_other_model:
            self._identity = ()
            self._memory_bytes = 0
        self._last_card = (self.card.device_id, "" if is_other_model else self.serial)
        if not is_other_model and before[1] in ("", self.serial):
            return False
        self.ledger.recall((), may_have_restarted=True)
        self.acknowledge()
        return True

    def remember(self) -> GpuMemory:
        return GpuMemory(
            self.card,
            self._identity,
            self.serial,
            self.changes.known_faults,
            self._since,
            self._liveness.unresponsive,
            self._liveness.has_hung,
            self.verdict.remember() if self.verdict else VerdictMemory(),
            self.ledger.baselines(),
            self.view.silence is Silence.LASTING,
            self._memory_bytes,
        )

    def recall(self, memory: GpuMemory, *, has_rebooted: bool, is_gone: bool) -> None:
        """Go on from where an earlier exporter stopped."""
        has_restarted = has_rebooted or is_gone or memory.card.generation != self.card.generation
        self.ledger.recall(memory.baselines, may_have_restarted=has_restarted)
        self._last_card = (self.card.device_id, memory.serial)
        self._memory_bytes = self._memory_bytes or memory.memory_bytes
        if is_gone:
            self._identity = memory.identity
        if memory.has_silence_lasted:
            self.view = self.view._replace(silence=Silence.LASTING)
        if self.verdict:
            self.verdict.recall(memory.verdict, driver_has_restarted=has_restarted)
            self._liveness.recall(memory.unresponsive, has_hung=memory.has_hung)
            self.changes.recall(state_of(memory.faults), memory.faults)
            self._since = memory.since or self._since

    def acknowledge(self) -> None:
        if self.verdict:
            self.verdict.acknowledge()

    def rest(self, now: float) -> None:
        """It was left asleep in this sample."""
        self.ledger.rest(now)
        self._liveness.keep(now)
        self._is_late = False

    def wait(self, now: float) -> None:
        """It is slow, and gave no report in this sample."""
        self.ledger.wait(now)
        self._liveness.keep(now)
        self._is_late = True

    def returned(self) -> None:
        """A worker that has opened the card as it is now has taken over."""
        self._generation = self.card.generation

    def conclude(
        self,
        now: float,
        holders: tuple[Workload, ...],
        *,
        gone: bool,
        asked: bool,
        stuck: bool,
        parent_up: bool,
        suspended: bool | None = None,
        problem: str = "",
        knows_past: bool = True,
    ) -> None:
        """`asked` is whether a worker answered in this sample, and `problem` why the driver gives nothing."""
        liveness = self._liveness
        if gone:
            liveness.note_gone()
            self._generation = -1
        elif stuck:
            liveness.note_hang()
        silent = bool(liveness.unresponsive)
        follows_parent = parent_up and not (gone or silent)
        up = liveness.is_up(now) or follows_parent
        faults: tuple[Fault, ...] = ()
        if self.verdict:
            faults = self.verdict.faults(
                self.ledger, self.card, now, gone=gone, silent=silent, incidents=self.incidents
            )
        self._since = (self._since or time.time()) if faults else None
        state = state_of(faults, known=bool(self.verdict) and knows_past and (liveness.is_known(now) or follows_parent))
        why = self._why_unknown(problem, asked=asked) if state is Health.UNKNOWN else self._particulars(faults)
        if not (knows_past or faults):
            why = "the store, which may remember a fault, has not been read yet"
        families = {} if gone else self.ledger.statuses
        if not up and (silent or self._timings):  # what worked no longer does
            families = {
                name: status
                for name, status in families.items()
                if status.state != State.OK or FAMILIES[name].of_processes
            }
        if (self.card, self._identity) != self._described:
            self._described = (self.card, self._identity)
            self._info = self._describe()
        view = GpuView(
            *(self.card.address, self._info, up, state, faults, families, holders, why, action_of(faults), self._since),
            silence=self.view.silence,  # the sampler decides it, once it has every GPU's verdict
            memory_bytes=self._memory_bytes,
            is_settled=knows_past and (now >= self._settled_at or gone or silent),
        )
        if view != self.view or suspended != self._suspended:
            self._log_families(view)
            self._suspended = suspended
            self.view = view
            self._facts.replace(self._fact_readings())
            self._statuses.replace(self._status_readings())

    def _particulars(self, faults: tuple[Fault, ...]) -> str:
        if not (faults and self.verdict):
            return ""
        details = self.verdict.details | {Fault.UNRESPONSIVE: self._liveness.unresponsive}
        return "; ".join(filter(None, map(details.get, faults)))

    def _why_unknown(self, problem: str, *, asked: bool) -> str:
        if not self.verdict:
            return "the family health is off"
        causes = (status.cause for name, status in self.ledger.statuses.items() if FAMILIES[name].identifies)
        if not asked:
            return problem or "the worker has not answered"
        return self._own_trouble or next(causes, "") or "it has given no reading"

    def _describe(self) -> dict[str, str]:
        card = self.card
        from_sysfs = {
            "hw.name": card.name,
            "pci.device_id": f"0x{card.device_id:04x}" if card.device_id else "",
            "hw.gpu.kernel_driver": card.driver,
            "hw.gpu.generation": product(card.device_id).generation,
            "hw.gpu.simulated": str(self._simulated).lower(),
            "hw.parent": card.parent,
        }
        return {name: value for name, value in from_sysfs.items() if value} | dict(self._identity)

    def _fact_readings(self) -> Iterator[tuple[Metric, Labels, float]]:
        yield INFO, tuple(self.view.info.items()), 1.0
        yield UP, (), float(self.view.up)
        if self._suspended is not None and self.view.up and not self.card.parent:
            yield SUSPENDED, (), float(self._suspended)
        for state in STATES if self.verdict else ():
            yield STATUS, (("hw.type", "gpu"), ("hw.state", state.value)), float(state == self.view.state)
        for fault in self.view.faults:
            yield FAULT, ((FAULT.labels[0], fault.value),), 1.0
        if self.view.action:
            yield ACTION, ((ACTION.labels[0], self.view.action.value),), 1.0

    def _status_readings(self) -> Iterator[tuple[Metric, Labels, float]]:
        for family, status in self.view.families.items():
            labels = (("family", family), ("state", status.state.value), ("source", status.source.value))
            yield FAMILY_STATUS, labels if status.source else labels[:2], 1.0

    def _log_families(self, new: GpuView) -> None:
        for family, status in new.families.items():
            before = self.view.families.get(family)
            if status.cause and status != before:
                matters = status.state in (State.FAILING, State.FORBIDDEN) or FAMILIES[family].identifies
                level = logging.WARNING if matters and not status.by_choice else logging.DEBUG
                log.log(level, "%s on %s is %s: %s", family, new.address, status.state, status.cause)

    def publish(self, into: Values, now: float, stale: dict[Series, float] | None = None) -> None:
        """`stale` gets the readings that are from an earlier sample, with their time."""
        into.update(self._facts.values)
        if self.view.up and self._is_late and self.read_at and stale is not None:
            readings: Values = {}
            self.ledger.publish(readings, now)
            into.update(readings)
            stale.update(dict.fromkeys(readings, self.read_at))
        elif self.view.up:
            self.ledger.publish(into, now)
        into.update(self._statuses.values)
        into.update(self._timings)
