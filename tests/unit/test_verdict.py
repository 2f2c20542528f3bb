"""A GPU's verdict, as a table of cases. The interval is 5 s, a hang takes 10 s, and an error is held for 30 minutes."""

import copy
from typing import NamedTuple

import pytest

from exporter.events import EventKind
from exporter.evidence.incidents import Incident
from exporter.evidence.signs import Sign
from exporter.evidence.values import Contact, Symptoms
from exporter.health.faults import ACTIONS, MEANINGS, describe, gravest
from exporter.health.verdict import Rules, judge
from exporter.kernel.gpu_lines import GpuLine
from exporter.kernel.line_shapes import Meaning, Shape
from exporter.model import NOT_YET_BOUND, Card, Cause, Fault, Verdict
from exporter.store.saved_state import SavedGpu
from tests.support.readings import EPOCH, at

HOUR, DAY = 3600, 86400
RULES = Rules(interval=5, hang_seconds=10, error_hold=1800, gives_verdicts=True)
CARD = Card("a", 0xE211, "xe", "card0", "renderD128", generation=1)
CORE, VRAM = (("hw.sensor_location", "gpu"),), (("hw.sensor_location", "memory"), ("hw.gpu.subdevice", "1"))

# What a sample can show. Unless it says otherwise, the GPU has answered.
WELL = {}
NO_REPORT = {"contact": None}
NO_READING = {"contact": Contact.NO_READING}
FAILING = {"contact": Contact.CALLS_FAILED}
ASLEEP = {"contact": Contact.LEFT_ALONE}
KERNEL_ONLY = {"contact": Contact.KERNEL_ANSWERED}
STUCK = {"contact": None, "is_stuck": True}
GONE = {"contact": None, "is_gone": True}
WEDGED, UNWEDGED = ({"reported": {Fault.WEDGED: holds}} for holds in (True, False))
BAD_MEMORY, GOOD_MEMORY = ({"reported": {Fault.MEMORY: holds}} for holds in (True, False))
ALL_ONES = {"contact": Contact.ALL_ONES}
UNBOUND = {"contact": None, "is_unbound": True}
IN_A_VM = {"contact": None, "is_passed_through": True, "card": Card("a", 0xE211, "vfio-pci")}
BUSY = {"was_busy": True}
ACK = {"ack": True}
OTHER_MODEL = {"card": CARD._replace(device_id=0x56C0)}
SURVIVING = {"card": CARD._replace(survivability=True), "contact": None}
NEW_EXPORTER = {"exporter": "new"}  # it has what the last one saved at once
REBOOTED = NEW_EXPORTER | {"has_restarted_since": True, "has_rebooted": True}
UNAWARE = {"exporter": "unaware"}  # a new one, whose store is late
STORE_READ = {"exporter": "recalls"}


def error(category="cache", kind="uncorrected", count=1, tile=None):
    labels = {"error.type": kind, "error.category": category, "hw.gpu.subdevice": tile}
    return {"new_errors": [(tuple((name, text) for name, text in labels.items() if text), count)]}


def logged(kind, *, long_ago_at=None, uncorrected=False):
    return {"logged": (kind, long_ago_at, uncorrected)}


def said(*signs):
    return {"said": signs}


def bound(generation):
    return {"card": CARD._replace(generation=generation)}


def degrees(value, *limits, sensor=CORE):
    return {"temperatures": {sensor: value}, "temperature_limits": [(sensor, limit) for limit in limits]}


ERROR, LOGGED_ERROR = error(), logged("hardware_error", uncorrected=True)
HUNG, ALL_FAILED = "a call has not returned for 10 s", "all its calls have failed for 10 s"
TWO_ERRORS, THREE_WEDGES = "2 uncorrected errors within 7 days", "3 wedges within 7 days"

