"""Why the GPU's clock is held back. No driver counts the time, so it is estimated from the sampled reasons."""

import time

from exporter.families import frequency
from exporter.families.base import SYSMAN, Device, Family, Reader, Readings, Unavailable, each, tile_of
from exporter.levelzero.constants import FrequencyDomain, ThrottleReason
from exporter.model import Kind, Metric, Status

REASON = "hw.gpu.throttle.reason"
THROTTLED = Metric(
    "hw.gpu.throttled", "", Kind.GAUGE, "1 if the reason was seen in the last interval.", (REASON,), holder=True
)
TIME = Metric(
    "hw.gpu.throttle.time", "s", Kind.INCREMENT, "Time throttled, estimated from five looks an interval.", (REASON,)
)

MASKS: dict[str, int] = {
    "sustained_power": ThrottleReason.AVE_PWR_CAP,
    "burst_power": ThrottleReason.BURST_PWR_CAP,
    "current": ThrottleReason.CURRENT_LIMIT,
    "thermal": ThrottleReason.THERMAL_LIMIT | ThrottleReason.THERMAL,
    "psu_alert": ThrottleReason.PSU_ALERT,
    "software_range": ThrottleReason.SW_RANGE,
    "hardware_range": ThrottleReason.HW_RANGE,
    "voltage": ThrottleReason.VOLTAGE,
    "power": ThrottleReason.POWER,
    "other": ~sum(ThrottleReason),
    "any": -1,
}
_ALWAYS = ("any", "sustained_power", "burst_power", "current", "thermal")
_FRESH_SECONDS = 0.01  # a state that the family frequency has read this recently is used again


class Tile:
    def __init__(self, handle: int, number: int | None) -> None:
        self.handle, self.number = handle, number
        self.bits = 0  # as last seen
        self.looked: float | None = None
        self.seconds: dict[str, float] = {}  # the reasons seen since the last sample
        self.series: dict[str, tuple[int, int]] = {}


class Throttle(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        # The media domain only repeats these reasons.
        self.tiles = [
            Tile(handle, tile_of(properties))
            for handle, properties in frequency.domains(device)
            if properties.type == FrequencyDomain.GPU
        ]
        if not self.tiles:
            raise Unavailable("unsupported", "the driver lists no GPU frequency domain")
        for tile in self.tiles:
            for reason in _ALWAYS:
                self._publish(tile, reason)

    def _publish(self, tile: Tile, reason: str) -> None:
        series = self.device.series
        tile.series[reason] = (series(THROTTLED, reason, tile=tile.number), series(TIME, reason, tile=tile.number))

    def _look(self, tile: Tile) -> None:
        state, now = self.device.clock_states.pop(tile.handle, (None, 0.0))
        if time.monotonic() - now > _FRESH_SECONDS:
            state, now = self.ze.get("zesFrequencyGetState", tile.handle), time.monotonic()
        before, tile.looked = tile.looked, now
        tile.bits = state.throttleReasons
        if tile.bits:
            # A look speaks for the time since the one before, but not for a gap.
            seconds = 0.0 if before is None else min(now - before, self.device.node.interval)
            for reason, mask in MASKS.items():
                if tile.bits & mask:
                    tile.seconds[reason] = tile.seconds.get(reason, 0.0) + seconds
                    if reason not in tile.series:
                        self._publish(tile, reason)
        elif state.actual < 0 and state.request < 0:  # a failed read gives no reasons too
            raise Unavailable("failing", "the driver can't read the clock's state")

    def poll(self) -> None:
        each(self.tiles, self._look)

    def read(self, out: Readings) -> Status:
        polled = self.device.node.polled

        def read_tile(tile: Tile) -> None:
            self._look(tile)
            seconds, tile.seconds = tile.seconds, {}
            for reason, (throttled, total) in tile.series.items():
                out[throttled] = float(reason in seconds)
                if polled:
                    out[total] = seconds.get(reason, 0.0)

        each(self.tiles, read_tile)
        return SYSMAN


FAMILY = Family("throttle", "Throttle reasons", (THROTTLED, TIME), Throttle)
