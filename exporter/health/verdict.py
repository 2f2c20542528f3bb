"""
Decides each GPU's verdict. `judge` is the one function that does, from a sample's symptoms and what is remembered.

Throttling is no fault, nor is an error that a tenant can cause. A fault needs evidence, and so does its end: it stays
while its source is silent, and through a change of worker or of exporter.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from exporter.clock import Moment
from exporter.events import EventKind
from exporter.evidence.incidents import Incident
from exporter.evidence.values import Contact, Symptoms
from exporter.families import errors
from exporter.health.faults import action_of, state_of
from exporter.model import FAILURES, TILE, Card, Fault, Health, Labels, Silence, Verdict
from exporter.store.saved_state import Heat, SavedGpu, SavedVerdict, Strikes

LASTING_SECONDS = 120.0  # of silence
BURST_SECONDS = 180.0  # trouble that follows other trouble this closely is the same incident
WINDOW_DAYS = 7  # in which incidents count as repeated
_MOST_ERRORS = 2
_MOST_WEDGES = 3
_UP_INTERVALS = 1.5  # a reading survives one miss, and goes with the second
_COOLED_BY = 3  # how far below its limit an overheated GPU has to get, so that the verdict does not flap
_NO_STRIKES = Strikes()


class Rules(NamedTuple):
    """The settings that bear on a verdict."""

    interval: float
    hang_seconds: float
    error_hold: float
    gives_verdicts: bool  # else it is only decided whether a GPU is up


@dataclasses.dataclass(slots=True)
class Memory:
    """What is remembered of one GPU from sample to sample. `judge` changes only its own copy."""

    card: Card | None = None
    answered_at: float | None = None  # None if its last report had no reading
    up_until: float = 0.0
    failing_since: float | None = None
    has_driver_answered: bool = False
    has_hung: bool = False
    unresponsive: str = ""  # why
    silent_since: float | None = None
    has_silence_lasted: bool = False
    error_at: float | None = None
    errors: str = ""
    hot: tuple[Heat, ...] = ()
    reported: frozenset[Fault] = frozenset()  # by the card itself
    unconfirmed: frozenset[Fault] = frozenset()  # only an earlier exporter has seen these
    error_strikes: Strikes = _NO_STRIKES
    wedge_strikes: Strikes = _NO_STRIKES
    is_wedge_counted: bool = False
    since: float | None = None  # the Unix time since which it has had a fault

    def saved(self) -> SavedVerdict:
        reported = tuple(sorted(self.reported))
        return SavedVerdict(self.error_at, self.errors, reported, self.hot, self.error_strikes, self.wedge_strikes)


class Judgement(NamedTuple):
    """What one sample has made of one GPU."""

    verdict: Verdict
    memory: Memory  # for the next sample
    new_errors: str  # the uncorrected hardware errors that its counters have shown


class _Standing(NamedTuple):
    """What is found of one GPU before the others' silence is weighed."""

    symptoms: Symptoms
    memory: Memory
    state: Health
    faults: dict[Fault, str]  # each with its particulars
    is_up: bool
    new_errors: str


def judge(
    node: Sequence[Symptoms], remembered: Mapping[str, Memory], rules: Rules, moment: Moment, *, knows_past: bool
) -> dict[str, Judgement]:
    """By address. The GPUs are judged together, since a virtual function and a silent GPU depend on others."""
    standings: dict[str, _Standing] = {}
    for gpu in sorted(node, key=lambda gpu: gpu.card.parent):
        before = remembered.get(gpu.card.address)
        memory = dataclasses.replace(before) if before else Memory()
        standings[gpu.card.address] = _weigh(gpu, memory, standings.get(gpu.card.parent), rules, moment, knows_past)
    is_node_silent = _is_node_silent([each for each in standings.values() if not each.symptoms.card.parent])
    judgements: dict[str, Judgement] = {}
    for address, (gpu, memory, state, found, is_up, new_errors) in standings.items():
        faults = tuple(fault for fault in Fault if fault in found) if found else ()
        silence = _time_silence(memory, Fault.UNRESPONSIVE in found, is_node_silent, moment.now)
        memory.since = (memory.since or moment.time) if faults else None
        parent = judgements.get(gpu.card.parent)
        verdict = Verdict(
            state=state,
            faults=faults,
            why=_why(gpu, state, [found[fault] for fault in faults], rules, knows_past),
            action=action_of(faults),
            since=memory.since,
            is_up=is_up,
            is_unresponsive=bool(memory.unresponsive),
            silence=silence,
            is_settled=knows_past and (gpu.is_complete or gpu.is_gone or bool(memory.unresponsive)),
            # No other failure than silence ends without a repair.
            has_failed_for_good=state is Health.FAILED and silence in (Silence.NONE, Silence.LASTING),
            parent_failure=parent.verdict.faults if parent and parent.verdict.state is Health.FAILED else (),
        )
        judgements[address] = Judgement(verdict, memory, new_errors)
    return judgements


