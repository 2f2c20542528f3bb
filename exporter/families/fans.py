"""Fan speeds."""

from collections.abc import Callable
from functools import partial

from exporter.families.base import FAILURES, SYSMAN, Device, Family, Reader, Readings, Unavailable, each
from exporter.levelzero.constants import FanUnit
from exporter.model import Kind, Metric, Status

SPEED = Metric("hw.fan.speed", "rpm", Kind.GAUGE, "A fan's speed. Fans count from 0.", ("hw.fan",))

_IMPOSSIBLE_RPM = 60_000


class Fans(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._absence: Exception = Unavailable("unsupported", "the driver lists no fan")
        try:
            handles = self.ze.items("zesDeviceEnumFans", device.handle)
        except FAILURES as error:
            handles, self._absence = [], error
        self._sysman = self._numbered([partial(self.ze.get, "zesFanGetState", fan, FanUnit.RPM) for fan in handles])
        self._hwmon = self._numbered([sensor.read for sensor in device.node.sysfs.sensors(device.card, "fan")])
        if not self._sysman and not self._hwmon:
            raise self._absence

    def _numbered(self, fans: list[Callable[[], int]]) -> list[tuple[int, Callable[[], int]]]:
        return [(self.device.series(SPEED, str(number)), read) for number, read in enumerate(fans)]

    def read(self, out: Readings) -> Status:
        def read_fan(fan: tuple[int, Callable[[], int]]) -> None:
            if not 0 <= (rpm := fan[1]()) < _IMPOSSIBLE_RPM:
                raise Unavailable("failing", "a fan gives an impossible speed")
            out[fan[0]] = rpm

        try:
            each(self._sysman, read_fan)
        except FAILURES as error:
            if not self._hwmon:
                raise
            status = self.device.explain(error)
        else:
            if self._sysman:
                return SYSMAN
            status = self.device.explain(self._absence)
        each(self._hwmon, read_fan)
        return status._replace(state="ok", source="hwmon")


FAMILY = Family("fans", "Fan speeds", (SPEED,), Fans)
