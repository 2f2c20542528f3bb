"""A newcomer's path: the README's install commands, as they are typed there, lead to its first answers."""

import re

import pytest
import yaml

import exporter
from tests.lab.cluster import CHART, NODE, command, get, kubectl
from tests.lab.objects import monitor_prometheus
from tests.lab.servers import LAB_DIR
from tests.support.exporter import ROOT, eventually

NAMESPACE = "sysman-exporter"
INSTALL = (ROOT / "README.md").read_text().partition("## Install on Kubernetes")[2].partition("\n## ")[0]
ON_A_NODE = (ROOT / "docs/install.md").read_text().partition("### Running a command on a node")[2]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def shell(script):
    return command("bash", "-ec", f'cd {ROOT}; PATH="{LAB_DIR}/bin:$PATH"\n{script}')


def test_the_image_that_the_readme_builds_is_the_one_that_the_chart_asks_for():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    pages = [ROOT / "README.md", ROOT / "deploy/sidecar.yaml", *ROOT.glob("docs/*.md")]
    tags = {tag for page in pages for tag in re.findall(r"(?:\$IMAGE|/sysman-exporter):(\S+)", page.read_text())}
    assert tags == {chart["appVersion"]} == {chart["version"]} == {exporter.__version__}


@pytest.mark.usefixtures("operator_kinds")
class TestWithTheOperator:
    def test_the_install_ends_with_a_first_answer(self):
        install, with_the_stack = blocks(INSTALL, "sh")
        [query] = blocks(INSTALL, "promql")
        [without_gpus] = re.findall(r"`(--set simulate\S+)`", INSTALL)
        # The lab has built the image already, under its own tag.
        install = re.sub(r"(?m)^docker .*", "", install).replace("YOUR_REGISTRY", "localhost")
        install = install.replace("--wait", f"--wait --set image.tag=lab {without_gpus}")
        try:
            assert len(re.findall(r"Max 1550", shell(install).rpartition("NOTES:")[2])) == 4
            assert "Max 1550" in shell(f"NODE={NODE}\n{blocks(ON_A_NODE, 'sh')[0]}")

            shell(with_the_stack)
            made = get("--namespace", NAMESPACE, "servicemonitors,prometheusrules")
            assert [each["metadata"]["labels"]["release"] for each in made] == ["kube-prometheus-stack"] * 2

            with monitor_prometheus(NAMESPACE) as prometheus:
                states = eventually(lambda: prometheus.query(query) or False, timeout=60, pause=1)
            assert {point.labels["hw_state"]: point.value for point in states if point.value} == {"ok": 4}
        finally:
            shell(f"helm uninstall sysman-exporter -n {NAMESPACE} --ignore-not-found")
            kubectl("delete", "namespace", NAMESPACE, "--wait=false", "--ignore-not-found")
