"""Traffic to and from device memory."""

from exporter.families import memory
from exporter.families.base import SYSMAN, Device, Family, Reader, Readings, Unavailable, byte_flow, tile_of, try_all
from exporter.levelzero import structs
from exporter.model import Kind, Metric, State, Status

IO = Metric("hw.gpu.memory.io", "By", Kind.FLOW, "Bytes moved by device memory.", ("hw.gpu.memory.direction",))
UTILIZATION = Metric(
    "hw.gpu.memory.bandwidth.utilization", "1", Kind.GAUGE, "Reads and writes as a share of the peak.", holder=True
)

_FASTEST = 2e13  # bytes a second that no memory reaches
_TRUSTED_AFTER = 20  # samples without a wrap


class Module:
    """One memory module's series, and its last counters."""

    def __init__(self, device: Device, handle: int, tile: int | None) -> None:
        self.handle = handle
        self.read, self.write = (device.series(IO, direction, tile=tile) for direction in ("read", "write"))
        self.utilization = device.series(UTILIZATION, tile=tile)
        self.last: structs.MemoryBandwidth | None = None
        self.distrust = 0


class Bandwidth(Reader):
    """Reads each memory module's counters of traffic through Sysman."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._modules = [Module(device, handle, tile_of(properties)) for handle, properties in memory.modules(device)]

    def read(self, out: Readings) -> Status:
        try_all(self._modules, lambda module: self._read_module(module, out))
        return SYSMAN

    def _read_module(self, module: Module, out: Readings) -> None:
        now = self.ze.get("zesMemoryGetBandwidth", module.handle)
        if not (now.readCounter or now.writeCounter):  # the card's own firmware uses its memory
            raise Unavailable(State.UNSUPPORTED, "the card's counters of memory traffic stay at 0")
        last = module.last or now
        module.last = now
        read = now.readCounter - last.readCounter
        written = now.writeCounter - last.writeCounter
        # One step back is a reset. Old Max firmware has counters that wrap within a second, which can't be repaired.
        stepped_back = read < 0 or written < 0
        module.distrust = min(module.distrust + _TRUSTED_AFTER, 3 * _TRUSTED_AFTER) if stepped_back else module.distrust
        if module.distrust > _TRUSTED_AFTER:
            module.distrust -= 1
            raise Unavailable(State.FAILING, "the card's counters wrap faster than they are read; update its firmware")
        module.distrust = max(module.distrust - 1, 0)
        out[module.read] = byte_flow(now.readCounter, now.timestamp, _FASTEST)
        out[module.write] = byte_flow(now.writeCounter, now.timestamp, _FASTEST)
        if not stepped_back and (possible := (now.timestamp - last.timestamp) / 1e6 * now.maxBandwidth) > 0:
            out[module.utilization] = min((read + written) / possible, 1.0)


FAMILY = Family("bandwidth", "Memory traffic", (IO, UTILIZATION), Bandwidth, still_in_sleep=True)
