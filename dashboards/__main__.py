"""Write the dashboards' JSON into the chart, which `dashboards/json` links to."""

import json

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import fleet, node, workloads
from dashboards.queries import DIRECTORY


def _text(value: object, depth: int = 0) -> str:
    """
    JSON with a line for each setting of a panel, and for each query. Indented throughout, Node and GPU would pass the
    256 KiB of the annotation in which `kubectl apply` keeps a copy of its ConfigMap.
    """
    if isinstance(value, list) and value:
        lines, ends = [_text(each, depth + 1) for each in value], "[]"
    elif isinstance(value, dict) and (depth == 0 or "list" in value or "gridPos" in value):
        lines, ends = [f"{json.dumps(key)}: {_text(each, depth + 1)}" for key, each in sorted(value.items())], "{}"
    else:
        return json.dumps(value, sort_keys=True, separators=(",", ":"))
    indent = "\n" + " " * depth
    return f"{ends[0]}{indent} " + f",{indent} ".join(lines) + indent + ends[1]


def render() -> dict[str, str]:
    """The text of each file, by name."""
    boards = {"fleet.json": fleet.build(), "node.json": node.build(), "workloads.json": workloads.build()}
    return {name: _text(json.loads(json.dumps(board, cls=JSONEncoder))) + "\n" for name, board in boards.items()}


if __name__ == "__main__":
    for name, text in render().items():
        (DIRECTORY / name).write_text(text)
        print(DIRECTORY / name)
