"""An idle card is let go, and a sleeping one is left asleep. The rig's trace tells of everything that wakes a card."""

import re
import subprocess
import time
from itertools import pairwise

import pytest

from tests.real.driver.support import (
    GIB,
    INTERVAL,
    by,
    expect,
    is_of_a_gpu,
    later,
    measuring,
    near,
    restarts,
    serve,
    status,
    value,
    verdict,
)
from tests.real.driver.test_workloads import MEMORY, USE, job
from tests.real.driver.watch import SLACK, Watch
from tests.rig import running
from tests.support.exporter import eventually

DEVICE_USE = "hw_gpu_utilization_ratio"
TURN = 4


def general(series, card=0):
    return max(by(series, DEVICE_USE, card, "hw_gpu_subdevice", hw_gpu_task="general").values(), default=None)


def asleep(exporter, card=0):
    """Wait until the card sleeps, and has rested."""
    stamps = []

    def rests(series):
        stamps.append((time.monotonic(), value(series, "sysman_exporter_sample_timestamp_seconds", card)))
        same = [when for when, stamp in stamps if stamp == stamps[-1][1]]
        return value(series, "hw_gpu_suspended", card) == 1 and same[-1] - same[0] > 2.5

    return exporter.until(rests, timeout=40)


def wakes(exporter, since):
    """When a card was woken, and when one that is idle was touched in a way that would wake it."""
    lines = re.findall(r"^rig: (wake|touch) card\d .* at ([0-9.]+)$", exporter.log, re.MULTILINE)
    return [[float(at) for kind, at in lines if kind == wanted and float(at) > since] for wanted in ("wake", "touch")]


@pytest.mark.parametrize("profile", ["b60", "max1550", "flex170", "igpu"])
def test_no_engine_counter_is_opened_on_an_idle_card_and_it_reads_zero(profile):
    def tasks(series):
        return {(s.labels["hw_gpu_task"], s.labels.get("hw_gpu_subdevice")): s.value for s in series.find(DEVICE_USE)}

    with running(profile, 1, "--trace") as rig:
        rig.set_idle(0)
        with serve(rig, "--families.enable=each_engine") as exporter:
            exporter.until(lambda series: bool(tasks(series)))
            time.sleep(4 * INTERVAL)
            idle = tasks(exporter.scrape())
            assert not re.search(r"perf_open card0 (busy|clock)", exporter.log)
            assert set(idle.values()) == {0}
            rig.set_idle(0, False)
            # The sample that opens the counters has only `general`, from the time out of C6.
            series = exporter.until(lambda s: len(tasks(s)) > 2 and max(tasks(s).values()) == near(0.5))
            assert rig.has_open_counters(0)
    assert tasks(series).keys() == idle.keys()


@pytest.mark.parametrize("profile", ["b60", "flex170"])
def test_counters_are_closed_once_a_card_is_idle_and_its_neighbour_loses_nothing(profile):
    with running(profile, 2) as rig, serve(rig, "--idle.interval=1s") as exporter:
        rig.set(1, {"temp.gpu": 101})
        expect(exporter, lambda s: (general(s, 0), verdict(s, 1)), (near(0.5), ("degraded", "overheated")))
        rig.set(1, {"temp.gpu": 98})  # not yet cool enough
        with Watch(exporter) as watch:
            rig.set_idle(0)
            eventually(lambda: not rig.has_open_counters(0))
            series = later(exporter, 8, card=1)
        assert (rig.has_open_counters(0), rig.has_open_counters(1)) == (False, True)
    assert (restarts(series), restarts(series, "idle"), general(series, 0)) == (1, 1, 0)
    assert None not in watch.values(DEVICE_USE, 1, hw_gpu_task="general")
    assert set(watch.values("hw_gpu_fault", 1, hw_gpu_fault_reason="overheated")) == {1}
    assert watch.seconds_lost(1, 120) < INTERVAL / 2


def test_the_counters_of_a_wedged_card_are_closed_too():
    """Its cure is to bind it again, which is when they do harm. The new worker's driver does not list it."""
    with running("b60") as rig, serve(rig, "--idle.interval=1s") as exporter:
        expect(exporter, general, near(0.5))
        rig.set(0, {"wedged": 1, "busy.ccs0/s": 0, "busy.bcs0/s": 0})
        eventually(lambda: not rig.has_open_counters(0))
        assert verdict(later(exporter), 0) == ("failed", "wedged")


