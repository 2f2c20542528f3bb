"""
`serve` on copies of real cards' sysfs. Every value is held against the copy's own files.

RIG_DUMPS names a folder of such copies. Two that are taken from the rig's own cards always run.
"""

import os
import re
import shutil
import struct
from pathlib import Path

import pytest

from tests.real.driver.support import serve
from tests.rig import running

_GIVEN = Path(os.environ["RIG_DUMPS"]).resolve() if os.environ.get("RIG_DUMPS") else None
DUMPS = ["b60", "a380", *(path.parents[1] for path in sorted(_GIVEN.glob("*/device/uevent") if _GIVEN else ()))]
PLACES = {"": "gpu", "pkg": "gpu", "vram": "memory", "mctrl": "memory_controller", "pcie": "pcie"}
REASONS = {"status": "any", "pl1": "sustained_power", "pl2": "burst_power", "pl4": "current"}
# By the files' names on xe, on i915, and on an old i915.
CLOCKS = {
    ("hw_frequency_hertz",): ("act_freq", "rps_act_freq_mhz", "gt_act_freq_mhz"),
    ("hw_frequency_request_hertz",): ("cur_freq", "punit_req_freq_mhz", "gt_cur_freq_mhz"),
    ("hw_frequency_limit_hertz", "min"): ("rpn_freq", "rps_RPn_freq_mhz", "gt_RPn_freq_mhz"),
    ("hw_frequency_limit_hertz", "max"): ("rp0_freq", "rps_RP0_freq_mhz", "gt_RP0_freq_mhz"),
    ("hw_frequency_limit_hertz", "efficient"): ("rpe_freq", "rps_RP1_freq_mhz", "gt_RP1_freq_mhz"),
    ("hw_frequency_limit_hertz", "control_min"): ("min_freq", "rps_min_freq_mhz", "gt_min_freq_mhz"),
    ("hw_frequency_limit_hertz", "control_max"): ("max_freq", "rps_max_freq_mhz", "gt_max_freq_mhz"),
}
COMPARED = {name for name, *_ in CLOCKS} | {"hw_temperature_celsius", "hw_temperature_limit_celsius"}
COMPARED |= {"hw_fan_speed_rpm", "hw_power_limit_watts"}
_OWN_LABELS = ("hw_frequency_domain", "hw_sensor_location", "hw_limit_type", "hw_fan")


@pytest.fixture(params=DUMPS, ids=lambda dump: getattr(dump, "name", f"rig-{dump}"))
def dump(request, tmp_path):
    if isinstance(request.param, Path):
        return request.param
    with running(request.param) as rig:
        rig.set(0, {"temp.gpu": 62, "throttle.gpu.status": 1, "throttle.gpu.pl2": 1, "{hwmon}/energy1_input": 10**9})
        card = rig.card(0)
        shutil.copytree(card.path("{card}"), tmp_path / "dump", ignore=shutil.ignore_patterns("device"))
        shutil.copytree(card.pci, tmp_path / "dump/device", ignore=shutil.ignore_patterns("drm", "driver"))
    for guid in (tmp_path / "dump").glob("**/guid"):
        if guid.read_text().startswith("0x1e2f8201"):  # the rig's counters are in no file, so they were copied as 0
            with guid.with_name("telem").open("r+b") as telemetry:
                for offset in (48, 52, 1024):  # the package's energy, the card's, and their clock
                    telemetry.seek(offset)
                    telemetry.write(struct.pack("<I", 10**8))
    return tmp_path / "dump"


def number(path):
    return int(path.read_text()) if path.exists() else 0


def clocks(dump):
    gts = sorted(dump.glob("device/tile0/gt*/freq0")) or sorted(dump.glob("gt/gt*")) or [dump]
    for domain, folder in zip(("gpu", "media"), gts, strict=False):
        for (name, *kind), files in CLOCKS.items():
            yield (name, domain, *kind), 1e6 * next(number(folder / f) for f in files if (folder / f).exists())


