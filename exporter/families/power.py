"""Energy, power and power limits."""

import time
from collections.abc import Iterable

from exporter.families.base import FAILURES, SYSMAN, Device, Family, Flow, Reader, Readings, Unavailable, tile_of
from exporter.families.products import product
from exporter.levelzero import structs
from exporter.levelzero.api import LevelZeroError
from exporter.levelzero.constants import LimitUnit, PowerDomain, PowerLevel, label
from exporter.model import Kind, Metric, Status

POWER = Metric("hw.power", "W", Kind.GAUGE, "Mean power over the last interval.", ("hw.type",), holder=True)
ENERGY = Metric(
    "hw.energy",
    "J",
    Kind.FLOW,
    "Energy of the card's domain, else its package's, else the sum of its tiles'.",
    ("hw.type",),
    rate=POWER,
)
DOMAIN_POWER = Metric(
    "hw.gpu.domain.power", "W", Kind.GAUGE, "Mean power of one domain. Domains nest: select one.", ("hw.gpu.domain",)
)
DOMAIN_ENERGY = Metric(
    "hw.gpu.domain.energy",
    "J",
    Kind.FLOW,
    "Energy of one domain. Domains nest: select one.",
    ("hw.gpu.domain",),
    rate=DOMAIN_POWER,
)
LIMIT = Metric("hw.power.limit", "W", Kind.GAUGE, "A power limit of the whole GPU.", ("hw.limit_type",))

Domain = tuple[str, int | None]

_WRAP_JOULES = 262144  # Arc B-series telemetry: 32 bits, 14 of them fractional
_TOTALS = ("card", "package", "tile")  # what stands for the whole GPU, best first
_PROMPT_SECONDS = 0.1


class Power(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._handles: dict[Domain, int] = {}
        self._ratings: dict[str, float] = {}
        self._absence: Exception = Unavailable("unsupported", "the driver lists no power domain")
        try:
            self._find_domains()
        except FAILURES as error:
            self._absence = error
        self._sensors = {
            (
                "tile" if sensor.tile is not None else "card" if sensor.label == "card" else "package",
                sensor.tile,
            ): sensor
            for sensor in device.node.sysfs.sensors(device.card, "energy")
        }
        if not self._handles and not self._sensors:
            raise self._absence
        self._series = {
            domain: device.series(DOMAIN_ENERGY, domain[0], tile=domain[1]) for domain in self._handles | self._sensors
        }
        self._total_series = device.series(ENERGY, "gpu")
        self._total_rank = len(_TOTALS) - 1
        # A step that would take more power than this is a reset or another counter, and not energy.
        self._most_watts = max(4 * self._ratings["default"], 400) if "default" in self._ratings else 2500
        self._wrap = 0 if device.card.driver == "i915" else _WRAP_JOULES
        self._whole_joules = product(device.card.device_id).generation == "Xe-HPG"

    def _find_domains(self) -> None:
        ratings = {}
        for handle in self.ze.items("zesDeviceEnumPowerDomains", self.device.handle):
            properties, more = self.ze.get_extended("zesPowerGetProperties", handle, structs.PowerPropertiesExt)
            name, tile = label(PowerDomain, more.domain or PowerDomain.PACKAGE), tile_of(properties)
            domain = ("tile" if name == "package" and tile is not None else name, tile)
            self._handles.setdefault(domain, handle)
            ratings[domain] = {
                "default": properties.defaultLimit,
                "min": properties.minLimit,
                "max": properties.maxLimit,
            }
        for domain in (("package", None), ("card", None)):
            self._ratings |= {name: limit / 1000 for name, limit in ratings.get(domain, {}).items() if limit > 0}

    def read(self, out: Readings) -> Status:
        flows: dict[Domain, Flow] = {}
        failure = None
        for domain, handle in self._handles.items():
            try:
                flows[domain] = self._from_sysman(domain, handle)
            except LevelZeroError as error:
                failure = failure or error
        status = self._explain(failure)._replace(state="ok", source="sysman") if failure else SYSMAN
        if (total := self._total(flows, self._handles)) is None:
            why = self._explain(failure or self._absence)
            status = why._replace(state="ok", source="hwmon")
            flows = self._from_hwmon()
            if (total := self._total(flows, self._sensors)) is None:
                raise Unavailable(why.state, why.cause, why.need)
        for domain, flow in flows.items():
            out[self._series[domain]] = flow
        out[self._total_series] = total
        return status

    def _explain(self, failure: Exception) -> Status:
        status = self.device.explain(failure)
        if status.state == "failing" and not self.device.node.privileges.root:  # the driver gives UNKNOWN for this
            return Status("forbidden", "", "only user 0 can read the card's telemetry, which has some domains", "root")
        return status

    def _from_sysman(self, domain: Domain, handle: int) -> Flow:
        asked = time.monotonic()
        counter = self.ze.get("zesPowerGetEnergyCounter", handle)
        if (now := time.monotonic()) - asked > _PROMPT_SECONDS:  # its energy and its time may not belong together
            counter, now = self.ze.get("zesPowerGetEnergyCounter", handle), time.monotonic()
        # The driver falls back from telemetry to hwmon without a word. On Xe-HPG both go by the host's clock, and only
        # the telemetry's whole joules tell them apart.
        origin = f"whole {domain[0]}" if self._whole_joules and not counter.energy % 1_000_000 else domain[0]
        return (counter.energy / 1e6, counter.timestamp / 1e6, now, self._most_watts, self._wrap, origin)

    def _from_hwmon(self) -> dict[Domain, Flow]:
        flows: dict[Domain, Flow] = {}
        for domain, sensor in self._sensors.items():
            try:
                joules, now = sensor.read() / 1e6, time.monotonic()
            except OSError:
                continue
            flows[domain] = (joules, now, now, self._most_watts, 0, f"hwmon {domain[0]}")
        return flows

    def _total(self, flows: dict[Domain, Flow], expected: Iterable[Domain]) -> Flow | None:
        """The whole GPU's counter. Once a domain has stood for it, a smaller one never does."""
        for rank, name in enumerate(_TOTALS[: self._total_rank + 1]):
            if flow := flows.get((name, None)):
                self._total_rank = rank
                return flow
        tiles = [flows.get(domain) for domain in expected if domain[0] == "tile"]
        if _TOTALS[self._total_rank] != "tile" or not tiles or None in tiles:
            return None
        parts = [flow for flow in tiles if flow]
        return (sum(flow[0] for flow in parts), *parts[-1][1:4], 0, parts[-1][5])

    def read_slow(self, out: Readings) -> None:
        for name, watts in self._ratings.items():
            out[self.device.series(LIMIT, name)] = watts
        for domain in (("card", None), ("package", None)):
            found = self.ze.items("zesPowerGetLimitsExt", self._handles[domain]) if domain in self._handles else []
            # The Max's peak limit is a current. `enabled` is never written, so it tells nothing.
            if found := [limit for limit in found if limit.limitUnit == LimitUnit.POWER and limit.limit > 0]:
                for limit in found:
                    out[self.device.series(LIMIT, label(PowerLevel, limit.level))] = limit.limit / 1000
                return


FAMILY = Family("power", "Energy, power and its limits", (ENERGY, POWER, DOMAIN_ENERGY, DOMAIN_POWER, LIMIT), Power)
