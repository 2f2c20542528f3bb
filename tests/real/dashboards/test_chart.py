"""The dashboards as the chart renders them. `helm template` needs no cluster."""

import json

import pytest

from dashboards.queries import load
from tests.real.monitoring.chart_rules import template

NAMES = ["fleet", "node", "workloads"]


def shipped(**rule_values):
    maps = template("dashboards", rule_values)
    # `kubectl apply` keeps a copy of each in an annotation, which holds 256 KiB.
    assert max(len(json.dumps(each)) for each in maps) < 256 * 1024
    return {name: json.loads(text) for each in maps for name, text in each["data"].items()}


def test_without_a_runbook_they_are_the_files():
    assert shipped() == {f"sysman-exporter-{name}.json": load(name) for name in NAMES}


@pytest.mark.parametrize("url", ["https://git.example.com/docs/alerts.md", 'https://wiki.example.com/?id=7&a=%20"\\'])
def test_the_runbook_s_address_fills_the_constant_and_changes_nothing_else(url):
    expected = {f"sysman-exporter-{name}.json": load(name) for name in NAMES}
    for board in expected.values():
        (constant,) = (each for each in board["templating"]["list"] if each["name"] == "runbook")
        constant["query"] = url
    assert shipped(runbookUrl=url) == expected
