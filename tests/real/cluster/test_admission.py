"""What the token of an exporter's pod may write with `reportHealth`, and what it may not. All writes are dry runs."""

import contextlib
import http.client
import json
import ssl

import pytest
import yaml

from tests.lab.cluster import NODE, NODE_ADDRESS, NODE_HOME, Namespace, apply, kubectl, network
from tests.support.exporter import eventually

CONDITION = {"status": {"conditions": [{"type": "IntelGPUHealthy", "status": "False", "reason": "Tested"}]}}
EVENT = {
    "metadata": {"name": "tested"},
    "involvedObject": {"kind": "Node", "name": NODE},
    "reason": "GPUUnhealthy",
    "type": "Warning",
    "source": {"host": NODE},
    "reportingComponent": "sysman-exporter",
    "reportingInstance": NODE,
}
EVENTS = "namespaces/default/events"


def ask(token, method, path, body=None):
    """The API server's status and message."""
    kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
    tls = ssl.create_default_context(cafile=NODE_HOME / "tls.crt")
    with network(), contextlib.closing(http.client.HTTPSConnection(NODE_ADDRESS, context=tls, timeout=30)) as server:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        server.request(method, f"/api/v1/{path}?dryRun=All", body and json.dumps(body), headers)
        response = server.getresponse()
        return response.status, json.load(response).get("message")


@pytest.fixture(scope="module")
def release(cluster):
    apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "neighbour"}})
    with Namespace("admission") as namespace:
        yield namespace.install({"simulate": {"node": "b60"}, "reportHealth": {"enabled": True}})
    kubectl("delete", "node", "neighbour")


@pytest.fixture(scope="module")
def token(release):
    """Bound to the pod, like the one that the kubelet mounts."""
    pod = ["--bound-object-kind=Pod", f"--bound-object-name={release.pod['metadata']['name']}"]
    token = release.namespace.kubectl("create", "token", release.name, *pod).strip()
    eventually(lambda: ask(token, "PATCH", "nodes/neighbour/status", CONDITION)[0] == 403)  # the policy is in force
    return token


def test_it_reports_on_its_own_node(token):
    usable = {"status": {"conditions": [{"type": "IntelGPUUsable", "status": "False"}]}}
    assert ask(token, "PATCH", f"nodes/{NODE}/status", usable)[0] == 200
    assert ask(token, "PATCH", f"nodes/{NODE}/status", CONDITION)[0] == 200
    assert ask(token, "POST", EVENTS, EVENT)[0] == 201


@pytest.mark.parametrize(
    ("node", "change", "message"),
    [
        ("neighbour", CONDITION, "only its own node"),
        (NODE, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "only the condition"),
        (NODE, {"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}}, "only the condition"),
        (NODE, {"status": {"capacity": {"gpu.intel.com/xe": "99"}}}, "only the condition"),
        (NODE, {"status": {"addresses": None}}, "only the condition"),
        (NODE, {"metadata": {"labels": {"pool": "other"}}}, "only the condition"),
    ],
)
def test_it_changes_nothing_else_of_any_node(token, node, change, message):
    status, refusal = ask(token, "PATCH", f"nodes/{node}/status", change)
    assert status == 403
    assert message in refusal


@pytest.mark.parametrize(
    "change",
    [
        {"involvedObject": {"kind": "Node", "name": "neighbour"}},
        {"source": {"host": "neighbour"}},
        {"reportingInstance": "neighbour"},
        {"reportingComponent": "kubelet"},
        {"reason": "NodeNotReady"},
    ],
)
def test_it_writes_no_event_as_or_about_another_node(token, change):
    status, refusal = ask(token, "POST", EVENTS, EVENT | change)
    assert status == 403
    assert "only GPU health, as its own node" in refusal


@pytest.mark.usefixtures("token")
def test_a_token_of_no_pod_writes_nothing(release):
    unbound = release.namespace.kubectl("create", "token", release.name).strip()
    status, refusal = ask(unbound, "PATCH", f"nodes/{NODE}/status", CONDITION)
    assert status == 403
    assert "token of a pod" in refusal


@pytest.mark.parametrize(("method", "path"), [("GET", "pods"), ("GET", "secrets"), ("PATCH", f"nodes/{NODE}")])
def test_rbac_grants_nothing_more(token, method, path):
    status, refusal = ask(token, method, path, {"spec": {"unschedulable": True}} if method == "PATCH" else None)
    assert status == 403
    assert "cannot" in refusal


def test_the_clean_up_can_only_remove_the_exporter_s_conditions(release, token):
    def patch(**condition):
        return ask(cleaner, "PATCH", "nodes/neighbour/status", {"status": {"conditions": [condition]}})[0]

    there = [{"type": name, "status": "True"} for name in ("IntelGPUHealthy", "IntelGPUUsable", "Other")]
    kubectl("patch", "node", "neighbour", "--subresource=status", "-p", json.dumps({"status": {"conditions": there}}))
    hooks = [
        each for each in yaml.safe_load_all(release.helm("get hooks")) if each and each["kind"] not in ("Pod", "Job")
    ]
    apply(*hooks)  # the uninstall replaces them, and then deletes them
    cleaner = release.namespace.kubectl("create", "token", f"{release.name}-clean-up").strip()
    eventually(lambda: patch(type="IntelGPUUsable", status="False") == 403)
    assert [patch(type=each["type"], **{"$patch": "delete"}) for each in there] == [200, 200, 403]
    assert patch(type="Ready", status="False") == 403
    assert ask(cleaner, "PATCH", "nodes/neighbour/status", {"metadata": {"labels": {"pool": "other"}}})[0] == 403
