"""Gives a GPU's own busy time and memory to its only holder, where the DRM clients can't be seen."""

from collections.abc import Collection

from exporter.families import clients, engines, memory
from exporter.model import Metric, Need, State, Workload
from exporter.readings.gpu_readings import Cell, GpuReadings
from exporter.workloads.usage import Split, Use

_LASTING = (Need.PROCESSES, Need.PTRACE, Need.FDINFO)  # a passing gap is caught up, and would then count twice


def _by_task(readings: GpuReadings, metric: Metric, now: float) -> dict[str, list[Cell]]:
    """The cells of each tile, as this sample has read them."""
    found: dict[str, list[Cell]] = {}
    for labels, cell in readings.cells(metric).items():
        if readings.is_fresh(cell, now):
            found.setdefault(labels[0][1], []).append(cell)
    return found


def with_sole_holder(
    split: Split, readings: GpuReadings, holders: Collection[Workload], seconds: float, now: float
) -> Split:
    """`seconds` have passed since the GPU's last report."""
    if len(holders) != 1 or split.sees_all or readings.is_waiting:
        return split
    (holder,) = holders
    status = readings.statuses.get(clients.FAMILY.name)
    is_seen = split.elapsed is not None and (holder in split.uses or any(use.general for use in split.uses.values()))
    if is_seen or (status and status.need not in _LASTING and status.state is not State.UNSUPPORTED):
        return split
    use = split.uses.get(holder, Use({}, None))
    sizes = readings.live(memory.USAGE, now).values()
    if use.memory is None and sizes:
        use = use._replace(memory=int(sum(sizes)))
    ratios = {
        task: sum(cell.value for cell in cells) / len(cells)
        for task, cells in _by_task(readings, engines.UTILIZATION, now).items()
    }
    busy = {
        task: sum(readings.gains.get(cell, 0.0) for cell in cells) / len(cells)
        for task, cells in _by_task(readings, engines.BUSY_TIME, now).items()
    }
    if "general" not in ratios or "general" not in busy:
        return split._replace(elapsed=None, uses={holder: use})
    general = busy.pop("general")
    use = use._replace(busy=busy, busiest=general)
    return split._replace(elapsed=seconds, uses={holder: use}, lumpy=False, ratios=ratios)