# Each step is a time, what the sample shows, and the verdict: its faults, or else its state. Further fields may follow.
# fmt: off
CASES = {
    "one that answers is ok": [
        (0, WELL, "ok", {"why": "", "action": None, "since": None, "is_up": True, "is_settled": True, "silence": "",
                         "is_unresponsive": False, "has_failed_for_good": False, "parent_failure": ()})],
    "one that has never answered is unknown, and the cause is given": [
        (0, NO_REPORT, "unknown", {"why": "it has given no reading", "is_up": False}),
        (5, NO_READING | {"why_unread": "no driver"}, "unknown", {"why": "no driver"}),
        (10, ASLEEP, "unknown", {"is_up": False})],
    "it is up through one miss, and known for as long as a hang would take to show": [
        (100, WELL, "ok"), (107.4, NO_REPORT, "ok", {"is_up": True}), (107.5, NO_REPORT, "ok", {"is_up": False}),
        (117.4, NO_REPORT, "ok"), (117.5, NO_REPORT, "unknown")],
    "a report without a reading ends that sooner": [
        (0, WELL, "ok"), (5, NO_READING, "ok"), (10, NO_READING, "unknown"), (15, ASLEEP, "unknown")],
    "one that sleeps stays ok": [(0, WELL, "ok"), (60, ASLEEP, "ok", {"is_up": True}), (65, NO_REPORT, "ok")],
    "calls that have all failed for 10 s, less a quarter of an interval": [
        (100, FAILING, "unknown"), (108.7, FAILING, "unknown"),
        (108.75, FAILING, "unresponsive", {"why": ALL_FAILED, "action": "reboot", "is_unresponsive": True}),
        (110, STUCK, "unresponsive", {"why": ALL_FAILED})],
    "an answer starts that count afresh": [
        (0, FAILING, "unknown"), (5, WELL, "ok"), (10, FAILING, "ok"), (15, FAILING, "unknown"),
        (20, FAILING, "unresponsive"), (25, KERNEL_ONLY, "ok", {"is_unresponsive": False})],
    "so does trouble of our own, but not a sample that leaves it alone": [
        (0, FAILING, "unknown"), (5, NO_READING, "unknown"), (10, FAILING, "unknown"), (15, ASLEEP, "unknown"),
        (20, FAILING, "unresponsive")],
    "a hang ends only when the driver answers": [
        (0, WELL, "ok"), (1, STUCK, "unresponsive", {"why": HUNG, "is_up": False, "state": "failed"}),
        (5, NO_REPORT, "unresponsive"), (10, KERNEL_ONLY, "unresponsive", {"is_up": False}),
        (15, FAILING, "unresponsive"), (25, FAILING, "unresponsive", {"why": HUNG}), (30, WELL, "ok")],
    "silence is a failure for good only after two unbroken minutes": [
        (10, STUCK, "unresponsive", {"silence": "brief"}), (100, WELL, "ok"), (101, STUCK, "unresponsive"),
        (220, STUCK, "unresponsive", {"silence": "brief", "has_failed_for_good": False}),
        (221, STUCK, "unresponsive", {"silence": "lasting", "has_failed_for_good": True}),
        (225, WELL, "ok", {"silence": ""}), (230, STUCK, "unresponsive", {"silence": "brief"})],
    "a wedge explains a silence": [
        (0, WEDGED, "wedged", {"action": "reset", "state": "failed", "has_failed_for_good": True}),
        (5, STUCK, "wedged", {"why": "", "is_unresponsive": True, "silence": ""})],
    "bad memory does not": [
        (0, BAD_MEMORY, "memory", {"state": "degraded", "has_failed_for_good": False}),
        (5, STUCK, "unresponsive memory", {"why": HUNG})],
    "one that has gone has no fault of the card's, and they return with it": [
        (0, BAD_MEMORY | degrees(100, 100), "memory overheated"), (1, GONE, "gone", {"is_up": False, "why": ""}),
        (2, WELL, "memory overheated")],
    "it is not well again until it answers": [(0, WELL, "ok"), (0.25, GONE, "gone"), (0.5, NO_REPORT, "unknown")],
    "its hang and its failed calls go with it": [
        (0, FAILING, "unknown"), (5, STUCK, "unresponsive"), (10, GONE, "gone", {"is_unresponsive": False}),
        (15, FAILING, "unknown"), (25, FAILING, "unresponsive"), (30, KERNEL_ONLY, "ok")],
    "survivability mode": [
        (0, SURVIVING, "survivability", {"action": "flash", "why": ""}),
        (5, SURVIVING | GONE, "gone"), (10, WELL, "ok")],
    "a fault that the card reports lasts until it says otherwise": [
        (0, BAD_MEMORY, "memory", {"since": EPOCH}), (5, WEDGED, "wedged memory", {"since": EPOCH}),
        (DAY, NO_REPORT | ACK, "wedged memory"), (DAY + 5, GOOD_MEMORY, "wedged"),
        (DAY + 10, UNWEDGED, "ok", {"since": None}), (DAY + 15, BAD_MEMORY, "memory", {"since": EPOCH + DAY + 15})],
    "a rebind ends a wedge and survivability mode, and no other fault": [
        (0, {"reported": dict.fromkeys((Fault.WEDGED, Fault.SURVIVABILITY, Fault.FABRIC), True)},
         "wedged survivability fabric"),
        (5, bound(2), "fabric")],
    "another model has none of the old card's faults": [
        (0, BAD_MEMORY | degrees(100, 100), "memory overheated"), (5, OTHER_MODEL, "ok")],
    "it is overheated from its limit on, and until it is over 3 degrees below": [
        (0, degrees(99.9, 100), "ok"),
        (5, degrees(100, 100), "overheated",
         {"why": "the gpu sensor reached 100 °C, and its limit is 100 °C", "action": "cool"}),
        (10, degrees(104, 100), "overheated", {"why": "the gpu sensor reached 100 °C, and its limit is 100 °C"}),
        (15, degrees(97, 100), "overheated"), (20, ACK, "overheated"), (25, degrees(96.9), "ok")],
    "the lowest limit that was reached counts": [
        (0, degrees(110, 105, 100, 108), "overheated",
         {"why": "the gpu sensor reached 110 °C, and its limit is 100 °C"}),
        (5, degrees(98), "overheated")],
    "each sensor is followed by itself": [
        (0, degrees(100, 100), "overheated"),
        (5, degrees(90, 85, sensor=VRAM) | ERROR, "uncorrected_error overheated",
         {"why": "1 uncorrected cache error; the gpu sensor reached 100 °C, and its limit is 100 °C, "
                 "the memory sensor on tile 1 reached 90 °C, and its limit is 85 °C"}),
        (DAY, degrees(50), "overheated"), (DAY + 5, degrees(50, sensor=VRAM), "ok")],
    "a limit without a reading says nothing": [(0, {"temperature_limits": [(CORE, 0)]}, "ok")],
    "an uncorrected error is held for 30 minutes": [
        (100, error(count=2, tile="1"), "uncorrected_error",
         {"why": "2 uncorrected cache errors on tile 1", "new_errors": "2 uncorrected cache errors on tile 1"}),
        (1899, WELL, "uncorrected_error", {"new_errors": ""}), (1900, WELL, "ok")],
    "one on the link counts too": [
        (0, {"new_errors": [*error(None)["new_errors"], *ERROR["new_errors"]]}, "uncorrected_error",
         {"why": "1 uncorrected PCIe error, 1 uncorrected cache error"})],
    "and one in the kernel's log, from when that is read": [
        (DAY, logged("hardware_error", long_ago_at=HOUR, uncorrected=True), "uncorrected_error",
         {"why": "the kernel logged an uncorrected error", "new_errors": ""}),
        (DAY + 1799, WELL, "uncorrected_error")],
    "an ack ends it": [(0, ERROR, "uncorrected_error"), (5, ACK, "ok"), (1000, ERROR, "uncorrected_error")],
    "what was corrected, or what a tenant can cause, is no fault however often": [
        (hour * HOUR, shown, "ok") for hour, shown in enumerate(3 * [
            error(kind="corrected"), error("reset"), error("programming"), error("driver"), logged("hardware_error"),
            *map(logged, ("hang", "gt_reset", "page_fault", "firmware", "reset_failed"))])],
    "errors that follow each other within 3 minutes are one incident": [
        *((time, ERROR, "uncorrected_error") for time in (1000, 1180, 1360, 1540)), (DAY, WELL, "ok")],
    "two incidents in a week last until they are acknowledged": [
        (0, ERROR, "uncorrected_error"), (180.5, ERROR, "uncorrected_error repeated_faults", {"action": "inspect"}),
        (100 * DAY, ERROR, "uncorrected_error repeated_faults"),
        (101 * DAY, WELL, "repeated_faults", {"why": TWO_ERRORS}), (102 * DAY, ACK | ERROR, "uncorrected_error")],
    "a week is 7 days": [
        (DAY, ERROR, "uncorrected_error"), (8 * DAY + 1, ERROR, "uncorrected_error"),
        (15 * DAY + 1, ERROR, "uncorrected_error repeated_faults")],
    "an error that both the log and a counter show after an absence is one": [
        (DAY, logged("hardware_error", long_ago_at=HOUR, uncorrected=True), "uncorrected_error"),
        (DAY + 5, ERROR, "uncorrected_error")],
    "an error from an absence counts at its own time": [
        (DAY, logged("hardware_error", long_ago_at=HOUR, uncorrected=True), "uncorrected_error"),
        (7.5 * DAY, LOGGED_ERROR, "uncorrected_error")],
    "three wedges repeat, and each counts once": [
        (HOUR, said(("wedged", 1)), "wedged"), (HOUR + 5, WEDGED, "wedged"), (5 * HOUR, WEDGED, "wedged"),
        (5 * HOUR + 5, bound(2), "ok"), (5 * HOUR + 10, bound(2) | said("wedged"), "wedged"),
        (5 * HOUR + 15, bound(2) | said("wedged"), "wedged"),
        (5 * HOUR + 20, bound(3) | WEDGED, "wedged repeated_faults", {"why": THREE_WEDGES}),
        (30 * DAY, bound(4) | WEDGED, "wedged repeated_faults"), (31 * DAY, bound(4) | ACK, "wedged")],
    "a wedge that has ended by itself counts when it returns": [
        (0, WEDGED, "wedged"), (HOUR, UNWEDGED, "ok"), (2 * HOUR, WEDGED, "wedged"), (3 * HOUR, WEDGED, "wedged"),
        (4 * HOUR, UNWEDGED, "ok"), (5 * HOUR, WEDGED, "wedged repeated_faults")],
    "a remembered wedge is no new one, and ends with an ack": [
        (0, WEDGED, "wedged"), *((hour * HOUR, NEW_EXPORTER | WEDGED, "wedged") for hour in (1, 2, 3)),
        (DAY, NEW_EXPORTER, "wedged", {"since": EPOCH}), (DAY + 5, ACK, "ok")],
    "or with a reboot, which other faults outlast": [
        (0, {"reported": {Fault.WEDGED: True, Fault.MEMORY: True}}, "wedged memory"), (5, REBOOTED, "memory")],
    "wedges count across exporters and reboots": [
        (0, WEDGED, "wedged"), (5, REBOOTED | WEDGED, "wedged"), (10, REBOOTED | WEDGED, "wedged repeated_faults")],
    "an ack does not end what the card has shown to this exporter too": [
        (0, BAD_MEMORY | degrees(100, 100) | said("wedged"), "wedged memory overheated"),
        (5, NEW_EXPORTER | BAD_MEMORY | degrees(99) | said("wedged"), "wedged memory overheated"),
        (10, ACK, "wedged memory overheated"), (15, NEW_EXPORTER, "wedged memory overheated"), (20, ACK, "ok")],
    "nor heat that began under this exporter": [
        (0, WELL, "ok"), (5, NEW_EXPORTER | degrees(100, 100), "overheated"), (10, ACK, "overheated")],
    "an error outlasts its exporter, and counts on": [
        (0, ERROR, "uncorrected_error"), (5, NEW_EXPORTER, "uncorrected_error", {"why": "1 uncorrected cache error"}),
        (100, NEW_EXPORTER | ERROR, "uncorrected_error"), (HOUR, NEW_EXPORTER, "ok"),
        (DAY, NEW_EXPORTER | ERROR, "uncorrected_error repeated_faults")],
    "a lasting hang outlasts its exporter, until the driver answers": [
        (0, STUCK, "unresponsive"), (120, STUCK, "unresponsive"),
        (125, NEW_EXPORTER | KERNEL_ONLY, "unresponsive", {"why": HUNG, "silence": "lasting"}),
        (130, KERNEL_ONLY, "unresponsive", {"silence": "lasting"}), (135, NEW_EXPORTER, "ok", {"silence": ""})],
    "failed calls do so until anything answers": [
        (0, FAILING, "unknown"), (10, FAILING, "unresponsive"),
        (15, NEW_EXPORTER | NO_REPORT, "unresponsive", {"silence": "brief"}), (20, NEW_EXPORTER | KERNEL_ONLY, "ok")],
    "until the store is read, a GPU without a fault is unknown and none is settled": [
        (0, UNAWARE, "unknown",
         {"why": "the store, which may remember a fault, has not been read yet", "is_settled": False, "is_up": True}),
        (5, BAD_MEMORY, "memory", {"is_settled": False}), (10, STORE_READ | ACK, "memory", {"is_settled": True})],
    "a late store adds to what was found meanwhile": [
        (0, ERROR | degrees(100, 100), "uncorrected_error overheated"),
        (1000, UNAWARE | error("memory") | degrees(90, 85, sensor=VRAM), "uncorrected_error overheated"),
        (1005, STORE_READ | degrees(50, sensor=VRAM), "uncorrected_error overheated repeated_faults", {"since": EPOCH}),
        (2000, degrees(50), "uncorrected_error repeated_faults", {"why": f"1 uncorrected memory error; {TWO_ERRORS}"})],
    "a burst goes on through a late store": [
        (0, WELL, "ok"), (1000, UNAWARE | ERROR, "uncorrected_error"), (1170, ERROR, "uncorrected_error"),
        (1200, STORE_READ, "uncorrected_error", {"since": EPOCH + 1000}), (1340, ERROR, "uncorrected_error")],
    "wedges from before a late store count with those in it": [
        (0, WEDGED, "wedged"), (5, bound(2) | WEDGED, "wedged"), (6, bound(3), "ok"),
        (1000, UNAWARE | bound(3) | said("wedged"), "wedged"), (1005, STORE_READ | bound(3), "wedged repeated_faults")],
    "trouble that has gone on is a wedge, whatever the card answers and however quiet it gets": [
        (0, said(("no progress", 0, "first words")) | UNWEDGED, "wedged", {"action": "reset", "why": "first words"}),
        (5, said(("no progress", 5, "others")), "wedged", {"why": "first words", "has_failed_for_good": True}),
        (DAY, UNWEDGED | BUSY, "wedged"), (DAY + 5, NEW_EXPORTER | UNWEDGED, "wedged"), (DAY + 10, bound(2), "ok")],
    "it also ends when the card works for its tenants a minute after a reset, or with an ack": [
        (0, said("no progress", "reset") | BUSY, "wedged"), (59, BUSY, "wedged"), (60, WELL, "wedged"),
        (65, NEW_EXPORTER | BUSY, "ok"), (HOUR, said("reset", "no progress"), "wedged"), (HOUR + 60, BUSY, "wedged"),
        (HOUR + 65, ACK, "ok")],
    "registers of all ones are no answer, and after the hang time it is gone": [
        (0, WELL, "ok"), (5, ALL_ONES, "unknown", {"is_up": False, "why": "its registers read all ones"}),
        (10, WELL, "ok"), (15, ALL_ONES, "unknown"), (20, ALL_ONES, "unknown"),
        (25, ALL_ONES, "gone", {"action": "reboot", "why": "its registers read all ones"}),
        (30, ALL_ONES | ACK, "gone"), (35, NEW_EXPORTER | NO_REPORT, "gone"), (40, KERNEL_ONLY, "ok")],
    "a failed sleep lasts for as long as the kernel says so": [
        (0, {"has_sleep_failed": True}, "gone"), (5, WELL, "gone"), (10, {"has_sleep_failed": False}, "ok")],
    "a failed probe lasts until a driver has the card": [
        (0, WELL, "ok"), (5, UNBOUND | said(("probe failed", 5, "the line")), "gone", {"why": "the line"}),
        (HOUR, UNBOUND, "gone", {"why": "the line"}), (HOUR + 5, bound(2), "ok"),
        (HOUR + 10, bound(2) | said("probe failed"), "ok")],
    "a failed recovery is a failure only after a fatal error": [
        (0, said("link lost"), "ok"), (5, said("link fatal"), "ok"), (126, said("link lost"), "ok"),
        (200, said("link fatal"), "ok"), (260, said("link lost"), "gone"), (DAY, BUSY, "gone"),
        (DAY + 5, bound(2), "ok")],
    "the card's own word lasts until it is acknowledged": [
        (0, said("bad memory"), "memory", {"action": "inspect", "state": "degraded"}),
        (5, {"is_health_critical": True} | GOOD_MEMORY, "memory repeated_faults"),
        (DAY, REBOOTED | said("started"), "memory repeated_faults"),
        (DAY + 5, ACK | {"is_health_critical": True}, "repeated_faults", {"action": "inspect"}), (DAY + 10, ACK, "ok")],
    "a wedge has the action that its cause calls for": [
        (0, said("board hot", "wedged") | WEDGED, "wedged", {"action": "cool"}), (5, bound(2), "ok"),
        (10, bound(2) | said("board halt", "wedged"), "wedged", {"action": "reboot"}), (15, bound(3), "ok"),
        (20, bound(3) | said("wedged", "wedged firmware"), "wedged", {"action": "flash"})],
    "an answer from before a wedge does not end it": [
        (5, said("board hot") | UNWEDGED | {"read_began": 4}, "ok"), (10, NO_REPORT, "wedged", {"action": "cool"}),
        (15, UNWEDGED, "ok"), (20, WELL, "ok")],
    "nor does an ack, but a reset that the driver begins does": [
        (0, said("wedged"), "wedged"), (5, ACK, "wedged"), (10, said("reset"), "ok")],
    "signs count in their order": [
        (0, said("wedged", "started"), "ok"), (5, bound(2), "ok"), (10, bound(3) | said("started", "wedged"), "wedged"),
        (15, bound(3) | said("started", "wedged"), "wedged repeated_faults"), (20, bound(4), "wedged repeated_faults")],
    "a wedge that a rebind has ended unannounced is over": [
        (0, WELL, "ok"), (5, bound(2) | said("wedged"), "ok"), (10, NEW_EXPORTER | bound(3) | said("wedged"), "ok"),
        (DAY, bound(4) | ACK, "ok"), (DAY + 5, REBOOTED | said("wedged"), "wedged")],
    "a late store of another boot does not end a wedge of this one": [
        (0, WELL, "ok"), (5, UNAWARE | said("wedged"), "wedged"),
        (10, STORE_READ | {"has_restarted_since": True}, "wedged")],
    "an ack covers what was logged before it, and the count that goes with that": [
        (DAY, logged("hardware_error", long_ago_at=HOUR, uncorrected=True) | said(("bad memory", HOUR))
         | {"ack": 2 * HOUR}, "ok"),
        (DAY + 60, ERROR, "ok"), (DAY + 180, ERROR, "uncorrected_error")],
    "but not what was logged after it": [
        (DAY, logged("hardware_error", long_ago_at=3 * HOUR, uncorrected=True) | said(("bad memory", 3 * HOUR))
         | {"ack": 2 * HOUR}, "uncorrected_error memory")],
    "a change of driver is no fault and no silence": [
        (0, FAILING, "unknown", {"is_changing": False}),
        (5, UNBOUND | STUCK, "unknown", {"is_changing": True, "why": "it waits for its kernel driver"}),
        (10, IN_A_VM, "unknown", {"why": "it is bound to vfio-pci"}), (DAY, IN_A_VM, "unknown"),
        (DAY + 5, bound(2) | NO_REPORT, "unknown", {"is_changing": True}),
        (DAY + 35, bound(2) | NO_REPORT, "unknown", {"is_changing": False}), (DAY + 40, bound(2), "ok")],
    "a wedged card stays so until another driver has it": [
        (0, WEDGED | degrees(100, 100), "wedged overheated"), (5, UNBOUND, "wedged overheated"),
        (10, IN_A_VM, "unknown")],
    "a new GPU is settled once all has been asked, or it is gone or silent": [
        (0, {"is_complete": False}, "ok", {"is_settled": False}),
        (5, STUCK | {"is_complete": False}, "unresponsive", {"is_settled": True}),
        (10, GONE | {"is_complete": False}, "gone", {"is_settled": True})],
}
# fmt: on


