"""The queries that docs/workloads.md shows, on a real Prometheus that scrapes the simulator."""

import json
import re

import pytest

from tests.lab.servers import Prometheus
from tests.support.exporter import ROOT, Exporter, eventually

BLOCKS = re.findall(r"```promql\n(.*?)```", (ROOT / "docs/workloads.md").read_text(), re.DOTALL)
KWH, HELD, BUSY, BY_OWNER, SCALING = (query for block in BLOCKS for query in block.split("\n\n"))


def test_they_give_what_the_scenario_uses(tmp_path):
    pods = [
        {"namespace": "serving", "name": "chat-1", "owner": "Deployment/chat", "gpus": 0, "load": 0.6},
        {"namespace": "search", "name": "embed-1", "gpus": 0, "load": 0.2},
    ]
    scenario = tmp_path / "scenario.yaml"
    scenario.write_text(json.dumps({"node": "b60", "pods": pods, "events": [{"gpu": 0, "set": {"power": 100}}]}))
    rules = ROOT / "charts/sysman-exporter/rules/gpu.rules.yaml"
    with (
        Exporter("--simulate", scenario, "--interval=100ms") as exporter,
        Prometheus(targets=[exporter.port], rules=[rules], speed=60) as prometheus,
    ):

        def serving(query):
            """With ten seconds in place of its window."""
            shortened = re.sub(r"\[(30d|2m)\]", "[10s]", query)
            return prometheus.value(shortened.replace("_total[", '_total{k8s_namespace_name="serving"}['))

        def all_hold():
            expected = {KWH: 75 * 10 / 3.6e6, HELD: 0.5 * 10 / 3600, BUSY: 0.6 * 10 / 3600, SCALING: 0.6}
            assert {query: serving(query) for query in expected} == pytest.approx(expected, rel=0.05)
            one_minute = prometheus.value(BY_OWNER.replace("[30d:1m]", '{owner="Deployment/chat"}[1s:1s]'))
            assert one_minute == pytest.approx(75 / 60 / 1000, rel=0.05)

        eventually(all_hold, timeout=60, pause=0.5)
