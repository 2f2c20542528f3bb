"""Who really uses a GPU, from the fdinfo of real processes."""

import contextlib
import os
import signal
import subprocess
import time

import pytest

from tests.real.driver.support import (
    GIB,
    bdf,
    by,
    expect,
    growth,
    later,
    measuring,
    near,
    restarts,
    serve,
    status,
    value,
    workers,
)
from tests.real.driver.watch import Watch
from tests.rig import running
from tests.support import apiserver, kubelet

USE, BUSY = "hw_gpu_workload_utilization_ratio", "hw_gpu_workload_busy_time_seconds_total"
ENERGY, MEMORY = "hw_gpu_workload_energy_joules_total", "hw_gpu_workload_memory_usage_bytes"
HOST_MEMORY = "hw_gpu_workload_host_memory_usage_bytes"
TENANT = 1000
RESOURCES = {"b60": "gpu.intel.com/xe", "flex170": "gpu.intel.com/i915", "max1550": "gpu.intel.com/i915"}


def compute(profile, share):
    """That share of each tile's first compute engine, which has all of the EUs."""
    return {"ccs": share / (1 if profile == "b60" else 4)}


def computes(rig, share):
    """Have a B60's engines show just that. Else a holder with no client could have done the rest, and is not idle."""
    rig.set(0, {"busy.ccs0/s": share, "busy.bcs0/s": 0})


def container_id(pod):
    return pod.encode().hex().ljust(64, "0")


def cgroup(pod):
    return f"/kubepods.slice/kubepods-pod0123.slice/cri-containerd-{container_id(pod)}.scope"


def job(number):
    return f"/system.slice/slurmstepd.scope/job_{number}/step_0/user/task_0"


@contextlib.contextmanager
def cluster(rig, profile, folder, holders, others=(), names="links"):
    """The exporter on a node where the pods `holders` share card 0. `names` come from the links or the watch."""
    held = [
        kubelet.pod("ml", pod, kubelet.container("main", f"card0-{slot}", resource=RESOURCES[profile]))
        for slot, pod in enumerate(holders)
    ]
    named = [apiserver.pod("ml", pod, {"main": container_id(pod)}) for pod in (*holders, *others)]
    with kubelet.Kubelet(held) as node, apiserver.ApiServer(folder, named) as api:
        for pod in (*holders, *others) if names == "links" else ():
            kubelet.link_log(node.links, "ml", pod, "main", container_id(pod))
        flags = [f"--kubelet.socket={node.socket}", f"--kubelet.log-links={node.links}", "--all-processes"]
        with serve(rig, *flags, f"--kubernetes.watch-pods={names == 'watch'}", env=api.env) as exporter:
            yield exporter


def utilizations(series, label="k8s_pod_name"):
    return by(series, USE, 0, label, hw_gpu_task="general")


