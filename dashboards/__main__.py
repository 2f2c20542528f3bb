"""Write the dashboards' JSON into the chart, which `dashboards/json` links to."""

import json

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import fleet, node, workloads
from dashboards.queries import DIRECTORY


def render() -> dict[str, str]:
    """The text of each file, by name."""
    boards = {"fleet.json": fleet.build(), "node.json": node.build(), "workloads.json": workloads.build()}
    return {name: json.dumps(board, cls=JSONEncoder, indent=2, sort_keys=True) + "\n" for name, board in boards.items()}


if __name__ == "__main__":
    for name, text in render().items():
        (DIRECTORY / name).write_text(text)
        print(DIRECTORY / name)
