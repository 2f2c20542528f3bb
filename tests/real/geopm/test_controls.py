"""Controls reach the fake kernel's files through Intel's driver, and all of them or none."""

import pytest

from tests.rig import running
from tests.support.exporter import run

MIN, MAX = "GPU_CORE_FREQUENCY_MIN_CONTROL", "GPU_CORE_FREQUENCY_MAX_CONTROL"
FACTOR = "GPU_CORE_PERFORMANCE_FACTOR_CONTROL"
FRESH = (200, 1600, 256)


@pytest.fixture
def rig():
    with running("max1550", 2) as rig:
        yield rig


def files(rig):
    """Each chip's lowest and highest MHz, and its multiplier in 256ths."""
    knobs = ("freq.tile{}.min", "freq.tile{}.max", "perf.tile{}.compute")
    return [tuple(int(rig.get(card, knob.format(tile))) for knob in knobs) for card in (0, 1) for tile in (0, 1)]


def write(rig, *arguments, status=0, **who):
    result = run("write", *arguments, prefix=rig.prefix(**who))
    assert result.returncode == status, result.stderr
    return result


def test_writes_reach_the_files_and_restore_puts_all_back(rig, tmp_path):
    rig.set(1, {"freq.tile1.min": 1300, "freq.tile1.max": 1450, "perf.tile0.compute": 358})
    before, saved = files(rig), tmp_path / "controls.yaml"
    write(rig, "--save", saved)
    assert write(rig, MIN, "board", 0, "3e8").stdout == "300000000\n"
    assert write(rig, f"LEVELZERO::{MAX}", "gpu", 1, "1.2e9").stdout == "1200000000\n"
    assert write(rig, MAX, "gpu_chip", 1, "900MHz").stdout == "900000000\n"
    assert write(rig, FACTOR, "gpu", 1, 0.75).stdout == "0.75\n"
    # 0.3 is a multiplier of 1.4, of which the kernel keeps 358/256.
    assert float(write(rig, FACTOR, "gpu_chip", 0, 0.3).stdout) == (2 - 358 / 256) / 2
    assert files(rig) == [(300, 1600, 358), (300, 900, 256), (300, 1200, 192), (300, 1200, 192)]
    assert write(rig, "--restore", saved).stderr == ""  # the last chip's old minimum is above its present maximum
    assert files(rig) == before


def test_a_bad_value_changes_nothing(rig):
    rig.set(1, {"freq.tile1.min": 1000})
    before = files(rig)
    assert "its range is 200 MHz to 1600 MHz" in write(rig, MAX, "board", 0, "9999e6", status=2).stderr
    assert "0000:23:00.0 tile 1 would have a minimum" in write(rig, MAX, "board", 0, "900MHz", status=2).stderr
    assert files(rig) == before


def test_a_half_applied_write_is_undone(rig):
    rig.fault("write", "*/gt1/rps_max_freq_mhz", "EIO", card=1)
    assert "nothing is changed" in write(rig, MAX, "board", 0, "1GHz", status=1).stderr
    assert files(rig) == [FRESH] * 4
    # The driver sets the minimum, and then fails to write the maximum again.
    assert "nothing is changed" in write(rig, MIN, "board", 0, "1GHz", status=1).stderr
    assert files(rig) == [FRESH] * 4


def test_a_control_that_cannot_be_read_is_not_saved_as_absent(rig, tmp_path):
    rig.fault("read", "*/gt1/rps_max_freq_mhz", "EIO", card=1)
    (saved := tmp_path / "controls.yaml").write_text("earlier")
    assert f"{MAX}: 0000:23:00.0 tile 1" in write(rig, "--save", saved, status=1).stderr
    assert saved.read_text() == "earlier"


def test_a_refusal_names_its_cause(rig):
    assert "(it takes user 0); nothing is changed" in write(rig, MAX, "gpu", 0, "1GHz", status=1, user=65534).stderr
    with running("b60", 1, "--ro-sys") as read_only:
        assert "/sys is read-only" in write(read_only, MAX, "gpu", 0, "1GHz", status=1).stderr


def test_on_xe_the_media_clock_is_left_alone(tmp_path):
    with running("b60") as rig:
        others = [name for name in rig.card(0).knobs if name.startswith("freq.") and name != "freq.gpu.max"]
        before = [rig.get(0, name) for name in others]
        write(rig, "--save", tmp_path / "saved")
        assert write(rig, MAX, "gpu_chip", 0, "2GHz").stdout == "2000000000\n"
        assert (rig.get(0, "freq.gpu.max"), [rig.get(0, name) for name in others]) == ("2000", before)
        assert "no performance factor" in write(rig, FACTOR, "gpu", 0, 0.5, status=1).stderr
        write(rig, "--restore", tmp_path / "saved")
        assert rig.get(0, "freq.gpu.max") == "2400"
