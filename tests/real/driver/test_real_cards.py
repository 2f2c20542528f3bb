"""What real cards and kernels show, and a made-up kernel would not think of."""

import time

import pytest

from tests.real.driver.plans import PLANS, keyed
from tests.real.driver.support import (
    GIB,
    NOBODY,
    STAMP,
    bdf,
    by,
    command,
    expect,
    later,
    measuring,
    near,
    serve,
    status,
    temperatures,
    value,
    verdict,
)
from tests.real.driver.test_readings import Comparison
from tests.real.driver.watch import Watch
from tests.rig import running
from tests.rig.kernel_files import REASONS

ENERGY, POWER = "hw_energy_joules_total", "hw_power_watts"
KERNEL_ALONE = "--ze-loader=none"
EITHER_SOURCE = pytest.mark.parametrize("flags", [(), (KERNEL_ALONE,)], ids=["driver", "kernel"])
KERNEL_METRICS = (
    *("hw_power_watts", "hw_frequency_hertz", "hw_frequency_request_hertz", "hw_frequency_limit_hertz"),
    *("hw_gpu_throttled", "hw_fan_speed_rpm", "hw_gpu_pcie_generation", "hw_gpu_pcie_generation_limit"),
    *("hw_gpu_pcie_lanes", "hw_gpu_pcie_lanes_limit"),
)


def limits(series, location):
    return by(series, "hw_temperature_limit_celsius", 0, "hw_limit_type", hw_sensor_location=location)


@pytest.mark.parametrize("profile", PLANS)
def test_a_plain_user_without_driver_or_device_gets_what_the_driver_would_give(profile):
    plan, compare = PLANS[profile](0), Comparison()
    expected = {key: number for key, number in plan.gauges.items() if key[0] in KERNEL_METRICS}
    with running(profile, 1, "--ro-sys") as rig:
        rig.set(0, plan.knobs)
        rig.card(0).render.unlink()
        with serve(rig, KERNEL_ALONE, user=NOBODY, capabilities=[]) as exporter:
            series = exporter.until(
                lambda series: compare({k: v for k, v in keyed(series).items() if k[0] in KERNEL_METRICS}, expected)
            )
    assert [status(series, 0, family) for family in ("frequency", "throttle", "pcie")] == [("ok", "sysfs")] * 3
    assert [(s.labels["source"], s.value) for s in series.find("sysman_exporter_source_up")] == [("sysfs", 1)]
    assert (verdict(series, 0), status(series, 0, "device")[0]) == (("ok",), "ok")


@EITHER_SOURCE
def test_the_temperature_limits_are_the_card_s_own(flags):
    with running("b60") as rig:
        rig.set(0, {"temp.gpu": 62, "temp.memory": 104})  # temp2_max is 60
        with serve(rig, *flags) as exporter:
            series = measuring(exporter)
            assert verdict(series, 0) == ("ok",)
            assert limits(series, "gpu") == {"high.degraded": 100, "high.critical": 125}
            assert limits(series, "memory") == {"high.degraded": 105, "high.critical": 120}
            rig.set(0, {"temp.pcie": 100})
            expect(exporter, lambda series: verdict(series, 0), ("degraded", "overheated"))


@pytest.mark.parametrize(
    ("profile", "knob", "location"),
    [("b60", "temp.memory", "memory"), ("a380", "temp.gpu", "gpu"), ("max1550", "temp.tile0.memory", "memory")],
)
def test_no_verdict_comes_from_a_guessed_limit(profile, knob, location):
    with running(profile) as rig:
        for path in rig.card(0).hwmon[0].glob("temp*_[ce]*"):  # as before Linux 7.0
            path.unlink()
        rig.set(0, {knob: 108})
        with serve(rig) as exporter:
            series = measuring(exporter)
    assert 108 in [sample.value for sample in series.find("hw_temperature_celsius", hw_sensor_location=location)]
    assert (verdict(series, 0), limits(series, location)) == (("ok",), {})


@EITHER_SOURCE
def test_a_card_counter_that_stays_at_zero_gives_way_to_the_package_s(flags):
    with running("b580") as rig, serve(rig, *flags) as exporter:
        series = expect(exporter, lambda series: value(series, POWER, 0), near(35))
        assert b"card energy counter stays at 0" in exporter.get("/")[2]
    assert by(series, "hw_gpu_domain_power_watts", 0, "hw_gpu_domain").keys() == {"package"}
    assert by(series, "hw_power_limit_watts", 0, "hw_limit_type") == {"peak": 380}  # and no rating of 35 W


