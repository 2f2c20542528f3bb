"""What the two node conditions say of a snapshot."""

from typing import NamedTuple

from exporter.health.faults import describe
from exporter.model import GpuView, Health, Snapshot

CONDITION = "IntelGPUHealthy"


class Condition(NamedTuple):
    """What one condition says."""

    status: str
    reason: str
    message: str


def _described(gpus: list[GpuView]) -> list[str]:
    return [describe(gpu.address, gpu.verdict) for gpu in gpus]


def _false(unwell: list[GpuView], snapshot: Snapshot) -> Condition | None:
    missing = [f"The node lacks {snapshot.missing} of its expected GPUs"] * bool(snapshot.missing)
    if not (unwell or missing):
        return None
    has_failed = any(gpu.verdict.state == Health.FAILED for gpu in unwell)
    reason = "GPUFailed" if has_failed else "GPUMissing" if missing else "GPUDegraded"
    return Condition("False", reason, "; ".join([*_described(unwell), *missing]))


def _unknown(snapshot: Snapshot) -> Condition | None:
    if unknown := [gpu for gpu in snapshot.gpus if gpu.verdict.state is Health.UNKNOWN]:
        said = (f"Nothing is known of GPU {gpu.address}: {gpu.verdict.why}" for gpu in unknown)
        return Condition("Unknown", "NoReadings", "; ".join(said))
    if not snapshot.gpus:
        return Condition("Unknown", "NoReadings", snapshot.problem or "No GPU gives readings")
    return None


def condition_of(snapshot: Snapshot) -> Condition:
    """IntelGPUHealthy is False for any fault."""
    unwell = [gpu for gpu in snapshot.gpus if gpu.verdict.faults]
    return _false(unwell, snapshot) or _unknown(snapshot) or Condition("True", "GPUsHealthy", "No GPU has a fault")


def usable_condition_of(snapshot: Snapshot) -> Condition:
    """This one is for tools that reboot or replace a node, so it is False only for a failure that will not pass."""
    if condition := _false([gpu for gpu in snapshot.gpus if gpu.verdict.has_failed_for_good], snapshot):
        return condition
    if silent := [gpu for gpu in snapshot.gpus if gpu.verdict.state == Health.FAILED]:
        return Condition("Unknown", "NoAnswer", "; ".join(_described(silent)))
    return _unknown(snapshot) or Condition("True", "GPUsUsable", "No GPU has failed")
