"""The performance factor: how the firmware shares power between kinds of work."""

from exporter.families.base import SYSMAN, Device, Family, Reader, Readings, Unavailable, tile_of, try_all
from exporter.families.engines import TASK
from exporter.levelzero.constants import EngineType, label
from exporter.model import Kind, Metric, State, Status

FACTOR = Metric("hw.gpu.performance_factor", "1", Kind.GAUGE, "The performance factor; 0.5 is balanced.", (TASK,))


class Performance(Reader):
    """Reads the performance factors through Sysman."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        parts = device.parts("zesDeviceEnumPerformanceFactorDomains", "zesPerformanceFactorGetProperties")
        if not parts:
            raise Unavailable(State.UNSUPPORTED, "the driver lists no performance factor")
        self._factors = [
            (handle, device.series(FACTOR, label(EngineType, properties.engines), tile=tile_of(properties)))
            for handle, properties in parts
        ]

    def read_slow(self, out: Readings) -> Status:
        def read_factor(factor: tuple[int, int]) -> None:
            if not 0 <= (percent := self.ze.get("zesPerformanceFactorGetConfig", factor[0])) <= 100:
                raise Unavailable(State.FAILING, "the driver gives an impossible performance factor")
            out[factor[1]] = percent / 100

        try_all(self._factors, read_factor)
        return SYSMAN


FAMILY = Family("performance", "Performance factors", (FACTOR,), Performance)
