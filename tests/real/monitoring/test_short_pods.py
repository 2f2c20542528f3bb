"""A namespace's bill after 1,000 short pods."""

import pytest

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
    own = f"hw_gpu_workload_energy_joules_total{burst}"
    seen = prometheus.value(f"count(last_over_time({own}))")
    assert seen > 0.9 * PODS  # on a busy machine, a pod can fall between two samples

    def rates(quantity):
        summed = f"sum_over_time(namespace:hw_gpu_{quantity}:rate5m{burst.replace(']', f':{60 // SPEED}s]')})"
        return prometheus.value(summed) * 60 / SPEED

    def ledger(quantity):
        return prometheus.value(f'sum(hw_gpu_bill_{quantity}{{k8s_namespace_name="burst"}})')

    joules = PODS * LIFE * WATTS
    shares = {"counter": prometheus.value(f"sum(increase(hw_gpu_namespace_energy_joules_total{burst}))") / joules}
    for source in (rates, ledger):
        shares[f"energy in the {source.__name__}"] = source("energy_joules") / joules
        shares[f"time in the {source.__name__}"] = source("allocation_time_seconds") / (PODS * LIFE)
    shares["pods' own"] = prometheus.value(f"sum(max_over_time({own}) - min_over_time({own}))") / joules
    print(f"{seen:.0f} pods seen; billed over used: {shares}")
    assert shares == pytest.approx(dict.fromkeys(shares, 1), rel=0.02)
