"""The rules file against its manual. `tests/real/monitoring` runs the rules."""

import re

import pytest
import yaml

from charts import chargeback
from tests.support.exporter import ROOT

FILE = yaml.safe_load((ROOT / "charts/sysman-exporter/rules/gpu.rules.yaml").read_text())
RULES = [rule for group in FILE["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
MANUAL = (ROOT / "docs/alerts.md").read_text()


def test_the_runbook_has_one_entry_for_each_alert():
    entries = re.findall(r"^### (\w+)\n\n\S", MANUAL, re.MULTILINE)
    assert sorted(entries) == sorted(rule["alert"] for rule in RULES if "alert" in rule)


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_points_to_its_entry_and_the_table_tells_the_truth(name):
    alert = ALERTS[name]
    assert alert["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"
    row = re.search(rf"^\| \[{name}\]\(#{name.lower()}\) \| (\w+) \| .+ \| (.+) \|$", MANUAL, re.MULTILINE)
    assert row.groups() == (alert["labels"]["severity"], alert.get("for", "at once"))


def test_only_an_uncorrected_error_and_a_gpu_that_is_down_page():
    paging = {name for name, alert in ALERTS.items() if alert["labels"]["severity"] == "critical"}
    assert paging == {"IntelGPUUncorrectedError", "IntelGPUDown"}


def test_the_manual_lists_exactly_the_recording_rules():
    listed = re.findall(r"`(\w+:\w+:\w+)`", MANUAL)
    assert {name.replace("X", quantity) for name in listed for quantity in chargeback.QUANTITIES} == {
        rule["record"] for rule in RULES if "record" in rule
    }


def test_the_chargeback_rules_are_as_generated():
    assert chargeback.FILE.read_text() == chargeback.generated(), "run `make docs`"