class Step(NamedTuple):
    time: float
    shows: dict
    verdict: str
    fields: dict = {}  # noqa: RUF012


def symptoms(time, card=CARD, contact=Contact.ANSWERED, logged=None, said=(), ack=False, **fields):
    """`said` has the signs, each a cause or a cause and its time. `ack` is True, or the time at which it was made."""
    if logged:
        kind, long_ago_at, uncorrected = logged
        line = GpuLine(card.address, "", 0, Shape(None, Meaning.UNCORRECTED, None) if uncorrected else None)
        fields["incidents"] = [Incident(line, EventKind(kind), long_ago_at or time, is_old=bool(long_ago_at))]
    timed = (each if isinstance(each, tuple) else (each, time) for each in said)
    fields["signs"] = [Sign(Cause(cause), *rest) for cause, *rest in timed]
    fields["acknowledged_at"] = time if ack is True else ack or None
    return Symptoms(card, [(time, contact)] if contact else (), **{"read_began": time} | fields)


def saved(memory, *, has_rebooted):
    fields = {name: getattr(memory.contacts, name) for name in ("unresponsive", "has_hung", "has_silence_lasted")}
    card = (memory.card or CARD)._replace(**{"generation": NOT_YET_BOUND} if has_rebooted else {})
    return SavedGpu(card, verdict=memory.saved(), since=memory.since, **fields)


