"""A GPU's health reaches the real API server with the chart's RBAC, and a real Prometheus with the shipped rules."""

import json
import threading

import pytest

from tests.lab.cluster import CHART, NODE, Namespace, command, get, kubectl, ready_pod
from tests.lab.objects import ONE_SHARE, annotated_prometheus, pod
from tests.lab.servers import tool
from tests.support.exporter import eventually

pytestmark = pytest.mark.usefixtures("cluster")

# The kubelet gives the holder either of the plugin's two GPUs, so both get the error.
SCENARIO = """
node: max1550x2
events:
  - {at: 25s, gpu: 0, tile: 0, error: {type: uncorrected, category: cache, count: 1}}
  - {at: 25s, gpu: 1, tile: 0, error: {type: uncorrected, category: cache, count: 1}}
"""


def condition(field="status"):
    conditions = get("node", NODE)["status"]["conditions"]
    return next((each[field] for each in conditions if each["type"] == "IntelGPUHealthy"), None)


def soon(check):
    return eventually(check, timeout=60, pause=0.5)


def reports(namespace, uid):
    events = get("events", "--namespace", namespace, f"--field-selector=involvedObject.uid={uid}")
    return sorted((event["reason"], event["type"]) for event in events if event["reason"].startswith("GPU"))


def test_an_uncorrected_error_is_reported_fires_the_alert_and_clears():
    def firing():
        alerts = prometheus.api("alerts")["alerts"]
        return [each for each in alerts if each["labels"]["alertname"] == "IntelGPUUncorrectedError"]

    unhealthy, healthy = ("GPUUnhealthy", "Warning"), ("GPUHealthy", "Normal")
    with (
        annotated_prometheus("health", rules=[CHART / "rules/gpu.rules.yaml"], speed=60) as prometheus,
        Namespace("health") as namespace,
        Namespace("patients") as tenants,
    ):
        tenants.apply(pod("holder", ONE_SHARE))
        uid = ready_pod("patients", "app=holder")["metadata"]["uid"]
        values = {"reportHealth": {"enabled": True}, "errorHold": "12s", "interval": "500ms"}
        release = namespace.install(values | {"simulate": {"scenario": SCENARIO, "realPods": True}})
        soon(lambda: condition() == "True")
        assert (reports("patients", uid), firing()) == ([], [])

        soon(lambda: condition() == "False")
        soon(lambda: reports("patients", uid) == [unhealthy])
        soon(lambda: [alert["state"] for alert in firing()] == ["firing"] * 2)
        assert sum("patients/holder" in alert["annotations"]["summary"] for alert in firing()) == 1

        soon(lambda: condition() == "True")
        soon(lambda: reports("patients", uid) == [healthy, unhealthy])
        soon(lambda: firing() == [])
        on_node = get("events", "--namespace=default", "--field-selector=involvedObject.kind=Node")
        assert sorted(event["reason"] for event in on_node if event["reason"].startswith("GPU")) == (
            ["GPUHealthy"] * 2 + ["GPUUnhealthy"] * 2
        )
        assert "GPUUnhealthy" in kubectl("describe", "node", NODE)
        assert release.until(lambda series: series.value("sysman_exporter_source_up", source="apiserver") == 1)


# GPU 0 has an error and GPU 2 leaves. In the second scenario neither happens: only the store can know.
BEFORE = """
node: max1550x3
events:
  - {at: 4s, gpu: 0, error: {type: uncorrected, category: cache}}
  - {at: 4s, gpu: 2, fault: unplug}
"""
AFTER = "node: max1550x2"
FAULTS = {("0000:03:00.0", "uncorrected_error"), ("0000:05:00.0", "gone")}


def test_faults_outlast_an_upgrade_and_a_kill_and_clear_on_ack():
    def faults(series):
        return {(one.labels["pci_bdf"], one.labels["hw_gpu_fault_reason"]) for one in series.find("hw_gpu_fault")}

    def pages():
        alerts = [each for each in prometheus.api("alerts")["alerts"] if each["labels"]["severity"] == "critical"]
        return {(each["labels"]["alertname"], each["activeAt"]) for each in alerts if each["state"] == "firing"}

    def watch():
        while not done.wait(0.3):
            seen.append((condition(), condition("lastTransitionTime"), pages()))

    def first_verdicts():
        return faults(release.until(lambda series: bool(series.find("hw_status"))))

    seen, done = [], threading.Event()
    values = {"reportHealth": {"enabled": True}, "errorHold": "until-acknowledged", "interval": "500ms"}
    with (
        annotated_prometheus("memory", rules=[CHART / "rules/gpu.rules.yaml"], speed=8) as prometheus,
        Namespace("memory") as namespace,
    ):
        release = namespace.install(values | {"simulate": {"scenario": BEFORE, "realPods": True}})
        soon(lambda: {name for name, _ in pages()} == {"IntelGPUUncorrectedError", "IntelGPUDown"})
        paged = pages()
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            release.upgrade(values | {"simulate": {"scenario": AFTER, "realPods": True}})
            assert first_verdicts() == FAULTS
            container = release.pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
            command(tool("on-node"), "ctr", "task", "kill", "--signal=SIGKILL", container)
            soon(lambda: release.restarts == 1)
            assert first_verdicts() == FAULTS
            done.wait(3 * 60 / 8)  # for as long as the alerts would go on by themselves
        finally:
            done.set()
            watcher.join()
        assert len(seen) > 10
        assert [each for each in seen if each != ("False", seen[0][1], paged)] == []

        for address, _ in FAULTS:
            release.run("sysman-exporter", "ack", address, "--note=seen to")
        soon(lambda: condition() == "True")
        assert first_verdicts() == set()
        soon(lambda: pages() == set())
        events = json.loads(release.run("sysman-exporter", "history", "--format=json"))["events"]
        assert [event["note"] for event in events if event["kind"] == "acknowledged"] == ["seen to"] * 2
        on_node = get("events", "--namespace=default", "--field-selector=reason=GPUAcknowledged")
        assert len(on_node) == 2
