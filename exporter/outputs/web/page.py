"""The page at /."""

import time
from collections.abc import Iterable, Sequence
from html import escape

from exporter import __version__
from exporter.events import Event
from exporter.families import FAMILIES
from exporter.model import GpuView, Snapshot, State
from exporter.outputs.web.messages import HOW_TO_BE_TRUSTED

_STYLE = (
    "body{font:15px system-ui,sans-serif;margin:2em}table{border-collapse:collapse}"
    "td,th{padding:.3em 1em .3em 0;border-bottom:1px solid #ccc;text-align:left;vertical-align:top}"
)
_COLUMNS = ("GPU", "Card", "Model", "Health", "Held by", "Not read")
_MOST_EVENTS = 20


def _cells(gpu: GpuView) -> list[list[str]]:
    simulated = " (simulated)" if gpu.info.get("hw.gpu.simulated") == "true" else ""
    health = f"{gpu.verdict.state}: {', '.join(gpu.verdict.faults)}" if gpu.verdict.faults else gpu.verdict.state
    return [
        [gpu.address],
        [gpu.info.get("hw.name", "")],
        [gpu.info.get("hw.model", "") + simulated],
        list(filter(None, (health, gpu.verdict.why, gpu.verdict.action and f"Action: {gpu.verdict.action}"))),
        ["/".join(filter(None, holder)) for holder in gpu.holders],
        [
            f"{family}: {status.cause}"
            for family, status in gpu.families.items()
            if status.cause and (status.state != State.UNSUPPORTED or FAMILIES[family].identifies)
        ],
    ]


def _table(columns: Sequence[str], rows: Iterable[list[list[str]]]) -> str:
    head = "".join(f"<th>{name}</th>" for name in columns)
    body = "".join(
        "<tr>" + "".join(f"<td>{'<br>'.join(map(escape, lines))}</td>" for lines in cells) + "</tr>\n" for cells in rows
    )
    return f"<table><tr>{head}</tr>\n{body}</table>"


def _time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))


def render(snapshot: Snapshot, events: Sequence[Event] | None) -> bytes:
    """`events` is None for a client that may not see them."""
    table = _table(_COLUMNS, map(_cells, snapshot.gpus)) if snapshot.gpus else "<p>This node has no Intel GPU.</p>"
    if snapshot.missing:
        table += f"<p>The node lacks {snapshot.missing} of its expected GPUs.</p>"
    if events is None:
        table += f"<p>{escape(HOW_TO_BE_TRUSTED)}</p>"
    elif events:
        rows = ([[_time(event.time)], [event.text], list(event.lines)] for event in events[: -_MOST_EVENTS - 1 : -1])
        table += "<h2>Latest events</h2>" + _table(("UTC", "Event", "The kernel's lines"), rows)
    problem = f"<p>No readings from the driver: {escape(snapshot.problem)}.</p>" if snapshot.problem else ""
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>sysman-exporter</title><style>{_STYLE}</style>'
        f"<h1>sysman-exporter {__version__} on {escape(snapshot.node)}</h1>{problem}{table}"
        f"<p>As of {_time(snapshot.time)} UTC. "
        '<a href="metrics">Metrics</a>, <a href="api/v1/gpus">GPUs</a> and '
        '<a href="api/v1/events">events</a> as JSON</p></html>\n'
    ).encode()
