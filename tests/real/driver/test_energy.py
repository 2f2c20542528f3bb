"""Energy and power across the B-series wrap, a reset, and a switch of source."""

import time

import pytest

from tests.real.driver.support import INTERVAL, STAMP, expect, growth, later, measuring, near, serve, status, value
from tests.real.driver.watch import Watch
from tests.rig import running

WRAP = 262144
ENERGY, POWER = "hw_energy_joules_total", "hw_power_watts"


def assert_steady(watch, watts, card=0, *, lost_intervals):
    """Power never read anything else, and energy gained that power's worth, but for so many intervals."""
    assert {*watch.values(POWER, card)} - {None}
    for reading in {*watch.values(POWER, card)} - {None}:
        assert reading == near(watts, 0.25), watch.values(POWER, card)  # a reader may be put aside between two reads
    watch.assert_no_faster(ENERGY, watts, card)
    assert None not in watch.values(ENERGY, card)
    assert watch.seconds_lost(card, watts) < (lost_intervals + 0.5) * INTERVAL


def test_the_wrap_shows_no_step():
    with running("b60") as rig:
        rig.set(0, {"energy.card": WRAP - 400, "energy.card/s": 0})
        with serve(rig) as exporter:
            expect(exporter, lambda series: value(series, POWER, 0), 0)
            with Watch(exporter) as watch:
                rig.set(0, {"energy.card/s": 200})
                began = time.time()
                later(exporter, 8)
    seen = zip(*(watch.values(name, 0) for name in (STAMP, ENERGY, POWER)), strict=True)
    samples = sorted({(stamp - began, joules, watts) for stamp, joules, watts in seen if joules})[1:]
    assert samples[0][1] < 400 < samples[-1][1]
    assert [watts for _, _, watts in samples] == [near(200, 0.1)] * len(samples)
    watch.assert_no_faster(ENERGY, 200)
    # One lost interval would be 100 J.
    assert min(abs(joules - 200 * seconds) for seconds, joules, _ in samples if joules > 400) < 20


@pytest.mark.parametrize(
    ("profile", "knob", "watts", "jumps"),
    [
        # Back to nothing; ahead; back by so much that it could pass for a wrap; and the card's clock starts again.
        ("b60", "energy.card", 120, [0, 200_000, 1000, {"energy.card": 0, "pmt.clock": 0}]),
        ("max1550", "energy.package", 400, [0, 9_000_000]),
    ],
)
def test_a_reset_invents_nothing(profile, knob, watts, jumps):
    with running(profile) as rig, serve(rig) as exporter:
        measuring(exporter)
        with Watch(exporter) as watch:
            for jump in jumps:
                later(exporter, 2)
                rig.set(0, jump if isinstance(jump, dict) else {knob: jump})
            later(exporter)
    assert_steady(watch, watts, lost_intervals=len(jumps))


@pytest.mark.parametrize(("profile", "knob"), [("b60", "energy.card"), ("flex170", "energy.package")])
def test_a_switch_of_source_invents_nothing(profile, knob):
    # When telemetry fails, the driver silently turns to hwmon. That count has not wrapped, and here it is far ahead,
    # a little ahead, or a little behind.
    offsets = [3 * WRAP, 150, -150]
    with running(profile, len(offsets)) as rig:
        for card, offset in enumerate(offsets):
            rig.set(card, {knob: 1000, "{hwmon}/energy1_input": (1000 + offset) * 10**6})
        with serve(rig) as exporter:
            measuring(exporter, 0, 1, 2)
            with Watch(exporter) as watch:
                later(exporter, 1)
                rig.fault("read", "*/telem", "EIO")
                during = later(exporter)
                expect(exporter, lambda series: growth(during, series, ENERGY, 0), near(120, 0.05))
                rig.clear()
                assert status(later(exporter), 0, "power") == ("ok", "sysman")
    for card in range(len(offsets)):
        assert_steady(watch, 120, card, lost_intervals=2)


def test_a_gap_is_caught_up():
    with running("max1550") as rig, serve(rig) as exporter:
        measuring(exporter)
        with Watch(exporter) as watch:
            later(exporter, 1)
            rig.fault("read", "*/energy1_input", "EIO")
            expect(exporter, lambda s: (value(s, POWER, 0), status(s, 0, "power")[0]), (None, "failing"))
            rig.clear()
            measuring(exporter)
            later(exporter, 1)
    watch.assert_no_faster(ENERGY, 400)
    assert watch.seconds_lost(0, 400) < INTERVAL / 2
