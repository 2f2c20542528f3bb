"""The metric streamer: the core API's devices, their metric groups, and a stream's reports as columns of numbers."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from exporter.levelzero import tools
from exporter.levelzero.api import LevelZero, LevelZeroError, blank, text
from exporter.levelzero.constants import Result
from exporter.levelzero.tools import Calculation, InitFlag, Sampling, TypedValue, ValueType

if TYPE_CHECKING:
    from exporter.levelzero import signatures

Table = dict[str, list[Any]]  # by a metric's name, its value in each row

_FORMATS: dict[int, Any] = {
    ValueType.UINT32: "I",
    ValueType.UINT64: "Q",
    ValueType.FLOAT32: "f",
    ValueType.FLOAT64: "d",
}
_NO_EVENT = 0
_ALL_REPORTS = 0xFFFFFFFF
# Asked for a size, the driver names the hardware's whole buffer: 32 MiB for a Max tile's stalls. It is read in pieces.
_PIECE_BYTES = 1 << 20
_MOST_PIECES = 64


class CoreTile(NamedTuple):
    """A core device that has no parts: a tile, or a GPU of one tile."""

    context: int
    handle: int
    number: int | None
    tick_nanoseconds: int


class Group(NamedTuple):
    """A set of metrics that one tile streams together."""

    tile: CoreTile
    handle: int
    metrics: list[str]  # in the order of a row


def enable() -> None:
    """The driver reads this in zeInit."""
    os.environ["ZET_ENABLE_METRICS"] = "1"


def find_tiles(ze: LevelZero) -> dict[int, list[CoreTile]]:
    """Start the core API, and give the tiles of each Sysman device, whatever the device hierarchy is."""
    ze.bind(tools.FUNCTIONS)
    sysman_drivers = ze.items("zesDriverGet")
    ze.call("zeInit", InitFlag.GPU_ONLY)
    found: dict[int, list[CoreTile]] = {}
    for driver in ze.items("zeDriverGet"):
        context = 0
        for device in ze.items("zeDeviceGet", driver):
            for part in ze.items("zeDeviceGetSubDevices", device) or [device]:
                properties = ze.get("zeDeviceGetProperties", part)
                if place := _in_sysman(ze, sysman_drivers, properties.uuid):
                    context = context or ze.get("zeContextCreate", driver, blank(tools.ContextDescription))
                    tile = CoreTile(context, part, place[1], max(properties.timerResolution, 1))
                    found.setdefault(place[0], []).append(tile)
    return found


def _in_sysman(ze: LevelZero, drivers: list[int], uuid: Any) -> tuple[int, int | None] | None:
    device = ctypes.c_void_p()
    on_tile = ctypes.c_uint8()
    tile = ctypes.c_uint32()
    for driver in drivers:
        with contextlib.suppress(LevelZeroError):  # it is another driver's
            ze.call("zesDriverGetDeviceByUuidExp", driver, tools.SysmanUuid(uuid.id), device, on_tile, tile)
            return device.value or 0, tile.value if on_tile else None
    return None


def find_group(ze: LevelZero, tile: CoreTile, name: str) -> Group | None:
    """The group of that name that can be streamed. Another of the same name serves queries."""
    for handle in ze.items("zetMetricGroupGet", tile.handle):
        properties = ze.get("zetMetricGroupGetProperties", handle)
        if text(properties.name) == name and properties.samplingType & Sampling.TIME_BASED:
            metrics = [ze.get("zetMetricGetProperties", metric) for metric in ze.items("zetMetricGet", handle)]
            return Group(tile, handle, [text(metric.name) for metric in metrics])
    return None


class Stream:
    """An open stream, which keeps every other process off the tile's counters until it is closed."""

    def __init__(self, ze: LevelZero, group: Group, period: int, reports: int) -> None:
        """`period` is in nanoseconds. `reports` sizes the hardware's buffer, where that is not fixed."""
        self._ze = ze
        self.group = group
        self.dropped = False
        tile = group.tile
        description = blank(tools.StreamerDescription)
        description.samplingPeriod = period
        description.notifyEveryNReports = reports
        ze.call("zetContextActivateMetricGroups", tile.context, tile.handle, 1, ctypes.c_void_p(group.handle))
        try:
            self._handle = ze.get(
                "zetMetricStreamerOpen", tile.context, tile.handle, group.handle, description, _NO_EVENT
            )
        except LevelZeroError:
            self._deactivate()
            raise
        self.period: int = description.samplingPeriod  # the driver puts there what it granted

    def close(self) -> None:
        try:
            self._ze.call("zetMetricStreamerClose", self._handle)
        finally:
            self._deactivate()

    def _deactivate(self) -> None:
        with contextlib.suppress(LevelZeroError):
            self._ze.call("zetContextActivateMetricGroups", self.group.tile.context, self.group.tile.handle, 0, None)

    def _whole(self, name: "signatures.Function", *arguments: object) -> bool:
        """Make a call that may warn of lost data. What it gives is good all the same."""
        try:
            self._ze.call(name, *arguments)
        except LevelZeroError as error:
            if error.code != Result.WARNING_DROPPED_DATA:
                raise
            self.dropped = True
            return False
        return True

    def drain(self, wanted: set[str]) -> Iterator[Table]:
        """The wanted metrics of the reports that have come since the last call."""
        raw = (ctypes.c_uint8 * _PIECE_BYTES)()
        for _ in range(_MOST_PIECES):
            size = ctypes.c_size_t(_PIECE_BYTES)
            whole = self._whole("zetMetricStreamerReadData", self._handle, _ALL_REPORTS, size, raw)
            if size.value and (table := self._calculate(raw, size.value, wanted)):
                yield table
            if whole and size.value < _PIECE_BYTES // 2:  # the warning can come alone, with the data still waiting
                return

    def _calculate(self, raw: Any, size: int, wanted: set[str]) -> Table:
        inputs = (self.group.handle, Calculation.METRIC_VALUES, size, raw)
        count = ctypes.c_uint32()
        width = len(self.group.metrics)
        self._whole("zetMetricGroupCalculateMetricValues", *inputs, count, None)
        values = (TypedValue * count.value)()
        if count.value:
            self._whole(
                "zetMetricGroupCalculateMetricValues", *inputs, count, values
            )  # it may give fewer rows than it announced
        if not (rows := min(count.value, len(values)) // width):
            return {}
        step = ctypes.sizeof(TypedValue)
        table = {}
        memory = memoryview(values).cast("B")[: rows * width * step]
        for column, name in enumerate(self.group.metrics):
            if name in wanted and (format_ := _FORMATS.get(values[column].type)):
                numbers = memory.cast(format_)
                first = column * step + TypedValue.value.offset
                table[name] = numbers[first // numbers.itemsize :: width * step // numbers.itemsize].tolist()
        return table
