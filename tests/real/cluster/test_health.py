"""A GPU's health reaches the real API server with the chart's RBAC, and a real Prometheus with the shipped rules."""

import pytest

from tests.lab.cluster import CHART, NODE, Namespace, get, kubectl, ready_pod
from tests.lab.objects import ONE_SHARE, annotated_prometheus, pod
from tests.support.exporter import eventually

pytestmark = pytest.mark.usefixtures("cluster")

# The kubelet gives the holder either of the plugin's two GPUs, so both get the error.
SCENARIO = """
node: max1550x2
events:
  - {at: 25s, gpu: 0, tile: 0, error: {type: uncorrected, category: cache, count: 1}}
  - {at: 25s, gpu: 1, tile: 0, error: {type: uncorrected, category: cache, count: 1}}
"""


def condition():
    conditions = get("node", NODE)["status"]["conditions"]
    return next((each["status"] for each in conditions if each["type"] == "IntelGPUHealthy"), None)


def reports(namespace, uid):
    events = get("events", "--namespace", namespace, f"--field-selector=involvedObject.uid={uid}")
    return sorted((event["reason"], event["type"]) for event in events if event["reason"].startswith("GPU"))


def test_an_uncorrected_error_is_reported_fires_the_alert_and_clears():
    def soon(check):
        return eventually(check, timeout=60, pause=0.5)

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
