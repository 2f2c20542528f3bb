"""The real API server accepts each example of the docs, and Helm refuses values that are wrong."""

import json
import re
import shlex

import pytest
import yaml

from tests.lab.cluster import CHART, IMAGE_VALUES, CommandError, Namespace, helm, kubectl
from tests.support.exporter import ROOT


def examples():
    """Each YAML block that starts with `# values.yaml`, and the `--set` flags of each Helm command."""
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for number, block in enumerate(re.findall(r"```yaml\n(# values\.yaml.*?)```", text, re.DOTALL)):
            yield pytest.param(block, [], id=f"{page.name}-values-{number}")
        for number, line in enumerate(re.findall(r"^helm (?:install|upgrade) .*", text.replace("\\\n", ""), re.M)):
            words = shlex.split(line, comments=True)
            flags = [f"--set={words[index + 1]}" for index, word in enumerate(words) if word == "--set"]
            yield pytest.param("", flags, id=f"{page.name}-command-{number}")


def render(namespace, *flags, values=""):
    """As `helm install` would, against this cluster's version and kinds."""
    options = ["--dry-run=server", "--output=json", "--namespace", namespace.name, "--values=-"]
    release = json.loads(helm("install", "sysman-exporter", CHART, *options, *flags, *IMAGE_VALUES, text=values))
    return "\n---\n".join([release["manifest"], *(hook["manifest"] for hook in release.get("hooks", ()))])


def objects(manifest):
    return {each["kind"]: each for each in yaml.safe_load_all(manifest) if each}


@pytest.fixture(scope="module")
def namespace(cluster):
    with Namespace("values", labels={"resource.kubernetes.io/admin-access": "true"}) as namespace:
        yield namespace


def test_nothing_that_needs_a_crd_or_rbac_appears_unasked(namespace):
    made = objects(render(namespace))
    assert set(made) == {"DaemonSet", "Service", "ServiceAccount", "ConfigMap", "Pod", "Job"}


def test_the_dashboards_arrive_unchanged(namespace):
    maps = [each for each in yaml.safe_load_all(render(namespace)) if each and each["kind"] == "ConfigMap"]
    shipped = {name: json.loads(text) for each in maps for name, text in each["data"].items()}
    files = {f"sysman-exporter-{file.name}": json.loads(file.read_text()) for file in CHART.glob("dashboards/*.json")}
    assert len(files) >= 3
    assert shipped == files
    assert all(each["metadata"]["labels"]["grafana_dashboard"] == "1" for each in maps)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("gpuAcess=dra", "gpuAcess"),
        ("kubelet.dir=/k", "'dir' not allowed"),
        ("gpuAccess=plugins", "must be one of 'privileged', 'plugin', 'dra', 'none'"),
        ("interval=soon", "/interval"),
        ("basicAuth.users.prometheus=not-a-hash", "/basicAuth/users/prometheus"),
        ("image.repository=", "image.repository is required"),
        ("privileges=root", "privileges=root needs gpuAccess=plugin"),
        ("gpuAccess=dra,privileges=nonroot,podUsage.enabled=true", "podUsage.enabled needs root"),
        ("watchPods.labels={team},watchPods.enabled=false", "needs watchPods.enabled"),
        ("healthSocket.enabled=true,state.enabled=false", "needs state.enabled"),
        ("healthSocket.enabled=true,gpuAccess=dra,privileges=nonroot", "healthSocket.enabled needs root"),
        ("healthSocket.enabled=true,healthSocket.surge=true,gpuAccess=plugin", "room for two pods"),
        ("healthSocket.withdraw={wedge}", "/healthSocket/withdraw/0"),
        ("reportHealth.usableCondition=Ready", "/reportHealth/usableCondition"),
        ("scrapeToken=null", "scrapeToken"),  # as after --reuse-values from a release without it
        ("listener.separate=null", "separate"),
        ("listener.user=0", "/listener/user"),
        ("env.TOKEN.secretKeyRef.name=a", "/env/TOKEN"),
        ("tls.clientCASecretName=ca", "needs tls.secretName"),
        ("prometheusRule.enabled=true,prometheusRule.disabled={IntelGPUDwon}", "no alert is named IntelGPUDwon"),
    ],
)
def test_a_wrong_value_is_refused_by_name(cluster, flags, message):
    with pytest.raises(CommandError) as refusal:
        helm("template", CHART, *IMAGE_VALUES, f"--set={flags}")
    assert message in str(refusal.value).partition("\n")[2]


