"""How busy the GPU is, by task."""

from exporter.families.activity import Activity
from exporter.families.base import FAILURES, SYSMAN, Device, Family, Reader, Readings
from exporter.levelzero.constants import EngineGroup as Group
from exporter.model import Kind, Metric, Status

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


class Engines(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._activity = Activity(device)
        self._tasks: list[tuple[int, int, list[int], bool]] = []
        for tile in dict.fromkeys(engine.tile for engine in self._activity.engines):
            kinds = {index: engine.kind for index, engine in enumerate(self._activity.engines) if engine.tile == tile}
            members = {"general": list(kinds)}
            for task, (group, singles) in _TASKS.items():
                wanted = {group} if group in kinds.values() else singles
                members[task] = [index for index, kind in kinds.items() if kind in wanted]
            for task, indexes in members.items():
                if indexes:
                    series = device.series(UTILIZATION, task, tile=tile), device.series(BUSY_TIME, task, tile=tile)
                    self._tasks.append((*series, indexes, task == "general"))

    def read(self, out: Readings) -> Status:
        ratios, elapsed = self._activity.ratios()
        for utilization, busy_time, indexes, busiest in self._tasks:
            out[busy_time] = 0.0
            if known := [ratio for index in indexes if (ratio := ratios[index]) is not None]:
                out[utilization] = ratio = max(known) if busiest else sum(known) / len(known)
                out[busy_time] = ratio * elapsed
        return SYSMAN


class ClientSum(Reader):
    """Where Sysman's engines are refused: the sum over the DRM clients, if all of them can be seen."""

    def __init__(self, device: Device, refusal: Exception) -> None:
        super().__init__(device)
        self._refusal = refusal
        self._tasks: set[str] = set()

    def read(self, out: Readings) -> Status:
        if self.device.usage is None or self.device.statuses.get("clients") != Status("ok", "fdinfo"):
            raise self._refusal.with_traceback(None)
        status = self.device.explain(self._refusal)._replace(state="ok", source="fdinfo")
        elapsed, complete, _, owners = self.device.usage
        if not complete:  # just this once
            return status
        self._tasks.update(task for busy, _ in owners.values() for task in busy)
        seconds = {task: min(sum(busy.get(task, 0.0) for busy, _ in owners.values()), elapsed) for task in self._tasks}
        seconds["general"] = max(seconds.values(), default=0.0)
        for task, busy_seconds in seconds.items():
            out[self.device.series(BUSY_TIME, task)] = busy_seconds
            if elapsed:
                out[self.device.series(UTILIZATION, task)] = busy_seconds / elapsed
        return status


def _reader(device: Device) -> Reader:
    try:
        return Engines(device)
    except FAILURES as refusal:
        return ClientSum(device, refusal)


FAMILY = Family("engines", "Utilization by task", (UTILIZATION, BUSY_TIME), _reader, virtual=True)
