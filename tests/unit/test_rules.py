"""The rules file against its manual. `tests/real/monitoring` runs the rules."""

import re

import pytest
import yaml

from charts import chargeback, holder_lookups
from charts.other_names import dcgm, xpum
from tests.support.exporter import ROOT

TEXT = chargeback.FILE.read_text()
FILE = yaml.safe_load(TEXT)
RULES = [rule for group in FILE["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
MANUAL = (ROOT / "docs/alerts.md").read_text()


def test_the_runbook_has_one_entry_for_each_alert():
    entries = re.findall(r"^### (\w+)\n\n\S", MANUAL, re.MULTILINE)
    assert sorted(entries) == sorted(rule["alert"] for rule in RULES if "alert" in rule)


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_points_to_its_entry_and_the_table_tells_the_truth(name):
    alert = ALERTS[name]
    assert alert["annotations"]["runbook"] == alert["annotations"]["runbook_url"] == f"docs/alerts.md#{name.lower()}"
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


def test_the_manual_lists_exactly_the_marked_thresholds():
    marked = re.findall(r" ([0-9.]+) # threshold of (\w+)\n", TEXT)
    assert len(marked) == TEXT.count("# threshold of")
    listed = re.findall(r"^\| `(\w+)` \| ([0-9.]+) \|", MANUAL, re.MULTILINE)
    assert {(name, number) for number, name in marked} == set(listed)
    assert {name for name, _ in listed} <= ALERTS.keys()


def test_the_manual_lists_exactly_the_alerts_that_have_a_namespace():
    listed = re.findall(r"^\| `(IntelGPU\w+)` \|", (ROOT / "docs/notifications.md").read_text(), re.MULTILINE)
    having = [
        name for name, alert in ALERTS.items() if "namespace" in alert["labels"] or '"namespace"' in alert["expr"]
    ]
    assert sorted(listed) == sorted(having)


def test_alertmanager_s_file_takes_every_alert_and_names_no_other():
    text = (ROOT / "charts/sysman-exporter/alertmanager/gpu.routes.yaml").read_text()
    everything, *patterns = re.findall(r'alertname [=!~]+ "(.*?)"', text)
    assert all(re.fullmatch(everything, name) for name in ALERTS)
    for pattern in patterns:
        prefix, choices = re.fullmatch(r"(?:(\w+)\()?(.*?)\)?", pattern).groups("")
        for choice in choices.split("|"):
            assert any(re.fullmatch(prefix + choice, name) for name in ALERTS), choice


def test_each_look_up_of_holders_is_the_generated_one():
    asked = re.sub(r"(?s)(Held [\w ]*by\n +).*?no known workload\{\{ end \}\}", r"\1HOLDERS", TEXT)
    assert "no known workload" not in asked
    assert holder_lookups.filled(asked) == TEXT


def recorded(module, prefix):
    return set(re.findall(rf"record: ({prefix}\w+)", module.FILE.read_text()))


def test_the_manual_lists_exactly_the_other_exporters_names():
    page = (ROOT / "docs/other-names.md").read_text()
    assert recorded(dcgm, "DCGM_") == set(re.findall(r"DCGM_FI_\w+", page))
    theirs = set(re.findall(r"^\| `(xpum_\w+)", (ROOT / "docs/name-tables.md").read_text(), re.MULTILINE))
    assert theirs - recorded(xpum, "xpum_") == {
        "xpum_xelink_throughput",
        "xpum_topology_link",
        "xpum_xelink_port_status",
    }
    assert f"the {len(recorded(xpum, 'xpum_'))} names" in page


@pytest.mark.parametrize("module", [chargeback, dcgm, xpum])
def test_the_generated_rules_are_as_generated(module):
    assert module.FILE.read_text() == module.generated(), "run `make docs`"
