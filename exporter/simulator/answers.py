"""What each Sysman function says of a simulated GPU, with the quirks of Intel's driver."""

import time
from typing import Any

from exporter.families.errors import CATEGORIES
from exporter.levelzero import structs
from exporter.levelzero.constants import (
    DeviceFlag,
    EccState,
    EngineGroup,
    ErrorType,
    FrequencyDomain,
    LimitUnit,
    MemoryHealth,
    MemoryLocation,
    PortStatus,
    PowerDomain,
    PowerLevel,
    ResetReason,
    Result,
    Sensor,
    label,
)
from exporter.simulator import parts
from exporter.simulator.gpu import JOULES_AT_START, MEDIA_MHZ, PACKAGE_SHARE, TILES_SHARE, SimulatedTile
from exporter.simulator.kernel import TICKS
from exporter.simulator.parts import Part
from exporter.simulator.world import World

_WRAP_JOULES = 262144
_DOMAIN_SHARES: dict[int, float] = {PowerDomain.PACKAGE: PACKAGE_SHARE, PowerDomain.GPU: 0.6, PowerDomain.MEMORY: 0.12}
_BYTES_AT_START = 1 << 20


class Refusal(Exception):
    """A simulated call gives this error code."""

    def __init__(self, code: int) -> None:
        self.code = code


def _require(condition: object, code: int = Result.ERROR_UNSUPPORTED_FEATURE) -> None:
    if not condition:
        raise Refusal(code)


def _place(part: Part, out: Any) -> None:
    out.onSubdevice = part.tile is not None
    out.subdeviceId = part.tile or 0


def _typed(_: object, part: Part, now: float, out: Any) -> None:
    _place(part, out)
    out.type = part.kind


def _tile(part: Part) -> SimulatedTile:
    return part.gpu.tiles[part.tile or 0]


def _has_telemetry(part: Part, now: float) -> bool:
    return bool(part.gpu.model.sensors) and not part.gpu.fault("telemetry_lost", now)


def _time_share(part: Part) -> float:
    """On xe, each function's clock runs only for its share of the time."""
    return 1 / len(part.gpu.functions) if part.gpu.model.kernel == "xe" else 1


def _microseconds() -> int:
    return time.monotonic_ns() // 1000