def _weigh(
    gpu: Symptoms, memory: Memory, parent: _Standing | None, rules: Rules, moment: Moment, knows_past: bool
) -> _Standing:
    now = moment.now
    for time, contact in gpu.contacts:
        _follow_contact(memory, contact, time, rules)
    if gpu.past and rules.gives_verdicts:
        _recall(memory, gpu.past, has_restarted=gpu.has_restarted_since)
    if gpu.is_acknowledged:
        _acknowledge(memory)
    _follow_absence(memory, gpu, rules)
    follows_parent = parent is not None and parent.is_up and not (gpu.is_gone or memory.unresponsive)
    is_up = follows_parent or (now < memory.up_until and not memory.unresponsive)
    if not rules.gives_verdicts:
        return _Standing(gpu, memory, Health.UNKNOWN, {}, is_up, "")
    new_errors = ", ".join(_describe_error(*error) for error in gpu.new_errors if _is_hardware_error(error[0]))
    _follow_card(memory, gpu.card)
    _follow_temperatures(memory, gpu)
    _follow_log(memory, gpu.incidents, now)
    _follow_reports(memory, gpu.reported, now)
    if new_errors:
        _note_error(memory, new_errors, now, now)
    if memory.error_at is not None and now - memory.error_at >= rules.error_hold:
        memory.error_at = None  # or a longer hold would bring it back
    faults = _faults(memory, gpu)
    # An answer counts for as long as it would take to see a hang, which outlasts the replacement of a worker.
    has_answered = memory.answered_at is not None and now < memory.up_until + rules.hang_seconds
    state = state_of(faults) if faults or (knows_past and (is_up or has_answered)) else Health.UNKNOWN
    return _Standing(gpu, memory, state, faults, is_up, new_errors)


def _faults(memory: Memory, gpu: Symptoms) -> dict[Fault, str]:
    found = dict.fromkeys([Fault.GONE] if gpu.is_gone else memory.reported, "")
    if gpu.card.survivability and not gpu.is_gone:
        found[Fault.SURVIVABILITY] = ""
    if memory.unresponsive and found.keys().isdisjoint(FAILURES):
        found[Fault.UNRESPONSIVE] = memory.unresponsive
    if memory.hot and not gpu.is_gone:
        found[Fault.OVERHEATED] = ", ".join(heat.description for heat in memory.hot)
    if memory.error_at is not None:
        found[Fault.UNCORRECTED_ERROR] = memory.errors
    if len(memory.error_strikes.moments) >= _MOST_ERRORS:
        found[Fault.REPEATED_FAULTS] = f"{_MOST_ERRORS} uncorrected errors within {WINDOW_DAYS} days"
    elif len(memory.wedge_strikes.moments) >= _MOST_WEDGES:
        found[Fault.REPEATED_FAULTS] = f"{_MOST_WEDGES} wedges or failed resets within {WINDOW_DAYS} days"
    return found


def _why(gpu: Symptoms, state: Health, particulars: list[str], rules: Rules, knows_past: bool) -> str:
    if state is not Health.UNKNOWN:
        return "; ".join(filter(None, particulars))
    if not knows_past:
        return "the store, which may remember a fault, has not been read yet"
    return (gpu.why_unread or "it has given no reading") if rules.gives_verdicts else "the family health is off"