def test_a_wrong_rating_does_not_make_true_power_implausible():
    with running("b580") as rig, serve(rig) as exporter:
        rig.set(0, {"energy.package/s": 220})
        expect(exporter, lambda series: value(series, POWER, 0), near(220))


@EITHER_SOURCE
@pytest.mark.parametrize(
    ("knobs", "cause"),
    [({"energy.package/s": 900}, b"far beyond"), ({"energy.package/s": 0, "energy.package": 0}, b"stays at 0")],
)
def test_energy_that_no_such_card_can_use_is_withheld(flags, knobs, cause):
    with running("a380") as rig, serve(rig, *flags) as exporter:  # its only limit is 55 W
        measuring(exporter)
        with Watch(exporter) as watch:
            rig.set(0, knobs)
            expect(exporter, lambda series: (value(series, POWER, 0), status(series, 0, "power")[0]), (None, "failing"))
            assert cause in exporter.get("/")[2]
            rig.set(0, {"energy.package/s": 40})
            expect(exporter, lambda series: value(series, POWER, 0), near(40))
    assert max(filter(None, watch.values(POWER, 0))) <= 250


def test_a_counter_that_is_not_known_to_wrap_is_never_taken_to():
    with running("b580") as rig, serve(rig) as exporter:
        rig.set(0, {"energy.package/s": 120})
        measuring(exporter)
        with Watch(exporter) as watch:
            rig.set(0, {"energy.package": 262_144 - 800})
            later(exporter, 2)
            rig.fault("read", "*/energy2_input", "EIO")
            rig.set(0, {"energy.package": 1})
            time.sleep(2)
            rig.clear()
            later(exporter)
    assert max(filter(None, watch.values(POWER, 0))) == near(120, 0.2)
    watch.assert_no_faster(ENERGY, 120)


@EITHER_SOURCE
def test_pcie_errors_are_those_of_the_upstream_port(flags):
    with running("b60") as rig, serve(rig, *flags) as exporter:
        assert not list(rig.card(0).pci.glob("aer_*"))
        measuring(exporter)
        rig.set(0, {"aer.correctable": 70})
        expect(exporter, lambda series: value(series, "hw_gpu_pcie_errors_total", 0, error_type="corrected"), 70)


def test_a_port_that_is_not_the_card_s_own_is_not_taken_for_its_link():
    with running("b60") as rig:
        rig.set(0, {"{upstream}/vendor": "0x104c"})  # a virtual machine's
        with serve(rig, KERNEL_ALONE) as exporter:
            series = measuring(exporter)
    assert not [name for name in series.names() if name.startswith("hw_gpu_pcie")]


@EITHER_SOURCE
@pytest.mark.parametrize(("profile", "gt"), [("b60", "gpu"), ("b580", "media"), ("a380", "gpu")])
def test_each_of_the_kernel_s_throttle_reasons_shows(profile, gt, flags):
    def throttled(series):
        return {reason for reason, on in by(series, "hw_gpu_throttled", 0, "hw_gpu_throttle_reason").items() if on}

    with running(profile) as rig, serve(rig, *flags) as exporter:
        rig.set(0, {f"throttle.{gt}.status": 1})
        expect(exporter, throttled, {"any"})
        for reason in REASONS[4:]:
            rig.set(0, {f"throttle.{gt}.{each}": int(each == reason) for each in REASONS})
            expect(exporter, throttled, {"any", reason})


@pytest.mark.parametrize("profile", ["b60", "igpu"])
@pytest.mark.parametrize("when", ["before the start", "later"])
def test_a_wedged_xe_gpu_is_seen_whether_or_not_sysman_lists_it_or_it_has_memory(profile, when):
    def faults(series):
        return [sample.labels["hw_gpu_fault_reason"] for sample in series.find("hw_gpu_fault")]

    with running(profile) as rig:
        rig.set(0, {"wedged": int(when != "later")})
        with serve(rig) as exporter:
            exporter.until(lambda series: series.sum("hw_gpu_up") == 1)
            rig.set(0, {"wedged": 1})
            expect(exporter, faults, ["wedged"])
        doctor = command(rig, "doctor", "--interval=200ms")
    assert (doctor.returncode, "wedged" in doctor.stdout, "Install" in doctor.stdout) == (1, True, False)


