"""Disks that are really full or read-only. Each is a small file system of the test's own."""

import contextlib
import subprocess

import pytest

from tests.support.exporter import Exporter, eventually, run
from tests.support.kernel_log import XE_FATAL, KernelLog

GPU = "0000:03:00.0"


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", folder], check=True)


def serve(disk, log):
    return Exporter("--simulate=b60", "--interval=200ms", f"--state.directory={disk}", log.flag)


def expect(exporter, *, stores, faults):
    def check(series):
        assert series.value("sysman_exporter_source_up", source="state") == stores
        assert [sample.labels["hw_gpu_fault_reason"] for sample in series.find("hw_gpu_fault")] == faults
        assert series.sum("hw_power_watts") > 0

    exporter.until(check, timeout=40)


def test_a_full_disk_costs_no_reading_and_its_events_are_stored_when_there_is_room(disk, tmp_path):
    log = KernelLog(tmp_path)
    with serve(disk, log) as exporter:
        expect(exporter, stores=1, faults=[])
        with contextlib.suppress(OSError):
            (disk / "filling").write_bytes(bytes(2 << 20))
        log.write(f"xe {GPU}: {XE_FATAL}")
        expect(exporter, stores=0, faults=["uncorrected_error"])
        eventually(lambda: [event["kind"] for event in exporter.events()] == ["hardware_error", "verdict"])
        eventually(lambda: "database or disk is full" in run("doctor", f"--url={exporter.url}").stdout)
        (disk / "filling").unlink()
        expect(exporter, stores=1, faults=["uncorrected_error"])
        exporter.process.kill()
    assert run("history", f"--state.directory={disk}").stdout.count("\n") == 2


def test_a_read_only_disk_still_gives_what_it_remembers(disk, tmp_path):
    log = KernelLog(tmp_path)
    with serve(disk, log) as exporter:
        expect(exporter, stores=1, faults=[])
        log.write(f"xe {GPU}: {XE_FATAL}")
        expect(exporter, stores=1, faults=["uncorrected_error"])
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    with serve(disk, log) as exporter:
        expect(exporter, stores=0, faults=["uncorrected_error"])
    refused = run("ack", GPU, f"--state.directory={disk}")
    assert (refused.returncode, "readonly" in refused.stderr) == (1, True)