def summary(verdict):
    return " ".join(verdict.faults) or verdict.state


@pytest.mark.parametrize("case", CASES)
def test_a_case(case):
    remembered, store, knows_past = {}, None, True
    for time, shows, expected, fields in (Step(*step) for step in CASES[case]):
        shows = dict(shows)
        if (exporter := shows.pop("exporter", None)) in ("new", "unaware"):
            store = remembered and saved(remembered["a"], has_rebooted=shows.pop("has_rebooted", False))
            remembered = {}
        if exporter:
            knows_past = exporter != "unaware"
            shows["past"] = (knows_past and store) or None
        before = copy.deepcopy(remembered)
        verdict, memory, new_errors = judge(
            [symptoms(time, **shows)], remembered, RULES, at(time), knows_past=knows_past
        )["a"]
        found = verdict._asdict() | {"new_errors": new_errors}
        assert (time, summary(verdict), {name: found[name] for name in fields}) == (time, expected, fields)
        assert remembered == before
        remembered = {"a": memory}


class Node:
    """Its GPUs are a, b and so on. `a1` is a virtual function of the first."""

    def __init__(self, rules=RULES):
        self._rules, self._remembered = rules, {}

    def sample(self, time, *physical, **functions):
        shown = functions | dict(zip("abcdefgh", physical, strict=False))
        cards = {name: CARD._replace(address=name, parent=name[0] if name[1:] else "") for name in shown}
        gpus = [symptoms(time, **{"card": cards[name]} | shows) for name, shows in shown.items()]
        judgements = judge(gpus, self._remembered, self._rules, at(time), knows_past=True)
        self._remembered = {name: each.memory for name, each in judgements.items()}
        self.new_errors = [each.new_errors for each in judgements.values()]
        return {name: each.verdict for name, each in sorted(judgements.items())}

    def silences(self, *arguments, **functions):
        return [verdict.silence for verdict in self.sample(*arguments, **functions).values()]


