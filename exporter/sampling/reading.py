"""Runs the families on one GPU, so that one that fails costs only itself."""

import time
from collections.abc import Callable, Collection

from exporter.families.base import Device, Family, Reader, Readings
from exporter.families.use import clock_runs
from exporter.kernel.gt import Gt
from exporter.model import Expectation, Status
from exporter.sampling.protocol import PlainStatus, Report, slow_period
from exporter.sampling.sweep import Turnstile

_SET_ASIDE = Status("failing", "", "it crashed the driver repeatedly, and is left alone for a while")


class Entry:
    def __init__(self, number: int, family: Family) -> None:
        self.number, self.family = number, family
        self.reader: Reader | None = None
        self.standing = Status("ok")  # from the constructor or the slow read, for when `read` gives none
        self.resting = False  # there is nothing to do until the next slow read


class GpuReader:
    def __init__(
        self,
        device: Device,
        families: list[Family],
        mark: Callable[[int], None],
        firmware: Turnstile,
    ) -> None:
        """`mark` is told the number of the family that is about to call the driver, and 0 afterwards."""
        self.device, self._mark, self._firmware = device, mark, firmware
        self.set_aside: Collection[str] = ()
        self._entries = [
            Entry(number, family)
            for number, family in enumerate(families, 1)
            if family.virtual or not device.card.parent
        ]
        self._polled: list[tuple[Entry, Reader]] = []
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
        device, started = self.device, time.monotonic()
        device.rested_seconds = max(self._passed_at - self._read_at, 0.0)
        self._read_at = started
        self._gts = self._gts or device.gts()
        device.use.begin(expectation, device.folder, self._gts)
        # The second sample is a slow one too, because the GPUs have then heard of each other.
        slow_values: Readings | None = None
        if started >= self._next_slow or self._samples == 1:
            slow_values, self._next_slow = {}, started + slow_period(device.node.interval) - device.node.interval / 2
        self._samples += 1
        values: Readings = {}
        changed: dict[str, PlainStatus] = {}
        vital_states = set()
        device.usage = device.client_load = None
        for entry in self._entries:
            family = entry.family
            if family.name in self.set_aside:
                status = _SET_ASIDE
            elif entry.resting and slow_values is None:
                status = entry.standing
            else:
                leave = self._firmware.enter() if family.firmware else None
                self._mark(entry.number)
                status = self._read(entry, values, slow_values)
                if leave:
                    leave()
            asked_card = not status.indirect and (status.source or status.state != "ok")
            if family.vital and status is not entry.standing and asked_card:
                vital_states.add(status.state)
            if status != device.statuses.get(family.name):
                device.statuses[family.name], changed[family.name] = status, tuple(status)
        self._mark(0)
        first, self._defined = self._defined, len(device.definitions)
        alive, duration = self._alive(vital_states), time.monotonic() - started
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

    def _alive(self, vital_states: set[str]) -> bool:
        if "ok" in vital_states or "busy" in vital_states:
            self._was_alive = True
            return True
        # With every vital family off or unsupported, its identity is all that a GPU can give.
        identity = self.device.statuses.get("device")
        return not self._was_alive and "failing" not in vital_states and identity == Status("ok", "sysman")

    def _read(self, entry: Entry, values: Readings, slow_values: Readings | None) -> Status:
        # The boundary of a family: whatever goes wrong in it becomes its status.
        try:
            if entry.reader is None:
                entry.reader, entry.standing = entry.family.reader(self.device), Status("ok")
                if type(entry.reader).poll is not Reader.poll:
                    self._polled.append((entry, entry.reader))
                if slow_values is None:
                    self._next_slow = 0.0
            if slow_values is not None:
                entry.standing = entry.reader.read_slow(slow_values) or Status("ok")
        except Exception as error:
            entry.standing = self.device.explain(error)
        if entry.reader is None:
            entry.resting = entry.standing.state in ("unsupported", "forbidden")
        else:
            entry.resting = type(entry.reader).read is Reader.read
        try:
            return (entry.reader and entry.reader.read(values)) or entry.standing
        except Exception as error:
            return self.device.explain(error)

    @property
    def wants_polls(self) -> bool:
        return bool(self._polled) and self.device.use.worked is not False

    def poll(self) -> None:
        for entry, reader in self._polled:
            if entry.family.name not in self.set_aside:
                self._mark(entry.number)
                try:
                    reader.poll()
                except Exception:  # the next sample meets it again, and reports it
                    continue
        self._mark(0)
