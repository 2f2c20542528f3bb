"""The rules' rates on series with known totals. Those by owner are read through the dashboard's own queries."""

import pytest

from dashboards.queries import queries
from tests.real.monitoring.timeline import ADDRESS, GPU, Timeline, during, growing, pod

RATES = {"allocation_time_seconds": 0.5, "busy_time_seconds": 0.25, "energy_joules": 300}
# Two hours at those rates. The columns are: hours held, hours busy, busy share, kWh.
BILL = {"A": 1, "B": 0.5, "C": 0.5, "D": 0.6}


def expect_bill(node, panel, *rows):
    """Each row is its labels, how many times BILL it is due, and the error that it may have."""
    for query in queries("workloads"):
        if query.panel == panel and query.letter in BILL:
            expression = query.expand(node.minutes * 60)
            node.expect(node.minutes, f"count by (cluster) ({expression})", (len(rows), {}))
            for labels, times, error in rows:
                due = BILL[query.letter] * (1 if query.letter == "C" else times)
                row = f'label_replace(vector(1), "owner", "{labels.get("owner", "")}", "", "")'
                node.expect(
                    node.minutes, f"abs(({expression}) / {due} - 1) < bool {error} and on (owner) {row}", (1, labels)
                )
    assert node.checks


@pytest.mark.parametrize("scrape", [15, 60])
@pytest.mark.parametrize(("restarts", "error"), [((), 0.005), ((60,), 0.04)], ids=["steady", "restart"])
def test_a_namespace_s_rates_count_once_what_it_used(scrape, restarts, error, tmp_path):
    node = Timeline(150, scrape=scrape, restarts=restarts)
    for quantity, rate in RATES.items():
        name, use = f"hw_gpu_namespace_{quantity}_total", growing(rate, 10, 130)
        node.set(name, use, k8s_namespace_name="ml")
        if not restarts:
            node.add_foreign(name, use, k8s_namespace_name="ml", job="second-scrape", hw_id=ADDRESS, **GPU)
        summed = f"60 * sum_over_time(namespace:hw_gpu_{quantity}:rate5m[150m:1m])"
        node.expect(150, f"abs({summed} / {7200 * rate} - 1) < bool {error}", (1, {"k8s_namespace_name": "ml"}))
    node.verify(tmp_path)


def test_pods_are_billed_to_their_owner(tmp_path):
    node = Timeline(150, otlp=True)
    owners = {
        "web-1": {"k8s_deployment_name": "web"},
        "web-2": {"k8s_deployment_name": "web", "k8s_replicaset_name": "web-5d9"},
        "set-1": {"k8s_replicaset_name": "set"},
        "web-job": {"k8s_job_name": "web"},
        "db-0": {"k8s_statefulset_name": "db"},
        "agent-x": {"k8s_daemonset_name": "agent"},
        "bare": {},
    }
    for name, owner in owners.items():
        # The pod watch names the owner a moment after the kubelet names the pod.
        node.set("hw_gpu_allocation", during(10, 11, 1), **pod(name))
        node.set("hw_gpu_allocation", during(11 if owner else 10, 130, 1), **pod(name), **owner)
        for quantity, rate in RATES.items():

            def use(minute, rate=rate):
                return growing(rate, 10, 130)(minute) if 10 <= minute < 132 else None

            task = {"hw_gpu_task": "general"} if quantity == "busy_time_seconds" else {}
            node.set(f"hw_gpu_workload_{quantity}_total", use, **pod(name), **task)
            if task:
                node.set(f"hw_gpu_workload_{quantity}_total", use, **pod(name), hw_gpu_task="compute")
    due = {"Deployment/web": 2, "ReplicaSet/set": 1, "Job/web": 1, "StatefulSet/db": 1, "DaemonSet/agent": 1}
    namespace = {"k8s_namespace_name": "ml"}
    rows = [(namespace | {"owner": owner}, times, 0.01) for owner, times in due.items()]
    expect_bill(node, "By owner", *rows, (namespace, 1, 0.01))
    node.verify(tmp_path)
