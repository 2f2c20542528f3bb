"""Each engine's busy ratio, for the two families that publish it: from Sysman, or from the kernel's files."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from exporter.families.base import SYSMAN, Device, Unavailable, one_level, tile_of
from exporter.kernel import gt
from exporter.levelzero.api import LevelZeroError
from exporter.levelzero.constants import EngineGroup
from exporter.model import Need, Source, State, Status

_KINDS = {
    "ccs": EngineGroup.COMPUTE_SINGLE,
    "rcs": EngineGroup.RENDER_SINGLE,
    "bcs": EngineGroup.COPY_SINGLE,
    "vcs": EngineGroup.MEDIA_DECODE_SINGLE,
    "vecs": EngineGroup.MEDIA_ENHANCEMENT_SINGLE,
}


class Engine(NamedTuple):
    """A single engine or a group. The driver gives no instance numbers, so `number` is the position among its kind."""

    tile: int | None
    kind: int
    number: int


class Activity:
    """
    Makes ratios of the counters of a GPU's engines. Each subclass reads them from one source.

    The counters' unit differs between sources, so only the ratio of their differences is used.
    """

    status: Status

    def __init__(self, tiles_and_kinds: Iterable[tuple[int | None, int]]) -> None:
        self.engines = []
        seen: Counter[tuple[int | None, int]] = Counter()
        for tile, kind in tiles_and_kinds:
            self.engines.append(Engine(tile, kind, seen[tile, kind]))
            seen[tile, kind] += 1
        self._counters: list[tuple[float, float]] = []
        self._time = 0.0

    def counters(self) -> list[tuple[float, float]]:
        """Each engine's busy count, and its clock in the same unit."""
        raise NotImplementedError

    def ratios(self) -> tuple[list[float | None], float]:
        """Each engine's ratio since the last call, or None where there is none yet, and the seconds that they cover."""
        counters = self.counters()
        now = time.monotonic()
        before = self._counters or counters
        self._counters = counters
        elapsed = now - self._time
        self._time = now
        return [
            min((active - active_0) / (clock - clock_0), 1.0) if clock > clock_0 and active >= active_0 else None
            for (active, clock), (active_0, clock_0) in zip(counters, before, strict=True)
        ], elapsed


class _Found(NamedTuple):
    """An engine as the driver lists it. Its key is its handle, or for a virtual function its position."""

    key: int
    tile: int | None
    kind: int


class SysmanActivity(Activity):
    """The engines that Sysman lists. Listing them opens perf events, which stay open until the process ends."""

    status = SYSMAN

    def __init__(self, device: Device) -> None:
        device.require_safe_perf()
        self._ze = device.ze
        self._function: int | None = None
        try:
            found = self._find_virtual(device) if device.card.parent else self._find(device)
        except LevelZeroError as error:
            device.require_perf("engine counters")
            status = device.explain(error)
            # It gives UNSUPPORTED_FEATURE for a query of the kernel that failed, and never asks again.
            relist = status.state != State.FORBIDDEN and not device.card.parent
            raise Unavailable(status.state, status.cause, status.need, relist=relist) from None
        if not found:
            device.require_perf("engine counters")
            cause = "the driver lists no engine; the kernel may lack perf events for it"
            raise Unavailable(State.UNSUPPORTED, cause, Need.PMU, relist=True)
        # Each video engine is listed twice, for decoding and for encoding, on one counter.
        if any(kind == EngineGroup.MEDIA_DECODE_SINGLE for _, _, kind in found):
            found = [entry for entry in found if entry.kind != EngineGroup.MEDIA_ENCODE_SINGLE]
        self._keys = [key for key, _, _ in found]
        super().__init__((tile, kind) for _, tile, kind in found)

    def _find(self, device: Device) -> list[_Found]:
        parts = one_level(device.parts("zesDeviceEnumEngineGroups", "zesEngineGetProperties"))
        return [_Found(handle, tile_of(properties), properties.type) for handle, properties in parts]

    def _find_virtual(self, device: Device) -> list[_Found]:
        self._function, _ = device.virtual_function()
        engines = self._ze.items("zesVFManagementGetVFEngineUtilizationExp2", self._function)
        return [_Found(position, None, engine.vfEngineType) for position, engine in enumerate(engines)]

    def counters(self) -> list[tuple[float, float]]:
        if self._function is None:
            stats = [self._ze.get("zesEngineGetActivity", handle) for handle in self._keys]
            return [(each.activeTime, each.timestamp) for each in stats]
        engines = self._ze.items("zesVFManagementGetVFEngineUtilizationExp2", self._function)
        if len(engines) <= self._keys[-1]:
            raise Unavailable(State.FAILING, "the driver lists fewer engines than before")
        return [(engines[key].activeCounterValue, engines[key].samplingCounterValue) for key in self._keys]


class KernelActivity(Activity):
    """The engines of Intel's out-of-tree i915, which gives each one's busy time in sysfs."""

    status = Status(State.OK, Source.SYSFS, indirect=True)

    def __init__(self, device: Device) -> None:
        # A virtual function has the files too, but with older firmware they stay at 0.
        found = [] if device.card.parent else gt.timed_engines(device.folder, device.card, device.gts())
        self._engines = [engine for engine in found if engine.engine_class in _KINDS]
        if not self._engines:
            raise Unavailable(State.UNSUPPORTED, "sysfs does not show the engines' busy time")
        super().__init__((engine.tile, _KINDS[engine.engine_class]) for engine in self._engines)

    def counters(self) -> list[tuple[float, float]]:
        return [(engine.busy_seconds(), time.monotonic()) for engine in self._engines]
