"""Device memory: its use and its health."""

from typing import NamedTuple

from exporter.families.base import (
    SYSFS,
    SYSMAN,
    Device,
    Family,
    Reader,
    Readings,
    Unavailable,
    one_level,
    tile_of,
    try_all,
)
from exporter.families.health import FAULT
from exporter.families.sources import Sources
from exporter.levelzero import structs
from exporter.levelzero.api import LevelZeroError, Part
from exporter.levelzero.constants import MemoryHealth, MemoryLocation
from exporter.model import Fault, Kind, Metric, Need, Source, State, Status

USAGE = Metric("hw.gpu.memory.usage", "By", Kind.UPDOWN, "Device memory in use.", holder=True)
LIMIT = Metric("hw.gpu.memory.limit", "By", Kind.UPDOWN, "Device memory that can be allocated.", holder=True)
UTILIZATION = Metric("hw.gpu.memory.utilization", "1", Kind.GAUGE, "The share of device memory in use.", holder=True)

_UNWELL = {MemoryHealth.DEGRADED, MemoryHealth.CRITICAL, MemoryHealth.REPLACE}


def modules(device: Device) -> list[Part[structs.MemoryProperties]]:
    """An integrated GPU reports the host's memory, which is left out."""
    parts = device.parts("zesDeviceEnumMemoryModules", "zesMemoryGetProperties")
    if parts := [part for part in parts if part.properties.location == MemoryLocation.DEVICE]:
        return one_level(parts)
    raise Unavailable(State.UNSUPPORTED, "the GPU has no memory of its own")


class _Tile(NamedTuple):
    """The memory modules of one tile, and its series."""

    handles: list[int]
    usage: int
    limit: int
    utilization: int


class SysmanMemory(Reader):
    """Reads each tile's memory through Sysman."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        handles: dict[int | None, list[int]] = {}
        for handle, properties in modules(device):
            handles.setdefault(tile_of(properties), []).append(handle)
        self._tiles = [
            _Tile(handles[tile], *(device.series(metric, tile=tile) for metric in (USAGE, LIMIT, UTILIZATION)))
            for tile in handles
        ]
        self._modules = sum(map(len, handles.values()))
        self._fault = device.series(FAULT, Fault.MEMORY)

    def read(self, out: Readings) -> Status:
        used: list[int] = []
        healths: list[int] = []

        def read_tile(tile: _Tile) -> None:
            size = free = 0
            for handle in tile.handles:
                state = self.ze.get("zesMemoryGetState", handle)
                size += state.size
                free += state.free
                healths.append(state.health)
                if state.health in _UNWELL:
                    out[self._fault] = True
                elif healths == [MemoryHealth.OK] * self._modules:
                    out[self._fault] = None
            if not size or free > size:
                raise Unavailable(State.FAILING, "the driver gives impossible memory sizes")
            out[tile.limit] = size
            if free == size and not self.device.node.privileges.perf:
                raise Unavailable(
                    State.FORBIDDEN, "the kernel hides memory use without CAP_SYS_ADMIN or CAP_PERFMON", Need.PERF
                )
            used.append(size - free)
            out[tile.usage] = size - free
            out[tile.utilization] = (size - free) / size

        try_all(self._tiles, read_tile)
        if not any(used) and _clients_hold_memory(self.device):
            for tile in self._tiles:
                out[tile.usage] = out[tile.utilization] = None
            raise Unavailable(State.FAILING, "the driver calls all memory free, though a client holds some")
        return SYSMAN


def _clients_hold_memory(device: Device) -> bool:
    return bool(device.usage and any(memory for _, memory in device.usage.owners.values()))


class KernelMemory(Reader):
    """The whole GPU's memory, as Intel's out-of-tree i915 shows it in sysfs."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._folder = device.folder / "drm" / device.card.name
        if "lmem_avail_bytes" not in self._folder.names():
            raise Unavailable(State.UNSUPPORTED, "sysfs does not show the card's memory")

    def read(self, out: Readings) -> Status:
        size = self._folder.number("lmem_total_bytes")
        used = size - self._folder.number("lmem_avail_bytes")
        if not size or not 0 <= used <= size or (not used and _clients_hold_memory(self.device)):
            raise Unavailable(State.FAILING, "sysfs gives impossible memory sizes")
        series = self.device.series
        out.update({series(LIMIT): size, series(USAGE): used, series(UTILIZATION): used / size})
        return SYSFS


class VirtualMemory(Reader):
    """A VF's quota, and on Flex cards its use."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._function, capabilities = device.virtual_function()
        self._quota = capabilities.vfDeviceMemSize
        if not self._quota:
            raise Unavailable(State.UNSUPPORTED, "the function has no memory of its own")

    def read(self, out: Readings) -> Status:
        out[self.device.series(LIMIT)] = self._quota
        try:
            places = self.ze.items("zesVFManagementGetVFMemoryUtilizationExp2", self._function)
        except LevelZeroError as error:
            if (status := self.device.explain(error)).state != State.UNSUPPORTED:
                raise
            return status._replace(state=State.OK, source=Source.SYSMAN)
        for place in places:
            if place.vfMemLocation == MemoryLocation.DEVICE and (used := place.vfMemUtilized) <= self._quota:
                out[self.device.series(USAGE)] = used
                out[self.device.series(UTILIZATION)] = used / self._quota
        return SYSMAN


def _reader(device: Device) -> Reader:
    return VirtualMemory(device) if device.card.parent else Sources(device, SysmanMemory, KernelMemory)


FAMILY = Family(
    "memory", "Device memory", (USAGE, LIMIT, UTILIZATION), _reader, firmware=True, virtual=True, finds_faults=True
)
