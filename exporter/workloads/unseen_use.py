"""
Deals with work that a GPU's own counters show, and its DRM clients do not.

The clients may be out of sight altogether. Or a process may have ended since the last sample, and have taken its
figures with it. A GPU's only holder gets the GPU's own figures in both cases.
"""

from collections.abc import Collection

from exporter.families import clients, engines, memory
from exporter.model import Metric, Need, State, Workload
from exporter.readings.gpu_readings import Cell, GpuReadings
from exporter.workloads.usage import Split, Use

_LASTING = (Need.PROCESSES, Need.PTRACE, Need.FDINFO)  # a passing gap is caught up, and would then count twice
_CLEARLY_MORE = 0.1  # of a sample; the engines and the clients are not read at quite the same moment


def _by_task(readings: GpuReadings, metric: Metric, now: float) -> dict[str, list[Cell]]:
    """The cells of each tile, as this sample has read them."""
    found: dict[str, list[Cell]] = {}
    for labels, cell in readings.cells(metric).items():
        if readings.is_fresh(cell, now):
            found.setdefault(labels[0][1], []).append(cell)
    return found


def _busy_seconds(readings: GpuReadings, now: float) -> dict[str, float]:
    """The GPU's own in this sample, by task."""
    return {
        task: sum(readings.gains.get(cell, 0.0) for cell in cells) / len(cells)
        for task, cells in _by_task(readings, engines.BUSY_TIME, now).items()
    }


def _with_gpu_figures(split: Split, holder: Workload, readings: GpuReadings, seconds: float, now: float) -> Split:
    use = split.uses.get(holder, Use({}, None))
    sizes = readings.live(memory.USAGE, now).values()
    if use.memory is None and sizes:
        use = use._replace(memory=int(sum(sizes)))
    ratios = {
        task: sum(cell.value for cell in cells) / len(cells)
        for task, cells in _by_task(readings, engines.UTILIZATION, now).items()
    }
    busy = _busy_seconds(readings, now)
    if "general" not in ratios or "general" not in busy:
        return split._replace(elapsed=None, uses={holder: use})
    general = busy.pop("general")
    use = use._replace(busy=busy, busiest=general)
    return split._replace(elapsed=seconds, uses={holder: use}, lumpy=False, ratios=ratios)


def with_sole_holder(
    split: Split, readings: GpuReadings, holders: Collection[Workload], seconds: float, now: float
) -> Split:
    """Where the clients can't be seen. `seconds` have passed since the GPU's last report."""
    if len(holders) != 1 or split.sees_all or readings.is_waiting:
        return split
    (holder,) = holders
    status = readings.statuses.get(clients.FAMILY.name)
    is_seen = split.elapsed is not None and (holder in split.uses or any(use.general for use in split.uses.values()))
    if is_seen or (status and status.need not in _LASTING and status.state is not State.UNSUPPORTED):
        return split
    return _with_gpu_figures(split, holder, readings, seconds, now)


def with_ended_clients(split: Split, readings: GpuReadings, earlier: Collection[Workload], now: float) -> Split:
    """
    Where the clients can be seen, but have done clearly less than the GPU.

    `earlier` are the GPU's holders and users in the last sample. On a shared GPU, the holders that may have done the
    rest have no use in this sample, which is better than being called idle.
    """
    if not (split.unsteady and split.sees_all and split.elapsed) or split.lumpy:
        return split
    rests = (
        seconds - sum(use.busy.get(task, 0.0) for use in split.uses.values())
        for task, seconds in _busy_seconds(readings, now).items()
        if task != "general"
    )
    if max(rests, default=0.0) <= _CLEARLY_MORE * split.elapsed:
        return split
    if len(earlier) == 1 and {*split.unsteady, *split.uses} == set(earlier):
        return _with_gpu_figures(split._replace(weights={}), split.unsteady[0], readings, split.elapsed, now)
    uses = {name: use for name, use in split.uses.items() if name not in split.unsteady}
    return split._replace(uses=uses, weights={})
