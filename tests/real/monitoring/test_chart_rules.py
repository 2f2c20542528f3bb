"""The chart's values change each alert as they say, and a wrong one is refused with its name."""

import re

import pytest
import yaml

from tests.real.monitoring.chart_rules import RefusedError, render, save
from tests.real.monitoring.test_alerts import CASES, START, hang
from tests.real.monitoring.timeline import RULES, Timeline
from tests.support.exporter import ROOT

# With each, the trouble of that alert's case is no longer enough.
LENIENT = {
    "IntelGPUCorrectedErrorBurst": 1000,
    "IntelGPUNearTemperatureLimit": 3,
    "IntelGPUThermalThrottling": 0.7,
    "IntelGPUMemoryNearlyFull": 0.99,
    "IntelGPUHeldButIdle": 0,
    "IntelGPUClockLags": 0.75,
    "IntelGPUJobMayBeStuck": 0.25,
    "SysmanExporterWorkerRestarting": 4,
}


def shipped(name="gpu"):
    return yaml.safe_load(RULES.with_name(f"{name}.rules.yaml").read_text())["groups"]


def alerts(groups):
    return {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}


def test_by_default_the_rules_are_the_file_s():
    assert render() == shipped()


def test_other_exporters_names_are_added_at_their_interval():
    groups = render(dcgm={"enabled": True}, xpum={"enabled": True, "interval": "5s"})
    assert groups == shipped() + shipped("dcgm") + [group | {"interval": "5s"} for group in shipped("xpum")]


def test_one_alert_changes_and_its_own_labels_win():
    own = {"for": "1h30m", "severity": "warning", "labels": {"team": "hardware", "note": 'a: "b" # c'}}
    expected = {name: rule | {"labels": rule["labels"] | {"team": "gpu"}} for name, rule in alerts(shipped()).items()}
    expected["IntelGPUDown"] |= {"for": "1h30m", "labels": own["labels"] | {"severity": "warning"}}
    assert alerts(render(alerts={"IntelGPUDown": own}, additionalRuleLabels={"team": "gpu"})) == expected


def test_every_alert_gets_both_links():
    groups = render(runbookUrl="https://wiki.example.com/page?id=7&a=%20", grafanaUrl="http://grafana:3000")
    paths = {name: rule["annotations"]["dashboard_url"] for name, rule in alerts(shipped()).items()}
    for name, rule in alerts(groups).items():
        assert rule["annotations"]["runbook_url"] == f"https://wiki.example.com/page?id=7&a=%20#{name.lower()}"
        assert rule["annotations"]["dashboard_url"] == f"http://grafana:3000{paths[name]}"


def test_a_threshold_may_come_from_the_command_line():
    groups = render("--set=prometheusRule.alerts.IntelGPUThermalThrottling.threshold=0.35")
    assert "> 0.35 " in alerts(groups)["IntelGPUThermalThrottling"]["expr"]


def test_the_manual_s_example_is_taken():
    [example] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/alerts.md").read_text(), re.DOTALL)
    changed = alerts(render(**yaml.safe_load(example)["prometheusRule"]))
    assert changed["IntelGPUHeldButIdle"]["for"] == "4h"


@pytest.fixture(scope="module")
def lenient_rules(tmp_path_factory):
    thresholds = LENIENT | {"IntelGPUPCIeErrors": 1000, "IntelGPUHangsUnderSeveralWorkloads": 2}
    groups = render(alerts={name: {"threshold": value} for name, value in thresholds.items()})
    return save(groups, tmp_path_factory.mktemp("lenient"))


@pytest.mark.parametrize("name", LENIENT)
def test_a_threshold_decides(name, lenient_rules, tmp_path):
    trouble, _, after, end, _ = CASES[name]
    node = Timeline(START + after + 1, scrape=60)
    trouble(node, end)
    node.expect(START + after + 1, "last_over_time(ALERTS[2h])")
    node.verify(tmp_path, lenient_rules)


def test_the_thresholds_of_corrected_pcie_errors_and_of_workloads_decide(lenient_rules, tmp_path):
    node = Timeline(START + 35, scrape=60)
    node.set("hw_gpu_pcie_errors_total", lambda minute: 60 * minute, error_type="corrected")
    hang(node, "pod-0", START)
    hang(node, "pod-1", START + 10)
    node.expect_firing(START + 35, "IntelGPUHangsUnderSeveralWorkloads")
    node.verify(tmp_path, lenient_rules)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"alerts": {"IntelGPUDow": {"for": "1m"}}}, "prometheusRule.alerts: no alert is named IntelGPUDow"),
        ({"alerts": {"IntelGPUDow": {}}, "enabled": False}, "no alert is named IntelGPUDow"),
        ({"disabled": ["IntelGPUDwon"]}, "prometheusRule.disabled: no alert is named IntelGPUDwon"),
        ({"alerts": {"IntelGPUDown": {"threshold": 0}}}, "IntelGPUDown.threshold: this alert has no threshold"),
        ({"alerts": {"IntelGPUMemoryNearlyFull": {"threshold": 95}}}, "95 is no share from 0 to 1"),
        ({"alerts": {"IntelGPUMemoryNearlyFull": {"threshold": "1 or up"}}}, "IntelGPUMemoryNearlyFull/threshold"),
        ({"alerts": {"IntelGPUDown": {"for": "5 minutes"}}}, "IntelGPUDown/for"),
        ({"alerts": {"IntelGPUDown": {"sevrity": "info"}}}, "sevrity"),
        ({"alerts": {"IntelGPUDown": {"labels": {"on-call": "a"}}}}, "on-call"),
        ({"grafanaUrl": "grafana.example.com"}, "grafanaUrl"),
        ({"runbookUrl": "https://example.com/{{ .Value }}"}, "runbookUrl"),
        ({"xpum": {"enabled": True}, "enabled": "auto"}, "prometheusRule.xpum.enabled needs a PrometheusRule"),
    ],
)
def test_a_wrong_value_is_refused(values, message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        render(**values)