def _follow_contact(memory: Memory, contact: Contact, time: float, rules: Rules) -> None:
    """
    A GPU is unresponsive once one call of its own has lasted `hang_seconds`, or all its calls have failed for as long.

    It stays so until it gives a reading. The lack of a report is no evidence either way: it may be the worker's.
    """
    answered = contact in (Contact.ANSWERED, Contact.KERNEL_ANSWERED)
    if answered or (contact is Contact.LEFT_ALONE and memory.answered_at is not None):
        memory.answered_at = time
        memory.up_until = time + _UP_INTERVALS * rules.interval
    elif contact is not Contact.LEFT_ALONE:
        memory.answered_at = None
    if answered or contact is Contact.NO_READING:
        memory.failing_since = None
    elif contact is Contact.CALLS_FAILED:
        if memory.failing_since is None:
            memory.failing_since = time
        elif time - memory.failing_since >= rules.hang_seconds - rules.interval / 4:
            memory.unresponsive = memory.unresponsive or f"all its calls have failed for {rules.hang_seconds:g} s"
    if contact is Contact.ANSWERED:  # the kernel's readings do not show that a call which hung would now return
        memory.has_driver_answered = True
        memory.has_hung = False
    if answered and not memory.has_hung:
        memory.unresponsive = ""


def _follow_absence(memory: Memory, gpu: Symptoms, rules: Rules) -> None:
    if gpu.is_gone:
        memory.answered_at = memory.failing_since = None
        memory.up_until = 0.0
        memory.has_hung = False
        memory.unresponsive = ""
    elif gpu.is_stuck:
        memory.has_hung = True
        memory.unresponsive = memory.unresponsive or f"a call has not returned for {rules.hang_seconds:g} s"


def _is_node_silent(physical: Sequence[_Standing]) -> bool:
    """Whether several GPUs have lately fallen silent and none answers, so that the fault may be ours."""
    recent = sum(Fault.UNRESPONSIVE in gpu.faults and not gpu.memory.has_silence_lasted for gpu in physical)
    return recent > 1 and not any(gpu.state in (Health.OK, Health.DEGRADED) for gpu in physical)


def _time_silence(memory: Memory, is_silent: bool, is_node_silent: bool, now: float) -> Silence:
    """One that has lasted stays so. Others are not timed on a silent node, so the last to recover starts afresh."""
    if not is_silent:
        memory.silent_since = None
        memory.has_silence_lasted = False
        return Silence.NONE
    if is_node_silent and not memory.has_silence_lasted:
        memory.silent_since = None
        return Silence.NODE_WIDE
    if memory.silent_since is None:
        memory.silent_since = now
    memory.has_silence_lasted |= now - memory.silent_since >= LASTING_SECONDS
    return Silence.LASTING if memory.has_silence_lasted else Silence.BRIEF


def _recall(memory: Memory, past: SavedGpu, *, has_restarted: bool) -> None:
    """Adds what an earlier exporter had found to what this one has."""
    saved = past.verdict
    if past.unresponsive and not (memory.has_driver_answered if past.has_hung else memory.answered_at):
        memory.unresponsive = past.unresponsive
        memory.has_hung = past.has_hung
    memory.has_silence_lasted |= past.has_silence_lasted
    if memory.error_at is None:
        memory.error_at = saved.error_at
        memory.errors = saved.errors
    memory.unconfirmed = frozenset({*saved.reported, Fault.OVERHEATED}) - memory.reported
    memory.reported = memory.reported.union(saved.reported)
    memory.hot = tuple({heat.sensor: heat for heat in (*saved.hot, *memory.hot)}.values())
    memory.error_strikes = _merged(saved.error_strikes, memory.error_strikes, _MOST_ERRORS)
    memory.wedge_strikes = _merged(saved.wedge_strikes, memory.wedge_strikes, _MOST_WEDGES)
    memory.is_wedge_counted = Fault.WEDGED in memory.reported
    memory.since = past.since or memory.since
    if has_restarted:
        _follow_restart(memory)


def _acknowledge(memory: Memory) -> None:
    """Forgets the past. What the card has shown to this exporter stays until it shows otherwise."""
    memory.error_at = None
    memory.error_strikes = memory.wedge_strikes = _NO_STRIKES
    memory.reported -= memory.unconfirmed
    if Fault.OVERHEATED in memory.unconfirmed:
        memory.hot = ()


def _follow_restart(memory: Memory) -> None:
    """The kernel driver has started afresh."""
    memory.reported -= {Fault.WEDGED, Fault.SURVIVABILITY}
    memory.is_wedge_counted = False
    memory.wedge_strikes = Strikes(memory.wedge_strikes.moments)