@pytest.mark.parametrize(
    ("parent", "function", "verdict", "is_up", "for_holders", "stops_work"),
    [
        (WELL, NO_REPORT, "ok", True, (), False),
        (WELL, STUCK, "unresponsive", False, ("unresponsive",), True),
        (WELL, GONE, "gone", False, ("gone",), True),
        (NO_REPORT, NO_REPORT, "unknown", False, (), False),
        (BAD_MEMORY, NO_REPORT, "ok", True, (), False),
        (WELL, BAD_MEMORY, "memory", True, ("memory",), False),
        (WEDGED, BAD_MEMORY, "memory", True, ("wedged",), True),
        (STUCK, NO_REPORT, "unknown", False, ("unresponsive",), True),
    ],
)
def test_a_virtual_function_is_up_with_its_gpu_and_fails_its_holders_with_it(
    parent, function, verdict, is_up, for_holders, stops_work
):
    found = Node().sample(0, parent, a1=function)["a1"]
    assert (summary(found), found.is_up) == (verdict, is_up)
    assert (found.faults_for_holders, found.stops_work) == (for_holders, stops_work)


@pytest.mark.parametrize(
    ("third", "silence"),
    [(WELL, "brief"), (BAD_MEMORY, "brief"), (NO_REPORT, "node-wide"), (GONE, "node-wide"), (WEDGED, "node-wide")],
)
def test_two_silent_gpus_are_the_node_s_trouble_unless_another_works(third, silence):
    verdicts = Node().sample(0, STUCK, STUCK, third)
    assert [(each.silence, each.has_failed_for_good) for each in verdicts.values()][:2] == [(silence, False)] * 2


