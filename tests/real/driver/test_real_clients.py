"""Workloads on the kernels that people run: without fdinfo, without busy time, or with busy time in lumps."""

import contextlib

import pytest

from tests.real.driver.support import GIB, NOBODY, by, expect, growth, later, measuring, near, serve, status, value
from tests.real.driver.test_workloads import BUSY, HOST_MEMORY, MEMORY, TENANT, USE, compute, job
from tests.real.driver.watch import Watch
from tests.rig import running

DEVICE_USE = "hw_gpu_utilization_ratio"
FDINFO_TIER = ["SYS_PTRACE", "DAC_READ_SEARCH"]
GENERAL = {"hw_gpu_task": "general"}


@contextlib.contextmanager
def max_without_engine_files():
    """Then its own use is the sum of its clients'."""
    with running("max1550") as rig:
        for file in rig.card(0).path("{card}/engine").glob("*/runtime_ms"):
            file.unlink()
        yield rig


def test_the_out_of_tree_i915_shows_its_clients_in_sysfs():
    with max_without_engine_files() as rig, serve(rig, "--all-processes", capabilities=FDINFO_TIER) as exporter:
        with rig.client(0, busy={"ccs": 0.6}, memory=2 * GIB, cgroup=job(7), user=TENANT):
            tasks = {"general": near(0.6), "compute": near(0.6), "copy": 0}
            expect(exporter, lambda series: by(series, USE, 0, "hw_gpu_task", slurm_job_id="7"), tasks)
            series = expect(exporter, lambda series: by(series, DEVICE_USE, 0, "hw_gpu_task"), tasks)
        expect(exporter, lambda series: value(series, DEVICE_USE, 0, **GENERAL), 0)
    assert (status(series, 0, "clients"), value(series, MEMORY, 0, slurm_job_id="7")) == (("ok", "sysfs"), 2 * GIB)


def test_without_the_host_s_processes_those_clients_give_a_sum_and_no_names():
    with (
        max_without_engine_files() as rig,
        rig.client(0, busy={"ccs": 0.6}, cgroup=job(7)),
        serve(rig, user=NOBODY) as exporter,
    ):
        series = expect(exporter, lambda series: value(series, DEVICE_USE, 0, **GENERAL), near(0.6))
    assert (series.find(USE), status(series, 0, "clients")) == ([], ("forbidden", None))


@pytest.mark.parametrize("knob", ["fdinfo.keys", "fdinfo.busy"])
def test_a_kernel_without_busy_time_never_reads_zero(knob):
    with running("flex170") as rig:
        rig.set(0, {knob: 0})
        client = rig.client(0, busy={"ccs": 0.6}, cgroup=job(7))
        with client, serve(rig, "--all-processes", capabilities=FDINFO_TIER) as exporter, Watch(exporter) as watch:
            expect(exporter, lambda series: status(series, 0, "clients"), ("unsupported", None))
            later(exporter)
    assert not [sample for _, series in watch.scrapes for sample in series.find(USE) + series.find(DEVICE_USE)]


@pytest.mark.parametrize(("profile", "capabilities"), [("b60", None), ("b60", FDINFO_TIER), ("max1550", None)], ids=str)
def test_busy_time_that_comes_in_lumps_is_all_counted_and_never_reads_zero(profile, capabilities):
    lump_seconds = 2
    with running(profile) as rig:
        rig.set(0, {"fdinfo.lump_ms": 1000 * lump_seconds, "idle.gpu/s" if profile == "b60" else "idle.tile0/s": 0})
        client = rig.client(0, busy=compute(profile, 1), memory=GIB, cgroup=job(7))
        with client, serve(rig, "--all-processes", capabilities=capabilities) as exporter:
            measuring(exporter)
            with Watch(exporter) as watch:
                exporter.until(lambda series: (value(series, BUSY, 0, **GENERAL) or 0) > 0)
                first = later(exporter, 1)
                last = exporter.until(lambda s: value(s, BUSY, 0, **GENERAL) > value(first, BUSY, 0, **GENERAL) + 3)
            assert b"only when its work is interrupted" in exporter.get("/")[2]
    lumps = (value(last, BUSY, 0, **GENERAL) - value(first, BUSY, 0, **GENERAL)) / lump_seconds
    assert lumps == near(round(lumps), 0.05)
    assert growth(first, last, "hw_gpu_workload_energy_joules_total", 0) > 100
    seen = [one for _, series in watch.scrapes for name in (USE, DEVICE_USE) for one in series.find(name, **GENERAL)]
    assert 0 not in [sample.value for sample in seen]


def test_an_idle_class_of_engine_does_not_dilute_general():
    def general(series):
        return [series.value(name, **GENERAL) for name in (USE, DEVICE_USE)]

    with running("igpu") as rig, rig.client(0, busy={"vcs": 0.96}, cgroup=job(7)):
        with serve(rig, "--all-processes", capabilities=FDINFO_TIER) as exporter:
            series = expect(exporter, general, [near(0.96)] * 2)
        assert series.value(USE, hw_gpu_task="media") == near(0.48, 0.1)


@pytest.mark.parametrize(
    ("profile", "host", "device"), [("b60", 6 * GIB, GIB), ("flex170", 6 << 20, GIB), ("igpu", 6 << 20, None)]
)
def test_host_memory(profile, host, device):
    with running(profile) as rig, serve(rig, "--all-processes") as exporter:
        exporter.until(lambda series: series.sum("hw_gpu_up") == 1)  # else the client may be taken for an old process
        with rig.client(0, memory=GIB, host_memory=host, cgroup=job(7)):
            series = expect(exporter, lambda series: series.value(HOST_MEMORY, slurm_job_id="7"), host)
        assert series.value(MEMORY) == device
