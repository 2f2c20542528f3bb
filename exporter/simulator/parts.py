"""Which handles Intel's driver lists for each simulated card, in its order."""

from typing import Any, NamedTuple

from exporter.levelzero.constants import EngineGroup as Group
from exporter.levelzero.constants import EngineType, ErrorType, FrequencyDomain, PowerDomain, Sensor
from exporter.simulator.gpu import SimulatedGpu

_SINGLES = {
    Group.COMPUTE_SINGLE: "ccs",
    Group.RENDER_SINGLE: "rcs",
    Group.MEDIA_DECODE_SINGLE: "vcs",
    Group.MEDIA_ENCODE_SINGLE: "vcs",
    Group.COPY_SINGLE: "bcs",
    Group.MEDIA_ENHANCEMENT_SINGLE: "vecs",
}
_GROUPS = {
    Group.ALL: ("ccs", "rcs", "vcs", "bcs", "vecs"),
    Group.COMPUTE_ALL: ("ccs",),
    Group.MEDIA_ALL: ("vcs", "vecs"),
    Group.COPY_ALL: ("bcs",),
    Group.RENDER_ALL: ("rcs",),
}


class Part(NamedTuple):
    """What a handle stands for."""

    gpu: SimulatedGpu
    kind: int = 0
    tile: int | None = None
    detail: Any = None


def engines(gpu: SimulatedGpu) -> list[Part]:
    """Mainline i915 has no groups. `detail` holds the class of each member."""
    model = gpu.model
    found = []
    for tile in _tiles(gpu):
        for kind, name in _SINGLES.items():
            for number in range(model.engines.get(name, 0)):
                found.append(Part(gpu, kind, tile, [name if number < gpu.working_engines(name) else "unused"]))
        for kind, names in _GROUPS.items() if model.kernel != "i915" else ():
            members = [name for name in _SINGLES.values() if name in names for _ in range(model.engines.get(name, 0))]
            found += [Part(gpu, kind, tile, members)] if members else []
    return sorted(found, key=lambda part: (part.kind, part.tile or 0))


def _tiles(gpu: SimulatedGpu) -> list[int | None]:
    return [*range(gpu.model.tiles)] if gpu.model.tiles > 1 else [None]


def listed(gpu: SimulatedGpu, function: str) -> list[Part]:
    """What one of the zesDeviceEnum functions gives."""
    model = gpu.model
    tiles = _tiles(gpu)

    def on_tiles(*kinds: int) -> list[Part]:
        return [Part(gpu, kind, tile) for tile in tiles for kind in kinds]

    match function.removeprefix("zesDeviceEnum"), model.family:
        case "PowerDomains", "bmg" if model.early_kernel:
            return on_tiles(PowerDomain.CARD, PowerDomain.PACKAGE)
        case "EngineGroups" | "Fans", _ if model.early_kernel:
            return []
        case "PowerDomains", "bmg":
            return on_tiles(PowerDomain.CARD, PowerDomain.PACKAGE, PowerDomain.GPU, PowerDomain.MEMORY)
        case "PowerDomains", "pvc" | "dg2":
            return [Part(gpu, PowerDomain.PACKAGE, tile) for tile in dict.fromkeys((None, *tiles))]
        case "FrequencyDomains", _:
            return on_tiles(*[FrequencyDomain.MEDIA] * (model.kernel == "xe"), FrequencyDomain.GPU)
        case "TemperatureSensors", _:
            return on_tiles(*(Sensor[name.upper()] for name in model.sensors))
        case "MemoryModules", _:
            return on_tiles(0)
        case "Fans", _:
            return on_tiles(*range(model.fans))
        case "EngineGroups", _:
            return engines(gpu)
        case "RasErrorSets", _ if model.kernel == "prelim":
            return on_tiles(ErrorType.CORRECTABLE, ErrorType.UNCORRECTABLE)
        case "PerformanceFactorDomains", "pvc":
            return [*on_tiles(EngineType.MEDIA, EngineType.COMPUTE), Part(gpu, EngineType.OTHER)]
        case "FabricPorts", _:
            return on_tiles(*range(1, model.ports + 1))
        case "Firmwares", "pvc" | "dg2" | "bmg":
            return [Part(gpu, detail=name) for name in ("GFX", "OptionROM")]
        case "EnabledVFExp", _:
            return [Part(gpu, number, detail=index) for number, index in enumerate(gpu.functions) if number]
    return []
