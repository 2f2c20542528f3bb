"""The store, the kernel's log and the bundle, with Intel's driver and real processes."""

import tarfile

import pytest

from tests.real.driver.support import NOBODY, bdf, by, command, expect, later, measuring, serve, verdict
from tests.rig import running
from tests.support.exporter import Series, eventually
from tests.support.kernel_log import XE_TIMEOUT, KernelLog

JOB = "/slurm/uid_1/job_{}/step_0"


def hangs(series):
    return by(series, "hw_gpu_workload_hangs_total", 0, "slurm_job_id")


def resets(series):
    return series.sum("hw_errors_total", pci_bdf=bdf(0), error_category="reset")


@pytest.mark.parametrize("has_died", [False, True])
def test_of_two_sharers_the_one_that_the_kernel_names_is_blamed_once(has_died, tmp_path):
    log = KernelLog(tmp_path)
    with (
        running("b60") as rig,
        rig.client(0, busy={"ccs": 0.6}, cgroup=JOB.format(1)),
        rig.client(0, busy={"ccs": 0.1}, cgroup=JOB.format(2)) as culprit,
        serve(rig, "--all-processes", log.flag) as exporter,
    ):
        expect(exporter, hangs, {"1": 0, "2": 0})
        if has_died:
            culprit.stop()
            later(exporter, 2)
        log.hang(bdf(0), culprit.pids[0])
        rig.crash_dump(0)
        log.write(f"xe {bdf(0)}: " + XE_TIMEOUT.format(queue=0, name="python3", pid=culprit.pids[0]))
        expect(exporter, hangs, {"1": 0, "2": 1})
        series = later(exporter, 4)
        (event,) = exporter.events()
    assert (hangs(series), resets(series), verdict(series, 0)) == ({"1": 0, "2": 1}, 1, ("ok",))
    assert (event["kind"], event["blamed"]["slurm_job"]) == ("hang", "2")


def test_a_pid_of_another_namespace_blames_nobody(tmp_path):
    log = KernelLog(tmp_path)
    with running("b60") as rig, rig.client(0, cgroup=JOB.format(1)) as client, serve(rig, log.flag) as exporter:
        measuring(exporter)
        log.hang(bdf(0), client.pids[0])
        eventually(lambda: [event["blamed"] for event in exporter.events()] == [None])


@pytest.mark.parametrize("profile", ["flex170", "max1550"])
def test_i915_s_hang_is_blamed_and_is_one_reset_with_or_without_ras(profile, tmp_path):
    log = KernelLog(tmp_path)
    with (
        running(profile) as rig,
        rig.client(0, busy={"ccs": 0.5}, cgroup=JOB.format(7)) as client,
        serve(rig, "--all-processes", log.flag) as exporter,
    ):
        expect(exporter, hangs, {"7": 0})
        pid = client.pids[0]
        log.write(f"i915 {bdf(0)}: GPU HANG: ecode 12:10:0, in a [{pid}]")
        log.write(f"i915 {bdf(0)}: a[{pid}] context reset due to GPU hang")
        if profile == "max1550":
            rig.set(0, {"ras.tile0.engine-reset": 1})
        expect(exporter, hangs, {"7": 1})
        assert resets(later(exporter)) == 1


def test_a_link_s_error_is_an_event_of_the_gpu_behind_its_port(tmp_path):
    log = KernelLog(tmp_path)
    with running("b60", 2) as rig, serve(rig, log.flag) as exporter:
        measuring(exporter)
        for port in ("0000:80:1b.4", rig.card(1).upstream.name):
            log.write(f"pcieport 0000:20:01.0: AER: Uncorrectable (Non-Fatal) error message received from {port}")
            log.write(f"pcieport {port}:   device [8086:e2ff] error status/mask=00004000/00400000")
        eventually(
            lambda: [(each["gpu"], len(each["lines"])) for each in exporter.events("hardware_error")] == [(bdf(1), 2)]
        )


def test_a_log_that_may_not_be_read_is_no_alarm(tmp_path):
    log = KernelLog(tmp_path)
    log.path.chmod(0o600)
    with running("b60") as rig, serve(rig, log.flag, user=NOBODY) as exporter:
        assert measuring(exporter).value("sysman_exporter_source_up", source="kmsg") is None
        assert exporter.document("/api/v1/gpus")["sources"]["kmsg"]["state"] == "forbidden"


def test_errors_and_a_gpu_that_went_while_no_exporter_ran(tmp_path):
    state = f"--state.directory={tmp_path}"
    with running("max1550", 4) as rig:
        rig.set(0, {"ras.tile0.fatal-fpu": 3})
        with serve(rig, state) as exporter:
            measuring(exporter, 0, 1, 2, 3)
        rig.set(1, {"ras.tile1.fatal-fpu": 1})
        rig.set(2, {"aer.fatal": 1})
        rig.unplug(3)
        with serve(rig, state) as exporter:
            expected = [("ok",), *[("degraded", "uncorrected_error")] * 2, ("failed", "gone")]
            measuring(exporter, 0, 1, 2)
            assert [verdict(later(exporter), card) for card in range(4)] == expected
            rig.plug(1, {"serial": 99, "ras.tile1.fatal-fpu": 0})
            expect(exporter, lambda series: verdict(series, 1), ("ok",))
            eventually(lambda: [event["gpu"] for event in exporter.events("replaced")] == [bdf(1)])


def gauges(series):
    """Those that a copy of one moment can give."""
    names = ("hw_temperature", "hw_frequency", "hw_fan", "hw_power_limit", "hw_gpu_throttled", "hw_gpu_pcie_lanes")
    found = [one for one in series.samples if one.name.startswith((*names, "hw_gpu_pcie_generation", "hw_status"))]
    return {(one.name, *sorted(one.labels.items())): one.value for one in found}


@pytest.mark.parametrize("profile", ["b60", "flex170", "max1550"])
def test_a_bundle_replayed_gives_the_same_readings(profile, tmp_path):
    with running(profile) as rig:
        knobs = [name for name in rig.card(0).knobs if name.startswith("temp.") or name.endswith(".actual")]
        rig.set(0, {name: 47 + number if name.startswith("temp.") else 950 for number, name in enumerate(knobs)})
        rig.fault("open", "*/devcd*/data", "abort")
        if profile == "b60":
            rig.crash_dump(0)
        assert command(rig, "bundle", f"--output={tmp_path / 'bundle'}").returncode == 0
    with tarfile.open(tmp_path / "bundle") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "sysman-exporter-bundle"
    bundled = Series((folder / "metrics.prom").read_text())
    assert {sample.value for sample in bundled.find("hw_frequency_hertz")} == {950e6}
    with running(profile, 1, f"--dump={folder / 'cards' / bdf(0)}") as rig:
        assert gauges(Series(command(rig, "once").stdout)) == gauges(bundled)


def test_a_bundle_finishes_on_a_card_whose_files_and_ioctls_hang(tmp_path):
    with running("b60", 2) as rig:
        for operation, pattern in (("read", "*/freq0/*"), ("ioctl", "*")):
            rig.fault(operation, pattern, delay_ms=600_000, card=0)
        done = command(rig, "bundle", "--timeout=15s", f"--output={tmp_path / 'bundle'}")
    assert (done.returncode, f"The copy of {bdf(0)} ends at" in done.stderr) == (0, True)
    with tarfile.open(tmp_path / "bundle") as archive:
        assert [name for name in archive.getnames() if bdf(1) in name and name.endswith("/telem")]
