"""Fan speeds."""

from collections.abc import Callable
from functools import partial

from exporter.families.base import HWMON, SYSMAN, Device, Family, Reader, Readings, Unavailable, try_all
from exporter.families.sources import Sources
from exporter.levelzero.constants import FanUnit
from exporter.model import Kind, Metric, State, Status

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
                raise Unavailable(State.FAILING, "a fan gives an impossible speed")
            out[series] = rpm

        try_all(self._fans, read_fan)
        return self._status


def _from_sysman(device: Device) -> Reader:
    if not (handles := device.ze.items("zesDeviceEnumFans", device.handle)):
        missed = device.card.driver == "xe" and bool(device.node.sysfs.sensors(device.card, "fan"))
        raise Unavailable(State.UNSUPPORTED, "the driver lists no fan", relist=missed)

    def speed(fan: int) -> int:
        """On i915 the driver lists a fan, and then fails to read it."""
        return device.ze.get("zesFanGetState", fan, FanUnit.RPM)

    return _Tachometers(device, [partial(speed, fan) for fan in handles], SYSMAN)


def _from_hwmon(device: Device) -> Reader:
    if not (sensors := device.node.sysfs.sensors(device.card, "fan")):
        raise Unavailable(State.UNSUPPORTED, "hwmon has no fan")
    return _Tachometers(device, [sensor.read for sensor in sensors], HWMON)


class Fans(Sources):
    """Reads the fans through Sysman, or else from hwmon."""

    def __init__(self, device: Device) -> None:
        super().__init__(device, _from_sysman, _from_hwmon)


FAMILY = Family("fans", "Fan speeds", (SPEED,), Fans)
