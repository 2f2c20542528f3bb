"""The loader's function table over a simulated node: handles, lists and faults. `answers` fills the structures."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from exporter.levelzero.constants import Result
from exporter.levelzero.functions import FUNCTIONS, lists
from exporter.simulator import parts
from exporter.simulator.answers import Answers, Refusal
from exporter.simulator.parts import Part
from exporter.simulator.world import World

_DRIVER = 1 << 40
_CORE = ("zet", "zeInit", "zeDriver", "zeDevice", "zeContext", "zesDriverGetDeviceByUuidExp")
_ALWAYS_WORKS = ("zesDeviceEnum", "zesDevicePciGetProperties")


def fill_list(items: Sequence[Any], count: Any, array: Any) -> None:
    """Level Zero's two calls: the first asks for the count. An item is a value, or a structure's fields."""
    if array is not None and count.value:
        items = items[: count.value]
        for position, item in enumerate(items):
            if isinstance(item, dict):
                for name, value in item.items():
                    setattr(array[position], name, value)
            else:
                array[position] = item
    count.value = len(items)


class Driver:
    """
    A simulated loader and driver.

    Like Intel's, it finds its GPUs once, lists them in no useful order, and blocks at its start if one hangs.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._answers = Answers(world)
        self._parts: list[Part] = []
        self._devices: list[int] | None = None
        self._lists: dict[tuple[int, str], list[int]] = {}
        self._core: object = None

    def _handle(self, part: Part) -> int:
        self._parts.append(part)
        return len(self._parts)

    def zesInit(self, flags: int) -> int:
        if self._devices is None:
            gpus = [gpu for gpu in self._world.gpus if gpu.address not in self._world.hidden]
            for gpu in gpus:
                gpu.hold_up("zesInit", self._world.now)
                if gpu.fault("crash", now := self._world.now(), "zesInit") and not gpu.fault("crash", now):
                    os.abort()
            now = self._world.now()
            self._devices = [self._handle(Part(gpu)) for gpu in reversed(gpus) if gpu.is_bound(now)]
        return Result.SUCCESS if self._devices else Result.ERROR_UNINITIALIZED

    def zesDriverGet(self, count: Any, array: Any) -> int:
        fill_list([_DRIVER], count, array)
        return Result.SUCCESS if self._devices else Result.ERROR_UNINITIALIZED

    def zesDeviceGet(self, driver: int, count: Any, array: Any) -> int:
        fill_list(self._devices or [], count, array)
        return Result.SUCCESS

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name.startswith(_CORE):
            return getattr(self._streamer(), name)  # type: ignore[no-any-return]
        answer = partial(self._enumerate, name) if name.startswith("zesDeviceEnum") else getattr(self._answers, name)
        return partial(self._call, name, answer)

    def _streamer(self) -> object:
        if self._core is None:
            from exporter.simulator.streamer import Streamer

            devices = {handle: self._parts[handle - 1].gpu for handle in self._devices or ()}
            self._core = Streamer(self._world, devices, self._fault)
        return self._core

    def _enumerate(self, name: str, part: Part, now: float) -> list[int]:
        if (key := (part.gpu.index, name)) not in self._lists:
            lost = name.endswith("TemperatureSensors") and part.gpu.fault("telemetry_lost", now)
            self._lists[key] = [] if lost else [self._handle(found) for found in parts.listed(part.gpu, name)]
        return self._lists[key]

    def _call(self, name: str, answer: Callable[..., Any], handle: int, *arguments: Any) -> int:
        part = self._parts[handle - 1]
        if part.gpu.events and (code := self._fault(name, part)):
            return code
        part.gpu.advance(now := self._world.now())
        try:
            if FUNCTIONS[name][:2] == lists()[:2] and len(arguments) == 2:
                fill_list(answer(part, now), *arguments)
            else:
                answer(part, now, *arguments)
        except Refusal as refusal:
            return refusal.code
        return Result.SUCCESS

    def _fault(self, name: str, part: Part) -> int:
        gpu = part.gpu
        gpu.hold_up(name, self._world.now)
        now = self._world.now()
        # Unless the scenario names a call, it is the temperatures that crash.
        if gpu.fault("crash", now, name) and (name == "zesTemperatureGetState" or not gpu.fault("crash", now)):
            os.abort()
        if name.startswith(_ALWAYS_WORKS):
            return Result.SUCCESS
        if gpu.fault("survivability", now):
            return Result.ERROR_SURVIVABILITY_MODE_DETECTED
        if gpu.fault("low_power", now, name) and name in ("zesTemperatureGetState", "zesMemoryGetBandwidth"):
            return Result.ERROR_DEVICE_IN_LOW_POWER_STATE
        return Result.ERROR_UNKNOWN if not gpu.is_bound(now) or gpu.fault("failing", now, name) else Result.SUCCESS