@pytest.mark.parametrize("profile", ["b60", "flex170"])
def test_a_wedge_outlasts_the_worker_that_another_card_s_rebind_brings(profile):
    with running(profile, 2) as rig, serve(rig) as exporter:
        measuring(exporter, 0, 1)
        rig.set(0, {"wedged": 1})
        expect(exporter, lambda series: verdict(series, 0), ("failed", "wedged"))
        with Watch(exporter) as watch:
            rig.plug(1)
            expect(exporter, lambda series: series.sum("sysman_exporter_worker_restarts_total") > 0, True)
            later(exporter, 4, card=1)
    assert set(watch.values("hw_gpu_fault", 0, hw_gpu_fault_reason="wedged")) == {1}


def test_an_accelerator_that_xe_has_taken_is_a_gpu_like_any_other():
    with running("b60") as rig:
        rig.set(0, {"{pci}/class": "0x120000", "wedged": 1})
        with serve(rig) as exporter:
            expect(exporter, lambda series: verdict(series, 0), ("failed", "wedged"))


@pytest.mark.parametrize(("profile", "cards", "code"), [("b60", 1, 1), ("b60", 2, 1), ("flex170", 1, 0)])
def test_doctor_names_a_small_bar(profile, cards, code):
    """On xe the driver drops such a card, and on i915 it keeps it."""
    with running(profile, cards) as rig:
        rig.plug(0, bar=256 << 20)
        doctor = command(rig, "doctor", "--interval=200ms", "--all-processes")
    assert (doctor.returncode, "Resizable BAR" in doctor.stdout, "Install" in doctor.stdout) == (code, True, False)
    assert f"256 MiB of the memory of {bdf(0)}" in doctor.stdout


def test_an_integrated_gpu_s_aperture_is_no_small_bar():
    with running("igpu") as rig:
        doctor = command(rig, "doctor", "--interval=200ms", "--all-processes")
    assert (doctor.returncode, "BAR" in doctor.stdout) == (0, False)


@pytest.mark.parametrize("why", ["counters of zero", "a reply that is not filled in"])
def test_memory_traffic_of_all_zeros_is_absent(why):
    with running("b60" if why == "counters of zero" else "a380") as rig:
        if why == "counters of zero":
            rig.set(0, {f"memory.{way}{rate}": 0 for way in ("read", "write") for rate in ("/s", "")})
        with serve(rig) as exporter:
            series = measuring(exporter)
    assert not series.names() & {"hw_gpu_memory_io_bytes_total", "hw_gpu_memory_bandwidth_utilization_ratio"}
    assert status(series, 0, "bandwidth") == ("unsupported", None)


@pytest.mark.parametrize("profile", ["b60", "flex170", "max1550"])
def test_all_memory_is_not_free_beside_a_client_that_holds_some(profile):
    def memory(series):
        return bool(series.find("hw_gpu_memory_usage_bytes")), status(series, 0, "memory")[0]

    with running(profile) as rig, serve(rig, "--all-processes") as exporter:
        measuring(exporter)
        rig.set(0, {f"vram{tile}.used": 0 for tile in range(rig.card(0).tiles)})
        with rig.client(0, memory=GIB):
            expect(exporter, memory, (False, "failing"))
        expect(exporter, memory, (True, "ok"))


@pytest.mark.parametrize(
    "fault",
    [("ioctl", "query0"), ("perf_open", "*"), ("read", "*/guid"), ("read", "*/hwmon/*"), ("open", "*/freq0/*")],
    ids=str,
)
def test_what_could_not_be_listed_at_the_start_comes_back(fault):
    families = ("power", "temperature", "frequency", "throttle", "engines", "memory", "fans")
    with running("b60") as rig, rig.client(0, busy={"ccs": 0.5}):
        rig.fault(*fault, "EIO")
        with serve(rig, "--all-processes") as exporter:
            exporter.until(lambda series: bool(value(series, STAMP, 0)))
            time.sleep(1)
            rig.clear()
            sysman = [("ok", "sysman")] * len(families)
            expect(exporter, lambda series: [status(series, 0, family) for family in families], sysman, timeout=40)
            series = expect(
                exporter, lambda series: limits(series, "gpu"), {"high.degraded": 100, "high.critical": 125}
            )
    assert temperatures(series, 0).keys() == {
        "gpu",
        "memory",
        "global",
        "voltage_regulator",
        "memory_controller",
        "pcie",
    }
