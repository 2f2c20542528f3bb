"""Follows whether a GPU answers, and how much it means when it does not."""

from exporter.evidence.values import Contact, Symptoms
from exporter.health.memory import Contacts
from exporter.model import NOT_YET_BOUND, Silence

LASTING_SECONDS = 120.0  # of silence
UNBOUND_SECONDS = 120.0  # for which a card may be without a kernel driver
BOOT_SECONDS = 600.0  # the same after a boot, in which the module may have to be built first

_UP_INTERVALS = 1.5  # a reading survives one miss, and goes with the second
_CHANGE_SECONDS = 30.0  # for the first reading with a new kernel driver


def follow(contacts: Contacts, contact: Contact, time: float, interval: float, hang_seconds: float) -> None:
    """
    A GPU is unresponsive once one call of its own has lasted `hang_seconds`, or all its calls have failed for as long.

    It stays so until it gives a reading. The lack of a report is no evidence either way: it may be the worker's.
    """
    answered = contact in (Contact.ANSWERED, Contact.KERNEL_ANSWERED)
    if answered or (contact is Contact.LEFT_ALONE and contacts.answered_at is not None):
        contacts.answered_at = time
        contacts.up_until = time + _UP_INTERVALS * interval
    elif contact is not Contact.LEFT_ALONE:
        contacts.answered_at = None
    if contact is Contact.ALL_ONES:
        contacts.up_until = 0.0
        contacts.all_ones_since = time if contacts.all_ones_since is None else contacts.all_ones_since
    elif answered:
        contacts.all_ones_since = None
    if answered or contact is Contact.NO_READING:
        contacts.failing_since = None
    elif contact is Contact.CALLS_FAILED:
        if contacts.failing_since is None:
            contacts.failing_since = time
        elif has_lasted(contacts.failing_since, time, interval, hang_seconds):
            contacts.unresponsive = contacts.unresponsive or f"all its calls have failed for {hang_seconds:g} s"
    if contact is Contact.ANSWERED:  # the kernel's readings do not show that a call which hung would now return
        contacts.has_driver_answered = True
        contacts.has_hung = False
    if answered and not contacts.has_hung:
        contacts.unresponsive = ""


def has_lasted(since: float | None, now: float, interval: float, hang_seconds: float) -> bool:
    """Whether trouble has gone on for the hang time, although samples do not come quite evenly."""
    return since is not None and now - since >= hang_seconds - interval / 4


def follow_presence(contacts: Contacts, gpu: Symptoms, now: float, hang_seconds: float) -> None:
    """A card that is not there to be asked is not silent."""
    if gpu.is_gone or gpu.is_unbound or gpu.is_passed_through:
        contacts.answered_at = contacts.failing_since = contacts.all_ones_since = None
        contacts.up_until = 0.0
        contacts.has_hung = False
        contacts.unresponsive = ""
    elif gpu.is_stuck:
        contacts.has_hung = True
        contacts.unresponsive = contacts.unresponsive or f"a call has not returned for {hang_seconds:g} s"
    if not gpu.is_unbound:
        contacts.unbound_since = None
    elif contacts.unbound_since is None:
        contacts.unbound_since = now
    if gpu.is_unbound or gpu.is_passed_through:
        note_change(contacts, now)


def note_change(contacts: Contacts, now: float) -> None:
    """Its kernel driver is being changed."""
    contacts.changing_until = now + _CHANGE_SECONDS


def has_stayed_unbound(contacts: Contacts, gpu: Symptoms, now: float) -> bool:
    patience = BOOT_SECONDS if gpu.card.generation == NOT_YET_BOUND else UNBOUND_SECONDS
    return contacts.unbound_since is not None and now - contacts.unbound_since >= patience


def time_silence(contacts: Contacts, is_silent: bool, is_node_silent: bool, now: float) -> Silence:
    """One that has lasted stays so. Others are not timed on a silent node, so the last to recover starts afresh."""
    if not is_silent:
        contacts.silent_since = None
        contacts.has_silence_lasted = False
        return Silence.NONE
    if is_node_silent and not contacts.has_silence_lasted:
        contacts.silent_since = None
        return Silence.NODE_WIDE
    if contacts.silent_since is None:
        contacts.silent_since = now
    contacts.has_silence_lasted |= now - contacts.silent_since >= LASTING_SECONDS
    return Silence.LASTING if contacts.has_silence_lasted else Silence.BRIEF
