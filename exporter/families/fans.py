"""Fan speeds."""

from collections.abc import Callable
from functools import partial

from exporter.families.base import HWMON, SYSMAN, Device, Family, Reader, Readings, Unavailable, each
from exporter.families.sources import Sources
from exporter.levelzero.constants import FanUnit
from exporter.model import Kind, Metric, Status

SPEED = Metric("hw.fan.speed", "rpm", Kind.GAUGE, "A fan's speed. Fans count from 0.", ("hw.fan",))

_IMPOSSIBLE_RPM = 60_000


class _Tachometers(Reader):
    """The fans of one source, each as a function that gives its speed."""

    def __init__(self, device: Device, fans: list[Callable[[], int]], status: Status) -> None:
        super().__init__(device)
        self._fans = {device.series(SPEED, str(number)): read for number, read in enumerate(fans)}
        self._status = status

    def read(self, out: Readings) -> Status:
        def read_fan(series: int) -> None:
            if not 0 <= (rpm := self._fans[series]()) < _IMPOSSIBLE_RPM:
                raise Unavailable("failing", "a fan gives an impossible speed")
            out[series] = rpm

        each(self._fans, read_fan)
        return self._status


def _from_sysman(device: Device) -> Reader:
    if not (handles := device.ze.items("zesDeviceEnumFans", device.handle)):
        # It reads fans on xe only.
        missed = device.card.driver == "xe" and bool(device.node.sysfs.sensors(device.card, "fan"))
        raise Unavailable("unsupported", "the driver lists no fan", relist=missed)
    fans: list[Callable[[], int]] = [partial(device.ze.get, "zesFanGetState", fan, FanUnit.RPM) for fan in handles]
    return _Tachometers(device, fans, SYSMAN)


def _from_hwmon(device: Device) -> Reader:
    if not (sensors := device.node.sysfs.sensors(device.card, "fan")):
        raise Unavailable("unsupported", "hwmon has no fan")
    return _Tachometers(device, [sensor.read for sensor in sensors], HWMON)


class Fans(Sources):
    """Reads the fans through Sysman, or else from hwmon."""

    def __init__(self, device: Device) -> None:
        super().__init__(device, _from_sysman, _from_hwmon)


FAMILY = Family("fans", "Fan speeds", (SPEED,), Fans)
