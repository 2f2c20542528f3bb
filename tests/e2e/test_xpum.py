"""XPU Manager's variables, on the simulator."""

import argparse
import functools
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from exporter.config import sources
from exporter.config.values import UsageError
from exporter.simulator import scenario
from tests.support.exporter import ROOT, Exporter, Series, eventually, run

NODE = "--simulate=max1550x2,b60"
STAMP = "sysman_exporter_sample_timestamp_seconds"
ALWAYS = {"device", "health", "clients"}


def task(name):
    return "hw_gpu_utilization_ratio", {"hw_gpu_task": name}


def eu(state):
    return "hw_gpu_eu_utilization_ratio", {"hw_gpu_eu_state": state}


def memory_io(direction):
    return "hw_gpu_memory_io_bytes_total", {"hw_gpu_memory_direction": direction}


def pcie_io(direction):
    return "hw_gpu_io_bytes_total", {"network_io_direction": direction}


def errors(category, kind="uncorrected"):
    return "hw_errors_total", {"error_category": category, "error_type": kind}


# By index, in the order of XPU Manager's xpum_stats_type_t: a series, or why no driver gives one.
INDEXES = {
    0: task("general"),
    1: eu("active"),
    2: eu("stalled"),
    3: eu("idle"),
    4: ("hw_power_watts", {}),
    5: ("hw_energy_joules_total", {}),
    6: ("hw_frequency_hertz", {"hw_frequency_domain": "gpu"}),
    7: ("hw_temperature_celsius", {"hw_sensor_location": "gpu"}),
    8: ("hw_gpu_memory_usage_bytes", {}),
    9: ("hw_gpu_memory_utilization_ratio", {}),
    10: ("hw_gpu_memory_bandwidth_utilization_ratio", {}),
    11: memory_io("read"),
    12: memory_io("write"),
    13: memory_io("read"),
    14: memory_io("write"),
    15: task("compute"),
    16: task("media"),
    17: task("copy"),
    18: task("render"),
    19: "Intel's driver never creates this group",
    20: errors("reset"),
    21: errors("programming"),
    22: errors("driver"),
    23: errors("cache", "corrected"),
    24: errors("cache"),
    25: "Intel's driver counts them on no card",
    26: "Intel's driver counts them on no card",
    27: errors("non_compute", "corrected"),
    28: errors("non_compute"),
    29: ("hw_frequency_request_hertz", {"hw_frequency_domain": "gpu"}),
    30: ("hw_temperature_celsius", {"hw_sensor_location": "memory"}),
    31: ("hw_gpu_throttle_time_seconds_total", {"hw_gpu_throttle_reason": "any"}),
    32: pcie_io("receive"),
    33: pcie_io("transmit"),
    34: pcie_io("receive"),
    35: pcie_io("transmit"),
    36: ("hw_gpu_engine_utilization_ratio", {"hw_gpu_engine": "compute0"}),
    37: ("hw_gpu_fabric_io_bytes_total", {"network_io_direction": "transmit"}),
    38: ("hw_gpu_throttled", {"hw_gpu_throttle_reason": "thermal"}),
    39: ("hw_frequency_hertz", {"hw_frequency_domain": "media"}),
}


def settings(environment, *flags):
    parser = argparse.ArgumentParser()
    sources.add_flags(parser, (), {})
    return sources.gather(parser.parse_args(flags), environment, {}, scenario.load)


def families(metrics, *flags, **more):
    return set(settings({"XPUM_METRICS": metrics, **more}, *flags).families)


@functools.cache
def scrape_with(index):
    result = run("once", NODE, "--interval=300ms", env={"XPUM_METRICS": str(index)})
    assert result.returncode == 0, result.stderr
    return Series(result.stdout)


