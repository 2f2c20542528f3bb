"""How busy each single engine is."""

from collections.abc import Callable
from functools import partial

from exporter.families.activity import Activity, KernelActivity
from exporter.families.base import Device, Family, Reader, Readings
from exporter.families.function_activity import sysman_activity
from exporter.families.in_use import WhileInUse
from exporter.families.sources import Sources
from exporter.levelzero.constants import EngineGroup as Group
from exporter.model import Kind, Metric, Status

UTILIZATION = Metric("hw.gpu.engine.utilization", "1", Kind.GAUGE, "The busy share of one engine.", ("hw.gpu.engine",))

_NAMES: dict[int, str] = {
    Group.COMPUTE_SINGLE: "compute",
    Group.RENDER_SINGLE: "render",
    Group.COPY_SINGLE: "copy",
    Group.MEDIA_DECODE_SINGLE: "video",
    Group.MEDIA_ENCODE_SINGLE: "video",
    Group.MEDIA_CODEC_SINGLE: "video",
    Group.MEDIA_ENHANCEMENT_SINGLE: "video_enhance",
}


class EachEngine(Reader):
    """Reads the counter of each single engine."""

    def __init__(self, device: Device, source: Callable[[Device], Activity] = sysman_activity) -> None:
        super().__init__(device)
        self._activity = source(device)
        self._series = {
            index: device.series(UTILIZATION, f"{_NAMES[engine.kind]}{engine.number}", tile=engine.tile)
            for index, engine in enumerate(self._activity.engines)
            if engine.kind in _NAMES
        }

    def read(self, out: Readings) -> Status:
        ratios, _ = self._activity.ratios()
        out.update({series: ratios[index] for index, series in self._series.items() if ratios[index] is not None})
        if known := [ratio for ratio in ratios if ratio is not None]:
            self.device.activity.counted_share = max(known)
        return self._activity.status


def _reader(device: Device) -> Reader:
    """Only Sysman's counters tell how many engines it has, so with those an idle GPU has no series."""
    counters = partial(WhileInUse, open_reader=EachEngine, idle_series=lambda _: ())
    return Sources(device, counters, partial(EachEngine, source=KernelActivity))


FAMILY = Family("each_engine", "Utilization of each engine", (UTILIZATION,), _reader, opt_in=True, virtual=True)
