"""A newcomer's path: the install guide's commands, as they are typed there, lead to its first answers."""

import re

import pytest
import yaml

import exporter
from tests.lab.cluster import CHART, NAMESPACE, NODE, Namespace, get, kubectl, shell
from tests.lab.objects import monitor_prometheus, stack_prometheus
from tests.support.exporter import ROOT, eventually


def blocks(page, heading, language="sh"):
    section = (ROOT / page).read_text().partition(f"# {heading}\n")[2]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def test_the_readmes_two_commands_are_the_guides():
    [release, install] = blocks("README.md", "Install on Kubernetes")[0].splitlines()
    assert [release, install] == blocks("docs/install.md", "Install")[0].splitlines()
    guide = (ROOT / "docs/releasing.md").read_text().replace("$REGISTRY", "registry.example.com/team").splitlines()
    assert {release, install} <= set(guide)


def test_the_image_that_the_manual_builds_is_the_one_that_the_chart_asks_for():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    pages = [ROOT / "README.md", ROOT / "deploy/sidecar.yaml", *ROOT.glob("docs/*.md")]
    tags = {tag for page in pages for tag in re.findall(r"(?:\$IMAGE|/sysman-exporter):(\d\S+)", page.read_text())}
    assert tags == {chart["appVersion"]} == {chart["version"]} == {exporter.__version__}


@pytest.mark.usefixtures("operator_kinds")
class TestWithTheOperator:
    def test_a_trial_ends_with_a_first_answer(self):
        guide = "docs/install.md"
        trial = " ".join(re.findall(r"`(--set \S+)`", (ROOT / guide).read_text()))
        # The lab has built the image already, under its own tag.
        install = re.sub(r"(?m)^docker .*", "", blocks(guide, "From a checkout")[0]).strip()
        install = install.replace("registry.example.com/team", "localhost")
        query = blocks("docs/health.md", "Look at all nodes", "promql")[0]
        try:
            with Namespace("monitoring") as monitoring:
                monitoring.apply(stack_prometheus("stack"))
                shell(f"{install} --wait --set image.tag=lab {trial}")
            assert len(re.findall(r"Max 1550", shell(blocks(guide, "Install")[1]))) == 4
            assert "Max 1550" in shell(f"NODE={NODE}\n{blocks(guide, 'Running a command on a node')[0]}")

            made = get("--namespace", NAMESPACE, "servicemonitors,prometheusrules")
            assert [each["metadata"]["labels"]["release"] for each in made] == ["stack"] * 2
            with monitor_prometheus(NAMESPACE) as prometheus:
                states = eventually(lambda: prometheus.query(query) or False, timeout=60, pause=1)
            assert {point.labels["hw_state"]: point.value for point in states if point.value} == {"ok": 4}
        finally:
            shell(f"helm uninstall sysman-exporter -n {NAMESPACE} --ignore-not-found")
            kubectl("delete", "namespace", NAMESPACE, "--wait=false", "--ignore-not-found")
