"""One verdict a GPU, which clears when its cause does."""

import pytest

from tests.real.driver.support import bdf, command, expect, later, measuring, restarts, serve, value, verdict
from tests.rig import running
from tests.support.exporter import run

OK = ("ok",)


def verdicts(series):
    return [verdict(series, card) for card in (0, 1)]


def addresses(series):
    return {sample.labels["pci_bdf"] for sample in series.samples if "pci_bdf" in sample.labels}


@pytest.mark.parametrize(("profile", "sensor", "limit"), [("b60", "gpu", 100), ("max1550", "tile1.gpu", 105)])
def test_wedged_and_overheated(profile, sensor, limit):
    with running(profile, 2) as rig, serve(rig) as exporter:
        measuring(exporter, 0, 1)
        assert run("check", "--url", exporter.url).returncode == 0
        rig.set(1, {"wedged": 1})
        expect(exporter, verdicts, [OK, ("failed", "wedged")])
        result = run("check", "--url", exporter.url)
        assert (result.returncode, bdf(1) in result.stdout, "wedged" in result.stdout) == (1, True, True)
        rig.set(1, {"wedged": 0, f"temp.{sensor}": limit + 1})
        rig.set(0, {f"temp.{sensor}": limit - 1})
        expect(exporter, verdicts, [OK, ("degraded", "overheated")])
        rig.set(1, {f"temp.{sensor}": 70})
        expect(exporter, verdicts, [OK, OK])


def test_only_a_new_uncorrected_hardware_error_degrades():
    harmless = ("engine-reset", "eu-attention", "driver-ggtt", "correctable-l3-sng")
    with running("max1550", 2) as rig, serve(rig, "--health.error-hold=2s") as exporter:
        measuring(exporter, 0, 1)
        rig.set(0, {f"ras.tile0.{event}": 1 for event in harmless})
        rig.set(0, {"throttle.tile0.status": 1, "throttle.tile0.pl1": 1})
        expect(exporter, lambda series: series.sum("hw_errors_total", pci_bdf=bdf(0)), 4)
        rig.set(1, {"ras.tile1.fatal-l3-double": 1})
        expect(exporter, verdicts, [OK, ("degraded", "uncorrected_error")])
        expect(exporter, verdicts, [OK, OK])


def test_survivability_mode():
    with running("b60", 2) as rig:
        rig.enter_survivability(1)
        with serve(rig) as exporter:
            series = expect(exporter, verdicts, [OK, ("failed", "survivability")])
            assert value(series, "hw_gpu_up", 1) == 0
            rig.plug(1)  # flashed
            measuring(exporter, 0, 1)
            expect(exporter, verdicts, [OK, OK])
            rig.enter_survivability(0)
            expect(exporter, verdicts, [("failed", "survivability"), OK])


def test_a_card_bound_to_vfio_is_no_fault():
    def faulty(series):
        down = [sample for sample in series.find("hw_gpu_up") if not sample.value]
        return down + series.find("hw_gpu_fault")

    with running("b60", 3) as rig:
        rig.bind_vfio(1)
        with serve(rig) as exporter:
            assert not faulty(measuring(exporter, 0, 2))
            rig.bind_vfio(2)
            expect(exporter, lambda series: (value(series, "hw_power_watts", 2), faulty(series)), (None, []))
            assert not faulty(later(exporter))
            assert run("check", "--url", exporter.url).returncode == 0
            rig.plug(1)
            assert not faulty(measuring(exporter, 0, 1))


def test_cards_left_out_by_gpus_are_no_fault():
    with running("b60", 4) as rig:
        with serve(rig, "--gpus", f"1,{bdf(3)}") as exporter:
            series = measuring(exporter, 1, 3)
            assert addresses(series) == {bdf(1), bdf(3)}
            assert value(series, "hw_temperature_celsius", 1, hw_sensor_location="gpu") == 56
            rig.set(2, {"wedged": 1})
            rig.unplug(0)  # the indexes must not move on to other cards
            series = later(exporter, 4, card=3)
        assert (addresses(series), series.find("hw_gpu_fault")) == ({bdf(1), bdf(3)}, [])
        assert restarts(series, "crash") == 0


def test_once_without_a_card_fails_with_the_cause():
    with running("b60", 0) as rig:
        result = command(rig, "once")
    assert (result.returncode, result.stdout) == (1, "")
    assert "GPU" in result.stderr
    assert "--simulate" in result.stderr
