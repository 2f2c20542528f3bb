"""Events and the node condition."""

import pytest

from exporter.health.verdict import state_of
from exporter.kubernetes.api import KubernetesApi
from exporter.model import GpuView, Snapshot, Workload
from exporter.outputs import node_health
from tests.support.apiserver import ApiServer, pod
from tests.support.exporter import eventually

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
    health = node_health.NodeHealth(KubernetesApi(), "node-1", None)
    health.start()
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
