"""How busy the GPU is, by task."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from exporter.families.activity import Activity, KernelActivity
from exporter.families.base import Device, Family, Reader, Readings, Unavailable
from exporter.families.clients import GUESTS_ARE_UNSEEN
from exporter.families.compute_engines import mode_for
from exporter.families.function_activity import sysman_activity
from exporter.families.in_use import WhileInUse
from exporter.families.sources import Sources
from exporter.kernel import fdinfo, gt
from exporter.levelzero.constants import EngineGroup as Group
from exporter.model import Kind, Metric, Source, State, Status

TASK = "hw.gpu.task"
UTILIZATION = Metric(
    "hw.gpu.utilization",
    "1",
    Kind.GAUGE,
    "The busy share of a task's engines. The task general is the busiest engine or group.",
    (TASK,),
    holder=True,
)
BUSY_TIME = Metric("hw.gpu.busy.time", "s", Kind.INCREMENT, "Utilization, accumulated over time.", (TASK,))

# Each task's group, and the single engines whose mean stands in where the driver has no groups.
_TASKS = {
    "compute": (Group.COMPUTE_ALL, {Group.COMPUTE_SINGLE}),
    "render": (Group.RENDER_ALL, {Group.RENDER_SINGLE}),
    "copy": (Group.COPY_ALL, {Group.COPY_SINGLE}),
    "media": (
        Group.MEDIA_ALL,
        {
            Group.MEDIA_DECODE_SINGLE,
            Group.MEDIA_ENCODE_SINGLE,
            Group.MEDIA_CODEC_SINGLE,
            Group.MEDIA_ENHANCEMENT_SINGLE,
        },
    ),
}
_UPPER_BOUND = Status(
    State.OK, Source.C6, "utilization is the time out of C6, an upper bound, and there is no busy time", indirect=True
)


class _Task(NamedTuple):
    """One task on one tile: its two series, and the engines that it stands for."""

    utilization: int
    busy_time: int
    indexes: list[int]
    combine: Callable[[list[float]], float]


def _mean(ratios: list[float]) -> float:
    return sum(ratios) / len(ratios)


def _mean_of_those_with_eus(ratios: list[float]) -> float:
    """Of i915's compute engines on one tile. The last one that has worked shows their mode."""
    return _mean(ratios[: mode_for(max((number for number, ratio in enumerate(ratios, 1) if ratio), default=1))])


class Engines(Reader):
    """Reads each task's use from the counters of the engines."""

    def __init__(self, device: Device, source: Callable[[Device], Activity] = sysman_activity) -> None:
        super().__init__(device)
        self._activity = source(device)
        self._tasks: list[_Task] = []
        ways: dict[str, Callable[[list[float]], float]] = {"general": max}
        if device.physical.driver == "i915":
            ways["compute"] = _mean_of_those_with_eus
        for tile in dict.fromkeys(engine.tile for engine in self._activity.engines):
            kinds = {index: engine.kind for index, engine in enumerate(self._activity.engines) if engine.tile == tile}
            members = {"general": list(kinds)}
            for task, (group, singles) in _TASKS.items():
                wanted = {group} if group in kinds.values() else singles
                members[task] = [index for index, kind in kinds.items() if kind in wanted]
            for task, indexes in members.items():
                if indexes:
                    series = device.series(UTILIZATION, task, tile=tile), device.series(BUSY_TIME, task, tile=tile)
                    self._tasks.append(_Task(*series, indexes, ways.get(task, _mean)))

    def read(self, out: Readings) -> Status:
        ratios, elapsed = self._activity.ratios()
        for utilization, busy_time, indexes, combine in self._tasks:
            out[busy_time] = 0.0
            if known := [ratio for index in indexes if (ratio := ratios[index]) is not None]:
                out[utilization] = ratio = combine(known)
                out[busy_time] = ratio * elapsed
        if known := [ratio for ratio in ratios if ratio is not None]:
            self.device.activity.counted_share = max(known)
        return self._activity.status


def _idle_series(device: Device) -> list[int]:
    """The series that `Engines` would have."""
    classes = gt.engine_classes(device.node.sysfs.folder(device.physical), device.physical)
    tasks = dict.fromkeys(["general", *(fdinfo.TASKS[name] for name in classes if name in fdinfo.TASKS)])
    tiles = dict.fromkeys(each.tile for each in device.gts() if not device.card.parent) or [None]
    return [
        device.series(metric, task, tile=tile)
        for tile in tiles
        for task in tasks
        for metric in (UTILIZATION, BUSY_TIME)
    ]


class WhileBusy(WhileInUse):
    """Reads the engines' counters while the GPU is in use. The work that has them opened is over, or partly so."""

    def __init__(self, device: Device) -> None:
        super().__init__(device, Engines, _idle_series)

    def fill_in(self, out: Readings) -> None:
        """For that one sample, a tile's time out of C6 stands in. A virtual function has none of its own."""
        device = self.device
        for tile, share in () if device.card.parent else _awake_by_tile(device).items():
            out[device.series(UTILIZATION, "general", tile=tile)] = share
            out[device.series(BUSY_TIME, "general", tile=tile)] = share * device.activity.span


def _awake_by_tile(device: Device) -> dict[int | None, float]:
    shares: dict[int | None, float] = {}
    for each, share in device.activity.awake_by_gt.items():
        shares[each.tile] = max(shares.get(each.tile, 0.0), share)
    return shares


class ClientSum(Reader):
    """Reads each task's use as the sum over the DRM clients, if all of them can be seen."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._tasks: set[str] = set()

    def read(self, out: Readings) -> Status:
        device = self.device
        if device.virtual_functions or not device.card.render:
            raise Unavailable(State.UNSUPPORTED, GUESTS_ARE_UNSEEN)
        if (load := device.client_load) is None:
            raise Unavailable(State.UNSUPPORTED, "not every client can be seen")
        if load.seconds is not None:
            self._tasks.update(load.seconds)
            for task in self._tasks:
                out[device.series(BUSY_TIME, task)] = seconds = load.seconds.get(task, 0.0)
                if load.elapsed:
                    out[device.series(UTILIZATION, task)] = seconds / load.elapsed
        return Status(State.OK, load.source, indirect=True)


class TimeAwake(Reader):
    """
    Reads the share of the time in which each tile was out of its idle state (C6).

    A tile is awake for a while after its work, so this is an upper bound. It gives no busy time, which would be billed.
    """

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        idle_times = [each.folder.number_or_none(each.files.idle_milliseconds) for each in device.gts()]
        if device.card.parent or not (idle_times and all(idle_times)):  # a count stays at 0 if C6 is turned off
            raise Unavailable(State.UNSUPPORTED, "it does not count its idle time")

    def read(self, out: Readings) -> Status:
        for tile, share in _awake_by_tile(self.device).items():
            out[self.device.series(UTILIZATION, "general", tile=tile)] = share
        return _UPPER_BOUND


def _reader(device: Device) -> Reader:
    files = partial(Engines, source=KernelActivity)
    # Where perf events may be open, another monitor's hold an xe card out of C6, and it would seem always busy.
    last_resort = [] if device.node.may_open_perf_events else [TimeAwake]
    return Sources(device, WhileBusy, files, ClientSum, *last_resort)


FAMILY = Family("engines", "Utilization by task", (UTILIZATION, BUSY_TIME), _reader, virtual=True)
