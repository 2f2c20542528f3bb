"""
The families eu and stalls on Intel's real driver.

Debian has neither Metrics Discovery nor Metrics Library, so eu can only say so. Stall sampling is the driver's own
work, and runs here on the kernel stream of stall_kernel.c.
"""

import fcntl
import json

import pytest

from tests.real.binding.support import BURSTS, SETTINGS, build, by, expect, samples_pass, states
from tests.rig import RIG_DIR, running
from tests.rig.mounts import PRELOAD
from tests.support.exporter import Exporter, eventually, run

CARD = "0000:13:00.0"
# A record has 29 bits of address and then 8 for each count, in the order in which Intel's driver decodes them.
_SHARED = ("other", "control", "pipe", "send", "dist", "sbid", "sync", "instruction_fetch")
ORDER = {"max1550": ("active", *_SHARED), "b60": ("ps_dependency", *_SHARED, "active")}


def record(profile, address, **counts):
    bits = sum(counts.get(name, 0) << 29 + 8 * place for place, name in enumerate(ORDER[profile]))
    return (address >> 3 | bits).to_bytes(64, "little")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    include = RIG_DIR / "root/usr/include"
    library = tmp_path_factory.mktemp("kernel") / "libstalls.so"
    return build("stall_kernel.c", library, include, include / "x86_64-linux-gnu")


@pytest.fixture
def with_stalls(kernel, tmp_path):
    return ["env", f"LD_PRELOAD={kernel} {PRELOAD}", f"STALL_STATE={tmp_path}"]


def reasons(series, tile):
    shares = by(series, "hw_gpu_eu_stalls_ratio", CARD, "hw_gpu_eu_stall_reason", hw_gpu_subdevice=tile)
    return {reason: share for reason, share in shares.items() if share}


def both(series):
    return states(series, "eu") + states(series, "stalls")


@pytest.mark.parametrize(
    ("profile", "capabilities", "stalls"),
    [("b60", None, "unsupported"), ("b60", [], "forbidden"), ("flex170", None, "unsupported")],
)
def test_a_core_api_that_fails_to_start_harms_no_other_family(profile, capabilities, stalls):
    with running(profile) as rig:
        prefix = rig.prefix(capabilities=capabilities)
        with Exporter("--interval=500ms", *SETTINGS, BURSTS, prefix=prefix) as exporter:
            expect(exporter, both, ["unsupported", stalls])
            rig.set(0, {"temp.gpu": 77})
            series = expect(
                exporter, lambda series: series.value("hw_temperature_celsius", hw_sensor_location="gpu"), 77
            )
    assert series.value("hw_status", hw_state="ok") == 1
    assert series.sum("sysman_exporter_worker_restarts_total") == 0
    assert not series.find("sysman_exporter_family_status", state="failing")


@pytest.mark.parametrize("hierarchy", ["FLAT", "COMPOSITE"])
def test_each_tile_of_a_max_gives_its_own_stalls(hierarchy, with_stalls, tmp_path):
    first = record("max1550", 0x1000, active=200, sbid=30, send=10)
    (tmp_path / "records.0").write_bytes(first * 20_000 + record("max1550", 0x2000, sync=200) * 1_000)  # over 1 MiB
    (tmp_path / "records.4").write_bytes(record("max1550", 0x1000, control=1, instruction_fetch=3))
    with running("max1550") as rig:
        prefix = [*rig.prefix(), *with_stalls, f"ZE_FLAT_DEVICE_HIERARCHY={hierarchy}"]
        with Exporter("--interval=500ms", *SETTINGS, BURSTS, prefix=prefix) as exporter:
            series = expect(exporter, both, ["unsupported", "ok"], timeout=40)
            assert reasons(series, "0") == pytest.approx({"sbid": 0.6, "send": 0.2, "sync": 0.2})
            assert reasons(series, "1") == {"control": 0.25, "instruction_fetch": 0.75}
            with open(tmp_path / "records.4") as profiler:
                fcntl.flock(profiler, fcntl.LOCK_EX)  # it gets in between two bursts
                # The other tile goes on, which it would not if the driver were left to repeat its ioctl.
                expect(exporter, both, ["unsupported", "busy"])
                assert [bool(reasons(samples_pass(exporter, 3)[-1], tile)) for tile in "01"] == [True, False]
            series = expect(exporter, both, ["unsupported", "ok"])
    assert series.value("hw_status", hw_state="ok") == 1


def test_the_core_api_starts_only_once_a_profiler_has_let_go(with_stalls, tmp_path):
    (tmp_path / "records.0").write_bytes(record("b60", 0x1000, active=5, ps_dependency=1, other=3))
    with running("b60") as rig, open(tmp_path / "records.0") as profiler:
        fcntl.flock(profiler, fcntl.LOCK_EX)
        prefix = [*rig.prefix(), *with_stalls]
        result = run("stalls", *SETTINGS, prefix=prefix, timeout=20)
        assert (result.returncode, result.stdout) == (1, "")
        assert "busy: another process, such as a profiler" in result.stderr
        with Exporter("--interval=500ms", "--log.level=debug", *SETTINGS, BURSTS, prefix=prefix) as exporter:
            eventually(lambda: f"stalls on {CARD} is busy: another process" in exporter.log)
            fcntl.flock(profiler, fcntl.LOCK_UN)
            series = expect(exporter, both, ["unsupported", "ok"])
    assert reasons(series, None) == {"ps_dependency": 0.25, "other": 0.75}


@pytest.mark.parametrize(
    ("profile", "requested", "granted"),
    [("max1550", 700, 753), ("b60", 1, 251), ("b60", 99_999, 1757)],
)
def test_the_command_reports_the_rate_that_the_kernel_got(profile, requested, granted, with_stalls, tmp_path):
    records = record(profile, 0x4008, active=9, sbid=255, other=1) + record(profile, 0x4010, pipe=7, dist=2)
    (tmp_path / "records.0").write_bytes(records * 2)
    (tmp_path / "records.4").touch()
    with running(profile) as rig:
        arguments = (f"--rate={requested}", "--duration=50ms", "--format=json")
        result = run("stalls", *SETTINGS, *arguments, prefix=[*rig.prefix(), *with_stalls])
    assert result.returncode == 0, result.stderr
    profile = json.loads(result.stdout)
    assert profile["rate"] == granted == int((tmp_path / "cycles").read_text())
    assert profile["addresses"] == [
        {"address": "0x00004008", "active": 18, "stalled": 512, "reasons": {"sbid": 510, "other": 2}},
        {"address": "0x00004010", "active": 0, "stalled": 18, "reasons": {"pipe": 14, "dist": 4}},
    ]
