"""The queries that the manual shows, on a real Prometheus that scrapes the simulator."""

import json
import re

import pytest

from tests.lab.servers import Prometheus
from tests.support.exporter import ROOT, Exporter, eventually


def queries(page):
    blocks = re.findall(r"```promql\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [query for block in blocks for query in block.split("\n\n")]


def test_they_give_what_the_scenario_uses(tmp_path):
    chat = {"namespace": "serving", "name": "chat-1", "owner": "Deployment/chat", "labels": {"team": "bots"}}
    pods = [
        chat | {"gpus": 0, "load": 0.3},
        {"namespace": "search", "name": "embed-1", "gpus": 0, "load": 0.1},
        {"name": "simulation", "job": 42, "gpus": 1},
    ]
    scenario = tmp_path / "scenario.yaml"
    scenario.write_text(json.dumps({"node": "b60x2", "pods": pods, "events": [{"gpu": 0, "set": {"power": 100}}]}))
    # An hour of the first pod: half a GPU, 0.3 of it busy, and 75 W.
    held, busy, kwh = 0.5, 0.3, 0.075
    cost, idle_cost = 2 * held + 10 * kwh, 2 * (held - busy)
    prices = "--billing.gpu-hour=B60=2", "--billing.kwh=10", "--billing.team-label=team"
    rules = ROOT / "charts/sysman-exporter/rules/gpu.rules.yaml"
    with (
        Exporter("--simulate", scenario, "--interval=100ms", *prices) as exporter,
        Prometheus(targets=[exporter.port], rules=[rules], speed=60) as prometheus,
    ):

        def hourly(query):
            """From one of the rules' minutes, or from ten seconds of a counter."""
            who = '{team="bots"}' if "team:" in query else '{k8s_namespace_name="serving"}'
            if "[30d:1m]" in query:
                return 60 * (prometheus.value(query.replace("[30d:1m]", f"{who}[1s:1s]")) or 0)
            return 360 * (prometheus.value(query.replace("[30d]", f"{who}[10s]")) or 0)

        def all_hold():
            expected = [cost, idle_cost, held, busy, kwh, cost, held, busy, kwh]
            assert list(map(hourly, queries("bills.md"))) == pytest.approx(expected, rel=0.05)
            [scaling] = queries("workloads.md")
            assert prometheus.value(scaling.replace("[2m]", "[10s]")) == pytest.approx(busy, rel=0.05)
            for slurm in ('owner:{}{{owner="Slurm/42"}}', 'model:{}{{k8s_namespace_name=""}}'):
                query = slurm.format("hw_gpu_allocation_time_seconds:rate5m")
                assert prometheus.value(query) == pytest.approx(1, rel=0.05)

        eventually(all_hold, timeout=60, pause=0.5)