@pytest.mark.usefixtures("operator_kinds")
class TestBesideTheOperator:
    @pytest.mark.parametrize(("values", "flags"), list(examples()))
    def test_the_api_server_accepts_an_example(self, namespace, values, flags):
        manifest = render(namespace, *flags, values=values)
        answer = kubectl("create", "--dry-run=server", "--validate=strict", "--filename=-", text=manifest)
        assert "daemonset.apps/" in answer

    def test_a_monitor_replaces_the_annotations(self, namespace):
        made = objects(render(namespace))
        assert made["ServiceMonitor"]["spec"]["selector"]["matchLabels"].items() <= (
            made["Service"]["metadata"]["labels"].items()
        )
        assert "prometheus.io/scrape" not in made["DaemonSet"]["spec"]["template"]["metadata"]["annotations"]
        made = objects(render(namespace, "--set=prometheus.podMonitor.enabled=true"))
        assert [kind in made for kind in ("ServiceMonitor", "PodMonitor", "PrometheusRule")] == [False, True, True]

    @pytest.mark.parametrize(("kind", "value"), [("ServiceMonitor", "monitor"), ("PodMonitor", "podMonitor")])
    def test_a_monitor_elsewhere_still_finds_the_pods(self, namespace, kind, value):
        given = {"enabled": True, "namespace": "monitoring", "honorLabels": True, "sampleLimit": 2_000_000}
        made = objects(render(namespace, values=json.dumps({"prometheus": {value: given}})))
        assert made["PrometheusRule"]["metadata"]["namespace"] == "monitoring"
        monitor = made[kind]
        spec = monitor["spec"]
        [endpoint] = spec.get("endpoints") or spec["podMetricsEndpoints"]
        assert (monitor["metadata"]["namespace"], spec["namespaceSelector"]) == (
            "monitoring",
            {"matchNames": ["values"]},
        )
        assert (endpoint["honorLabels"], spec["sampleLimit"]) == (True, 2_000_000)

    def test_another_namespace_replaces_the_releases_everywhere(self, namespace):
        flags = "namespaceOverride=elsewhere,gpuAccess=dra,reportHealth.enabled=true,networkPolicy.enabled=true"
        flags += ",openshift=true,priorityQuota=true,tls.secretName=tls,prometheusRule.dcgm.enabled=true"
        made = [each for each in yaml.safe_load_all(render(namespace, f"--set={flags}")) if each]
        assert {each["metadata"].get("namespace") for each in made} == {"elsewhere", None}
        assert not re.search(r"[.:]values\b|\"values\"(?!:)", json.dumps([each for each in made if "data" not in each]))

    def test_the_rules_arrive_unchanged_but_for_what_is_asked(self, namespace):
        def rules(groups):
            return [rule for group in groups for rule in group["rules"]]

        shipped = yaml.safe_load((CHART / "rules/gpu.rules.yaml").read_text())["groups"]
        assert objects(render(namespace))["PrometheusRule"]["spec"]["groups"] == shipped

        flag = "--set=prometheusRule.disabled={SysmanExporterGone},prometheusRule.additionalRuleLabels.team=gpu"
        expected = [
            rule | {"labels": rule["labels"] | {"team": "gpu"}} if "alert" in rule else rule
            for rule in rules(shipped)
            if rule.get("alert") != "SysmanExporterGone"
        ]
        assert rules(objects(render(namespace, flag))["PrometheusRule"]["spec"]["groups"]) == expected


@pytest.mark.parametrize(
    ("flags", "folder"),
    [
        ("gpuAccess=privileged", "/var/lib/sysman-exporter/values.sysman-exporter"),
        ("gpuAccess=plugin,privileges=root,state.directory=/data/gpu/", "/data/gpu"),
        ("gpuAccess=plugin,privileges=root,kubelet.enabled=false", None),  # it passes the baseline level
        ("gpuAccess=none,privileges=nonroot", None),
        ("simulate.node=b60", None),
        ("state.enabled=false", None),
        ("simulate.node=b60,healthSocket.enabled=true", "/var/lib/sysman-exporter/values.sysman-exporter"),
    ],
)
def test_the_store_has_a_host_folder_wherever_the_pod_may_have_one(namespace, flags, folder):
    spec = objects(render(namespace, f"--set={flags}"))["DaemonSet"]["spec"]["template"]["spec"]
    stores = [volume for volume in spec.get("volumes", ()) if volume["name"] == "state"]
    folders = [volume["hostPath"]["path"] for volume in stores if "emptyDir" not in volume]
    variables = {each["name"] for each in spec["containers"][0]["env"]}
    assert folders == ([folder] if folder else [])
    assert ("SYSMAN_EXPORTER_STATE_DIRECTORY" in variables) == bool(folder or "simulate" in flags)


@pytest.mark.parametrize(
    ("flags", "rolling"),
    [
        ("healthSocket.enabled=false", {"maxUnavailable": "10%"}),
        ("healthSocket.enabled=true", {"maxUnavailable": 0, "maxSurge": "10%"}),
        (
            "healthSocket.enabled=true,updateStrategy.rollingUpdate.maxUnavailable=3",
            {"maxUnavailable": 0, "maxSurge": 3},
        ),
        ("healthSocket.enabled=true,gpuAccess=plugin", {"maxUnavailable": "10%"}),
        ("healthSocket.enabled=true,hostNetwork=true", {"maxUnavailable": "10%"}),
    ],
)
def test_with_the_socket_a_new_pod_starts_first_wherever_two_fit(namespace, flags, rolling):
    daemons = objects(render(namespace, f"--set={flags}"))["DaemonSet"]
    assert daemons["spec"]["updateStrategy"]["rollingUpdate"] == rolling
