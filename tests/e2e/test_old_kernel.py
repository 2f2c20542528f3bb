"""A simulated node whose kernel may have no perf event open: what is read there, and what is billed."""

import json

import pytest

from tests.support.exporter import Exporter

GPU = "0000:03:00.0"
# Either call would open perf events, so here it ends the worker.
OPENERS = ("zesDeviceEnumEngineGroups", "zesVFManagementGetVFEngineUtilizationExp2")


@pytest.fixture
def serve(tmp_path):
    def serve(node, *flags, events=(), held=0, **more):
        pods = [{"namespace": "ml", "name": "train", "gpus": [held], "load": 0.6}]
        events = [*events, *({"gpu": 0, "fault": "crash", "call": call} for call in OPENERS)]
        path = tmp_path / "node.yaml"
        path.write_text(json.dumps({"node": node, "kernel": "6.8", "pods": pods, "events": events} | more))
        return Exporter(f"--simulate={path}", "--interval=250ms", "--billing.gpu-hour=3600", *flags)

    return serve


def settled(exporter, gpu=GPU):
    def check(series):
        assert series.sum("hw_gpu_namespace_allocation_time_seconds_total") > 1.5
        assert gpu is None or series.find("hw_gpu_utilization_ratio", pci_bdf=gpu, hw_gpu_task="general")

    series = exporter.until(check)
    assert series.sum("sysman_exporter_worker_restarts_total") == 0
    return series


def source(series, gpu=GPU):
    return series.find("sysman_exporter_family_status", family="engines", pci_bdf=gpu)[0].labels.get("source")


def test_an_upper_bound_is_shown_and_never_billed(serve):
    with serve("b60", "--no-all-processes") as exporter:
        series = settled(exporter)
        [job] = exporter.document("/api/v1/jobs")["jobs"]
    assert (source(series), series.value("hw_gpu_utilization_ratio")) == ("c6", pytest.approx(0.6, abs=0.05))
    assert [name for name in series.names() if "busy" in name or "idle" in name or "workload_utiliz" in name] == []
    assert (job["busy_seconds"], job["utilization_ratio"], job["cost"] > 1) == (None, None, True)


@pytest.mark.parametrize(
    ("node", "flag", "expected"), [("max1550", "--no-all-processes", "sysfs"), ("flex170", "--all-processes", "fdinfo")]
)
def test_an_exact_source_is_billed(node, flag, expected, serve):
    with serve(node, flag) as exporter:
        series = settled(exporter)
    busy, idle = (series.value(f"hw_gpu_namespace_{kind}_time_seconds_total") for kind in ("busy", "idle"))
    assert (source(series), busy / (busy + idle)) == (expected, pytest.approx(0.6, abs=0.05))


def test_the_clients_are_not_taken_for_the_whole_of_a_gpu_that_has_virtual_functions(serve):
    with serve("b60", vfs=1, held=1) as exporter:
        series = settled(exporter)
    whole = series.value("hw_gpu_utilization_ratio", pci_bdf=GPU, hw_gpu_task="general")
    assert (source(series), whole) == ("c6", pytest.approx(0.6, abs=0.05))


def test_a_max_keeps_the_memory_errors_that_only_its_firmware_counts(serve):
    error = {"gpu": 0, "tile": 1, "at": 3, "error": {"type": "uncorrected", "category": "memory"}}
    with serve("max1550", events=[error]) as exporter:
        series = exporter.until(lambda series: series.value("hw_status", hw_state="degraded") == 1)
    labels = {"error_type": "uncorrected", "error_category": "memory", "hw_gpu_subdevice": "1"}
    assert series.value("hw_gpu_errors_lifetime", **labels) == 1
