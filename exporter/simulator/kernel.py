"""The sysfs and procfs of a simulated node."""

import zlib
from collections.abc import Callable, Iterator

from exporter.kernel import cgroup, hwmon
from exporter.kernel.processes import Holding, Processes
from exporter.kernel.sysfs import Sysfs
from exporter.model import Card
from exporter.simulator.gpu import Gpu
from exporter.simulator.pods import Pod
from exporter.simulator.world import World

TICKS = 19.2e6  # a second
_I915_CLASSES = {"ccs": "compute", "rcs": "render", "bcs": "copy", "vcs": "video", "vecs": "video-enhance"}


class _Sensor(hwmon.Sensor):
    value: Callable[[], float]

    def read(self) -> int:
        return int(self.value())


class SimulatedSysfs(Sysfs):
    def __init__(self, world: World) -> None:
        self._world = world

    def cards(self) -> list[Card]:
        now = self._world.now()
        return [
            Card(
                address,
                gpu.model.device_id,
                gpu.model.driver,
                f"card{index}",
                f"renderD{128 + index}",
                "" if address == gpu.address else gpu.address,
                gpu.fault("survivability", now),
                1 + int(gpu.plugged_at(now) * 1000),
            )
            for address, (gpu, index) in self._world.functions.items()
            if not gpu.fault("unplug", now)
        ]

    def telemetry(self) -> list[str]:
        return []

    def _gpu(self, card: Card) -> Gpu:
        return self._world.functions[card.address][0]

    def sensors(self, card: Card, kind: str) -> list[hwmon.Sensor]:
        """Only temperatures: the simulated driver falls back by itself for the rest."""
        gpu = self._gpu(card)
        if kind != "temp" or gpu.model.family not in ("bmg", "dg2") or gpu.model.kernel == "prelim":
            return []

        def millidegrees() -> float:
            gpu.advance(self._world.now())
            return gpu.tiles[0].temperature * 1000

        sensor = _Sensor("", 1, "pkg" if card.driver == "xe" else "", None)
        sensor.value = millidegrees
        return [sensor]

    def link_errors(self, card: Card) -> dict[str, int]:
        gpu, now = self._gpu(card), self._world.now()
        counts = {kind: gpu.errors(kind, "pcie", None, now) for kind in ("corrected", "uncorrected")}
        return (
            {"correctable": counts["corrected"], "nonfatal": counts["uncorrected"], "fatal": 0}
            if gpu.model.memory
            else {}
        )

    def crash_dump(self, card: Card) -> str:
        resets = self._gpu(card).errors("uncorrected", "reset", None, self._world.now())
        return f"devcd{resets}" if resets else ""

    def open_error(self, card: Card) -> OSError | None:
        return None

    def refuses_requests(self, card: Card) -> bool:
        return self._gpu(card).fault("wedged", self._world.now())


class SimulatedProcesses(Processes):
    """One process with one DRM client for each container."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.scanned, self.scanning_since, self.denied = True, None, 0

    def addresses(self) -> list[str]:
        return list(self._world.functions)

    def scan(self, now: float) -> None:
        """There is nothing to search."""

    def holdings(self, address: str) -> Iterator[Holding]:
        gpu, index = self._world.functions[address]
        gpu.advance(now := self._world.now())
        for pod in gpu.running:
            if index in pod.gpus:
                number = zlib.crc32(pod.key.encode())
                owner = f"{cgroup.JOB}{pod.job}" if pod.job else cgroup.CONTAINER + pod.container_id
                yield Holding((number, 0), owner, "\n".join(_fdinfo(gpu, pod, address, number, now)), True)


def _fdinfo(gpu: Gpu, pod: Pod, address: str, number: int, now: float) -> Iterator[str]:
    model = gpu.model
    yield f"drm-driver:\t{model.driver}\ndrm-client-id:\t{number}\ndrm-pdev:\t{address}"
    if model.memory:
        yield f"drm-resident-{'vram' if model.driver == 'xe' else 'local'}0:\t{pod.memory >> 10} KiB"
    for name, count in model.engines.items():
        capacity = count * model.tiles
        seconds = gpu.total((name, pod.key), now) * capacity
        if model.driver == "xe":
            yield f"drm-cycles-{name}:\t{int(seconds * TICKS)}\ndrm-total-cycles-{name}:\t{int(now * TICKS)}"
        else:
            name = _I915_CLASSES[name]
            yield f"drm-engine-{name}:\t{int(seconds * 1e9)} ns"
        yield f"drm-engine-capacity-{name}:\t{capacity}"
