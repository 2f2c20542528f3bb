"""What /api/v1/gpus answers: a snapshot's GPUs and verdicts, as data."""

from datetime import UTC, datetime
from typing import Any

from exporter.model import GpuView, Snapshot, Status

GPUS_PATH = "/api/v1/gpus"


def _time(seconds: float | None) -> str | None:
    """In RFC 3339."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _status(status: Status) -> dict[str, Any]:
    return {name: getattr(status, name) for name in ("state", "source", "cause", "need", "by_choice")}


def _gpu(gpu: GpuView, read_at: float | None) -> dict[str, Any]:
    holder_keys = ("namespace", "pod", "container", "slurm_job")
    return {
        "address": gpu.address,
        "state": gpu.state,
        "faults": list(gpu.faults),
        "why": gpu.why,
        "up": gpu.up,
        "read_at": _time(read_at),
        "info": dict(gpu.info),
        "holders": [dict(zip(holder_keys, (part or None for part in each), strict=True)) for each in gpu.holders],
        "families": {name: _status(status) for name, status in gpu.families.items()},
    }


def gpus(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "node": snapshot.node,
        "time": _time(snapshot.time),
        "versions": dict(snapshot.versions),
        "sources": {name: _status(status) for name, status in snapshot.sources.items()},
        "families": list(snapshot.families),
        "left_out": dict(snapshot.left_out),
        "gpus": [_gpu(gpu, snapshot.read_at.get(gpu.address)) for gpu in snapshot.gpus],
    }
