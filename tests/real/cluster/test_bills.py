"""With the chart's defaults and two prices, a real Prometheus and the job's record give the scenario's bill."""

import json
import time

import pytest

from exporter.events import unix_time
from tests.lab.cluster import CHART, Namespace, ready_pod
from tests.lab.objects import ONE_SHARE, annotated_prometheus, pod
from tests.support.exporter import eventually

pytestmark = pytest.mark.usefixtures("cluster")

# The kubelet gives the pod either of the plugin's two GPUs. Each is half busy at 100 W.
EVENTS = [{"gpu": gpu, "set": {"power": 100, "utilization": 0.5}} for gpu in (0, 1)]
VALUES = {
    "simulate": {"scenario": json.dumps({"node": "b60x2", "pods": [], "events": EVENTS}), "realPods": True},
    "billing": {"gpuHour": {"B60": 0.4, "Max 1550": 2}, "kWh": 0.25},
}
# What an hour of that comes to.
HOURLY = {"allocation_time_seconds": 3600, "busy_time_seconds": 1800, "energy_joules": 0.1 * 3.6e6, "cost": 0.425}
WINDOW = 30


def months_bill(release):
    """`bill` exits with 1, since the month is not over."""
    return json.loads(release.run("sh", "-c", "sysman-exporter bill --month=this --format=json || true"))["rows"]


def test_two_pods_that_overlap_in_an_upgrade_keep_one_whole_record_and_one_ledger():
    values = VALUES | {"healthSocket": {"enabled": True}}
    with Namespace("overlap") as namespace, Namespace("steady") as tenants:
        release = namespace.install(values)
        time.sleep(11)  # so that the exporter sees the job begin
        tenants.apply(pod("train", ONE_SHARE))
        ready_pod("steady", "app=train")
        time.sleep(10)
        release.upgrade(values | {"podLabels": {"round": "2"}})
        release.until(lambda series: bool(series.find("hw_gpu_bill_cost", k8s_namespace_name="steady")))
        tenants.kubectl("delete", "pod", "train", "--grace-period=1")

        def records():
            return json.loads(release.run("sysman-exporter", "jobs", "--format=json", "-n", "steady"))["jobs"]

        eventually(lambda: all(job["end"] for job in records()), timeout=60, pause=2)
        [job], [row] = records(), (row for row in months_bill(release) if row["namespace"] == "steady")
    print(job)
    assert job["gpu_seconds"] == pytest.approx(unix_time(job["end"]) - unix_time(job["start"]), abs=0.01)
    assert (3600 * row["gpu_hours"], row["cost"]) == pytest.approx((job["gpu_seconds"], job["cost"]), rel=0.001)
    assert job["missed_seconds"] < 5  # the old pod's last sample can be from before the new one's first


def test_a_namespace_s_bill_and_the_record_of_a_job_that_spans_an_upgrade():
    def records():
        return json.loads(release.run("sysman-exporter", "jobs", "--namespace=paying", "--format=json"))["jobs"]

    def billed(query):
        return prometheus.value(query) * 3600

    # Prometheus scrapes as often as the exporter samples, and the rules' 5 minutes are the window.
    rules = [CHART / "rules/gpu.rules.yaml"]
    with (
        annotated_prometheus("bills", rules=rules, speed=300 // WINDOW, interval="5s") as prometheus,
        Namespace("bills") as namespace,
        Namespace("paying") as tenants,
    ):
        release = namespace.install(VALUES)
        time.sleep(6)  # so that the exporter sees the job begin
        tenants.apply(pod("train", ONE_SHARE))
        began = time.time()
        ready_pod("paying", "app=train")
        time.sleep(WINDOW + 15)

        def check():
            for level, selector in (("namespace", ""), ("model", ', model=~".*B60.*"')):
                found = {
                    quantity: billed(f'{level}:hw_gpu_{quantity}:rate5m{{k8s_namespace_name="paying"{selector}}}')
                    for quantity in HOURLY
                }
                assert found == pytest.approx(HOURLY, rel=0.02)
            return found

        print("an hour's bill:", eventually(check, timeout=40, pause=1))
        [before] = records()

        release.upgrade(VALUES | {"podLabels": {"round": "2"}})
        time.sleep(20)
        tenants.kubectl("delete", "pod", "train", "--grace-period=1")
        lasted = time.time() - began
        eventually(lambda: all(job["end"] for job in records()), timeout=60, pause=2)
        [job] = records()
        [billed_now] = (row for row in months_bill(release) if row["namespace"] == "paying")
    assert (job["id"], before["partial"], job["partial"]) == (before["id"], False, True)
    assert billed_now["cost"] == pytest.approx(job["cost"], rel=0.001)
    seen = unix_time(job["end"]) - unix_time(job["start"])
    print(f"it lasted {lasted:.1f} s and was seen for {seen:.1f}:", job)
    assert seen == pytest.approx(lasted, abs=8)  # each end is seen to an interval
    fields = ("gpu_seconds", "busy_seconds", "energy_joules", "cost")
    assert [job[field] for field in fields] == pytest.approx([seen * each / 3600 for each in HOURLY.values()], rel=0.02)
