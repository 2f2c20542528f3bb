"""The page at /."""

import time
from html import escape

from exporter import __version__
from exporter.families import FAMILIES
from exporter.model import GpuView, Snapshot, State

_STYLE = (
    "body{font:15px system-ui,sans-serif;margin:2em}table{border-collapse:collapse}"
    "td,th{padding:.3em 1em .3em 0;border-bottom:1px solid #ccc;text-align:left;vertical-align:top}"
)
_COLUMNS = ("GPU", "Card", "Model", "Health", "Held by", "Not read")


def _cells(gpu: GpuView) -> list[list[str]]:
    simulated = " (simulated)" if gpu.info.get("hw.gpu.simulated") == "true" else ""
    health = f"{gpu.state}: {', '.join(gpu.faults)}" if gpu.faults else gpu.state
    return [
        [gpu.address],
        [gpu.info.get("hw.name", "")],
        [gpu.info.get("hw.model", "") + simulated],
        [health, gpu.why] if gpu.why else [health],
        ["/".join(filter(None, holder)) for holder in gpu.holders],
        [
            f"{family}: {status.cause}"
            for family, status in gpu.families.items()
            if status.cause and (status.state != State.UNSUPPORTED or FAMILIES[family].identifies)
        ],
    ]


def render(snapshot: Snapshot) -> bytes:
    head = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    rows = "".join(
        "<tr>" + "".join(f"<td>{'<br>'.join(map(escape, lines))}</td>" for lines in _cells(gpu)) + "</tr>\n"
        for gpu in snapshot.gpus
    )
    table = f"<table><tr>{head}</tr>\n{rows}</table>" if rows else "<p>This node has no Intel GPU.</p>"
    problem = f"<p>No readings from the driver: {escape(snapshot.problem)}.</p>" if snapshot.problem else ""
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>sysman-exporter</title><style>{_STYLE}</style>'
        f"<h1>sysman-exporter {__version__} on {escape(snapshot.node)}</h1>{problem}{table}"
        f"<p>As of {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(snapshot.time))} UTC. "
        '<a href="metrics">Metrics</a>, <a href="api/v1/gpus">JSON</a></p></html>\n'
    ).encode()
