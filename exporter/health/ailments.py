"""
The trouble that lasts until something ends it: what each kind means for a verdict, and what ends it.

Every kind ends with an acknowledgement, unless the card still shows it. All but the card's own word that it is bad also
end when its driver starts afresh.
"""

from collections.abc import Iterable
from typing import NamedTuple

from exporter.evidence.signs import Sign
from exporter.evidence.values import Contact, Symptoms
from exporter.model import Action, Cause, Fault
from exporter.store.saved_state import Ailment

WORKING_SECONDS = 60.0  # without trouble, after which work shows that a reset has cured it


class Effect(NamedTuple):
    """What one cause makes of a verdict."""

    fault: Fault
    action: Action
    why: str = ""  # unless its sign has words of its own


# Of several causes of one fault, the first is told.
EFFECTS = {
    Cause.BOARD_HOT: Effect(Fault.WEDGED, Action.COOL),
    Cause.BOARD_HALT: Effect(Fault.WEDGED, Action.REBOOT),
    Cause.WEDGED_FIRMWARE: Effect(Fault.WEDGED, Action.FLASH),
    Cause.NO_PROGRESS: Effect(Fault.WEDGED, Action.RESET),
    Cause.WEDGED: Effect(Fault.WEDGED, Action.RESET),
    Cause.PROBE_FAILED: Effect(Fault.GONE, Action.REBOOT),
    Cause.UNBOUND: Effect(Fault.GONE, Action.REBOOT, "it is on the bus, but no kernel driver has taken it"),
    Cause.LINK_LOST: Effect(Fault.GONE, Action.REBOOT, "the kernel could not recover it from a fatal PCIe error"),
    Cause.ALL_ONES: Effect(Fault.GONE, Action.REBOOT, "its registers read all ones"),
    Cause.SLEEP_FAILED: Effect(Fault.GONE, Action.REBOOT, "the kernel could not wake it, or put it to sleep"),
    Cause.BAD_MEMORY: Effect(Fault.MEMORY, Action.INSPECT),
    Cause.CRITICAL_HEALTH: Effect(Fault.REPEATED_FAULTS, Action.INSPECT, "its firmware calls its health critical"),
}
OWN_WORD = (Cause.BAD_MEMORY, Cause.CRITICAL_HEALTH)
ONLY_LOGGED = (Cause.NO_PROGRESS, Cause.PROBE_FAILED, Cause.LINK_LOST, Cause.BAD_MEMORY)  # no sample shows these again
# The kernel driver has given the card up, and says so to whoever asks it.
DECLARED_WEDGES = (Cause.BOARD_HOT, Cause.BOARD_HALT, Cause.WEDGED_FIRMWARE, Cause.WEDGED)

Ailments = tuple[Ailment, ...]


def has(ailments: Ailments, *causes: Cause) -> bool:
    return any(ailment.cause in causes for ailment in ailments)


def without(ailments: Ailments, *causes: Cause) -> Ailments:
    return tuple(ailment for ailment in ailments if ailment.cause not in causes)


def only(ailments: Ailments, *causes: Cause) -> Ailments:
    return tuple(ailment for ailment in ailments if ailment.cause in causes)


def with_sign(ailments: Ailments, sign: Sign) -> Ailments:
    """An ailment keeps its first words, so that its verdict does not change with each line."""
    if sign.cause is Cause.RESET:  # which no driver begins on a card that it still takes for wedged
        return tuple(each._replace(was_reset=True) for each in without(ailments, *DECLARED_WEDGES))
    why = next((each.why for each in only(ailments, sign.cause)), "") or sign.why
    return (*without(ailments, sign.cause), Ailment(sign.cause, sign.moment, why))


def with_state(ailments: Ailments, cause: Cause, holds: bool | None, now: float) -> Ailments:
    """For a cause that is looked at in each sample. None tells nothing."""
    if holds is None or holds == has(ailments, cause):
        return ailments
    return (*ailments, Ailment(cause, now)) if holds else without(ailments, cause)


def after_evidence(ailments: Ailments, gpu: Symptoms, now: float) -> Ailments:
    """Without those that this sample shows to have ended."""

    def has_ended(ailment: Ailment) -> bool:
        match ailment.cause:
            case Cause.NO_PROGRESS:  # work from before a reset may only be spinning
                return ailment.was_reset and gpu.was_busy and now - ailment.moment >= WORKING_SECONDS
            case Cause.PROBE_FAILED | Cause.UNBOUND:
                return not gpu.is_unbound and bool(gpu.card.render or gpu.card.survivability or gpu.is_passed_through)
            case Cause.ALL_ONES:
                return any(contact in (Contact.ANSWERED, Contact.KERNEL_ANSWERED) for _, contact in gpu.contacts)
            case cause if cause in DECLARED_WEDGES:  # an answer from before the wedge proves nothing
                return gpu.reported.get(Fault.WEDGED) is False and gpu.read_began > ailment.moment
        return False

    return tuple(ailment for ailment in ailments if not has_ended(ailment))


def effects(ailments: Iterable[Ailment]) -> dict[Fault, Effect]:
    found: dict[Fault, Effect] = {}
    for ailment in sorted(ailments, key=lambda each: list(EFFECTS).index(each.cause)):
        effect = EFFECTS[ailment.cause]
        found.setdefault(effect.fault, effect._replace(why=ailment.why or effect.why))
    return found
