"""What the routes under /api/v1 answer: a snapshot's GPUs and verdicts, the events and the jobs."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from exporter.events import rfc3339, workload_document
from exporter.model import GpuView, Snapshot, Status
from exporter.store.pages import EventPage, JobPage

GPUS_PATH = "/api/v1/gpus"
EVENTS_PATH = "/api/v1/events"
JOBS_PATH = "/api/v1/jobs"
_PIECE_BYTES = 64 << 10


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else rfc3339(seconds)


def _status(status: Status) -> dict[str, Any]:
    return {name: getattr(status, name) for name in ("state", "source", "cause", "need", "by_choice")}


def _gpu(gpu: GpuView, read_at: float | None) -> dict[str, Any]:
    return {
        "address": gpu.address,
        "state": gpu.verdict.state,
        "faults": list(gpu.verdict.faults),
        "why": gpu.verdict.why,
        "action": gpu.verdict.action,
        "since": _time(gpu.verdict.since),
        "up": gpu.verdict.is_up,
        "read_at": _time(read_at),
        "info": dict(gpu.info),
        "holders": [workload_document(holder) for holder in gpu.holders],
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
        "missing": snapshot.missing,
        "gpus": [_gpu(gpu, snapshot.read_at.get(gpu.address)) for gpu in snapshot.gpus],
    }


def events(node: str, page: EventPage) -> Iterator[bytes]:
    """The events are JSON already."""
    return _list(node, "events", page.documents, page.next)


def jobs(node: str, page: JobPage) -> Iterator[bytes]:
    from exporter.workloads.job_report import document

    return _list(node, "jobs", (json.dumps(document(job)) for job in page.jobs), page.next)


def _list(node: str, key: str, documents: Iterable[str], cursor: object) -> Iterator[bytes]:
    """One JSON object, in pieces."""
    piece = f'{{"node": {json.dumps(node)}, "next": {json.dumps(cursor and str(cursor))}, "{key}": ['
    for position, document in enumerate(documents):
        piece += f", {document}" if position else document
        if len(piece) >= _PIECE_BYTES:
            yield piece.encode()
            piece = ""
    yield f"{piece}]}}".encode()
