"""What a GPU's past does to its verdict, and how it is found again after a reboot."""

import math

import pytest

from exporter.events import EventKind
from exporter.families import errors
from exporter.health.incidents import Incident
from exporter.health.placement import place
from exporter.health.verdict import ACTIONS, Verdict, action_of
from exporter.kernel.gpu_lines import GpuLine
from exporter.model import Card, Fault
from exporter.state.ledger import Ledger
from exporter.state.memory import GpuMemory
from exporter.state.totals import CountTotal

HOUR, DAY = 3600, 86400
CARD = Card("0000:03:00.0", 0xE211, "xe", generation=1)
CACHE = tuple(zip(errors.ERRORS.labels, ("gpu", "uncorrected", "cache"), strict=True))


def sample(verdict, now, *, error=False, wedged=None, logged=None, at=None, card=CARD):
    """`logged` is the kind of an incident, which with `at` came while no exporter ran."""
    ledger = Ledger((), 5)
    if error:
        ledger.add(errors.ERRORS, CACHE, 1, now)
    ledger.fault_evidence = {} if wedged is None else {Fault.WEDGED: wedged}
    line = GpuLine(card.address, "", 0, is_uncorrected=logged == "hardware_error")
    incidents = [Incident(line, EventKind(logged), at or now, is_old=bool(at))] if logged else []
    return verdict.faults(ledger, card, now, gone=False, silent=False, incidents=incidents)


@pytest.mark.parametrize(
    ("times", "repeats"),
    [
        ([0, 5, 100, 270, 440], False),  # one burst
        ([0, 181], True),
        ([0, 7 * DAY], True),
        ([0, 7 * DAY + 1], False),
    ],
)
def test_two_incidents_of_an_uncorrected_error_in_a_week_last_until_acknowledged(times, repeats):
    verdict = Verdict(1800)
    for time in times:
        sample(verdict, time, error=True)
    assert sample(verdict, 100 * DAY) == ("repeated_faults",) * repeats
    sample(verdict, 101 * DAY, error=True)
    assert sample(verdict, 102 * DAY) == ("repeated_faults",) * repeats
    verdict.acknowledge()
    assert sample(verdict, 102 * DAY, error=True) == ("uncorrected_error",)


def test_an_error_that_both_the_log_and_a_counter_show_after_an_absence_is_one():
    verdict = Verdict(1800)
    assert sample(verdict, DAY, logged="hardware_error", at=HOUR) == ("uncorrected_error",)
    assert sample(verdict, DAY + 5, error=True) == ("uncorrected_error",)


def test_three_wedges_or_failed_resets_repeat_and_each_counts_once():
    verdict = Verdict(1800)
    sample(verdict, HOUR, logged="wedged", at=1)
    assert sample(verdict, HOUR + 5, wedged=True) == ("wedged",)
    assert sample(verdict, 5 * HOUR, wedged=True) == ("wedged",)
    rebound = CARD._replace(generation=2)
    assert sample(verdict, 5 * HOUR + 5, card=rebound) == ()
    sample(verdict, 5 * HOUR + 10, logged="reset_failed", card=rebound)
    assert sample(verdict, 5 * HOUR + 15, logged="wedged", wedged=True, card=rebound) == ("wedged",)
    assert sample(verdict, 5 * HOUR + 20, wedged=True, card=CARD._replace(generation=3)) == (
        "wedged",
        "repeated_faults",
    )
    verdict.acknowledge()
    assert sample(verdict, 6 * HOUR, card=CARD._replace(generation=3)) == ("wedged",)


@pytest.mark.parametrize("kind", ["hang", "gt_reset", "page_fault", "firmware"])
def test_what_a_tenant_can_cause_is_never_a_fault(kind):
    verdict = Verdict(1800)
    assert {sample(verdict, hour * HOUR, logged=kind) for hour in range(10)} == {()}


@pytest.mark.parametrize(("has_restarted", "faults"), [(False, ("wedged",)), (True, ())])
def test_a_remembered_wedge_ends_with_a_rebind_or_an_ack_and_is_no_new_strike(has_restarted, faults):
    memory = None
    for start in range(4):
        verdict = Verdict(math.inf)
        if memory:
            verdict.recall(memory, driver_has_restarted=False)
        assert sample(verdict, start * HOUR, wedged=True) == ("wedged",)
        memory = verdict.remember()
    verdict = Verdict(math.inf)
    verdict.recall(memory, driver_has_restarted=has_restarted)
    assert sample(verdict, DAY) == faults
    verdict.acknowledge()
    assert sample(verdict, DAY) == ()


def test_each_fault_has_one_action_and_the_gravest_wins():
    assert set(ACTIONS) == set(Fault)
    assert action_of([]) is None
    assert action_of([Fault.OVERHEATED, Fault.WEDGED]) == "reset"
    assert action_of([Fault.GONE, Fault.REPEATED_FAULTS]) == "inspect"


@pytest.mark.parametrize(
    ("baseline", "first", "has_restarted", "away", "then"),
    [(5, 7, False, 2, 1), (5, 5, True, 0, 3), (5, 2, True, 2, 6), (5, 0, False, 0, 3)],
)
def test_what_a_counter_gained_while_no_exporter_ran(baseline, first, has_restarted, away, then):
    total = CountTotal()
    total.gain(first, 0)
    assert (total.gain_since(baseline, may_have_restarted=has_restarted), total.gain(8, 5)) == (away, then)


@pytest.mark.parametrize(
    ("before", "now", "placed"),
    [
        ("1 2", "1 2", {1: 1, 2: 2}),
        ("1 2", "2 3", {1: 2, 2: 3}),
        ("1 2 3", "1 3", {1: 1, 3: 3}),
        ("1 2! 3", "2 4", {1: 2, 3: 4}),  # one was gone already
        ("1 2!", "1 2", {1: 1, 2: 2}),
        ("1 2", "1 2 3", {1: 1, 2: 2}),
        ("1a 2b", "1b 2a", {1: 2, 2: 1}),
        ("1a 2b 3c", "1b 2c", {2: 1, 3: 2}),
        ("1a 2b", "1c 2b", {2: 2}),
        ("1a 2b", "5 6", {1: 5, 2: 6}),  # the driver has not told the serial numbers yet
        ("1 2", "1 2*", {1: 1}),  # another model
    ],
)
def test_gpus_are_found_again(before, now, placed):
    """Each word is a bus, then a serial number, ! for gone, or * for another model."""

    def card(word):
        return Card(f"0000:0{word[0]}:00.0", 2 if "*" in word else 1)

    remembered = [
        GpuMemory(card(word), serial=word[1:].strip("!"), faults=(Fault.GONE,) * ("!" in word))
        for word in before.split()
    ]
    serials = {card(word).address: word[1:].strip("*") for word in now.split()}
    found = place(remembered, list(map(card, now.split())), serials)
    assert {int(old[6]): int(new[6]) for old, new in found.items()} == placed