@pytest.mark.parametrize("index", range(40))
def test_an_index_gives_its_series_and_little_else(index):
    chosen = families(str(index))
    # One run serves all the indexes that choose the same families.
    series = scrape_with(next(first for first in range(40) if families(str(first)) == chosen))
    assert {sample.labels["family"] for sample in series.find("sysman_exporter_family_status")} == chosen
    assert len(chosen - ALWAYS) <= 1 + (index == 39)
    if isinstance(INDEXES[index], str):
        manual = (ROOT / "docs/name-tables.md").read_text()
        assert re.search(rf"\| (\d+-)?{index}\b.*None: {INDEXES[index]}", manual)
    else:
        name, labels = INDEXES[index]
        assert series.find(name, **labels)


@pytest.mark.parametrize("text", ["4-7", "4,5,6,7", " 7 , 4 - 6 ", "4-7,", "4 6;7"])
def test_lists_and_ranges(text):
    assert families(text) == ALWAYS | {"power", "frequency", "temperature"}


def test_xpu_managers_default_list():
    assert families("0-39") - families("0,4-31,36-39") == {"eu", "pcie"}


@pytest.mark.parametrize(("text", "item"), [("0,40", "'40'"), ("9-4", "'9-4'"), ("4,power", "'power'"), ("4-", "'4-'")])
def test_a_bad_list_exits_2_and_names_the_item(text, item):
    result = run("once", NODE, env={"XPUM_METRICS": text})
    assert (result.returncode, result.stdout) == (2, "")
    assert f"XPUM_METRICS: bad value '{text}': {item} is not" in result.stderr


def test_a_bad_list_of_gpus_names_its_variable():
    with pytest.raises(UsageError, match=r"XPUM_ENABLED_GPU_IDS: .*'x' is not"):
        settings({"XPUM_ENABLED_GPU_IDS": "0,x"})


def test_our_own_settings_win_and_an_empty_variable_is_not_set(tmp_path):
    default = set(settings({}).families)
    assert families(" ") == default
    assert families("4", "--families.enable=each_engine") == default | {"each_engine"}
    assert families("junk", SYSMAN_EXPORTER_FAMILIES_DISABLE="fans") == default - {"fans"}
    (file := tmp_path / "settings.yaml").write_text("gpus: all\non-demand: false")
    theirs = {"XPUM_ENABLED_GPU_IDS": "1", "XPUM_DISABLE_PERIODIC_METRIC_MONITOR": "1"}
    ours = settings(theirs, f"--config.file={file}")
    assert (ours.gpus, ours.on_demand) == (None, False)
    assert not settings({"XPUM_DISABLE_PERIODIC_METRIC_MONITOR": "0"}).on_demand


def test_enabled_gpu_ids():
    result = run("once", "--simulate=b60x4", "--interval=100ms", env={"XPUM_ENABLED_GPU_IDS": "0,2-3"})
    found = {sample.labels["pci_bdf"] for sample in Series(result.stdout).find("hw_gpu_up")}
    assert found == {"0000:03:00.0", "0000:05:00.0", "0000:06:00.0"}


def test_without_the_periodic_monitor_a_sample_is_taken_for_each_scrape(tmp_path):
    events = "[{gpu: 0, set: {power: 100}}]"
    (scenario := tmp_path / "node.yaml").write_text(f"node: b60\npods: []\nevents: {events}")
    env = {"XPUM_DISABLE_PERIODIC_METRIC_MONITOR": "1"}
    with Exporter(f"--simulate={scenario}", "--interval=1m", env=env) as exporter:
        eventually(lambda: exporter.get("/readyz")[0] == 200)
        first = exporter.until(lambda series: bool(series.find("hw_power_watts")))
        time.sleep(1)  # scrapes within half a second share a sample
        asked = time.time()
        with ThreadPoolExecutor(4) as pool:
            scrapes = list(pool.map(lambda _: exporter.scrape(), range(4)))
    assert all(series.value(STAMP) > asked - 0.1 for series in scrapes)
    assert len({series.value(STAMP) for series in scrapes}) < 4
    assert scrapes[0].value("hw_power_watts") == pytest.approx(100, rel=0.01)
    assert scrapes[0].value("hw_energy_joules_total") > first.value("hw_energy_joules_total") + 99
    assert scrapes[0].find("hw_gpu_throttled")
    assert not scrapes[0].find("hw_gpu_throttle_time_seconds_total")
