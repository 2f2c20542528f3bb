"""The queries in the written JSON, as Grafana would send them. Tests and the fleet benchmark run these."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

DIRECTORY = Path(__file__).resolve().parents[1] / "charts/sysman-exporter/dashboards"
EVERYTHING = {"cluster": ".*", "gpu": ".*", "namespace": ".*", "pod": ".*"}


class Query(NamedTuple):
    row: str
    panel: str
    letter: str
    expression: str
    instant: bool
    shortest_step: int  # seconds

    def step(self, span: int) -> int:
        """For a time range of `span` seconds, on a data source that has Grafana's default scrape interval."""
        return max(span // 1000, self.shortest_step)

    def expand(self, span: int, **variables: str) -> str:
        step = self.step(span)
        built_in = {
            "__range": span,
            "__interval": step,
            "__rate_interval": max(step + self.shortest_step, 4 * self.shortest_step),
        }
        return expand(self.expression, {name: f"{value}s" for name, value in built_in.items()} | variables)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fill in the variables. Those that are not given are set to All."""
    values = {**EVERYTHING, **variables}
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], text)


def load(name: str) -> Any:
    return json.loads((DIRECTORY / f"{name}.json").read_text())


def queries(name: str) -> list[Query]:
    found, row = [], ""
    for panel in load(name)["panels"]:
        if panel["type"] == "row":
            row = panel["title"]
        for target in panel.get("targets", ()):
            shortest_step = {"1m": 60, None: 15}[target.get("interval")]
            found.append(Query(row, panel["title"], target["refId"], target["expr"], target["instant"], shortest_step))
    return found