def test_a_gt_that_something_else_keeps_awake_does_not_bring_the_counters_back():
    with running("b60") as rig, serve(rig, "--idle.interval=1s", "--all-processes") as exporter:
        expect(exporter, general, near(0.5))
        rig.set(0, {"busy.ccs0/s": 0, "busy.bcs0/s": 0, "idle.gpu/s": 0})
        eventually(lambda: not rig.has_open_counters(0))
        series = later(exporter, 6)
        assert (rig.has_open_counters(0), general(series), restarts(series)) == (False, 0, 1)


@pytest.mark.parametrize("flags", [(), ("--ze-loader=none",)], ids=["driver", "kernel"])
def test_a_sleeping_card_is_woken_only_at_its_turns_and_keeps_its_series(flags):
    def count(series):
        return sum(is_of_a_gpu(sample.name) for sample in series.samples)

    with running("b60", 1, "--trace") as rig:
        rig.set_idle(0)
        rig.set(0, {"energy.card/s": 9, "{hwmon}/energy1_input": 900_000 * 10**6})  # not where the telemetry is
        with (
            rig.client(0, memory=GIB, cgroup=job(7)),
            serve(rig, f"--idle.interval={TURN}s", "--all-processes", *flags) as exporter,
        ):
            first = asleep(exporter)
            began = time.monotonic()
            with Watch(exporter) as watch:
                time.sleep(3 * TURN)
            woken, touched = wakes(exporter, began)
    assert 2 <= len(woken) <= 4
    assert all(later - earlier > TURN - 2 * INTERVAL for earlier, later in pairwise(woken))
    assert all(any(0 <= at - turn < SLACK for turn in [began, *woken]) for at in touched)
    for _, series in watch.scrapes:
        assert count(series) == count(first)
        assert (verdict(series, 0), value(series, "hw_gpu_up", 0), general(series)) == (("ok",), 1, 0)
        assert (value(series, MEMORY, 0), value(series, USE, 0, hw_gpu_task="general")) == (GIB, 0)
        assert value(series, "hw_power_watts", 0) == near(9, 0.2)
    assert len(set(watch.values("hw_energy_joules_total", 0))) > 2
    assert watch.seconds_lost(0, 9) < INTERVAL


def test_use_shows_again_within_two_intervals():
    with running("b60") as rig:
        rig.set_idle(0)
        with (
            rig.client(0, cgroup=job(7)) as client,
            serve(rig, "--interval=1s", "--idle.interval=1h", "--all-processes") as exporter,
        ):
            asleep(exporter)
            with Watch(exporter) as watch:
                rig.set_idle(0, False)
                client.use({"ccs": 0.5})
                began = time.time()
                expect(exporter, general, near(0.5))
                series = later(exporter, 1)
    shown = min(value(s, "sysman_exporter_sample_timestamp_seconds", 0) for _, s in watch.scrapes if general(s))
    assert shown - began < 2 + SLACK
    assert (value(series, "hw_gpu_suspended", 0), status(series, 0, "engines")) == (0, ("ok", "sysman"))
    assert max(filter(None, watch.values(USE, 0, hw_gpu_task="general"))) == near(0.5, 0.2)


def test_a_card_that_woke_between_two_samples_is_read():
    with running("b60") as rig:
        rig.set_idle(0)
        with serve(rig, "--interval=2s", "--idle.interval=1h") as exporter:
            asleep(exporter)
            rig.set(0, {"temp.gpu": 77})
            subprocess.run([*rig.prefix(), "cat", "/sys/class/drm/card0/device/tile0/gt0/freq0/act_freq"], check=True)
            expect(exporter, lambda series: value(series, "hw_temperature_celsius", 0, hw_sensor_location="gpu"), 77)


def test_an_idle_card_s_throttle_reasons_are_not_polled():
    def looks(exporter):
        before, first = exporter.log.count("read card0 " + str(file)), time.monotonic()
        later(exporter, 6)
        return (exporter.log.count("read card0 " + str(file)) - before) / (time.monotonic() - first) * INTERVAL

    with running("flex170", 1, "--trace") as rig, serve(rig, "--ze-loader=none") as exporter:
        file = "/sys" / rig.card(0).path("{card}/gt/gt0/throttle_reason_status").relative_to(rig.card(0).sys)
        measuring(exporter)
        assert looks(exporter) > 2.5
        rig.set_idle(0)
        later(exporter, 2)
        assert looks(exporter) < 1.5


def test_an_idle_interval_of_zero_lets_no_card_rest():
    with running("b60") as rig:
        rig.set_idle(0)
        with serve(rig, "--idle.interval=0") as exporter:
            measuring(exporter)
            series = later(exporter, 6)
            assert rig.has_open_counters(0)
    assert (status(series, 0, "engines"), general(series), restarts(series)) == (("ok", "sysman"), 0, 0)
