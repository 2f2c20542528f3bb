"""What the two node conditions say of a snapshot."""

from typing import NamedTuple

from exporter.health.silence import has_failed_for_good
from exporter.health.verdict import describe
from exporter.model import GpuView, Health, Snapshot

CONDITION = "IntelGPUHealthy"


class Condition(NamedTuple):
    """What one condition says."""

    status: str
    reason: str
    message: str


def is_known(gpu: GpuView, snapshot: Snapshot) -> bool:
    """Without a fault, a GPU has to have been read as well."""
    return bool(gpu.faults) or (gpu.state != Health.UNKNOWN and (gpu.up or gpu.address in snapshot.read_at))


def _false(unwell: list[GpuView], snapshot: Snapshot) -> Condition | None:
    missing = [f"The node lacks {snapshot.missing} of its expected GPUs"] * bool(snapshot.missing)
    if not (unwell or missing):
        return None
    has_failed = any(gpu.state == Health.FAILED for gpu in unwell)
    reason = "GPUFailed" if has_failed else "GPUMissing" if missing else "GPUDegraded"
    return Condition("False", reason, "; ".join([*map(describe, unwell), *missing]))


def _unknown(snapshot: Snapshot) -> Condition | None:
    if unknown := [gpu for gpu in snapshot.gpus if not is_known(gpu, snapshot)]:
        said = (f"Nothing is known of GPU {gpu.address}: {gpu.why or 'it gives no readings'}" for gpu in unknown)
        return Condition("Unknown", "NoReadings", "; ".join(said))
    if not snapshot.gpus:
        return Condition("Unknown", "NoReadings", snapshot.problem or "No GPU gives readings")
    return None


def condition_of(snapshot: Snapshot) -> Condition:
    """IntelGPUHealthy is False for any fault."""
    unwell = [gpu for gpu in snapshot.gpus if gpu.faults]
    return _false(unwell, snapshot) or _unknown(snapshot) or Condition("True", "GPUsHealthy", "No GPU has a fault")


def usable_condition_of(snapshot: Snapshot) -> Condition:
    """This one is for tools that reboot or replace a node, so it is False only for a failure that will not pass."""
    if condition := _false(list(filter(has_failed_for_good, snapshot.gpus)), snapshot):
        return condition
    if silent := [gpu for gpu in snapshot.gpus if gpu.state == Health.FAILED]:
        return Condition("Unknown", "NoAnswer", "; ".join(map(describe, silent)))
    return _unknown(snapshot) or Condition("True", "GPUsUsable", "No GPU has failed")
