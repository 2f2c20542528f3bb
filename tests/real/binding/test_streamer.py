"""The families eu and stalls and the stalls command, on the test driver. Its reports are in driver/streamer.c."""

import json

import pytest

from tests.real.binding.support import BURSTS, address, by, expect, samples_pass, states
from tests.support.exporter import eventually

RESTARTS = "sysman_exporter_worker_restarts_total"
# The sums of the four records' columns, of 200 stalls.
STALLS = {"ps_dependency": 1, "control": 2, "pipe": 3, "send": 40, "dist": 5}
STALLS |= {"sbid": 106, "sync": 26, "instruction_fetch": 8, "other": 9}


def both(series):
    return states(series, "eu"), states(series, "stalls")


def activity(series, gpu, tile):
    return by(series, "hw_gpu_eu_utilization_ratio", address(gpu), "hw_gpu_eu_state", hw_gpu_subdevice=str(tile))


def reasons(series, gpu, tile):
    return by(series, "hw_gpu_eu_stalls_ratio", address(gpu), "hw_gpu_eu_stall_reason", hw_gpu_subdevice=str(tile))


def assert_known_shares(series, gpu, tile):
    """10 ms at 80, 10 and 90 per cent, 30 ms at 40, 20 and 50, and one impossible report."""
    scale = 1 - (2 * gpu + tile) / 20
    active, stalled = 0.5 * scale, 0.175 * scale
    assert activity(series, gpu, tile) == pytest.approx(
        {"active": active, "stalled": stalled, "idle": 1 - active - stalled}
    )
    occupancy = series.value("hw_gpu_eu_occupancy_ratio", pci_bdf=address(gpu), hw_gpu_subdevice=str(tile))
    assert occupancy == pytest.approx(0.6 * scale)
    assert reasons(series, gpu, tile) == pytest.approx({reason: count / 200 for reason, count in STALLS.items()})


