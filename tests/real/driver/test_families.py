"""A family that has nothing true to say says nothing, tells why, and turns to the kernel where it can."""

import pytest

from tests.real.driver.support import (
    GIB,
    NOBODY,
    bdf,
    by,
    expect,
    measuring,
    near,
    serve,
    status,
    temperatures,
    value,
    verdict,
)
from tests.real.driver.watch import Watch
from tests.rig import running

HWMON_ONLY = {"memory_controller": 54, "pcie": 58}
B60 = {"gpu": 55, "memory": 60, "global": 60, "voltage_regulator": 48} | HWMON_ONLY


def test_impossible_values_are_absent():
    def seen(series):
        clocks = by(series, "hw_frequency_hertz", 0, "hw_frequency_domain")
        rest = value(series, "hw_fan_speed_rpm", 0, hw_fan="0"), value(series, "hw_gpu_memory_usage_bytes", 0)
        return temperatures(series, 0), clocks, *rest

    sound = (B60, {"gpu": 2000e6, "media": 1200e6}, 1500, GIB)
    with running("b60") as rig, serve(rig) as exporter:
        expect(exporter, seen, sound)
        with Watch(exporter) as watch:
            # The driver gives SUCCESS with 4294967295 °C, 255 °C, -1 MHz, and more memory free than there is.
            rig.set(0, {"temp.gpu": -1, "temp.memory": -1, "freq.gpu.actual": "junk", "fan": -1})
            rig.set(0, {"vram0.used": 25 * GIB})
            series = expect(exporter, seen, ({"voltage_regulator": 48} | HWMON_ONLY, {"media": 1200e6}, None, None))
            assert [status(series, 0, family)[0] for family in ("frequency", "fans", "memory")] == ["failing"] * 3
            rig.set(0, {"temp.gpu": 55, "temp.memory": 60, "freq.gpu.actual": 2000, "fan": 1500, "vram0.used": GIB})
            expect(exporter, seen, sound)
    for _, series in watch.scrapes:
        assert [sample for sample in series.samples if sample.value < 0] == []
        assert temperatures(series, 0).items() <= B60.items()
        assert value(series, "hw_gpu_memory_usage_bytes", 0) in (GIB, None)
        assert verdict(series, 0) == ("ok",)


def test_hwmon_stands_in_for_a_card_without_telemetry():
    with running("b60", 2) as rig:
        for path in rig.card(1).sys.glob("class/intel_pmt/telem[34]"):
            path.unlink()
        rig.set(1, {"{hwmon}/temp2_input": 71500, "{hwmon}/temp3_input": 66000, "energy.card/s": 140})
        with serve(rig) as exporter:
            series = expect(exporter, lambda series: value(series, "hw_power_watts", 1), near(140))
    assert (status(series, 0, "temperature"), temperatures(series, 0)) == (("ok", "sysman"), B60)
    assert status(series, 1, "temperature") == ("ok", "hwmon")
    assert temperatures(series, 1) == {"gpu": 71.5, "memory": 66} | HWMON_ONLY
    assert status(series, 1, "bandwidth") == ("unsupported", None)
    assert not series.find("hw_gpu_memory_io_bytes_total", pci_bdf=bdf(1))


@pytest.mark.parametrize("why", ["render node denied", "no loader"])
def test_hwmon_stands_in_for_a_card_that_sysman_lacks(why):
    with running("b60", 2) as rig:
        rig.set(1, {"temp.gpu": 77, "temp.memory": 68, "energy.card/s": 140, "energy.package/s": 99, "fan": 1234})
        if why == "render node denied":
            rig.fault("open", "/dev/dri/*", "EACCES", card=1)
        with serve(rig, *(["--ze-loader=libabsent.so"] if why == "no loader" else [])) as exporter:
            series = expect(exporter, lambda series: value(series, "hw_power_watts", 1), near(140))
    domains = by(series, "hw_gpu_domain_power_watts", 1, "hw_gpu_domain")
    assert domains == {"card": near(140, 0.1), "package": near(99, 0.1)}
    assert temperatures(series, 1) == {"gpu": 77, "memory": 68} | HWMON_ONLY
    assert by(series, "hw_fan_speed_rpm", 1, "hw_fan") == {"0": 1234, "1": 480, "2": 0}
    assert {status(series, 1, family) for family in ("power", "temperature", "fans")} == {("ok", "hwmon")}
    assert {status(series, 1, family) for family in ("frequency", "throttle", "pcie")} == {("ok", "sysfs")}
    assert status(series, 1, "memory")[0] == ("forbidden" if why == "render node denied" else "unsupported")
    assert series.value("sysman_exporter_source_up", source="driver") == (why != "no loader")


def test_a_plain_user_gets_what_the_kernel_shows_to_all():
    with running("b60") as rig, serve(rig, user=NOBODY) as exporter:
        series = expect(exporter, lambda series: value(series, "hw_power_watts", 0), near(120))
    assert status(series, 0, "temperature") == ("ok", "hwmon")
    assert temperatures(series, 0) == {"gpu": 55, "memory": 60} | HWMON_ONLY
    assert value(series, "hw_gpu_pcie_lanes", 0) == 8
    assert value(series, "hw_gpu_memory_usage_bytes", 0) == GIB
    assert [status(series, 0, family)[0] for family in ("engines", "bandwidth")] == ["forbidden"] * 2
    assert not series.names() & {"hw_gpu_utilization_ratio", "hw_gpu_io_bytes_total"}
    assert verdict(series, 0) == ("ok",)


@pytest.mark.parametrize(
    ("capabilities", "used", "expected", "state"),
    [([], 3 * GIB, None, "forbidden"), (["PERFMON"], 3 * GIB, 3 * GIB, "ok"), (["SYS_ADMIN"], 0, 0, "ok")],
)
def test_memory_that_only_looks_free_is_withheld(capabilities, used, expected, state):
    with running("flex170") as rig:
        rig.set(0, {"vram0.used": used})
        with serve(rig, capabilities=capabilities) as exporter:
            series = measuring(exporter)
    assert value(series, "hw_gpu_memory_limit_bytes", 0) == 16 * GIB
    assert value(series, "hw_gpu_memory_usage_bytes", 0) == expected
    assert value(series, "hw_gpu_memory_utilization_ratio", 0) == (expected and expected / (16 * GIB))
    assert status(series, 0, "memory")[0] == state
