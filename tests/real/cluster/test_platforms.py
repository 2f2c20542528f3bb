"""The chart on clusters that differ from a stock one, and the values that other charts have taught people."""

import json
import shutil

import pytest
import yaml

from tests.lab.cluster import CHART, IMAGE_VALUES, NODE, Namespace, Release, apply, helm, kubectl
from tests.lab.objects import secret
from tests.support.exporter import eventually

pytestmark = pytest.mark.usefixtures("cluster")

SIMULATED = {"simulate": {"node": "b60"}}


def template(*flags, values=None):
    text = helm("template", "trial", CHART, *IMAGE_VALUES, *flags, "--values=-", text=json.dumps(values or {}))
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def notes(namespace, *flags):
    answer = Release(namespace).helm("upgrade", CHART, "--install", "--dry-run=server", "-ojson", *IMAGE_VALUES, *flags)
    return json.loads(answer)["info"]["notes"]


def test_on_openshift_only_a_pod_that_needs_it_gets_the_privileged_constraints():
    """No OpenShift runs here. Its admission asks the API server this question, and its default picks the user."""
    account = "--as=system:serviceaccount:openshift:sysman-exporter"
    attributes = {"group": "security.openshift.io", "resource": "securitycontextconstraints", "name": "privileged"}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
    review["spec"] = {"resourceAttributes": attributes | {"verb": "use", "namespace": "openshift"}}

    def is_granted():
        answer = kubectl("create", account, "--validate=false", "-ojson", "--filename=-", text=json.dumps(review))
        return json.loads(answer)["status"]["allowed"]

    assert "Role" in template("--api-versions=security.openshift.io/v1")
    with Namespace("openshift") as namespace:
        release = namespace.install({"openshift": True, "gpuAccess": "plugin"})
        assert is_granted()
        assert release.pod["spec"]["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
        release.upgrade({"openshift": True} | SIMULATED)
        assert not is_granted()
        assert "runAsUser" not in release.helm("get manifest") + release.helm("get hooks")
        assert "reads 1 GPUs" in release.helm("test", "--logs")


def test_where_a_priority_class_needs_a_quota_the_chart_brings_one():
    """The lab limits system-cluster-critical, in the way that GKE limits both system classes."""
    assert "ResourceQuota" in template("--kube-version=v1.33.5-gke.1080000")
    assert "ResourceQuota" in template("--api-versions=nodemanagement.gke.io/v1alpha1")  # as Argo CD tells of GKE
    assert "ResourceQuota" not in template("--kube-version=v1.33.5-gke.1080000", "--set=priorityClassName=mine")
    values = SIMULATED | {"priorityClassName": "system-cluster-critical"}
    with Namespace("quota") as namespace:
        release = Release(namespace)
        release.helm("install", CHART, *IMAGE_VALUES, "--values=-", text=json.dumps(values))
        eventually(lambda: "insufficient quota to match these scopes" in namespace.kubectl("get", "events"), pause=0.3)
        release.upgrade(values | {"priorityQuota": True})


def test_dra_on_a_node_with_more_devices_than_a_claim_holds_and_after_an_upgrade(tmp_path):
    facts = {"driver": {"string": "xe"}, "type": {"string": "vf"}}
    functions = [{"name": f"function-{number}", "attributes": facts} for number in range(56)]
    pool = {"name": "functions", "generation": 1, "resourceSliceCount": 1}
    header = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "functions"}}
    with Namespace("functions", labels={"resource.kubernetes.io/admin-access": "true"}) as namespace:
        apply(header | {"spec": {"driver": "gpu.intel.com", "nodeName": NODE, "pool": pool, "devices": functions}})
        try:
            # A chart whose claim takes them all, as that of 0.1 did.
            earlier = tmp_path / "chart"
            shutil.copytree(CHART, earlier)
            claim = earlier / "templates/claim.yaml"
            claim.write_text(claim.read_text().replace('!= "vf"', '!= "none"'))
            release = Release(namespace)
            release.helm("install", earlier, *IMAGE_VALUES, "--set=gpuAccess=dra")
            eventually(lambda: "exceeds the claim limit of 32" in namespace.kubectl("get", "events"), 60, pause=0.3)
            release.upgrade({"gpuAccess": "dra"})
            assert release.run("ls", "/dev/dri").split()[:-2] == ["card2", "card3"]
        finally:
            kubectl("delete", "resourceslice", "functions")


def test_the_notes_say_when_no_node_has_the_label():
    warning, other = "NO NODE HAS THAT LABEL", "--set=gpuNodeLabel=example.com/gpu"
    with Namespace("notes") as namespace:
        assert warning not in notes(namespace)
        assert warning in notes(namespace, other)
        Release(namespace).helm("install", CHART, *IMAGE_VALUES, other)
        assert warning in notes(namespace, other)
        assert warning not in notes(namespace)


def test_whoever_may_use_only_one_namespace_can_install_at_the_restricted_level():
    with Namespace("tenant", "restricted") as namespace:
        rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
        header = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "all"}}
        namespace.apply(header | {"rules": [rule]})
        namespace.kubectl("create", "rolebinding", "all", "--role=all", "--user=tenant")
        flags = "--kube-as-user=tenant", "--set=gpuAccess=none,privileges=nonroot"
        assert "STATUS: deployed" in Release(namespace).helm("install", CHART, *IMAGE_VALUES, *flags)


@pytest.mark.parametrize(("version", "is_named"), [("v1.33.5-gke.1", True), ("v1.34.0", False)])
def test_the_notes_name_the_kubelets_gate_before_1_34(tmp_path, version, is_named):
    shutil.copytree(CHART, tmp_path / "chart")  # `helm template` prints no notes, and `helm install` takes no version
    shutil.copy(CHART / "templates/NOTES.txt", tmp_path / "chart/notes")
    (tmp_path / "chart/templates/notes.yaml").write_text('notes: {{ tpl (.Files.Get "notes") . | toJson }}')
    text = helm(
        "template", tmp_path / "chart", *IMAGE_VALUES, f"--kube-version={version}", "-s", "templates/notes.yaml"
    )
    assert ("KubeletPodResourcesDynamicResources=true" in text) == is_named


def test_objects_variables_and_a_runtime_class_of_ones_own():
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "ours"}, "handler": "runc"}
    as_text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}-mine'}, data: {a: b}}"
    values = SIMULATED | {
        "extraObjects": [secret("site", {"name": "{{ .Release.Namespace }}-1"}), as_text],
        "env": {"SITE": {"valueFrom": {"secretKeyRef": {"name": "site", "key": "name"}}}, "NODE_NAME": "at-$(SITE)"},
        "runtimeClassName": "ours",
    }
    apply(runtime)
    with Namespace("own") as namespace:
        release = namespace.install(values)
        release.until(lambda series: series.value("hw_gpu_up", k8s_node_name="at-own-1") == 1)
        assert release.pod["spec"]["runtimeClassName"] == "ours"
        assert namespace.get("configmap", "sysman-exporter-mine")["data"] == {"a": "b"}
