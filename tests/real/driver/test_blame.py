"""Who is blamed for a hang, among real processes."""

import subprocess
import sys

import pytest

from tests.real.driver.support import bdf, by, expect, later, serve
from tests.rig import running
from tests.support.exporter import eventually
from tests.support.kernel_log import XE_RESET, KernelLog

JOB = "/slurm/uid_1/job_{}/step_0"
# A process of the job 9, which says its PID and that of a second thread, and opens the files that it is given.
THREADED = f"""
import os, sys, threading
os.setsid()
with open(f"/dev/rig/cgroups/{{os.getpid()}}", "w") as file:
    print("0::{JOB.format(9)}", file=file)
for path in sys.argv[1:]:
    os.lseek(os.open(path, os.O_RDWR), 999, os.SEEK_SET)
thread = threading.Thread(target=sys.stdin.read)
thread.start()
print(os.getpid(), thread.native_id, flush=True)
"""


def hangs(series):
    return by(series, "hw_gpu_workload_hangs_total", 0, "slurm_job_id")


def blames(exporter):
    events = [event for event in exporter.events() if event["kind"] in ("hang", "culprit")]
    return [tuple(event[key] and event[key]["slurm_job"] for key in ("blamed", "only_client")) for event in events]


def threaded(rig, *paths):
    enter = ["nsenter", f"--target={rig.pid}", "--mount", "--pid"]
    command = [*enter, sys.executable, "-IS", "-c", THREADED, *paths]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_the_crash_dump_names_the_process_of_its_own_hang_and_stays_in_place(tmp_path):
    log = KernelLog(tmp_path)
    with (
        running("b60", 1, "--kernel=6.17.13") as rig,
        rig.client(0, busy={"ccs": 0.6}, cgroup=JOB.format(1)),
        rig.client(0, busy={"ccs": 0.1}, cgroup=JOB.format(2)) as culprit,
        serve(rig, "--all-processes", log.flag) as exporter,
    ):
        expect(exporter, hangs, {"1": 0, "2": 0})
        reset = f"xe {bdf(0)}: {XE_RESET.format(queue=4)}"
        log.write(reset)
        rig.crash_dump(0, f"Reason: LR job cleanup, guc_id=4\nUptime: 1.5\nProcess: python3 [{culprit.pids[0]}]")
        expect(exporter, hangs, {"1": 0, "2": 1})
        log.write(reset)  # xe uses a queue's number again, and makes no second dump within the hour
        eventually(lambda: blames(exporter)[-2:] == [("2", None), (None, None)])
        assert hangs(later(exporter)) == {"1": 0, "2": 1}
        assert "LR job cleanup" in (rig.card(0).pci / "devcoredump/data").read_text()


def test_a_killed_job_is_no_hang_and_the_only_client_is_named_for_one(tmp_path):
    log = KernelLog(tmp_path)
    with (
        running("b60", 1, "--kernel=6.12.48") as rig,
        rig.client(0, busy={"ccs": 0.6}, cgroup=JOB.format(1)) as client,
        serve(rig, "--all-processes", log.flag) as exporter,
    ):
        expect(exporter, hangs, {"1": 0})
        later(exporter)
        line = f"Timedout job: seqno=7, lrc_seqno=7, guc_id=2, flags=0x0 in ffmpeg [{client.pids[0]}]"
        log.write(f"xe {bdf(0)}: [drm] GT0: {line}")
        log.write(f"xe {bdf(0)}: [drm] GT0: Engine reset: engine_class=ccs, logical_mask: 0x1, guc_id=3")
        eventually(lambda: blames(exporter) == [(None, "1")])
        series = later(exporter)
    assert (hangs(series), series.value("hw_gpu_kernel_events_total", hw_gpu_event="hang")) == ({"1": 0}, 1)


@pytest.mark.parametrize("profile", ["b60", "flex170"])
def test_a_process_that_never_had_the_gpu_is_not_blamed(profile, tmp_path):
    log = KernelLog(tmp_path)
    with (
        running(profile, 2) as rig,
        rig.client(1, busy={"ccs": 0.5}, cgroup=JOB.format(1)) as elsewhere,
        threaded(rig) as stranger,
        serve(rig, "--all-processes", log.flag) as exporter,
    ):
        later(exporter)
        for pid in (int(stranger.stdout.readline().split()[0]), elsewhere.pids[0]):
            if profile == "b60":
                log.hang(bdf(0), pid)
            else:
                log.write(f"i915 {bdf(0)}: [drm] GPU HANG: ecode 12:10:0, in a [{pid}]")
        eventually(lambda: blames(exporter) == [(None, None)] * 2)


@pytest.mark.parametrize("has_died", [False, True])
def test_i915_names_a_thread_and_three_expired_fences_are_one_hang(has_died, tmp_path):
    log = KernelLog(tmp_path)
    with (
        running("flex170") as rig,
        threaded(rig, "/dev/dri/renderD128") as process,
        serve(rig, "--all-processes", log.flag) as exporter,
    ):
        thread = int(process.stdout.readline().split()[1])
        expect(exporter, hangs, {"9": 0})
        if has_died:
            process.communicate()
        log.write(*(f"Fence expiration time out i915-{bdf(0)}:worker[{thread}]:5e{n}!" for n in range(3)))
        expect(exporter, hangs, {"9": 1})
        assert blames(exporter) == [("9", None)]


def test_a_process_that_no_sample_has_seen_yet_is_blamed(tmp_path):
    log = KernelLog(tmp_path)
    with running("b60") as rig, serve(rig, "--all-processes", log.flag, "--families.disable=clients") as exporter:
        later(exporter)
        with rig.client(0, cgroup=JOB.format(3)) as client:
            log.hang(bdf(0), client.pids[0])
            eventually(lambda: blames(exporter) == [("3", None)])
