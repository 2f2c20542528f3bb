"""What the health socket and the condition for repair tools make of verdicts, on a made-up clock."""

import pytest

from exporter.config.settings import Settings
from exporter.health.conditions import usable_condition_of
from exporter.health.severities import SocketSeverities
from exporter.model import Fault, GpuView, Snapshot
from tests.support.health_socket import CRITICAL, FAILED, OK, UNKNOWN, WARNING
from tests.unit import test_verdict as cases

SILENT = "unresponsive"


def shown(text, settled):
    """The symptoms of those faults and no others."""
    if text in ("unknown", "gone", "unbound", "passed"):
        where = {"is_gone": text == "gone", "is_unbound": text == "unbound", "is_passed_through": text == "passed"}
        return {"contact": None, "is_complete": settled} | where
    reported = {fault: fault in text.split() for fault in Fault if fault != SILENT}
    return (cases.STUCK if SILENT in text else {}) | {"reported": reported, "is_complete": settled}


class Node:
    """Each GPU of a sample is `ok`, `unknown` or its faults. `a1` is a virtual function of the first."""

    def __init__(self, withdraw=None):
        self._advisor = SocketSeverities(Settings().health_withdraw if withdraw is None else withdraw)
        self._node = cases.Node(cases.RULES._replace(hang_seconds=0))

    def sample(self, now, *gpus, settled=True, **functions):
        physical = (shown(text, settled) for text in gpus)
        verdicts = self._node.sample(now, *physical, **{name: shown(text, settled) for name, text in functions.items()})
        parents = {name: {"hw.parent": name[0]} for name in functions}
        passed = {name for name, text in zip("abcdefgh", gpus, strict=False) if text == "passed"}
        views = tuple(
            GpuView(name, parents.get(name, {}), verdict, {}, (), 0, name in passed)
            for name, verdict in verdicts.items()
        )
        self.usable = usable_condition_of(Snapshot(now, "node", {}, views)).status
        self.advice = {each.gpu.address: each for each in self._advisor.advise(views)}
        return [each.severity for each in self.advice.values()]


@pytest.mark.parametrize(
    ("faults", "severity", "reason", "usable"),
    [
        ("ok", OK, "ok", "True"),
        ("gone", FAILED, "gone", "False"),
        ("overheated wedged", FAILED, "wedged", "False"),
        ("survivability", FAILED, "survivability", "False"),
        *(
            (fault, WARNING, fault, "True")
            for fault in ("uncorrected_error", "memory", "overheated", "fabric", "repeated_faults")
        ),
    ],
)
def test_the_defaults(faults, severity, reason, usable):
    node = Node()
    assert node.sample(0, faults, "ok") == [severity, OK]
    assert (node.advice["a"].reason, node.usable) == (reason, usable)


@pytest.mark.parametrize("fault", list(Fault))
def test_only_what_is_listed_can_evict(fault):
    listed, unlisted = Node([fault]), Node(set(Fault) - {fault})
    for now in (0, 120):
        severities = listed.sample(now, fault, "ok"), unlisted.sample(now, fault, "ok")
    assert severities[0][0] >= CRITICAL
    assert severities[1] == [WARNING, OK]


def test_silence_evicts_only_after_two_unbroken_minutes():
    node = Node()
    steps = [(0, SILENT), (119, SILENT), (120, "ok"), (121, SILENT), (240, SILENT), (241, SILENT), (242, "ok")]
    seen = [(node.sample(now, gpu, "ok")[0], node.usable) for now, gpu in steps]
    brief, well = (WARNING, "Unknown"), (OK, "True")
    assert seen == [brief, brief, well, brief, brief, (CRITICAL, "False"), well]


def test_the_only_gpu_of_a_node_is_withdrawn_like_any_other():
    node = Node()
    assert [node.sample(now, SILENT) for now in (0, 120)] == [[WARNING], [CRITICAL]]


@pytest.mark.parametrize("third", [SILENT, "unknown", "gone"])
def test_when_no_gpu_answers_none_is_withdrawn_for_that_and_none_is_given_back(third):
    node = Node()
    node.sample(0, "ok", "ok", "ok")
    node.sample(5, SILENT, "ok", "ok")
    for now in (20, 200, 3600):
        assert node.sample(now, SILENT, SILENT, third) == [WARNING, UNKNOWN, FAILED if third == "gone" else UNKNOWN]
        assert node.usable == ("False" if third == "gone" else "Unknown")
    assert ["suspected" in node.advice[name].message for name in "ab"] == [True, True]


def test_a_new_exporter_says_nothing_of_a_silent_node():
    assert Node().sample(0, SILENT, SILENT) == []


def test_a_card_is_ok_in_a_virtual_machine_unless_a_fault_is_remembered():
    node = Node()
    node.sample(0, "ok", "memory")
    assert node.sample(5, "unbound", "unbound") == [UNKNOWN, WARNING]
    assert node.sample(10, "passed", "passed") == [OK, WARNING]
    assert Node().sample(0, "passed", settled=False) == [OK]  # which ends a taint that an earlier exporter has left


def test_a_gpu_that_was_withdrawn_stays_so_when_the_rest_fall_silent():
    node = Node()
    node.sample(0, SILENT, "ok", "ok")
    node.sample(120, SILENT, "ok", "ok")
    assert node.sample(125, SILENT, SILENT, f"{SILENT} overheated") == [CRITICAL, UNKNOWN, WARNING]


def test_gpus_that_fail_one_after_another_are_all_withdrawn():
    node = Node()
    for now, second in ((0, "ok"), (120, "ok"), (300, SILENT), (420, SILENT)):
        severities = node.sample(now, SILENT, second)
    assert severities == [CRITICAL, CRITICAL]


def test_unknown_takes_no_gpu_away_and_gives_none_back():
    node = Node()
    assert node.sample(0, "ok", "gone", "overheated") == [OK, FAILED, WARNING]
    assert node.sample(8, "unknown", "unknown", "unknown") == [UNKNOWN, FAILED, WARNING]
    assert node.usable == "Unknown"
    assert node.sample(10, "ok", SILENT, "ok") == [OK, FAILED, OK]  # it came back, and has never answered
    assert node.sample(15, "ok", "ok", "ok") == [OK, OK, OK]


def test_the_first_word_waits_unless_it_withdraws():
    node = Node()
    node.sample(0, "ok", "overheated", "wedged", "unknown", settled=False)
    assert list(node.advice) == ["c"]
    node.sample(5, "ok", "overheated", "wedged", "unknown")
    assert list(node.advice) == ["a", "b", "c"]


def test_functions_carry_their_gpu_s_faults_and_keep_their_own():
    node = Node()
    assert node.sample(0, "wedged", "ok", a1="unknown", b1="memory", b2="ok") == [FAILED, FAILED, OK, WARNING, OK]
    assert (node.advice["a1"].reason, node.advice["a1"].gpu.address) == ("wedged", "a1")


def test_functions_stay_listed_when_their_gpu_goes_and_not_when_they_are_removed():
    node = Node()
    node.sample(0, "ok", "ok", a1="ok", b1="ok")
    for now in (5, 10):
        assert node.sample(now, "gone", "ok") == [FAILED, FAILED, OK]
        assert list(node.advice) == ["a", "a1", "b"]