@pytest.mark.parametrize(
    "env",
    [
        {"ZE_FLAT_DEVICE_HIERARCHY": "FLAT"},
        # With that, the loader wraps every handle, as it does when it has several drivers.
        {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE", "ZE_ENABLE_LOADER_INTERCEPT": "1"},
    ],
    ids=["flat", "composite"],
)
def test_known_reports_give_known_shares_on_each_tile(driver, env):
    driver.set({"gpus": 8, "names.1": 1, "names.2": 2, "dropped": "ZE_ENABLE_LOADER_INTERCEPT" in env})
    with driver.serve(BURSTS, env=env) as exporter:
        series = expect(exporter, both, (["ok"] * 8, ["ok"] * 8))
    for gpu in range(8):
        for tile in range(2):
            assert_known_shares(series, gpu, tile)
    assert len(series.find("hw_gpu_eu_stalls_ratio")) == 16 * len(STALLS)


def test_the_core_api_is_not_started_while_they_are_off(driver):
    result = driver.run("once", "--interval=200ms")
    assert "hw_power_watts" in result.stdout
    assert "hw_gpu_eu" not in result.stdout
    assert driver.log("zeInit", "open") == []


def test_a_busy_tile_recovers_and_streams_are_closed_between_bursts(driver):
    driver.set({"profiler.1.0": 1})
    with driver.serve(BURSTS) as exporter:
        series = expect(exporter, both, (["ok", "busy"], ["ok", "busy"]))
        assert activity(series, 1, 0) == reasons(series, 1, 0) == {}
        assert_known_shares(series, 1, 1)
        driver.set({"profiler.1.0": 0})
        assert_known_shares(expect(exporter, both, (["ok", "ok"], ["ok", "ok"])), 1, 0)
        driver.set({"profiler.1.0": 1})
        series = expect(exporter, lambda series: (activity(series, 1, 0), reasons(series, 1, 0)), ({}, {}))
    assert series.sum(RESTARTS) == 0
    assert series.sum("hw_status", hw_state="ok") == 2
    events = [line[0] for line in driver.log("open", "close") if line[1:3] == (0, 0)]
    assert len(events) >= 8
    assert events == (["open", "close"] * len(events))[: len(events)]


def test_no_sample_waits_for_the_core_api_or_for_a_burst(driver):
    driver.set({"gpus": 8, "slow_start": 1, "hang.3": 1})
    with driver.serve(BURSTS, interval="500ms") as exporter:
        expect(exporter, lambda series: len(series.find("hw_power_watts")), 8)
        assert both(samples_pass(exporter, 2)[-1]) == (["busy"] * 8, ["busy"] * 8)
        driver.set({"slow_start": 0})
        expect(exporter, lambda series: states(series, "eu"), ["ok"] * 3 + ["busy"] + ["ok"] * 4)
        driver.set({"hang.3": 0})
        expect(exporter, both, (["ok"] * 8, ["ok"] * 8))
        driver.set({"hang.3": 1})
        series = expect(exporter, lambda series: states(series, "eu"), ["ok"] * 3 + ["busy"] + ["ok"] * 4)
        expect(exporter, lambda series: activity(series, 3, 0), {})
        assert [sample.value for sample in series.find("hw_power_watts")] == pytest.approx([300] * 8)
        assert series.sum("hw_gpu_up") == series.sum("hw_status", hw_state="ok") == 8
        assert series.sum(RESTARTS) == 0


def test_a_failure_costs_only_its_family_and_leaves_no_stream_open(driver):
    driver.set({"unreadable": 1, "names.1": 3})
    with driver.serve(BURSTS) as exporter:
        expect(exporter, both, (["failing"] * 2, ["failing"] * 2))
        driver.set({"unreadable": 0, "silent": 1})
        series = expect(exporter, both, (["failing"] * 2, ["ok"] * 2))
        assert not [name for name in series.names() if name.startswith("hw_gpu_eu")]
        driver.set({"silent": 0})
        series = expect(
            exporter, lambda series: (states(series, "eu"), bool(reasons(series, 0, 0))), (["ok", "unsupported"], True)
        )
    assert_known_shares(series, 0, 0)
    assert series.sum("hw_gpu_up") == 2


def test_a_burst_that_crashes_the_driver_is_set_aside(driver):
    driver.set({"gpus": 1, "crash.0": 1})
    with driver.serve(BURSTS, interval="500ms") as exporter:
        eventually(lambda: "eu is set aside on 0000:20:00.0" in exporter.log)
        series = expect(exporter, both, (["failing"], ["ok"]))
        assert series.value("hw_gpu_up") == 1


@pytest.mark.parametrize(
    ("knobs", "capabilities", "state", "remedy"),
    [
        ({"no_libraries": 1}, None, "unsupported", "libigdmd"),
        ({"profiler.0.0": 1, "profiler.0.1": 1}, [], "forbidden", "CAP_SYS_ADMIN"),  # the driver's error is the same
    ],
)
def test_doctor_names_the_remedy(driver, knobs, capabilities, state, remedy):
    driver.set({"gpus": 1} | knobs)
    report = json.loads(driver.run("doctor", "--format=json", BURSTS, capabilities=capabilities).stdout)
    families = {family["name"]: family for family in report["gpus"][0]["families"]}
    for name in ("eu", "stalls"):
        assert families[name]["state"] == state
        assert remedy in families[name]["remedy"]
    assert families["power"]["state"] == "ok"


def test_the_command_lists_addresses_by_their_stalls(driver):
    profile = json.loads(driver.run("stalls", "--gpu=1", "--duration=50ms", "--rate=700", "--format=json").stdout)
    assert (profile["gpu"], profile["rate"], profile["dropped"]) == (address(1), 753, False)
    assert (profile["active"], profile["stalled"]) == (2 * 580, 2 * 200)
    assert profile["reasons"] == {reason: 2 * count for reason, count in STALLS.items()}
    rows = [(row["address"], row["stalled"], row["active"]) for row in profile["addresses"]]
    assert rows == [("0xfffffff8", 272, 20), ("0x00001000", 90, 1000), ("0x00001020", 38, 0)]
    assert sorted(line[:3] for line in driver.log("open", "close")) == [
        (event, 1, tile) for event in ("close", "open") for tile in (0, 1)
    ]


def test_the_command_reports_the_granted_rate_and_dropped_data(driver):
    driver.set({"dropped": 1, "slowest_rate": 4})
    text = driver.run("stalls", "--tile=1", "--duration=50ms", "--rate=1757", "--top=1").stdout
    assert "every 1004 cycles" in text
    assert "dropped" in text
    assert text.splitlines()[-1].split() == ["0xfffffff8", "136", "68.0%", "10", "sbid", "73.5%,", "send", "26.5%"]