@pytest.mark.parametrize(
    ("profile", "knob", "names"),
    [("b60", "card", "links"), ("flex170", "package", "watch"), ("max1550", "package", "links")],
)
def test_three_containers_share_one_gpu(profile, knob, names, tmp_path):
    shares = {"big": 0.6, "small": 0.2, "idle": 0}
    with running(profile, 2) as rig, contextlib.ExitStack() as clients:
        rig.set(0, {f"energy.{knob}/s": 100})
        for size, (pod, share) in enumerate(shares.items(), 1):
            clients.enter_context(
                rig.client(0, busy={"ccs": share}, memory=size * GIB, cgroup=cgroup(pod), user=TENANT)
            )
        with cluster(rig, profile, tmp_path, list(shares), names=names) as exporter:
            expect(exporter, utilizations, {pod: near(share) for pod, share in shares.items()})
            first = later(exporter, 1)

            def rates(name, **labels):
                return lambda last: [growth(first, last, name, 0, k8s_pod_name=pod, **labels) for pod in shares]

            expect(exporter, rates(ENERGY), [near(60 + 20 / 3), near(20 + 20 / 3), near(20 / 3, 0.2)])
            expect(exporter, rates(BUSY, hw_gpu_task="compute"), [near(0.6), near(0.2), 0])
            expect(exporter, rates("hw_gpu_workload_allocation_time_seconds_total"), [near(1 / 3)] * 3)
            last = expect(exporter, lambda series: value(series, "hw_power_watts", 0), near(100))
    assert by(last, MEMORY, 0, "k8s_pod_name") == {"big": GIB, "small": 2 * GIB, "idle": 3 * GIB}
    gained = [
        last.sum(name, pci_bdf=bdf(0)) - first.sum(name, pci_bdf=bdf(0)) for name in (ENERGY, "hw_energy_joules_total")
    ]
    assert gained[0] == pytest.approx(gained[1])
    assert last.sum("hw_gpu_namespace_energy_joules_total") == pytest.approx(last.sum(ENERGY))
    assert last.sum(ENERGY) <= value(last, "hw_energy_joules_total", 0) + 1e-6

    def device_series(card):
        """The shared card's must be those of the free one."""
        per_workload = ("hw_gpu_workload_", "hw_gpu_namespace_", "hw_gpu_allocation", "hw_gpu_info")
        own = [s for s in last.samples if s.labels.get("hw_id") == bdf(card) and not s.name.startswith(per_workload)]
        return sorted((s.name, *(pair for pair in s.labels.items() if pair[1] != bdf(card))) for s in own)

    assert device_series(0) == device_series(1)
    assert [s.value for s in last.find("hw_gpu_utilization_ratio", hw_gpu_task="compute")][:1] == [near(0.5, 0.1)]
    assert not last.find(ENERGY, pci_bdf=bdf(1))


