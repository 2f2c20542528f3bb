"""Events and the node condition."""

import pytest

from exporter.events import EventKind, new_event
from exporter.health.verdict import state_of
from exporter.kubernetes.api import KubernetesApi
from exporter.model import GpuView, Snapshot, Workload
from exporter.old_names.adapters import Reporter
from exporter.outputs import node_health
from tests.support.apiserver import ApiServer, pod
from tests.support.exporter import ROOT, eventually

TRAINER = (Workload("ml", "train", "main"), Workload("ml", "train", "side"))


@pytest.fixture
def api(tmp_path, monkeypatch):
    with ApiServer(tmp_path, [pod("ml", "train")]) as server:
        monkeypatch.setenv("KUBECONFIG", server.env["KUBECONFIG"])
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        monkeypatch.setattr(node_health, "_RETRY_SECONDS", 0.1)
        yield server


@pytest.fixture
def health(api):
    health = Reporter(KubernetesApi(), "node-1", None)  # which needs no sampler to find the changes
    yield health
    eventually(lambda: health.up is True)


def snapshot(*faults, holders=TRAINER, up=True):
    return Snapshot(
        1_800_000_000, "node-1", {}, (GpuView("0000:03:00.0", {}, up, state_of(faults), faults, {}, holders),)
    )


def events(api, count):
    eventually(lambda: len(api.events) >= count)
    return [(event["involvedObject"]["uid"], event["reason"]) for event in api.events]


def test_one_event_for_each_change_on_the_node_and_the_holder(api, health):
    for faults, status in [((), "True"), (("memory",), "False"), (("memory",), "False"), ((), "True")]:
        health.observe(snapshot(*faults))
        eventually(lambda status=status: [condition["status"] for condition in api.conditions[-1:]] == [status])
    subjects = ("node-1", "uid-train")
    assert events(api, 4) == [(uid, reason) for reason in ("GPUUnhealthy", "GPUHealthy") for uid in subjects]
    assert api.events[1]["message"] == "GPU 0000:03:00.0 reports unhealthy memory (memory)"
    assert {condition["type"] for condition in api.conditions} == {"IntelGPUHealthy"}


def test_a_holder_that_the_fault_ended_still_gets_its_event(api, health):
    health.observe(snapshot())
    health.observe(snapshot("gone", holders=(), up=False))
    assert events(api, 2) == [("node-1", "GPUUnhealthy"), ("uid-train", "GPUUnhealthy")]


def test_no_readings_is_unknown_and_no_recovery(api, health):
    health.observe(snapshot("overheated", holders=()))
    health.observe(snapshot(holders=(), up=False))
    eventually(lambda: [condition["status"] for condition in api.conditions[-1:]] == ["Unknown"])
    assert events(api, 1) == [("node-1", "GPUUnhealthy")]


def test_an_outage_keeps_a_bounded_number_of_the_latest_events(api, health):
    api.failing = 503
    for number in range(1001):
        health.observe(snapshot(*(() if number % 2 else ("overheated",)), holders=()))
    eventually(lambda: health.up is False)
    api.failing = None
    eventually(lambda: health.up is True)
    assert len(api.events) == 100
    assert api.events[-1]["reason"] == "GPUUnhealthy"


def test_only_the_pod_that_is_blamed_hears_of_its_hang_and_without_one_all_holders_do(api, health):
    other = Workload("web", "chat", "main")
    hang = new_event(1_800_000_000, "0000:03:00.0", EventKind.HANG, "0000:03:00.0 had a hang")
    hang = hang._replace(holders=(*TRAINER, other))
    health.tell(hang._replace(blamed=TRAINER[1], process="python3 [42]"))
    health.tell(hang)
    eventually(lambda: len(api.events) == 5)
    affected = "GPU 0000:03:00.0 had a hang. This pod held it, and may be affected"
    assert [(each["involvedObject"]["name"], each["reason"], each["message"]) for each in api.events] == [
        ("node-1", "GPUHang", "GPU 0000:03:00.0 had a hang; process python3 [42]; blamed on ml/train/side"),
        (
            "train",
            "GPUHang",
            "GPU 0000:03:00.0 had a hang. The kernel blames this pod: process python3 [42] of container side",
        ),
        ("node-1", "GPUHang", "GPU 0000:03:00.0 had a hang; held by ml/train/main, ml/train/side, web/chat/main"),
        ("train", "GPUHang", affected),
        ("chat", "GPUHang", affected),
    ]


def test_a_remembered_fault_keeps_the_time_of_the_transition(api, health):
    remembered = snapshot("memory")
    health.observe(remembered._replace(gpus=(remembered.gpus[0]._replace(since=1_700_000_000),)))
    eventually(lambda: bool(api.conditions))
    assert api.conditions[0]["lastTransitionTime"] == "2023-11-14T22:13:20Z"


def test_too_few_gpus_is_a_fault_of_the_node():
    expected = ("False", "GPUMissing", "The node lacks 1 of its expected GPUs")
    assert node_health.condition_of(snapshot()._replace(missing=1)) == expected


def test_the_admission_policy_lets_every_reason_through():
    policy = (ROOT / "charts/sysman-exporter/templates/admission-policy.yaml").read_text()
    assert [reason for reason in node_health.REASONS.values() if f'"{reason}"' not in policy] == []
