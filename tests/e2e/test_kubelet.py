"""Holders from a kubelet's pod-resources socket, and a kubelet that fails."""

import time

import pytest

from tests.support.exporter import Exporter, eventually
from tests.support.kubelet import RECORDED, Kubelet, container, pod, recorded_pods

CARD0, CARD1, SHARED_CLAIM, OWN_CLAIM = (f"0000:{bus:02}:00.0" for bus in (3, 4, 5, 6))
TRAINER = [pod("ml", "train-0", container("main", "card0-0"))]


def serving(kubelet, *flags, node="b60", env=None):
    return Exporter(f"--simulate={node}", "--interval=100ms", f"--kubelet.socket={kubelet.socket}", *flags, env=env)


def pods(series, name="hw_gpu_allocation", **labels):
    return sorted(sample.labels.get("k8s_pod_name", "") for sample in series.find(name, **labels))


def on_temperature(series, address):
    return pods(series, "hw_temperature_celsius", pci_bdf=address, hw_sensor_location="gpu")


def up(series):
    return series.value("sysman_exporter_source_up", source="kubelet")


def samples_go_on(exporter, count=3):
    for _ in range(count):
        now = time.time()
        exporter.until(lambda series, now=now: series.sum("sysman_exporter_sample_timestamp_seconds") > now)


def test_a_real_kubelets_answer_labels_sole_holders_and_lists_sharers():
    with Kubelet(RECORDED) as kubelet, serving(kubelet, node="b60x4") as exporter:
        series = exporter.until(lambda series: up(series) == 1 and on_temperature(series, CARD1) == ["three-shares"])
        sole = {"k8s_namespace_name": "default", "k8s_pod_name": "three-shares", "k8s_container_name": "main"}
        assert series.find("hw_gpu_memory_usage_bytes", pci_bdf=CARD1, **sole)
        assert pods(series, "hw_energy_joules_total") == [""] * 4
        assert pods(series, pci_bdf=CARD0) == ["plain", "sidecar", "three-shares"]
        assert on_temperature(series, CARD0) == [""]
        assert pods(series, pci_bdf=SHARED_CLAIM, k8s_resourceclaim_name="shared") == ["dra-shared-a", "dra-shared-b"]
        assert on_temperature(series, OWN_CLAIM) == ["dra-own"]
        assert "toy-n295x" not in series.text  # it holds the monitoring resource

        kubelet.pods = [one for one in recorded_pods() if one["name"] not in ("three-shares", "sidecar")]
        series = exporter.until(lambda series: pods(series, pci_bdf=CARD0) == ["plain"])
        assert (on_temperature(series, CARD0), on_temperature(series, CARD1)) == (["plain"], [""])
        left = {sample.name for sample in series.samples if sample.labels.get("k8s_pod_name") == "three-shares"}
        assert all(name.startswith("hw_gpu_workload_") and name.endswith("_total") for name in left)


def test_our_own_pod_and_ignored_pods_are_no_tenants_and_odd_names_stay_text(tmp_path):
    others = [("monitoring", "us"), ("kube-system", "probe-1"), ("ml", b'a"\\\n\xff<b>')]
    own = {"POD_NAMESPACE": "monitoring", "POD_NAME": "us"}
    with (
        Kubelet([pod(*name, container("main", "card0-0")) for name in others]) as kubelet,
        serving(kubelet, "--kubernetes.ignore-pods=kube-system/probe-*", "--no-holder-labels", env=own) as exporter,
    ):
        series = exporter.until(lambda series: bool(pods(series) and on_temperature(series, CARD0)))
        assert (pods(series), on_temperature(series, CARD0)) == (['a"\\\n\ufffd<b>'], [""])
        assert "\ufffd&lt;b&gt;" in exporter.get("/")[2].decode()


def test_a_kubelet_that_is_absent_comes_and_restarts():
    kubelet = Kubelet(TRAINER)
    with serving(kubelet) as exporter:
        exporter.until(lambda series: up(series) == 0 and series.value("hw_gpu_up") == 1)
        samples_go_on(exporter)
        assert exporter.log.count("kubelet.sock: No such file") == 1
        with kubelet:
            exporter.until(lambda series: up(series) == 1 and pods(series) == ["train-0"])
            kubelet.stop()
            kubelet.pods = [pod("ml", "train-1", container("main", "card0-0"))]
            kubelet.start()
            exporter.until(lambda series: pods(series) == ["train-1"])
        assert "the kubelet answers again" in exporter.log


def test_holders_outlast_a_rate_limit_for_24_intervals_and_it_is_logged_once():
    with Kubelet(TRAINER) as kubelet, serving(kubelet) as exporter:
        exporter.until(lambda series: pods(series) == ["train-0"])
        kubelet.rate_limited, since = True, time.monotonic()
        exporter.until(lambda series: up(series) == 0)
        exporter.until(lambda series: pods(series) == [] and on_temperature(series, CARD0) == [""])
        assert time.monotonic() - since > 2.3
        assert exporter.log.count("limits the rate") == 1
        kubelet.rate_limited = False
        exporter.until(lambda series: pods(series) == ["train-0"])


def test_a_kubelet_that_hangs_is_asked_once_at_a_time_and_holds_up_nothing():
    with Kubelet(TRAINER) as kubelet, serving(kubelet) as exporter:
        exporter.until(lambda series: pods(series) == ["train-0"])
        kubelet.hanging, calls, since = True, kubelet.calls, time.monotonic()
        samples_go_on(exporter, 5)
        exporter.until(lambda series: up(series) == 0)
        assert kubelet.calls - calls <= 2 + (time.monotonic() - since) // 5
        assert "no answer in 5 s" in exporter.log
        assert exporter.stop() == 0


@pytest.mark.parametrize(("size", "junk", "cause"), [(33 << 20, None, "32 MiB"), (0, b"\xff", "not a list of pods")])
def test_an_answer_of_16_mib_is_read_and_a_bad_one_is_explained(size, junk, cause):
    with Kubelet(TRAINER) as kubelet:
        kubelet.size = 16 << 20
        with serving(kubelet, "--interval=300ms") as exporter:
            exporter.until(lambda series: pods(series) == ["train-0"])
            kubelet.size, kubelet.pods = size, junk or TRAINER
            eventually(lambda: cause in exporter.log)
            samples_go_on(exporter, 1)
