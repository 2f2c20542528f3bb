"""A namespace's bill after 1,000 short pods."""

import pytest

from dashboards.queries import queries
from tests.real.monitoring.short_pods import LAST, LIFE, PODS, SPEED, WATTS
from tests.support.exporter import eventually

LINGER = 120  # seconds for which an ended workload's counters stay


def test_short_pods_are_billed_within_two_percent_and_leave_no_series(short_pods):
    exporter, prometheus = short_pods

    def all_gone():
        assert prometheus.query('hw_gpu_allocation{k8s_pod_name="after"}')
        assert prometheus.value('count({k8s_pod_name=~"job-.+"})') is None

    eventually(all_gone, timeout=LAST + LINGER + 60, pause=2)
    assert 'k8s_pod_name="job-' not in exporter.scrape().text
    burst = '{k8s_namespace_name="burst"}[1h]'
    seen = prometheus.value(f"count(last_over_time(hw_gpu_workload_energy_joules_total{burst}))")
    assert seen > 0.9 * PODS  # on a busy machine, a pod can fall between two samples

    def dashboard(title):
        (query,) = (query for query in queries("workloads") if query.panel == title)
        return prometheus.value(query.expand(3600, namespace="burst").replace(":1m]", f":{60 // SPEED}s]")) / SPEED

    joules = PODS * LIFE * WATTS
    shares = {
        "counter": prometheus.value(f"sum(increase(hw_gpu_namespace_energy_joules_total{burst}))") / joules,
        "dashboard's energy": dashboard("Energy") * 3.6e6 / joules,
        "dashboard's hours held": dashboard("GPU-hours held") * 3600 / (PODS * LIFE),
    }
    print(f"{seen:.0f} pods seen; billed over used: {shares}")
    assert shares == pytest.approx(dict.fromkeys(shares, 1), rel=0.02)
