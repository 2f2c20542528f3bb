"""The manual's queries, the rules' rates and `bill`, on a real Prometheus that scrapes the simulator."""

import json
import re

import pytest

from tests.lab.servers import Prometheus
from tests.support.exporter import ROOT, Exporter, eventually, run


def queries(page):
    blocks = re.findall(r"```promql\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [query for block in blocks for query in block.split("\n\n")]


def test_they_give_what_the_scenario_uses(tmp_path):
    chat = {"namespace": "serving", "name": "chat-1", "owner": "Deployment/chat", "labels": {"team": "bots"}}
    pods = [
        chat | {"gpus": 0, "load": 0.3},
        {"namespace": "search", "name": "embed-1", "gpus": 0, "load": 0.1},
        {"name": "simulation", "job": 42, "gpus": 1, "account": "physics"},
    ]
    scenario = tmp_path / "scenario.yaml"
    scenario.write_text(json.dumps({"node": "b60x2", "pods": pods, "events": [{"gpu": 0, "set": {"power": 100}}]}))
    # An hour of the first pod: half a GPU, 0.3 of it busy, and 30 W for that and half of 60 W for the idle time.
    held, busy, kwh = 0.5, 0.3, 0.06
    cost, idle_cost = 2 * held + 10 * kwh, 2 * (held - busy)
    prices = "--billing.gpu-hour=B60=2", "--billing.kwh=10", "--billing.team-label=team"
    rules = ROOT / "charts/sysman-exporter/rules/gpu.rules.yaml"
    with (
        Exporter("--simulate", scenario, "--interval=100ms", *prices) as exporter,
        Prometheus(targets=[exporter.port], rules=[rules], speed=60) as prometheus,
    ):

        def all_hold():
            for name, due in (("namespace:hw_gpu_cost", cost), ("namespace:hw_gpu_idle_cost", idle_cost)):
                rate = prometheus.value(f'{name}:rate5m{{k8s_namespace_name="serving"}}')
                assert 3600 * (rate or 0) == pytest.approx(due, rel=0.05)
            team = prometheus.value('team:hw_gpu_busy_time_seconds:rate5m{team="bots"}')
            assert team == pytest.approx(busy, rel=0.05)
            done = run("bill", f"--prometheus={prometheus.url}", "--month=this", "--by=team", "--format=json")
            (row,) = [row for row in json.loads(done.stdout)["rows"] if row["team"] == "bots"] or [{}]
            hourly = [row and held * row[key] / row["gpu_hours"] for key in ("cost", "idle_cost", "busy_hours", "kwh")]
            assert hourly == pytest.approx([cost, idle_cost, busy, kwh], rel=0.05)
            [costs] = queries("bills.md")
            paid = prometheus.query(costs.replace("2026-11", json.loads(done.stdout)["month"]))
            payers = {name for point in paid if point.value for name in point.labels.values()}
            assert payers == {"serving", "search", "physics"}
            [states] = queries("health.md")
            assert {point.labels["hw_state"]: point.value for point in prometheus.query(states) if point.value} == {
                "ok": 2
            }
            holders, by_namespace, scaling = queries("usage.md")
            assert {point.labels.get("k8s_pod_name") for point in prometheus.query(holders)} >= {"chat-1", "embed-1"}
            kept_busy = prometheus.query(by_namespace.replace("[2m]", "[10s]"))
            assert {point.labels["k8s_namespace_name"]: point.value for point in kept_busy} == pytest.approx(
                {"serving": busy, "search": 0.1}, rel=0.05
            )
            assert prometheus.value(scaling.replace("[2m]", "[10s]")) == pytest.approx(busy, rel=0.05)
            for slurm in ('owner:{}{{owner="Slurm/42"}}', 'model:{}{{k8s_namespace_name=""}}'):
                query = slurm.format("hw_gpu_allocation_time_seconds:rate5m")
                assert prometheus.value(query) == pytest.approx(1, rel=0.05)

        eventually(all_hold, timeout=60, pause=0.5)