def _follow_card(memory: Memory, card: Card) -> None:
    if memory.card and card.generation != memory.card.generation:
        _follow_restart(memory)
    if memory.card and card.device_id != memory.card.device_id:  # it is another card, with other sensors
        memory.reported = frozenset()
        memory.hot = ()
    memory.card = card


def _follow_temperatures(memory: Memory, gpu: Symptoms) -> None:
    """A sensor is overheated from its limit on, and stays so until it is well below it."""
    hot = {heat.sensor: heat for heat in memory.hot}
    for heat in memory.hot:
        if (degrees := gpu.temperatures.get(heat.sensor)) is not None:
            memory.unconfirmed -= {Fault.OVERHEATED}
            if degrees < heat.limit - _COOLED_BY:
                del hot[heat.sensor]
    for sensor, limit in gpu.temperature_limits:
        if (degrees := gpu.temperatures.get(sensor)) is not None and degrees >= limit:
            memory.unconfirmed -= {Fault.OVERHEATED}
            if sensor not in hot or limit < hot[sensor].limit:
                text = (
                    f"the {sensor[0][1]} sensor{_place(sensor)} reached {degrees:g} °C, and its limit is {limit:g} °C"
                )
                hot[sensor] = Heat(sensor, limit, text)
    memory.hot = tuple(hot.values())


def _follow_log(memory: Memory, incidents: Sequence[Incident], now: float) -> None:
    """A tenant can cause hangs, resets and page faults, and firmware time-outs follow those. None counts here."""
    for incident in incidents:
        if incident.is_uncorrected:
            _note_error(memory, "the kernel logged an uncorrected error", incident.moment, now)
        elif incident.kind in (EventKind.WEDGED, EventKind.RESET_FAILED):
            memory.wedge_strikes = _with_strike(memory.wedge_strikes, incident.moment, _MOST_WEDGES)
        if incident.kind is EventKind.WEDGED:
            memory.is_wedge_counted = True
            if not incident.is_old:  # else the card may have been bound again since
                memory.reported |= {Fault.WEDGED}
                memory.unconfirmed -= {Fault.WEDGED}
    if any(incident.is_uncorrected for incident in incidents):  # a counter may only now show the same error
        memory.error_strikes = _prolonged(memory.error_strikes, now)


def _follow_reports(memory: Memory, reported: Mapping[Fault, bool], now: float) -> None:
    memory.reported = memory.reported.difference(reported).union(fault for fault in reported if reported[fault])
    memory.unconfirmed = memory.unconfirmed.difference(reported)
    if (is_wedged := reported.get(Fault.WEDGED)) is not None:
        if is_wedged and not memory.is_wedge_counted:
            memory.wedge_strikes = _with_strike(memory.wedge_strikes, now, _MOST_WEDGES)
        memory.is_wedge_counted = is_wedged


def _is_hardware_error(labels: Labels) -> bool:
    named = dict(labels)
    return named[errors.TYPE] == "uncorrected" and named.get(errors.CATEGORY) not in errors.WORKLOAD_CATEGORIES


def _place(labels: Labels) -> str:
    return f" on tile {dict(labels)[TILE]}" if TILE in dict(labels) else ""


def _describe_error(labels: Labels, count: float) -> str:
    category = dict(labels).get(errors.CATEGORY, "PCIe")
    return f"{count:g} uncorrected {category} {'error' if count == 1 else 'errors'}{_place(labels)}"


def _note_error(memory: Memory, description: str, time: float, now: float) -> None:
    memory.error_at = now
    memory.errors = description
    memory.error_strikes = _with_strike(memory.error_strikes, time, _MOST_ERRORS)


def _with_strike(strikes: Strikes, time: float, most: int) -> Strikes:
    """Once there have been too many, time does not undo that."""
    if (strikes.latest is None or time - strikes.latest > BURST_SECONDS) and len(strikes.moments) < most:
        recent = (each for each in strikes.moments if time - each <= WINDOW_DAYS * 86400)
        return Strikes((*recent, time), time)
    return _prolonged(strikes, time)


def _prolonged(strikes: Strikes, time: float) -> Strikes:
    return Strikes(strikes.moments, time if strikes.latest is None else max(strikes.latest, time))


def _merged(earlier: Strikes, later: Strikes, most: int) -> Strikes:
    for time in later.moments:
        earlier = _with_strike(earlier, time, most)
    return earlier if later.latest is None else _prolonged(earlier, later.latest)