@pytest.mark.parametrize("profile", ["b60", "flex170"])
def test_a_client_counts_once_and_its_total_outlives_it(profile):
    mine = {"slurm_job_id": "7"}
    with running(profile) as rig, serve(rig, "--all-processes") as exporter:
        measuring(exporter)
        with Watch(exporter) as watch:
            busy = compute(profile, 0.3) | {"vcs": 0.4, "vecs": 0.2}
            with rig.client(0, busy=busy, memory=GIB, cgroup=job(7), descriptors=(2, 1)) as client:
                tasks = {"general": near(0.4), "compute": near(0.3), "media": near(0.3), "render": 0, "copy": 0}
                series = expect(exporter, lambda series: by(series, USE, 0, "hw_gpu_task", **mine), tasks)
                assert by(series, MEMORY, 0, "slurm_job_id") == {"7": GIB}
                with rig.client(0, busy=compute(profile, 0.1), memory=GIB // 2, cgroup=job(7)):
                    expect(exporter, lambda series: value(series, USE, 0, hw_gpu_task="compute", **mine), near(0.4))
                    assert value(exporter.scrape(), MEMORY, 0, **mine) == 1.5 * GIB
            ended = expect(exporter, lambda series: series.find(USE, **mine) + series.find(MEMORY, **mine), [])
            total = value(ended, BUSY, 0, hw_gpu_task="compute", **mine)
            assert total > 0
            with rig.client(0, busy=compute(profile, 0.25), cgroup=job(8), client_id=client.id):
                series = expect(exporter, lambda series: utilizations(series, "slurm_job_id"), {"8": near(0.25)})
    assert value(series, BUSY, 0, hw_gpu_task="compute", **mine) == total
    watch.assert_no_faster(BUSY, 0.4)


def test_a_process_that_lives_for_one_sample_is_busy_too():
    with running("b60") as rig, serve(rig, "--all-processes", "--interval=1s") as exporter:
        measuring(exporter)
        with rig.client(0, busy={"ccs": 1}, memory=GIB, cgroup=job(7)):
            expect(exporter, lambda series: value(series, MEMORY, 0, slurm_job_id="7"), GIB)
        exporter.until(lambda series: value(series, BUSY, 0, slurm_job_id="7", hw_gpu_task="compute") > 0)


@pytest.mark.parametrize("profile", ["b60", "flex170"])
def test_a_new_client_never_reads_busier_than_it_is(profile):
    with running(profile) as rig, serve(rig, "--all-processes") as exporter:
        measuring(exporter)
        with Watch(exporter) as watch, rig.client(0, busy=compute(profile, 0.3), cgroup=job(7)):
            later(exporter, 4)
    seen = [share for share in watch.values(USE, 0, hw_gpu_task="general") if share is not None]
    assert max(seen) == near(0.3, 0.2), seen


def test_energy_is_conserved_through_a_crash_and_a_hang(tmp_path):
    with (
        running("b60") as rig,
        rig.client(0, busy={"ccs": 0.3}, cgroup=cgroup("busy")),
        cluster(rig, "b60", tmp_path, ["busy", "idle"]) as exporter,
    ):
        computes(rig, 0.3)
        expect(exporter, utilizations, {"busy": near(0.3), "idle": 0})
        first = later(exporter, 1)
        with Watch(exporter) as watch:
            os.kill(*workers(rig), signal.SIGKILL)
            expect(exporter, restarts, 1)
            later(exporter, 2)
            rig.fault("read", "*/act_freq", delay_ms=600_000)
            expect(exporter, lambda series: value(series, "hw_gpu_up", 0), 0)
            time.sleep(2)
            rig.clear()
            last = later(exporter)
    shares, whole = (last.sum(name) - first.sum(name) for name in (ENERGY, "hw_energy_joules_total"))
    assert shares == pytest.approx(whole)
    watch.assert_no_faster(BUSY, 0.3)


@pytest.mark.parametrize("capabilities", [["SYS_PTRACE", "DAC_READ_SEARCH"], ["SYS_PTRACE"]])
def test_fdinfo_that_hangs_on_one_gpu_gives_no_wrong_number_on_another(capabilities):
    with running("b60", 2) as rig, serve(rig, "--all-processes", capabilities=capabilities) as exporter:
        measuring(exporter, 0, 1)
        rig.fault("read", "/proc/*", delay_ms=600_000, card=1)
        with rig.client(1, user=TENANT), rig.client(0, busy={"ccs": 0.3}, user=TENANT):
            later(exporter, 4)
            with Watch(exporter) as watch:
                later(exporter, 2)
                rig.clear()
                expect(exporter, lambda s: value(s, "hw_gpu_utilization_ratio", 0, hw_gpu_task="general"), near(0.3))
                later(exporter, 1)
    seen = {*watch.values("hw_gpu_utilization_ratio", 0, hw_gpu_task="general")} - {None}
    assert list(seen) == [near(0.3, 0.2)] * len(seen)
    assert set(watch.values("hw_gpu_up", 0)) == {1}


def test_users_without_an_allocation_are_not_dropped(tmp_path):
    with running("b60") as rig, cluster(rig, "b60", tmp_path, ["holder"], ["guest"]) as exporter:
        measuring(exporter)
        computes(rig, 0.3)
        with rig.client(0, busy={"ccs": 0.3}, cgroup=cgroup("guest")), rig.client(0, busy={"rcs": 0.1}):
            series = expect(exporter, utilizations, {"holder": 0, "guest": near(0.3), None: near(0.1)})
        assert by(series, "hw_gpu_allocation", 0, "k8s_pod_name") == {"holder": 1}
        assert value(series, USE, 0, hw_gpu_workload="other", hw_gpu_task="render") == near(0.1)


def test_a_sole_holder_gets_its_figures_without_the_watch(tmp_path):
    with running("b60") as rig, cluster(rig, "b60", tmp_path, ["alone"], names=None) as exporter:
        measuring(exporter)
        with rig.client(0, busy={"ccs": 0.7}, memory=GIB, cgroup=cgroup("alone")):
            series = expect(exporter, utilizations, {"alone": near(0.7)})
        assert value(series, "hw_power_watts", 0, k8s_pod_name="alone", k8s_container_name="main") == near(120, 0.1)


def test_a_kernel_without_busy_time_says_so_and_splits_energy_equally(tmp_path):
    with running("b60") as rig:
        rig.set(0, {"fdinfo.busy": 0})
        with rig.client(0, memory=GIB, cgroup=cgroup("a")), cluster(rig, "b60", tmp_path, ["a", "b"]) as exporter:
            first = expect(exporter, lambda series: value(series, MEMORY, 0, k8s_pod_name="a"), GIB)
            last = expect(
                exporter, lambda s: [growth(first, s, ENERGY, 0, k8s_pod_name=p) for p in "ab"], [near(60)] * 2
            )
    assert status(last, 0, "clients") == ("unsupported", None)
    assert not last.names() & {USE, BUSY}


@pytest.mark.parametrize(
    ("profile", "capabilities"),
    [("b60", ["SYS_PTRACE", "DAC_READ_SEARCH"]), ("flex170", ["SYS_PTRACE"])],
)
def test_utilization_without_sys_admin_comes_from_the_clients(profile, capabilities):
    def device(series):
        return by(series, "hw_gpu_utilization_ratio", 0, "hw_gpu_task")

    with running(profile) as rig, serve(rig, "--all-processes", capabilities=capabilities) as exporter:
        measuring(exporter)
        one = rig.client(0, busy={"ccs": 0.6, "bcs": 0.05}, cgroup=job(1), user=TENANT)
        with one, rig.client(0, busy={"ccs": 0.2}, user=TENANT + 1):
            tasks = {"general": near(0.8), "compute": near(0.8), "copy": near(0.05), "render": 0, "media": 0}
            series = expect(exporter, device, tasks)
            assert status(series, 0, "engines") == ("ok", "fdinfo")
        expect(exporter, device, dict.fromkeys(tasks, 0))


@pytest.mark.parametrize(("flag", "capabilities"), [("--no-all-processes", ["SYS_PTRACE"]), ("--all-processes", [])])
def test_a_sum_that_may_lack_clients_is_not_the_devices_utilization(flag, capabilities):
    with (
        running("b60") as rig,
        rig.client(0, busy={"ccs": 0.6}, user=TENANT),
        serve(rig, flag, capabilities=capabilities) as exporter,
    ):
        measuring(exporter)
        series = later(exporter, 1)
    assert status(series, 0, "engines") == ("forbidden", None)
    assert not series.find("hw_gpu_utilization_ratio")


def test_a_sidecar_needs_no_root_no_device_and_no_driver():
    identity = {"POD_NAME": "train-0", "POD_NAMESPACE": "ml"}
    flags = ["--sidecar", "--sidecar.container=main", "--ze-loader=libabsent.so"]
    with (
        running("b60", 3) as rig,
        rig.client(1, busy={"ccs": 0.6}, memory=GIB, cgroup="/../" + container_id("main"), user=TENANT),
        rig.client(2, busy={"ccs": 0.3}, memory=GIB, user=TENANT + 1),  # it may not look into this one
    ):
        rig.fault("open", "/dev/dri/*", "abort")
        with serve(rig, *flags, env=identity, user=TENANT, capabilities=[]) as exporter:
            series = expect(exporter, lambda series: value(series, USE, 1, hw_gpu_task="compute"), near(0.6))
            exporter.until(lambda series: value(series, BUSY, 1, hw_gpu_task="general") > 0.6)
    published = [sample for sample in series.samples if sample.name.startswith("hw_")]
    assert {sample.name for sample in published} == {USE, BUSY, MEMORY, HOST_MEMORY}
    whose = {tuple(s.labels[name] for name in ("pci_bdf", "k8s_pod_name", "k8s_container_name")) for s in published}
    assert whose == {(bdf(1), "train-0", "main")}
    assert value(series, MEMORY, 1) == GIB
    assert series.sum("sysman_exporter_worker_restarts_total") == 0


@pytest.mark.parametrize("profile", ["b60", "max1550", "flex170"])
def test_without_the_host_s_processes_a_sole_holder_gets_its_gpu_s_own_use(profile):
    holder = kubelet.pod("ml", "train", kubelet.container("main", "card0-0", resource=RESOURCES[profile]))
    with (
        running(profile) as rig,
        kubelet.Kubelet([holder]) as asked,
        serve(rig, f"--kubelet.socket={asked.socket}", "--no-all-processes") as exporter,
    ):
        exporter.until(lambda series: bool(series.find(USE)))
        first = later(exporter, 3)
        last = later(exporter, 8)
    general = {"hw_gpu_task": "general"}
    tiles = by(last, "hw_gpu_utilization_ratio", 0, "hw_gpu_subdevice", **general).values()
    assert value(last, USE, 0, k8s_pod_name="train", **general) == near(sum(tiles) / len(tiles))
    assert growth(first, last, BUSY, 0, **general) == near(sum(tiles) / len(tiles), 0.05)
    assert min(tiles) > 0.1
    assert value(last, MEMORY, 0) == last.sum("hw_gpu_memory_usage_bytes")


@pytest.mark.parametrize("profile", ["flex170", "max1550", "b60"])
def test_a_client_that_keeps_one_compute_engine_of_each_tile_full_is_never_idle(profile, tmp_path):
    with (
        running(profile) as rig,
        rig.client(0, busy=compute(profile, 1), cgroup=cgroup("full"), user=TENANT),
        cluster(rig, profile, tmp_path, ["full"]) as exporter,
    ):
        expect(exporter, utilizations, {"full": near(1)})
        first, last = later(exporter, 1), later(exporter, 4)
    assert growth(first, last, "hw_gpu_workload_idle_time_seconds_total", 0) == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("profile", ["b60", "max1550", "flex170"])
def test_a_burst_that_is_over_before_the_engine_counters_are_opened_is_counted(profile):
    holder = kubelet.pod("ml", "train", kubelet.container("main", "card0-0", resource=RESOURCES[profile]))
    with running(profile) as rig, kubelet.Kubelet([holder]) as asked:
        rig.set_idle(0)
        with serve(rig, f"--kubelet.socket={asked.socket}", "--no-all-processes", "--interval=3s") as exporter:
            exporter.until(lambda series: bool(series.find(BUSY)))
            later(exporter, 1)
            rates = [f"{name}/s" for name in rig.card(0).knobs if name.startswith("idle.")]
            wakes = "for step in 1 2 3; do sleep 0.5; cat /sys/class/drm/card0/device/current_link_speed; done"
            began = time.monotonic()
            rig.set(0, dict.fromkeys(rates, 0))
            subprocess.run([*rig.prefix(), "sh", "-c", wakes], check=True)  # the rig counts only these as time awake
            rig.set(0, dict.fromkeys(rates, 1))
            seconds = time.monotonic() - began
            expect(exporter, lambda series: value(series, BUSY, 0, hw_gpu_task="general"), near(seconds, 0.25))


def test_a_docker_container_s_work_is_not_the_idle_holder_s(tmp_path):
    docker = f"/system.slice/docker-{container_id('stray')}.scope"
    with (
        running("b60") as rig,
        rig.client(0, busy={"ccs": 0.6}, cgroup=docker),
        cluster(rig, "b60", tmp_path, ["idle"], names=None) as exporter,
    ):

        def uses(series):
            return by(series, USE, 0, "hw_gpu_workload", hw_gpu_task="general")

        computes(rig, 0.6)
        expect(exporter, uses, {f"container {container_id('stray')[:12]}": near(0.6, 0.05), None: 0})


def test_a_sole_holder_whose_processes_end_between_samples_gets_the_gpu_s_use(tmp_path):
    """The rig's compute engine is half busy, whatever its clients do."""
    with running("b60") as rig, cluster(rig, "b60", tmp_path, ["alone"]) as exporter:
        expect(exporter, lambda series: by(series, USE, 0, "k8s_pod_name", hw_gpu_task="compute"), {"alone": near(0.5)})


def test_before_linux_6_16_a_holder_with_no_client_is_idle_only_while_its_gpu_rests(tmp_path):
    with running("b60", 1, "--kernel=6.12.0") as rig, cluster(rig, "b60", tmp_path, ["alone"]) as exporter:
        expect(exporter, lambda series: status(series, 0, "engines"), ("ok", "fdinfo"))
        assert utilizations(later(exporter, 2)) == {}
        rig.set_idle(0)
        expect(exporter, utilizations, {"alone": 0})
