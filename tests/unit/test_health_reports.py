"""Events and the node's conditions."""

from collections import defaultdict

import pytest

from exporter.events import EventKind, new_event
from exporter.health.conditions import condition_of
from exporter.health.faults import state_of
from exporter.history.verdict_changes import VerdictChanges
from exporter.kubernetes.api import KubernetesApi
from exporter.model import GpuView, Health, Snapshot, State, Status, Verdict, Workload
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


class Reporter(node_health.NodeHealth):
    """Makes the events of each change of verdict, as a sampler would."""

    def __init__(self):
        super().__init__(KubernetesApi(), "node-1", None, "")
        self.changes, self.holders = defaultdict(VerdictChanges), {}

    def observe(self, snapshot):
        for gpu in snapshot.gpus:
            if event := self.changes[gpu.address].follow(gpu.address, gpu.verdict, snapshot.time):
                before = self.holders.get(gpu.address, ()) if gpu.verdict.faults else ()
                self.tell(event._replace(holders=gpu.holders or before))
            self.holders[gpu.address] = gpu.holders
        super().observe(snapshot)


@pytest.fixture
def health(api):
    health = Reporter()
    health.start()
    yield health
    eventually(lambda: health.up is True)
    health.stop(0)  # or it would find the next test's server


def snapshot(*faults, holders=TRAINER, up=True, **more):
    state = state_of(faults) if up or faults else Health.UNKNOWN
    verdict = Verdict(state, faults, is_up=up, has_failed_for_good=state is Health.FAILED, **more)
    return Snapshot(1_800_000_000, "node-1", {}, (GpuView("0000:03:00.0", {}, verdict, {}, holders, 0),))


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
    health.observe(snapshot("memory", since=1_700_000_000))
    eventually(lambda: bool(api.conditions))
    assert api.conditions[0]["lastTransitionTime"] == "2023-11-14T22:13:20Z"


@pytest.fixture
def both(api):
    """Starts an exporter's reporter, with both conditions."""
    started = []

    def start():
        started.append(node_health.NodeHealth(KubernetesApi(), "node-1", None, "example.com/Usable"))
        started[-1].start()
        return started[-1]

    yield start
    for each in started:
        each.stop(0)


def test_a_restart_moves_no_transition_and_a_change_does(api, both):
    def report(health, time, *faults):
        count = len(api.conditions)
        health.observe(snapshot(*faults)._replace(time=1_800_000_000 + time))
        eventually(lambda: len(api.conditions) > count)
        return {each["type"]: (each["status"], each["lastTransitionTime"][-3:-1]) for each in api.conditions}

    usable, healthy = "example.com/Usable", "IntelGPUHealthy"
    assert report(both(), 1) == report(both(), 2) == {usable: ("True", "01"), healthy: ("True", "01")}
    assert report(both(), 3, "overheated") == {usable: ("True", "01"), healthy: ("False", "03")}
    assert report(both(), 4, "wedged") == {usable: ("False", "04"), healthy: ("False", "03")}
    health = both()
    assert report(health, 5, "wedged") == {usable: ("False", "04"), healthy: ("False", "03")}
    assert report(health, 6) == {usable: ("True", "06"), healthy: ("True", "06")}
    assert report(health, 7, "gone") == {usable: ("False", "07"), healthy: ("False", "07")}


def test_a_new_exporter_clears_no_condition_before_it_has_asked_the_driver(api, both):
    health = both()
    for up in (False, True):
        health.observe(snapshot(up=up, is_settled=False))
    health.observe(snapshot("wedged")._replace(time=1_800_000_001))
    eventually(lambda: bool(api.conditions))
    assert [each["status"] for each in api.conditions] == ["False", "False"]


def test_only_a_pod_that_lands_on_an_unwell_gpu_is_told_so(api, both):
    health = both()
    first, second, third = (Workload("ml", name, "main") for name in ("first", "second", "third"))
    for kubelet, faults, holders in [
        (None, ("memory",), ()),  # it has not answered yet
        (State.OK, ("memory",), (first,)),  # an earlier exporter has told this one
        (State.OK, (), (first,)),
        (State.OK, ("memory",), (first, second)),  # the verdict's own Event tells both
        (State.FAILING, ("memory",), ()),
        (State.OK, ("memory",), (first, second, *TRAINER)),
        (State.OK, ("memory",), TRAINER),
        (State.OK, (), (third,)),
    ]:
        sources = {"kubelet": Status(kubelet)} if kubelet else {}
        health.observe(snapshot(*faults, holders=holders)._replace(sources=sources))
    health.tell(new_event(1_800_000_000, "0000:03:00.0", EventKind.REPLACED, "the last"))
    assert events(api, 2) == [("uid-train", "GPUUnhealthy"), ("node-1", "GPUReplaced")]
    assert api.events[0]["message"] == (
        "This pod was given a GPU that was already unwell. GPU 0000:03:00.0 reports unhealthy memory (memory)"
    )


def test_too_few_gpus_is_a_fault_of_the_node():
    expected = ("False", "GPUMissing", "The node lacks 1 of its expected GPUs")
    assert condition_of(snapshot()._replace(missing=1)) == expected


def test_the_admission_policy_lets_every_reason_through():
    policy = (ROOT / "charts/sysman-exporter/templates/admission-policy.yaml").read_text()
    assert [
        reason for reason in (*node_health.REASONS.values(), node_health.JOB_REASON) if f'"{reason}"' not in policy
    ] == []


def test_in_an_outage_a_tenants_hangs_push_out_no_hardware_error(api, health):
    api.failing = 503
    error = new_event(1_800_000_000, "0000:03:00.0", EventKind.HARDWARE_ERROR, "had a hardware error")
    hangs = [error._replace(kind=EventKind.HANG, holders=TRAINER)] * 300
    for each in (*hangs, error, *hangs):
        health.tell(each)
    eventually(lambda: health.up is False)
    api.failing = None
    eventually(lambda: health.up is True)
    assert [event["reason"] for event in api.events] == ["GPUHardwareError", *["GPUHang"] * 100]
