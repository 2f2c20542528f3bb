"""Runs the families on one GPU, so that one that fails costs only itself."""

import time
from collections.abc import Callable, Collection

from exporter.families.base import SYSMAN, Device, Family, Reader, Readings
from exporter.families.use import clock_runs
from exporter.kernel.gt import Gt
from exporter.model import Expectation, Source, State, Status
from exporter.worker.protocol import PlainStatus, Report, slow_period
from exporter.worker.sweep import StealableLock

_QUARANTINED = Status(State.FAILING, Source.NONE, "it crashed the driver repeatedly, and is left alone for a while")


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
        self._samples = self._defined = 0
        self._next_slow = 0.0
        self._was_alive = False
        self._gts: list[Gt] = []
        self._read_at = self._passed_at = 0.0

    def passes(self, expectation: Expectation) -> bool:
        """Whether to leave the GPU alone in this sample. An i915 card shows new work without being woken."""
        if not self._samples or expectation not in (Expectation.RESTING, Expectation.DROWSY):
            return False
        if expectation is Expectation.DROWSY and self.device.card.driver == "i915" and clock_runs(self._gts):
            return False
        self._passed_at = time.monotonic()
        return True

    def sample(self, expectation: Expectation = Expectation.IN_USE) -> Report:
        device = self.device
        started = time.monotonic()
        device.rested_seconds = max(self._passed_at - self._read_at, 0.0)
        self._read_at = started
        self._gts = self._gts or device.gts()
        device.use.begin(expectation, device.folder, self._gts)
        # The second sample is a slow one too, because the GPUs have then heard of each other.
        slow_values: Readings | None = None
        if started >= self._next_slow or self._samples == 1:
            slow_values = {}
            self._next_slow = started + slow_period(device.node.interval) - device.node.interval / 2
        self._samples += 1
        values: Readings = {}
        changed: dict[str, PlainStatus] = {}
        vital_states = set()
        device.usage = device.client_load = None
        for entry in self._entries:
            family = entry.family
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
            if family.vital and status is not entry.last_slow_status and asked_card:
                vital_states.add(status.state)
            if status != device.statuses.get(family.name):
                device.statuses[family.name] = status
                changed[family.name] = status.packed()
        self._mark(0)
        first = self._defined
        self._defined = len(device.definitions)
        alive = self._alive(vital_states)
        duration = time.monotonic() - started
        return Report(
            device.card.address,
            alive,
            duration,
            first,
            device.definitions[first:],
            values,
            slow_values,
            changed,
            device.usage,
            device.use.worked,
        )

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
        return bool(self._polled) and self.device.use.worked is not False

    def poll(self) -> None:
        for entry, reader in self._polled:
            if entry.family.name not in self.quarantined:
                self._mark(entry.number)
                try:
                    reader.poll()
                except Exception:  # the next sample meets it again, and reports it
                    continue
        self._mark(0)
