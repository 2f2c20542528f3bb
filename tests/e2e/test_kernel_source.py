"""The kernel as a second source, and a card's sleep, on the simulator. tests/real/driver does the same on the rig."""

import json
import time

import pytest

from tests.support.exporter import Exporter, Series, run

STATUS = "sysman_exporter_family_status"
STAMP = "sysman_exporter_sample_timestamp_seconds"


@pytest.fixture
def scenario(tmp_path):
    def write(**keys):
        (tmp_path / "scenario.yaml").write_text(json.dumps(keys))
        return f"--simulate={tmp_path / 'scenario.yaml'}"

    return write


def once(*flags):
    done = run("once", *flags)
    assert done.returncode == 0, done.stderr
    return Series(done.stdout)


def sources(series):
    return {one.labels["family"]: one.labels.get("source") for one in series.find(STATUS, state="ok")}


def test_the_kernel_alone_gives_what_the_scenario_sets(scenario):
    values = {"temperature": 62, "power": 150, "frequency": 900, "throttle": ["prochot"], "pcie_lanes": 4}
    events = [{"gpu": 0, "set": values}]
    series = once(scenario(node="b60", events=events), "--ze-loader=none")
    assert series.value("hw_power_watts") == pytest.approx(150, rel=0.01)
    assert series.value("hw_temperature_celsius", hw_sensor_location="gpu") == 62
    assert series.value("hw_frequency_hertz", hw_frequency_domain="gpu") == 900e6
    assert series.value("hw_gpu_pcie_lanes") == 4
    throttled = {one.labels["hw_gpu_throttle_reason"] for one in series.find("hw_gpu_throttled") if one.value}
    assert throttled == {"any", "prochot"}
    assert series.value("hw_status", hw_state="ok") == 1
    expected = {"power": "hwmon", "temperature": "hwmon", "fans": "hwmon", "frequency": "sysfs", "pcie": "sysfs"}
    assert sources(series).items() >= expected.items()
    assert series.value("sysman_exporter_source_up", source="sysfs") == 1


@pytest.mark.parametrize(
    ("call", "family", "metric"),
    [
        ("zesPowerGetEnergyCounter", "power", "hw_power_watts"),
        ("zesFanGetState", "fans", "hw_fan_speed_rpm"),
        ("zesTemperatureGetState", "temperature", "hw_temperature_celsius"),
    ],
)
def test_hwmon_stands_in_until_the_driver_answers_again(scenario, call, family, metric):
    events = [{"gpu": 0, "fault": "failing", "call": call, "until": "4s"}]
    with Exporter(scenario(node="b60", events=events), "--interval=200ms") as exporter:
        for source in ("hwmon", "sysman"):
            exporter.until(lambda series: bool(sources(series).get(family) == source and series.sum(metric) > 0))  # noqa: B023


def test_a_card_counter_at_zero_gives_way_to_the_package_s(scenario):
    series = once(scenario(node="b580"))
    assert series.value("hw_power_watts") == series.value("hw_gpu_domain_power_watts", hw_gpu_domain="package") > 0
    assert series.find("hw_gpu_domain_power_watts", hw_gpu_domain="card") == []


@pytest.mark.parametrize(("node", "mebibytes"), [("b60", 6), ("flex170", 6), ("igpu", 6 + 1024), ("max1100", None)])
def test_a_workload_s_host_memory(scenario, node, mebibytes):
    series = once(scenario(node=node, pods=[{"name": "a", "gpus": 0, "memory": "1GiB", "host_memory": "6MiB"}]))
    assert series.value("hw_gpu_workload_host_memory_usage_bytes") == (mebibytes and mebibytes << 20)
    assert series.value("hw_gpu_workload_utilization_ratio", hw_gpu_task="general") == pytest.approx(0.5, rel=0.05)


def test_a_sleeping_card_keeps_its_series_and_is_read_again_when_a_pod_comes(scenario):
    pods = [{"name": "late", "gpus": 0, "load": 0.5, "at": "8s"}]
    flags = scenario(node="b60", pods=pods, events=[{"gpu": 0, "fault": "suspended"}]), "--interval=200ms"
    with Exporter(*flags, "--idle.interval=1h") as exporter:
        resting = exporter.until(
            lambda series: series.value("hw_gpu_suspended") == 1 and time.time() - (series.value(STAMP) or 1e12) > 1
        )
        assert resting.value("hw_gpu_utilization_ratio", hw_gpu_task="general") == 0
        assert resting.value("hw_status", hw_state="ok") == resting.value("hw_gpu_up") == 1
        assert resting.find("hw_power_watts")
        busy = exporter.until(lambda series: series.sum("hw_gpu_utilization_ratio", hw_gpu_task="general") > 0.4)
    assert busy.value("hw_gpu_suspended") == 0


@pytest.mark.parametrize("node", ["b60", "igpu"])
def test_a_sleeping_card_stays_ok_with_its_clock_through_its_turns(scenario, node):
    flags = scenario(node=node, pods=[], events=[{"gpu": 0, "fault": "suspended"}]), "--interval=200ms"
    with Exporter(*flags, "--idle.interval=1s", "--ze-loader=none") as exporter:
        exporter.until(lambda series: series.value("hw_gpu_suspended") == 1)
        stamps = set()
        for _ in range(300):
            series = exporter.scrape()
            assert series.value("hw_status", hw_state="ok") == series.value("hw_gpu_up") == 1
            assert series.find("hw_frequency_hertz")
            stamps.add(series.value(STAMP))
            if len(stamps) > 5:
                break
            time.sleep(0.1)
    assert len(stamps) > 5
