"""What Argo CD and Flux need of a chart, and what Prometheus Operator's schemas say of its objects."""

import json
import shutil
from collections import Counter

import pytest
import yaml

from tests.lab.cluster import CHART, IMAGE_VALUES, Namespace, command, kubectl
from tests.lab.servers import LAB_DIR

HELM = LAB_DIR / "tools/conda/bin/helm"  # it needs no cluster
OPERATOR = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PrometheusRule")]
EVERYTHING = [
    f"--values={CHART}/values-recommended.yaml",
    "--set=healthSocket.enabled=true,networkPolicy.enabled=true,tls.secretName=tls,openshift=true,priorityQuota=true",
    "--set=prometheus.monitor.enabled=true,prometheus.podMonitor.enabled=true,prometheus.workloadLabels=true",
    "--set=prometheus.monitor.interval=15s,prometheus.monitor.sampleLimit=100000,prometheus.monitor.honorLabels=true",
    "--set=prometheusRule.enabled=true,prometheusRule.dcgm.enabled=true,prometheusRule.xpum.enabled=true",
    "--set=prometheusRule.runbookUrl=https://example.com/alerts,prometheusRule.alerts.IntelGPUHeldButIdle.for=4h",
]
# These models are generated from the Operator's CRDs. They refuse a wrong value, and drop a field that is unknown.
THROUGH_THE_SCHEMA = """
import sys
from cloudcoil.models.prometheus_operator import v1
print(getattr(v1, sys.argv[1]).model_validate_json(sys.stdin.read()).model_dump_json(by_alias=True, exclude_unset=True))
"""
ANNOTATIONS_LIMIT = 256 << 10  # the API server's, for all of an object's together


def template(*flags, chart=CHART):
    return command(HELM, "template", "ours", chart, "--namespace=gitops", *IMAGE_VALUES, *flags)


def objects(*flags, chart=CHART):
    return [each for each in yaml.load_all(template(*flags, chart=chart), yaml.CSafeLoader) if each]


@pytest.mark.parametrize("flags", [[], OPERATOR, EVERYTHING], ids=["defaults", "operator", "everything"])
def test_no_object_comes_twice_hooks_included(flags):
    made = objects(*flags)
    names = Counter((each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]) for each in made)
    hooks = {each["metadata"].get("annotations", {}).get("helm.sh/hook") for each in made}
    assert (set(names.values()), hooks) == ({1}, {None, "test", "post-delete"})


def test_a_new_version_of_the_chart_alone_restarts_no_pod(tmp_path):
    """Flux adds the source's digest to the version."""

    def pods(chart):
        return next(each for each in objects(*EVERYTHING, chart=chart) if each["kind"] == "DaemonSet")

    shutil.copytree(CHART, tmp_path / "chart")
    facts = yaml.safe_load((CHART / "Chart.yaml").read_text())
    (tmp_path / "chart/Chart.yaml").write_text(yaml.safe_dump(facts | {"version": "9.9.9+0123456789ab"}))
    before, after = pods(CHART), pods(tmp_path / "chart")
    assert before["metadata"] != after["metadata"]
    assert before["spec"] == after["spec"]


@pytest.mark.parametrize(
    ("value", "watches"),
    [("watchPods.labels={team}", True), ("billing.teamLabel=team", True), ("billing.kWh=1", False)],
)
def test_a_value_that_needs_the_pod_watch_turns_it_on(value, watches):
    made = {each["kind"]: each for each in objects(f"--set={value}")}
    variables = made["DaemonSet"]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "SYSMAN_EXPORTER_KUBERNETES_WATCH_PODS", "value": json.dumps(watches)} in variables
    rights = [(rule["resources"], rule["verbs"]) for rule in made.get("ClusterRole", {}).get("rules", ())]
    assert rights == [(["pods"], ["list", "watch"])] * watches


@pytest.mark.parametrize("kind", ["ServiceMonitor", "PodMonitor", "PrometheusRule"])
def test_the_operators_schemas_take_every_field(kind):
    [ours] = [each for each in objects(*EVERYTHING) if each["kind"] == kind]
    taken = command(LAB_DIR / "tools/conda/bin/python", "-c", THROUGH_THE_SCHEMA, kind, text=json.dumps(ours))
    assert json.loads(taken)["spec"] == ours["spec"]


@pytest.mark.usefixtures("operator_kinds")
class TestBesideTheOperator:
    def test_a_client_side_apply_of_everything_leaves_room(self):
        """It keeps a copy of each object in an annotation."""
        with Namespace("gitops"):
            flags = "--dry-run=server", "--validate=strict", "--output=json", "--filename=-"
            made = json.loads(kubectl("apply", *flags, text=template(*EVERYTHING)))["items"]
        sizes = [len("".join(each["metadata"]["annotations"].values()).encode()) for each in made]
        assert 50_000 < max(sizes) < 0.75 * ANNOTATIONS_LIMIT
