"""Temperatures and their limits."""

from collections.abc import Callable
from functools import partial

from exporter.families.base import FAILURES, SYSMAN, Device, Family, Reader, Readings, Unavailable, one_level, tile_of
from exporter.families.health import FAULT
from exporter.families.products import product
from exporter.kernel import hwmon
from exporter.levelzero.constants import Sensor, label
from exporter.model import Kind, Metric, Status

TEMPERATURE = Metric(
    "hw.temperature", "Cel", Kind.GAUGE, "The hottest sensor of each location.", ("hw.sensor_location",), holder=True
)
LIMIT = Metric(
    "hw.temperature.limit",
    "Cel",
    Kind.GAUGE,
    "Where throttling starts (high.degraded), and the highest allowed (high.critical).",
    ("hw.sensor_location", "hw.limit_type"),
)

_IMPOSSIBLE = 150  # unreadable sensors give 255 or 4294967295 with SUCCESS, and sleeping ones 0
_COOLED_BY = 3  # how far below its limit an overheated GPU has to get, so that the verdict does not flap
_HWMON_LOCATIONS = {"": "gpu", "pkg": "gpu", "vram": "memory"}


class Location:
    """The sensors of one location on one tile."""

    def __init__(self, device: Device, name: str, tile: int | None, limits: tuple[float | None, float | None]) -> None:
        self.name = name
        self.sensors: list[Callable[[], float]] = []
        self.series = device.series(TEMPERATURE, name, tile=tile)
        self.limits = {
            device.series(LIMIT, name, kind, tile=tile): limit
            for kind, limit in zip(("high.degraded", "high.critical"), limits, strict=True)
            if limit
        }
        self.lowest_limit = min(self.limits.values(), default=_IMPOSSIBLE + _COOLED_BY)


class Temperature(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._limits: dict[str, tuple[float | None, float | None]] = {
            **product(device.card.device_id).temperature_limits
        }
        self._sysman: dict[tuple[str, int | None], Location] = {}
        self._hwmon: dict[tuple[str, int | None], Location] = {}
        self._absence: Exception = Unavailable("unsupported", "the driver finds no PMT telemetry for this card", "pmt")
        try:
            self._find_sensors()
        except FAILURES as error:
            self._absence = error
        for sensor in device.node.sysfs.sensors(device.card, "temp"):
            if name := _HWMON_LOCATIONS.get(sensor.label.partition("_ch")[0]):  # vram_ch_3
                self._add(self._hwmon, name, sensor.tile, partial(_from_hwmon, sensor))
        if not self._sysman and not self._hwmon:
            raise self._absence
        # On Arc B-series the driver reads all the other sensors again for this one, which doubles the cost.
        derived = product(device.card.device_id).generation == "Xe2-HPG" and len(self._sysman) > 1
        self._hottest = self._sysman.pop(("global", None), None) if derived else None
        self._fault = device.series(FAULT, "overheated")
        self._overheated = False

    def _find_sensors(self) -> None:
        parts = one_level(self.device.parts("zesDeviceEnumTemperatureSensors", "zesTemperatureGetProperties"))
        for handle, properties in parts:
            name = label(Sensor, properties.type)
            # The driver repeats the chip's limit on every sensor, but memory and regulators have other limits.
            if name == "gpu" and 0 < properties.maxTemperature < _IMPOSSIBLE:
                self._limits[name] = (None, properties.maxTemperature)
            if not name.endswith("_min"):
                self._add(
                    self._sysman, name, tile_of(properties), partial(self.ze.get, "zesTemperatureGetState", handle)
                )

    def _add(
        self, locations: dict[tuple[str, int | None], Location], name: str, tile: int | None, read: Callable[[], float]
    ) -> None:
        if (name, tile) not in locations:
            locations[name, tile] = Location(self.device, name, tile, self._limits.get(name, (None, None)))
        locations[name, tile].sensors.append(read)

    def read(self, out: Readings) -> Status:
        found, failure = _measure(self._sysman)
        status = self.device.explain(failure)._replace(state="ok", source="sysman") if failure else SYSMAN
        if self._hottest and not failure:
            found.append((self._hottest, max(degrees for _, degrees in found)))
        if not found:
            failure = failure or self._absence
            status = self.device.explain(failure)._replace(state="ok", source="hwmon")
            if not (found := _measure(self._hwmon)[0]):
                raise failure.with_traceback(None)
        margin = _COOLED_BY if self._overheated else 0
        self._overheated = False
        for location, degrees in found:
            out[location.series] = degrees
            out.update(location.limits)
            self._overheated |= degrees >= location.lowest_limit - margin
        out[self._fault] = self._overheated or None
        return status


def _from_hwmon(sensor: hwmon.Sensor) -> float:
    return sensor.read() / 1000


def _measure(
    locations: dict[tuple[str, int | None], Location],
) -> tuple[list[tuple[Location, float]], Exception | None]:
    found, failure = [], None
    for location in locations.values():
        hottest = 0.0
        for read in location.sensors:
            try:
                if not 0 < (degrees := read()) < _IMPOSSIBLE:
                    raise Unavailable("failing", f"the {location.name} sensor gives an impossible temperature")
                hottest = max(hottest, degrees)
            except FAILURES as error:
                failure = failure or error
        if hottest:
            found.append((location, hottest))
    return found, failure


FAMILY = Family("temperature", "Temperatures and their limits", (TEMPERATURE, LIMIT), Temperature)