def temperatures(hwmon):
    hottest = {}
    for path in hwmon.glob("temp*_input"):
        label, crit, emergency = (
            Path(str(path).replace("_input", f"_{end}")) for end in ("label", "crit", "emergency")
        )
        place = PLACES[re.sub(r"_ch_\d+", "", label.read_text().strip()) if label.exists() else ""]
        hottest[place] = max(hottest.get(place, 0), number(path) / 1000)
        for kind, limit in (("high.degraded", crit), ("high.critical", emergency)):
            if limit.exists():
                yield ("hw_temperature_limit_celsius", place, kind), number(limit) / 1000
    yield from ((("hw_temperature_celsius", place), degrees) for place, degrees in hottest.items())


def power_limits(hwmon):
    watts = {
        kind: (number(hwmon / f"power1_{end}") or number(hwmon / f"power2_{end}")) / 1e6
        for kind, end in {"sustained": "max", "burst": "cap", "peak": "crit", "default": "rated_max"}.items()
    }
    watts["default"] *= watts["default"] > watts["peak"] / 10  # no card's peak is ten times its rating
    return {("hw_power_limit_watts", kind): limit for kind, limit in watts.items() if limit}


def from_files(dump):
    expected = dict(clocks(dump))
    for hwmon in sorted(dump.glob("device/hwmon/hwmon*"))[:1]:
        expected |= dict(temperatures(hwmon)) | power_limits(hwmon)
        fans = sorted(hwmon.glob("fan*_input"))
        expected |= {("hw_fan_speed_rpm", str(index)): number(fan) for index, fan in enumerate(fans)}
    return expected


def from_telemetry(dump):
    """The temperatures of an Arc B-series, at the offsets that Intel's driver has for them."""
    (folder,) = (guid.parent for guid in dump.glob("**/guid") if guid.read_text().startswith("0x5e2f8211"))
    data = (folder / "telem").read_bytes()
    gpu, memory = struct.unpack_from("<2I", data, 164)
    degrees = {"gpu": gpu, "memory": memory, "voltage_regulator": max(struct.unpack_from("<4I", data, 244))}
    degrees["global"] = max(degrees.values())
    return {("hw_temperature_celsius", place): value for place, value in degrees.items()}


def published(series):
    return {
        (sample.name, *filter(None, map(sample.labels.get, _OWN_LABELS))): sample.value
        for sample in series.samples
        if sample.name in COMPARED
    }


def check(dump, expected, *flags):
    throttle_files = [*dump.glob("device/tile0/gt*/freq0/throttle/*"), *dump.glob("gt/gt*/throttle_reason_*")]
    reasons = {path.name.rpartition("reason_")[2] for path in throttle_files if path.read_text().strip() == "1"}
    counts_energy = any(map(number, dump.glob("device/hwmon/*/energy*_input")))
    with running(None, 1, f"--dump={dump}") as rig, serve(rig, *flags) as exporter:
        exporter.until(lambda series: series.sum("hw_gpu_up") == 1)
        series = exporter.scrape()
    assert published(series) == expected
    throttled = {sample.labels["hw_gpu_throttle_reason"] for sample in series.find("hw_gpu_throttled") if sample.value}
    assert throttled == {REASONS.get(reason, reason) for reason in reasons}
    assert (series.value("hw_status", hw_state="ok"), series.find("hw_gpu_fault")) == (1, [])
    assert bool(series.find("hw_energy_joules_total")) == counts_energy
    return series


def test_the_kernel_alone(dump):
    check(dump, from_files(dump), "--ze-loader=libabsent.so")


def test_through_the_driver(dump):
    has_telemetry = any(guid.read_text().startswith("0x5e2f8211") for guid in dump.glob("**/guid"))
    series = check(dump, from_files(dump) | (from_telemetry(dump) if has_telemetry else {}))
    if has_telemetry:
        for family in ("power", "temperature", "frequency", "throttle"):
            assert series.find("sysman_exporter_family_status", family=family, state="ok", source="sysman"), family