def test_a_virtual_function_is_no_second_gpu_and_no_sign_of_life():
    assert Node().silences(0, STUCK, a1=STUCK) == ["brief", "brief"]
    assert Node().silences(0, STUCK, STUCK, a1=WELL) == ["node-wide", "", "node-wide"]


def test_the_last_to_recover_from_a_silent_node_gets_two_more_minutes():
    node = Node()
    node.sample(0, WELL, STUCK)
    node.sample(600, STUCK, STUCK)
    assert [node.silences(now, WELL, STUCK)[1] for now in (605, 724, 725)] == ["brief", "brief", "lasting"]


def test_a_silence_that_has_lasted_stays_so_and_does_not_count_for_the_node_s():
    node = Node()
    for now in (0, 120):
        node.sample(now, STUCK, WELL, WELL)
    assert node.silences(125, STUCK, STUCK, GONE) == ["lasting", "brief", ""]
    assert node.silences(130, STUCK, STUCK, STUCK) == ["lasting", "node-wide", "node-wide"]


def test_with_the_family_health_off_it_is_only_decided_who_is_up():
    node = Node(RULES._replace(gives_verdicts=False))
    past = {"past": SavedGpu(CARD, unresponsive=HUNG, has_hung=True)} | KERNEL_ONLY
    verdicts = node.sample(0, WEDGED | ERROR, STUCK, past).values()
    assert {(summary(each), each.why) for each in verdicts} == {("unknown", "the family health is off")}
    assert ([each.is_up for each in verdicts], node.new_errors) == ([True, False, True], [""] * 3)


def test_each_fault_has_a_meaning_and_an_action_and_the_gravest_action_wins():
    assert set(ACTIONS) == set(MEANINGS) == set(Fault)
    assert gravest([ACTIONS[Fault.OVERHEATED], ACTIONS[Fault.WEDGED]]) == "reset"
    assert gravest([ACTIONS[Fault.GONE], ACTIONS[Fault.REPEATED_FAULTS]]) == "inspect"


def test_a_virtual_function_may_have_a_lower_address_than_its_gpu():
    gpus = [Symptoms(CARD._replace(address="0", parent="a")), symptoms(0)]
    assert judge(gpus, {}, RULES, at(0), knows_past=True)["0"].verdict.is_up


@pytest.mark.parametrize(
    ("faults", "why", "text"),
    [
        ((), "", "GPU a is healthy again"),
        (("memory",), "", "GPU a reports unhealthy memory (memory)"),
        (
            ("unresponsive", "memory"),
            "why",
            "GPU a does not answer (unresponsive) and reports unhealthy memory (memory): why",
        ),
    ],
)
def test_a_verdict_in_words(faults, why, text):
    assert describe("a", Verdict("", faults, why)) == text
