"""What the families' readers give of one GPU, in the shape that signals are looked up in."""

import contextlib
from collections.abc import Callable

from exporter.families import errors
from exporter.families.activity import Activity, KernelActivity
from exporter.families.base import FAILURES, Device, Flow, Reader, Readings, Unavailable
from exporter.families.function_activity import sysman_activity
from exporter.families.throttle import Throttle
from exporter.levelzero.constants import EngineGroup
from exporter.model import TILE, State, Status
from exporter.readings.totals import FlowTotal

Key = tuple[str, ...]  # a metric's name and its labels' values, or a meter's own words


class Meter:
    """One family on one GPU. What fails leaves its values out, and `shortfall` says why."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.values: dict[tuple[Key, int | None], float] = {}  # by key and tile
        self.pending: set[tuple[Key, int | None]] = set()  # rates that the last two readings do not give
        self.shortfall: Status | None = None

    def read(self) -> None:
        self.values = {}
        self.pending = set()
        self.shortfall = None
        self._attempt(self._read)

    def _attempt(self, read: Callable[[], Status | None]) -> None:
        try:
            status = read()
        except FAILURES as error:
            status = self.device.explain(error)
        if status and status.cause:
            self.shortfall = self.shortfall or status

    def _read(self) -> Status | None:
        raise NotImplementedError


class SeriesMeter(Meter):
    """A reader's series. An energy counter becomes three values: its total, its rate and its clock."""

    def __init__(self, reader: Callable[[Device], Reader], device: Device, *, slow: bool = False) -> None:
        """A `slow` one gives limits and settings in place of readings."""
        super().__init__(device)
        self._make = reader
        self._slow = slow
        self._reader: Reader | None = None
        self._flows: dict[int, FlowTotal] = {}
        self._totals: dict[int, float] = {}

    def _read(self) -> None:
        reader = self._reader = self._reader or self._make(self.device)
        out: Readings = {}
        self._attempt(lambda: reader.read_slow(out) if self._slow else reader.read(out))
        for number, reading in out.items():
            name, pairs = self.device.definitions[number]
            labels = dict(pairs)
            tile = int(labels.pop(TILE)) if TILE in labels else None
            if isinstance(reading, tuple):
                self._follow(number, (name, *labels.values()), tile, reading)
            elif isinstance(reading, int | float):
                self.values[(name, *labels.values()), tile] = reading

    def _follow(self, number: int, key: Key, tile: int | None, reading: Flow) -> None:
        """The total starts at the driver's count, and goes on rising where that wraps."""
        flow = self._flows.setdefault(number, FlowTotal(0.0))
        self._totals[number] = self._totals.get(number, reading.value) + flow.gain(reading)
        self.values[(*key, "total"), tile] = self._totals[number]
        self.values[(*key, "clock"), tile] = reading.device_seconds
        if flow.rate is None:
            self.pending.add(((*key, "rate"), tile))
        else:
            self.values[(*key, "rate"), tile] = flow.rate


class SevenCategories(errors.Errors):
    """
    Reads errors with the older RAS call.

    GEOPM has the categories of the older RAS call, which counts memory errors as non-compute.
    """

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        for error_set in self._sets:
            error_set.old_call = True


def _error_reader(device: Device) -> Reader:
    """Sysman's, as GEOPM has it, unless that may not be asked and the kernel's files can stand in."""
    return (None if device.node.may_open_perf_events else errors.kernel_errors(device)) or SevenCategories(device)


class ErrorMeter(SeriesMeter):
    """The error counts. Adds each category's count of both types, where both sets have answered."""

    def __init__(self, device: Device) -> None:
        super().__init__(_error_reader, device)

    def _read(self) -> None:
        super()._read()
        self._count_memory_as_non_compute()
        is_whole = self.shortfall is None or self.shortfall.state is State.OK
        for (key, tile), count in list(self.values.items()):
            if key[0] == errors.ERRORS.name and is_whole:
                both = (*key[:2], "both", key[3]), tile
                self.values[both] = self.values.get(both, 0) + count

    def _count_memory_as_non_compute(self) -> None:
        """The older call does that itself, but not the reader of the kernel's files."""
        for (key, tile), count in list(self.values.items()):
            if key[0] == errors.ERRORS.name and key[3] == "memory":
                place = (*key[:3], "non_compute"), tile
                self.values[place] = self.values.get(place, 0) + count


class ThrottleMeter(Meter):
    """The throttle reasons of each tile, as Sysman's bits."""

    KEY = ("throttle",)
    _reader: Throttle | None = None

    def _read(self) -> None:
        self._reader = self._reader or Throttle(self.device)
        self._reader.read({})
        self.values = {(self.KEY, tile.number): tile.bits for tile in self._reader.tiles}


def _activity(device: Device) -> Activity:
    """Sysman's, as GEOPM has it, unless that may not be asked and the kernel's files can stand in."""
    if not device.node.may_open_perf_events:
        with contextlib.suppress(Unavailable):
            return KernelActivity(device)
    return sysman_activity(device)


class BusyMeter(Meter):
    """
    The use of the engines.

    By engine group: its ratio, its busy seconds since the first reading, and the seconds that those cover.
    """

    _SINGLES = (
        (EngineGroup.ALL, None),
        (EngineGroup.COMPUTE_ALL, EngineGroup.COMPUTE_SINGLE),
        (EngineGroup.COPY_ALL, EngineGroup.COPY_SINGLE),
    )

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._activity: Activity | None = None
        self._seconds: dict[tuple[Key, int | None], float] = {}

    def _read(self) -> None:
        self._activity = self._activity or _activity(self.device)
        ratios, elapsed = self._activity.ratios()
        engines = list(zip(self._activity.engines, ratios, strict=True))
        for tile in {engine.tile for engine, _ in engines}:
            own = [(engine.kind, ratio) for engine, ratio in engines if engine.tile == tile]
            for group, single in self._SINGLES:
                # Mainline i915 has no groups.
                members = [ratio for kind, ratio in own if kind == group]
                members = members or [ratio for kind, ratio in own if single in (kind, None)]
                known = [ratio for ratio in members if ratio is not None]
                if len(known) < len(members):
                    self.pending |= {((group.name, part), tile) for part in ("rate", "total", "clock")}
                elif known:
                    self._count(group, tile, max(known) if single is None else sum(known) / len(known), elapsed)

    def _count(self, group: EngineGroup, tile: int | None, ratio: float, elapsed: float) -> None:
        self.values[(group.name, "rate"), tile] = ratio
        for part, seconds in (("total", ratio * elapsed), ("clock", elapsed)):
            place = (group.name, part), tile
            self.values[place] = self._seconds[place] = self._seconds.get(place, 0.0) + seconds
