"""Counters start at 0, never step back and never invent an increase; failed readings go within three periods."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.families import errors, fabric, fans, power, temperature
from exporter.families.base import HWMON, SYSMAN
from exporter.model import State, Status
from exporter.readings.totals import CountTotal
from tests.support.readings import INTERVAL, Feed

WRAP = 262144  # joules, on Arc B-series
MOST_WATTS = 800
ENERGY, POWER, ERRORS = (power.ENERGY,), (power.POWER,), (errors.ERRORS,)
FAN = (fans.SPEED,)


class Card:
    """An energy counter with two sources, and the truth."""

    def __init__(self, joules):
        self.now = self.truth = 0.0
        self.telemetry, self.clock, self.hwmon = joules, 100.0, 9e6
        self.on_hwmon = False

    def run(self, watts):
        self.now, self.clock = self.now + INTERVAL, self.clock + INTERVAL
        self.truth, self.telemetry, self.hwmon = (
            each + watts * INTERVAL for each in (self.truth, self.telemetry, self.hwmon)
        )

    def reading(self):
        value, clock = (self.hwmon, 1e6 + self.now) if self.on_hwmon else (self.telemetry % WRAP, self.clock)
        return {ENERGY: (value, clock, self.now, MOST_WATTS, WRAP, "card")}


ENERGY_STEPS = st.tuples(st.sampled_from(["read"] * 4 + ["miss", "restart", "reset", "switch"]), st.integers(0, 400))


@settings(max_examples=200)
@given(st.integers(WRAP - 20_000, WRAP - 1), st.lists(ENERGY_STEPS, max_size=60))
def test_energy_through_wraps_gaps_resets_and_switches(start, steps):
    card, feed = Card(start), Feed()
    assert feed.sample(card.now, card.reading())[ENERGY] == 0
    shown = excused = last_read = 0.0
    disturbed = False
    for event, watts in steps:
        card.run(watts)
        if event == "restart":
            feed.restart()
        elif event == "reset":
            card.telemetry = card.clock = card.hwmon = 0.0
        elif event == "switch":
            card.on_hwmon = not card.on_hwmon
        disturbed |= event in ("reset", "switch")
        values = feed.sample(card.now, {} if event == "miss" else card.reading())
        if event != "miss":
            excused += (card.truth - last_read) * disturbed
            last_read, disturbed = card.truth, False
            assert card.truth - excused - 1e-3 <= values[ENERGY] <= card.truth + 1e-3
        assert values.get(ENERGY, shown) >= shown
        assert 0 <= values.get(POWER, 0) <= 400 + 1e-6
        shown = values.get(ENERGY, shown)


def test_power_has_no_step_at_the_wrap():
    card, feed = Card(WRAP - 2500), Feed()
    feed.sample(card.now, card.reading())
    for step in range(1, 6):
        card.run(200)
        assert feed.sample(card.now, card.reading()) == {ENERGY: pytest.approx(1000 * step), POWER: pytest.approx(200)}


@pytest.mark.parametrize("after", [50.0, 200_000.0], ids=["back", "forward"])
def test_a_jump_on_the_same_clock_is_no_energy(after):
    feed = Feed()
    for now, joules in ((0, 100_000.0), (5, after), (10, after + 500)):
        values = feed.sample(now, {ENERGY: (joules, now, now, MOST_WATTS, WRAP, "card")})
    assert values == {ENERGY: 500, POWER: 100}


def test_a_gap_that_could_hide_a_whole_wrap_gives_no_power():
    feed = Feed()
    for now, joules in ((0, 1000.0), (1500, 300_000.0 % WRAP)):
        values = feed.sample(now, {ENERGY: (joules, now, now, MOST_WATTS, WRAP, "card")})
    assert POWER not in values
    assert values[ENERGY] <= 299_000


COUNT_STEPS = st.tuples(st.sampled_from(["read"] * 3 + ["dip", "miss", "restart", "rediscover"]), st.integers(0, 3))


@settings(max_examples=200)
@given(st.integers(0, 1000), st.lists(COUNT_STEPS, max_size=60))
def test_errors_through_dips_gaps_and_rediscoveries(lifetime, steps):
    feed = Feed()
    assert feed.sample(0, {ERRORS: lifetime})[ERRORS] == 0
    truth = excused = last_read = shown = 0
    for number, (event, new) in enumerate(steps, 1):
        truth, lifetime = truth + new, lifetime + new
        if event in ("restart", "rediscover"):
            feed.restart()
        if event == "rediscover":
            feed.readings.rediscovered()
            lifetime, excused = 0, excused + truth - last_read
        readings = {} if event == "miss" else {ERRORS: lifetime // 2 if event == "dip" else lifetime}
        values = feed.sample(number * INTERVAL, readings)
        assert shown <= values.get(ERRORS, shown) <= truth
        shown = values.get(ERRORS, shown)
        if event not in ("miss", "dip"):
            assert shown >= truth - excused
            last_read = truth


def test_a_count_that_is_lower_for_ten_minutes_is_a_new_baseline():
    feed = Feed()
    counts = [(0, 50), (5, 2), (595, 3), (605, 3), (610, 4)]
    assert [feed.sample(now, {ERRORS: count})[ERRORS] for now, count in counts] == [0, 0, 0, 0, 1]


def test_each_new_crash_dump_counts_once_and_an_old_one_never():
    feed = Feed()
    names = ["devcd7", "devcd7", "", "devcd9", "", "devcd9", "devcd12"]
    assert [feed.sample(5 * n, {ERRORS: name})[ERRORS] for n, name in enumerate(names)] == [0, 0, 0, 1, 1, 1, 2]


def test_a_failed_reading_is_kept_for_less_than_three_periods_and_returns():
    feed = Feed()
    readings = [{FAN: 900}, {}, {}, {FAN: 950}]
    assert [feed.sample(n * INTERVAL, each).get(FAN) for n, each in enumerate(readings)] == [900, 900, None, 950]


def test_a_port_is_never_in_two_states():
    feed, ok, failed = Feed(), (fabric.INFO, ("hw.state", "ok")), (fabric.INFO, ("hw.state", "failed"))
    feed.sample(0, {}, slow={ok: 1})
    assert feed.sample(55, {}) == {ok: 1}
    assert feed.sample(60, {}, slow={failed: 1}) == {failed: 1}


def test_a_switch_of_source_leaves_nothing_twice():
    feed, tile = Feed(), (temperature.TEMPERATURE, ("hw.gpu.subdevice", "0"))
    feed.sample(0, {tile: 60}, statuses={"temperature": SYSMAN})
    values = feed.sample(5, {tile[:1]: 61}, statuses={"temperature": HWMON})
    assert values == {tile[:1]: 61}


def test_unsupported_after_it_has_worked_is_failing():
    feed = Feed()
    feed.sample(0, {}, statuses={"temperature": SYSMAN, "fans": Status(State.UNSUPPORTED)})
    feed.sample(5, {}, statuses={"temperature": Status(State.UNSUPPORTED)})
    assert {name: status.state for name, status in feed.readings.statuses.items()} == {
        "temperature": "failing",
        "fans": "unsupported",
    }


@pytest.mark.parametrize(
    ("baseline", "first", "has_restarted", "away", "then"),
    [(5, 7, False, 2, 1), (5, 5, True, 0, 3), (5, 2, True, 2, 6), (5, 0, False, 0, 3)],
)
def test_what_a_counter_gained_while_no_exporter_ran(baseline, first, has_restarted, away, then):
    total = CountTotal()
    total.gain(first, 0)
    assert (total.gain_since(baseline, may_have_restarted=has_restarted), total.gain(8, 5)) == (away, then)