class Answers:
    """
    The simulated Sysman functions.

    Each method takes the handle's part and the time. It fills its last argument, or returns a list's items.
    """

    def __init__(self, world: World) -> None:
        self._world = world

    def zesDeviceGetProperties(self, part: Part, now: float, out: structs.DeviceProperties) -> None:
        model = part.gpu.model
        core = out.core
        core.vendorId = 0x8086
        core.deviceId = model.device_id
        core.numThreadsPerEU = 8
        core.flags = 0 if model.memory else DeviceFlag.INTEGRATED
        core.numSlices, core.numSubslicesPerSlice, core.numEUsPerSubslice = model.cores
        core.uuid.id[:9] = b"\x86\x80" + model.device_id.to_bytes(6, "little") + bytes([part.gpu.bus])
        core.name = out.modelName = model.name.encode()
        out.numSubdevices = model.tiles if model.tiles > 1 else 0
        out.serialNumber = part.gpu.serial.encode()
        out.vendorName = b"Intel(R) Corporation"
        out.driverVersion = b"simulated"

    def zesFirmwareGetProperties(self, part: Part, now: float, out: structs.FirmwareProperties) -> None:
        out.name = part.detail.encode()
        out.version = b"0.0.0-simulated"

    def zesDeviceGetState(self, part: Part, now: float, out: structs.DeviceState) -> None:
        if part.gpu.fault("wedged", now) and part.gpu.model.driver == "i915":
            out.reset |= ResetReason.WEDGED

    def zesDeviceGetEccState(self, part: Part, now: float, out: structs.EccProperties) -> None:
        _require(part.gpu.model.family == "pvc" or "Flex" in part.gpu.model.name)
        out.currentState = out.pendingState = EccState.ENABLED

    def zesDevicePciGetProperties(self, part: Part, now: float, out: structs.PciProperties) -> None:
        out.address.bus = part.gpu.bus
        out.maxSpeed.gen, out.maxSpeed.width = part.gpu.model.link
        out.haveBandwidthCounters = part.gpu.model.family == "bmg"

    def zesDevicePciGetState(self, part: Part, now: float, out: structs.PciState) -> None:
        out.speed.gen = part.gpu.model.link[0]
        out.speed.width = part.gpu.lanes

    def zesDevicePciGetStats(self, part: Part, now: float, out: structs.PciStats) -> None:
        _require(part.gpu.model.family == "bmg" and _has_telemetry(part, now))
        moved = part.gpu.total("pcie", now)
        out.rxCounter = int(moved)
        out.txCounter = int(moved / 4)
        out.timestamp = _microseconds()

    def zesPowerGetProperties(self, part: Part, now: float, out: structs.PowerProperties) -> None:
        _place(part, out)
        rating = part.gpu.model.power_limits.get("rated_max") if self._is_whole(part) else None
        out.defaultLimit = out.maxLimit = -1 if rating is None else int(rating * 1000)
        out.minLimit = -1
        if out.pNext:
            structs.PowerPropertiesExt.from_address(out.pNext).domain = part.kind

    @staticmethod
    def _is_whole(part: Part) -> bool:
        return part.kind == PowerDomain.CARD if part.gpu.model.family == "bmg" else part.tile is None

    def zesPowerGetEnergyCounter(self, part: Part, now: float, out: structs.EnergyCounter) -> None:
        gpu = part.gpu
        family = part.gpu.model.family
        share = _DOMAIN_SHARES.get(part.kind, 1.0)
        if family != "bmg":
            share = 1 if part.tile is None else TILES_SHARE / gpu.model.tiles
        joules = JOULES_AT_START + share * gpu.total("joules", now)
        out.timestamp = _microseconds()
        if family == "pvc":
            pass
        elif not _has_telemetry(part, now):  # it silently takes hwmon's counter
            _require(part.kind in (PowerDomain.CARD, PowerDomain.PACKAGE), Result.ERROR_UNKNOWN)
            joules = 0 if gpu.model.early_kernel and part.kind == PowerDomain.CARD else joules + 7_000_000
        elif family == "bmg":
            joules = joules % _WRAP_JOULES
            out.timestamp = int((100 + now) * 1e6)
        else:
            joules = int(joules)
        out.energy = int(joules * 1e6)

    def zesPowerGetLimitsExt(self, part: Part, now: float) -> list[dict[str, int]]:
        _require(part.tile is None)
        model = part.gpu.model
        levels = {"max": PowerLevel.SUSTAINED, "cap": PowerLevel.BURST, "crit": PowerLevel.PEAK}
        limits = {
            levels[name]: (LimitUnit.POWER, watts) for name, watts in model.power_limits.items() if name in levels
        }
        if model.family == "pvc":
            limits[PowerLevel.PEAK] = (LimitUnit.CURRENT, 2 * model.watts)
        return [
            {"level": level, "limitUnit": unit, "limit": round(amount * 1000)}
            for level, (unit, amount) in limits.items()
            if self._is_whole(part)
        ]

    def zesFrequencyGetProperties(self, part: Part, now: float, out: structs.FrequencyProperties) -> None:
        _typed(self, part, now, out)
        out.canControl = True
        out.min, out.max = MEDIA_MHZ if part.kind == FrequencyDomain.MEDIA else part.gpu.model.mhz

    def zesFrequencyGetAvailableClocks(self, part: Part, now: float) -> list[float]:
        lowest, highest = MEDIA_MHZ if part.kind == FrequencyDomain.MEDIA else part.gpu.model.mhz
        return [*map(float, range(int(lowest), int(highest) + 1, 50))]

    def zesFrequencyGetRange(self, part: Part, now: float, out: structs.FrequencyRange) -> None:
        out.min, out.max = MEDIA_MHZ if part.kind == FrequencyDomain.MEDIA else part.gpu.mhz_ranges[part.tile or 0]

    def zesFrequencySetRange(self, part: Part, now: float, wanted: Any) -> None:
        """It does not clamp, and it applies the minimum before it refuses the maximum."""
        _require(part.kind == FrequencyDomain.GPU)
        _require(wanted.min <= wanted.max, Result.ERROR_INVALID_ARGUMENT)
        (lowest, highest) = part.gpu.model.mhz
        ranges = part.gpu.mhz_ranges
        tile = part.tile or 0
        _require(lowest <= wanted.min <= highest, Result.ERROR_UNKNOWN)
        ranges[tile] = (round(wanted.min / 50) * 50.0, ranges[tile][1])
        _require(wanted.max <= highest, Result.ERROR_UNKNOWN)
        ranges[tile] = (ranges[tile][0], round(wanted.max / 50) * 50.0)

    def zesFrequencyGetState(self, part: Part, now: float, out: structs.FrequencyState) -> None:
        tile = _tile(part)
        out.currentVoltage = out.tdp = -1
        out.efficient = part.gpu.model.mhz[0]
        out.throttleReasons = tile.throttle
        out.actual, out.request = part.gpu.clocks(part.tile or 0, media=part.kind == FrequencyDomain.MEDIA)

    def zesPerformanceFactorGetProperties(self, part: Part, now: float, out: structs.PerformanceProperties) -> None:
        _place(part, out)
        out.engines = part.kind

    def zesPerformanceFactorGetConfig(self, part: Part, now: float, out: Any) -> None:
        out.value = part.gpu.performance.get((part.tile, part.kind), 50.0)

    def zesPerformanceFactorSetConfig(self, part: Part, now: float, percent: float) -> None:
        _require(0 <= percent <= 100, Result.ERROR_INVALID_ARGUMENT)
        part.gpu.performance[part.tile, part.kind] = percent

    def zesTemperatureGetProperties(self, part: Part, now: float, out: structs.TemperatureProperties) -> None:
        _typed(self, part, now, out)
        out.maxTemperature = 60 if part.gpu.model.driver == "xe" else -1  # which is no limit

    def zesTemperatureGetState(self, part: Part, now: float, out: Any) -> None:
        _require(not part.gpu.fault("telemetry_lost", now))
        out.value = part.gpu.degrees(part.tile or 0, label(Sensor, part.kind))

    def zesFanGetState(self, part: Part, now: float, unit: int, out: Any) -> None:
        if part.gpu.model.driver == "i915":
            raise Refusal(Result.ERROR_UNKNOWN)
        out.value = part.gpu.fan_rpm

    def zesMemoryGetProperties(self, part: Part, now: float, out: structs.MemoryProperties) -> None:
        _place(part, out)
        model = part.gpu.model
        out.location = MemoryLocation.DEVICE if model.memory else MemoryLocation.SYSTEM
        out.physicalSize = 0 if model.kernel == "i915" else model.memory

    def zesMemoryGetState(self, part: Part, now: float, out: structs.MemoryState) -> None:
        gpu = part.gpu
        _require(not (gpu.model.driver == "xe" and gpu.fault("wedged", now)), Result.ERROR_UNKNOWN)
        out.size = gpu.model.memory or 32 << 30
        out.free = out.size - _tile(part).memory_used
        if gpu.fault("memory_health", now, tile=part.tile):
            out.health = MemoryHealth.DEGRADED
        elif gpu.model.family == "pvc":
            out.health = MemoryHealth.OK

    def zesMemoryGetBandwidth(self, part: Part, now: float, out: structs.MemoryBandwidth) -> None:
        _require(part.gpu.model.bandwidth and not part.gpu.fault("telemetry_lost", now))
        moved = _BYTES_AT_START + part.gpu.total(("memory", part.tile or 0), now)
        out.readCounter = int(moved * 0.75)
        out.writeCounter = int(moved * 0.25)
        out.maxBandwidth = int(part.gpu.model.bandwidth)
        out.timestamp = int((1e6 + now) * 1e6)

    zesEngineGetProperties = zesRasGetProperties = _typed

    def zesEngineGetActivity(self, part: Part, now: float, out: structs.EngineStats) -> None:
        """Ticks except on mainline i915. A group is its members' mean on xe, and their busiest on prelim."""
        kernel = part.gpu.model.kernel
        apart = part.gpu.functions[1:] if kernel == "xe" else []  # it counts each function by itself
        seconds = [
            part.gpu.total((name, part.tile or 0), now) - sum(part.gpu.total((name, "vf", each), now) for each in apart)
            for name in part.detail
        ]
        unit = 1e6 if kernel == "i915" else TICKS
        out.activeTime = max(int(unit * (max(seconds) if kernel == "prelim" else sum(seconds) / len(seconds))), 0)
        out.timestamp = int(unit * now * _time_share(part))

    def _errors(self, part: Part, now: float) -> dict[int, int]:
        kind = "corrected" if part.kind == ErrorType.CORRECTABLE else "uncorrected"
        dipped = part.gpu.fault("error_dip", now)
        return {
            CATEGORIES[name]: 0 if dipped else part.gpu.errors(kind, name, part.tile or 0, now)
            for name in part.gpu.model.error_categories(kind)
        }

    def zesRasGetStateExp(self, part: Part, now: float) -> list[dict[str, int]]:
        """It counts one entry more than it fills."""
        return [*({"category": key, "errorCounter": count} for key, count in self._errors(part, now).items()), {}]

    def zesRasGetState(self, part: Part, now: float, clear: bool, out: structs.RasState) -> None:
        for category, count in self._errors(part, now).items():
            slot = CATEGORIES["non_compute"] if category == CATEGORIES["memory"] else category
            if slot < len(out.category):
                out.category[slot] += count

    def _peer(self, part: Part) -> int | None:
        """Port n leads to the GPU whose index differs by the bits of n."""
        index = part.gpu.index ^ part.kind
        gpus = self._world.gpus
        return index if index < len(gpus) and gpus[index].model.ports else None

    def zesFabricPortGetProperties(self, part: Part, now: float, out: structs.PortProperties) -> None:
        _place(part, out)
        out.portId = structs.PortId(0x100 + part.gpu.index, part.tile or 0, part.kind)

    def _is_down(self, part: Part, now: float) -> bool:
        return part.kind == 1 and part.gpu.fault("fabric_down", now, tile=part.tile)

    def zesFabricPortGetState(self, part: Part, now: float, out: structs.PortState) -> None:
        if self._is_down(part, now):
            out.status = PortStatus.FAILED
        elif (peer := self._peer(part)) is None:
            out.status = PortStatus.DISABLED
        else:
            out.status = PortStatus.HEALTHY
            out.remotePortId = structs.PortId(0x100 + peer, part.tile or 0, part.kind)

    def zesFabricPortGetThroughput(self, part: Part, now: float, out: structs.PortThroughput) -> None:
        out.timestamp = _microseconds()
        if self._peer(part) is not None:
            out.rxCounter = out.txCounter = int(part.gpu.total("fabric", now))

    def zesFabricPortGetFabricErrorCounters(self, part: Part, now: float, out: structs.PortErrors) -> None:
        failures = [
            event["at"] for event in part.gpu.events if event.get("fault") == "fabric_down" and event["at"] <= now
        ]
        out.linkFailureCount = sum(self._is_down(part, moment) for moment in failures)

    def zesVFManagementGetVFCapabilitiesExp2(self, part: Part, now: float, out: structs.VfCapabilities) -> None:
        out.address.bus = part.gpu.bus
        out.address.function = part.kind
        out.vfID = part.kind
        out.vfDeviceMemSize = part.gpu.model.memory // len(part.gpu.functions)

    def zesVFManagementGetVFEngineUtilizationExp2(self, part: Part, now: float) -> list[dict[str, int]]:
        _require(part.gpu.model.kernel != "i915")
        return [
            {
                "vfEngineType": engine.kind,
                "activeCounterValue": int(TICKS * part.gpu.total((engine.detail[0], "vf", part.detail), now)),
                "samplingCounterValue": int(TICKS * now * _time_share(part)),
            }
            for engine in parts.engines(part.gpu)
            if EngineGroup(engine.kind).name.endswith("SINGLE")
        ]

    def zesVFManagementGetVFMemoryUtilizationExp2(self, part: Part, now: float) -> list[dict[str, int]]:
        _require(part.gpu.model.family == "dg2")
        used = sum(pod.memory for pod in part.gpu.running if part.detail in pod.gpus)
        return [{"vfMemLocation": MemoryLocation.DEVICE, "vfMemUtilized": used}]
