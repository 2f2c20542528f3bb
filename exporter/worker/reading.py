"""Runs the families on one GPU, so that one that fails costs only itself."""

import time
from collections.abc import Callable, Collection

from exporter.families.activity_evidence import clock_runs
from exporter.families.base import SYSMAN, Device, Family, Reader, Readings
from exporter.kernel import files
from exporter.kernel.gt import BusCheck, Gt
from exporter.model import Expectation, Source, State, Status
from exporter.worker.protocol import Report, slow_period
from exporter.worker.sweep import StealableLock

_QUARANTINED = Status(
    State.FAILING, Source.NONE, "it crashed the driver repeatedly, and is left alone for a while", indirect=True
)
_LONGEST_PAUSE = 6  # intervals
_LONGEST_POLL = 0.02  # of an interval; a GPU whose polls take longer holds up the others'


class FamilyOnGpu:
    """One family's reader on one GPU, and how it last went."""

    def __init__(self, number: int, family: Family) -> None:
        self.number = number
        self.family = family
        self.reader: Reader | None = None
        self.last_slow_status = Status(State.OK)  # from the constructor or the slow read, for when `read` gives none
        self.skip_until_slow = False  # there is nothing to do until the next slow read


class GpuReader:
    """Takes the samples of one GPU."""

    def __init__(
        self,
        device: Device,
        families: list[Family],
        mark: Callable[[int], None],
        firmware: StealableLock,
    ) -> None:
        """`mark` is told the number of the family that is about to call the driver, and 0 afterwards."""
        self.device = device
        self._mark = mark
        self._firmware = firmware
        self.quarantined: Collection[str] = ()
        self._entries = [
            FamilyOnGpu(number, family)
            for number, family in enumerate(families, 1)
            if family.virtual or not device.card.parent
        ]
        self._polled: list[tuple[FamilyOnGpu, Reader]] = []
        self.samples = 0
        self._defined = 0
        self._next_slow = 0.0
        self._was_alive = False
        self._gts: list[Gt] = []
        self._bus = BusCheck([])
        self._reads_all_ones = False
        self._read_at = 0.0
        self.passed_at = 0.0  # when it was last left asleep
        self._slept_seconds = 0.0  # since the last slow read
        self._duration = 0.0  # of the last sample
        self._slow_samples = 0  # in a row; one alone may have been a hang that has ended
        self._slow_polls = 0  # in a row
        self._no_polls_until = 0.0

    @property
    def _is_slow(self) -> bool:
        """The first two samples also find the handles, and take longer."""
        return self.samples > 2 and self._slow_samples > 1

    @property
    def needs_pause(self) -> bool:
        """A slow GPU is left alone for as long as its sample took, up to a limit."""
        node = self.device.node
        pause = min(self._duration, _LONGEST_PAUSE * node.interval)
        return self._is_slow and node.polled and time.monotonic() < self._read_at + self._duration + pause

    def passes(self, expectation: Expectation) -> bool:
        """Whether to leave the GPU alone in this sample. An i915 card shows new work without being woken."""
        if not self.samples or expectation not in (Expectation.RESTING, Expectation.DROWSY):
            return False
        if expectation is Expectation.DROWSY and self.device.card.driver == "i915" and clock_runs(self._gts):
            return False
        self.passed_at = time.monotonic()
        return True

    def sample(self, expectation: Expectation) -> Report:
        device = self.device
        started = time.monotonic()
        device.rested_seconds = max(self.passed_at - self._read_at, 0.0) if self.samples else 0.0
        self._read_at = started
        asked_everything = not device.node.not_started and device.physical.address not in device.node.hidden
        if not self._gts:
            self._gts = device.gts()
            is_read = not device.card.parent and any(entry.family.vital for entry in self._entries)
            self._bus = BusCheck(self._gts if is_read else [])
        device.activity.begin(expectation, device.folder, self._gts, device.rested_seconds)
        is_asleep = expectation is Expectation.ASLEEP_AND_DUE and self.samples > 1
        slow_values: Readings | None = {} if self._reads_slow_values(started, is_asleep=is_asleep) else None
        self.samples += 1
        values: Readings = {}
        changed: dict[str, Status] = {}
        vital_states: set[State] = set()
        unchanged = []
        device.usage = device.client_load = None
        device.is_health_critical = False
        is_off_bus = self._reads_all_ones and self._bus.reads_all_ones()  # each call would only fill the kernel's log
        for entry in self._entries:
            family = entry.family
            if is_off_bus and not family.of_processes:
                continue
            if is_asleep and family.still_in_sleep and slow_values is None and State.OK in vital_states:
                unchanged.append(family.name)
                continue
            if family.name in self.quarantined:
                status = _QUARANTINED
            elif entry.skip_until_slow and slow_values is None:
                status = entry.last_slow_status
            else:
                leave = self._firmware.enter() if family.firmware else None
                self._mark(entry.number)
                status = self._read(entry, values, slow_values)
                if leave:
                    leave()
            asked_card = not status.indirect and (status.source or status.state != State.OK)
            is_new = status is not entry.last_slow_status or (not entry.reader and status.state == State.FAILING)
            if family.vital and is_new and asked_card:
                vital_states.add(status.state)
            if status != device.statuses.get(family.name):
                device.statuses[family.name] = status
                changed[family.name] = status
        self._mark(0)
        first = self._defined
        self._defined = len(device.definitions)
        # Asked last, since it may have fallen off while it was read.
        self._reads_all_ones = is_off_bus or self._bus.reads_all_ones()
        if self._reads_all_ones:
            values, slow_values, unchanged, vital_states = {}, None, [], set()
            self._next_slow = 0.0
        alive = not self._reads_all_ones and self._alive(vital_states)
        self._duration = time.monotonic() - started
        self._slow_samples = self._slow_samples + 1 if self._duration > max(device.node.interval / 2, 0.5) else 0
        own_trouble = "" if alive else self._own_trouble()
        # The driver calls a file that it can't read unsupported.
        refuses = State.FAILING in vital_states or (self._was_alive and State.UNSUPPORTED in vital_states)
        return Report(
            address=device.card.address,
            alive=alive,
            duration=self._duration,
            first_number=first,
            definitions=device.definitions[first:],
            values=values,
            slow_values=slow_values,
            statuses=changed,
            usage=device.usage,
            has_unseen_work=device.activity.outruns_clients,
            worked=device.activity.worked,
            began=started,
            failing=refuses and not alive and not own_trouble,
            own_trouble=own_trouble,
            asked_everything=asked_everything,
            unchanged=tuple(unchanged),
            reads_all_ones=self._reads_all_ones,
            is_health_critical=device.is_health_critical,
        )

    def _reads_slow_values(self, now: float, *, is_asleep: bool) -> bool:
        """Whether this sample reads limits and the like. The second does too, as the GPUs then know each other."""
        # Whoever changes a limit wakes the card, so time that it sleeps through does not count.
        self._slept_seconds = self._slept_seconds + self.device.rested_seconds if is_asleep else 0.0
        if now < self._next_slow + self._slept_seconds and self.samples != 1:
            return False
        interval = self.device.node.interval
        self._slept_seconds = 0.0
        self._next_slow = now + slow_period(interval) - interval / 2
        return True

    def _own_trouble(self) -> str:
        """The driver's errors do not tell that it has run out of descriptors, so that is tried here."""
        named = (status.cause for status in self.device.statuses.values() if status.own_trouble)
        return files.shortage() or next(named, "")

    def _alive(self, vital_states: set[State]) -> bool:
        if State.OK in vital_states or State.BUSY in vital_states:
            self._was_alive = True
            return True
        # With every vital family off or unsupported, its identity is all that a GPU can give.
        identities = [self.device.statuses[each.family.name] for each in self._entries if each.family.identifies]
        return not self._was_alive and State.FAILING not in vital_states and SYSMAN in identities

    def _read(self, entry: FamilyOnGpu, values: Readings, slow_values: Readings | None) -> Status:
        # The boundary of a family: whatever goes wrong in it becomes its status.
        try:
            if entry.reader is None:
                entry.reader = entry.family.reader(self.device)
                entry.last_slow_status = Status(State.OK)
                if type(entry.reader).poll is not Reader.poll:
                    self._polled.append((entry, entry.reader))
                if slow_values is None:
                    self._next_slow = 0.0
            if slow_values is not None:
                entry.last_slow_status = entry.reader.read_slow(slow_values) or Status(State.OK)
        except Exception as error:
            entry.last_slow_status = self.device.explain(error)
        if entry.reader is None:
            entry.skip_until_slow = entry.last_slow_status.state in (State.UNSUPPORTED, State.FORBIDDEN)
        else:
            entry.skip_until_slow = type(entry.reader).read is Reader.read
        try:
            return (entry.reader and entry.reader.read(values)) or entry.last_slow_status
        except Exception as error:
            return self.device.explain(error)

    @property
    def wants_polls(self) -> bool:
        is_in_use = bool(self._polled) and self.device.activity.worked is not False and not self._reads_all_ones
        return is_in_use and not self._is_slow and time.monotonic() >= self._no_polls_until

    def poll(self) -> None:
        began = time.monotonic()
        if began < self._no_polls_until:
            return
        for entry, reader in self._polled:
            if entry.family.name not in self.quarantined:
                self._mark(entry.number)
                try:
                    reader.poll()
                except Exception:  # the next sample meets it again, and reports it
                    continue
        self._mark(0)
        interval = self.device.node.interval
        self._slow_polls = self._slow_polls + 1 if time.monotonic() - began > _LONGEST_POLL * max(interval, 1) else 0
        if self._slow_polls > 1:
            self._no_polls_until = time.monotonic() + slow_period(interval)
