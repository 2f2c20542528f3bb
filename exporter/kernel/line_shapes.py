"""
The lines of the kernel's log that tell of a hang or a fault, and what each means.

They are those of xe in Linux 6.12, 7.2 and 7.3 and in Intel's backport of 6.17, of i915 and the PCI core in Linux 6.1
to 7.3, and of Intel's out-of-tree i915. They are no ABI.

A tenant chooses its process's name. So each shape has to match from where the kernel's own words begin, and a PID is
the last one in its line. The one shape that begins with a name is tried first.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from exporter.events import EventKind

ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"

_DRM = r"(?:\[drm\] )?"
_PLACE = (
    rf"{_DRM}(?:\*ERROR\* )?(?:[PV]F: )?(?P<tile>Tile\d+: )?(?:GT(?P<gt>\d+)(?::| \[[A-Z ]+\]) )?(?:GUC: )?(?:CT: )*"
)
_PROCESS = r"(?P<name>.*) \[(?P<pid>-?\d{1,10})\]$"
_CONTEXT = r"(?P<name>.*)\[(?P<pid>\d{1,10})\]?"  # i915's. A name of 15 letters and a long PID push out the bracket
_JOB = r"seqno=(?P<job>\d+), (?:lrc_seqno=\d+, )?guc_id=(?P<queue>\d+)"
_GIVEN_UP = r"declaring it wedged!"
_UNCORRECTED = r"(?=.*(?i:\b(?:uncorrect(?:able|ed)|(?:non_?)?fatal|double-bit)\b))"
_HARDWARE_ERROR = r"(?:\[Hardware Error\]: (?!.* blank!?$)|\[RAS\]: .*[Ee]rror detected)"
_RECEIVED = rf"[Ee]rror (?:messages? )?received(?: from|, first one from|:) (?P<address>{ADDRESS})"


class Meaning(Enum):
    """What a line says of a card's ability to work."""

    NONE = auto()
    STARTED = auto()  # the kernel driver has taken the card
    PROBE_FAILED = auto()
    RESUME_FAILED = auto()
    WEDGED = auto()
    WEDGED_AT_START = auto()  # i915 takes the card all the same, and says so afterwards
    BOARD_HOT = auto()  # the board's controller has stopped the card
    BOARD_HALT = auto()  # the same, on purpose
    TIMEOUT = auto()  # the firmware or the hardware has not answered
    OWN_JOB = auto()  # one of the kernel's own has timed out
    TENANT_HANG = auto()  # a tenant's work has reached the card, and has hung
    JOB_TIMEOUT = auto()  # the same, unless the lines before it say otherwise
    JOB_NOT_STARTED = auto()
    RESET = auto()  # of a whole GT
    RESET_DONE = auto()
    RESET_ASKED = auto()  # by an administrator
    DUMPED = auto()
    UNCORRECTED = auto()
    BAD_MEMORY = auto()  # beyond repair
    LINK_FATAL = auto()  # the link is then reset, which is uncorrected too
    LINK_NOT_RECOVERED = auto()  # after an uncorrected error, fatal or not


class Shape(NamedTuple):
    """One kind of line. Without a kind it is no incident."""

    kind: EventKind | None
    meaning: Meaning
    pattern: re.Pattern[str]
    once: bool = False  # an incident has one such line, so another begins the next incident
    shows_reset: bool = False
    implies_reset: bool = False  # of the engine or, if a line says so, of the whole GT
    may_lack_device: bool = False  # the kernel logs it without the key DEVICE


def _shape(kind: EventKind | None, meaning: Meaning, *patterns: str, place: str = _PLACE, **traits: bool) -> Shape:
    return Shape(kind, meaning, re.compile(f"{place}(?:{'|'.join(patterns)})", re.ASCII), **traits)


_I915_HANGS = (
    _shape(
        EventKind.HANG,
        Meaning.TENANT_HANG,
        r"(?P<name>.*?)(?:\[(?P<pid>\d{1,10})\]?)? context (?:reset|banned) due to GPU hang$",
        place=_DRM,
        once=True,
        implies_reset=True,
    ),
    # The second number has a bit for each class of engine that was running something.
    _shape(EventKind.HANG, Meaning.NONE, r"GPU HANG: ecode \d+:0:[0-9a-f]+$", once=True, implies_reset=True),
    _shape(
        EventKind.HANG,
        Meaning.TENANT_HANG,
        rf"GPU HANG: ecode [0-9a-f:]+(?:$|, (?:\w+ )?in {_PROCESS})",
        once=True,
        implies_reset=True,
    ),
    _shape(
        EventKind.HANG,
        Meaning.TENANT_HANG,
        r"Resetting (?:[rbvc]|ve|gs)c?cs\d+ for (?P<name>.*)",
        once=True,
        implies_reset=True,
    ),
    _shape(EventKind.HANG, Meaning.TENANT_HANG, rf"Instruction error in context {_CONTEXT} \(\w+\)"),
)
_XE_HANGS = (
    _shape(EventKind.HANG, Meaning.OWN_JOB, rf"Timedout job: {_JOB}, flags=0x[0-9a-f]*[13579bdf](?:$| in no process )"),
    _shape(EventKind.HANG, Meaning.JOB_TIMEOUT, rf"Timedout job: {_JOB}, \S+(?:$| in {_PROCESS})"),
    _shape(
        EventKind.HANG,
        Meaning.TENANT_HANG,
        r"Engine reset: (?:.*, )?guc_id=(?P<queue>\d+)",
        once=True,
        shows_reset=True,
    ),
    _shape(None, Meaning.OWN_JOB, r"Kernel-submitted job timed out$", may_lack_device=True),
    _shape(None, Meaning.TENANT_HANG, r"VM job timed out on non-killed execqueue$", may_lack_device=True),
    _shape(None, Meaning.JOB_NOT_STARTED, rf"Check job timeout: {_JOB}, not started"),
    _shape(None, Meaning.DUMPED, r"Xe device coredump has been created"),
)
_RESETS = (
    _shape(None, Meaning.NONE, r"Resetting chip for (?:Manually |GT\d+ manually )"),
    _shape(
        EventKind.GT_RESET,
        Meaning.RESET,
        r"Resetting chip for (?P<name>.*)",
        r"reset started$",
        once=True,
        shows_reset=True,
    ),
    _shape(None, Meaning.RESET_DONE, r"reset done$"),
    _shape(None, Meaning.RESET_ASKED, r"Setting compute mode to ", r"(?:trying reset|reset queued) from force_reset"),
    # A reset of the whole GT follows these, and may well cure the hang.
    _shape(
        EventKind.RESET_FAILED,
        Meaning.TENANT_HANG,
        r"(?:GuC e|E)ngine reset (?:request )?failed on ",
        r"\w+ reset request timed out",
    ),
    # Each driver gives the card up after these.
    _shape(
        EventKind.RESET_FAILED,
        Meaning.WEDGED,
        r"reset failed \(",
        r"Failed to reset chip",
        r"Failed to initialise HW following reset",
        r"GPU reset not supported",
        r"\w+ timed out, cancelling all in-flight rendering",
    ),
)
_PAGE_FAULTS = (
    _shape(EventKind.PAGE_FAULT, Meaning.TENANT_HANG, rf"page fault @ 0x[0-9a-f]+(?:$|, \w+ in {_PROCESS})"),
    _shape(EventKind.PAGE_FAULT, Meaning.TENANT_HANG, rf"Catastrophic memory error in context {_CONTEXT} \(\w+\)"),
    _shape(
        EventKind.PAGE_FAULT,
        Meaning.TENANT_HANG,
        r"Fault response: Unsuccessful",
        r"(?:Engine m|M)emory CAT error",
        r"(?:Atomic|Write) access violation @",
        r"GuC: Uncorrectable local error",  # the card can't tell that from a tenant's bad address
    ),
)
_FIRMWARE = (
    # Work that can't be interrupted causes these.
    _shape(
        EventKind.FIRMWARE,
        Meaning.TENANT_HANG,
        r"Schedule disable failed to respond(?:, guc_id=(?P<queue>\d+))?",
        r"Suspend fence, guc_id=\d+, failed to respond",
    ),
    _shape(EventKind.FIRMWARE, Meaning.NONE, r"Timed out wait for G2H, .*done yes"),
    _shape(
        EventKind.FIRMWARE,
        Meaning.TIMEOUT,
        r"TLB invalidation fence timeout, seqno=\d+ recv=(?P<last_answer>\d+)",
        r"(?:\w+ )?TLB invalidation (?:response timed out|did not complete)",
        r"Timed out wait for G2H",
        r"No response for request ",
        r"fence \d+ timed out",
        r"(?:GuC )?mmio request \w+: no reply",
        r"(?:Pending|Schedule) enable(?:/disable)? failed to respond",
        r"No forward process on H2G",
        r"Communication stalled for ",
        r"G2H channel broken on read",
        r"Corrupted descriptor head=",
        r"Force wake domain \d+ failed to ack",
        r"\w+: timed out waiting for forcewake ack",
    ),
    _shape(
        EventKind.FIRMWARE,
        Meaning.NONE,
        r"load failed: status",
        r"GuC (?:initialization|init|PC Start) failed",
        r"(?:GuC |Received (?:early )?(?:GuC )?)?(?:[Cc]rash dump|[Ee]xception) notification",
        r"Unknown (?:GuC )?crash notification",
        r"GuC reset timed out",
        r"Failed to reset GuC",
        r"PCODE initialization timedout",
        r"In Survivability Mode",
        r"Runtime Survivability mode enabled",
    ),
    _shape(
        EventKind.FIRMWARE, Meaning.RESUME_FAILED, r"(?:runtime )?resume failed \(", r"Runtime resume failed, disabling"
    ),
)
_WEDGES = (
    _shape(EventKind.WEDGED, Meaning.WEDGED_AT_START, rf"Failed to initialize GPU, {_GIVEN_UP}"),
    _shape(EventKind.WEDGED, Meaning.BOARD_HOT, r"AMC Alert: Thermal Trip"),
    _shape(EventKind.WEDGED, Meaning.BOARD_HALT, r"AMC Alert: (?:Firmware Download|OOB Request|OOB Reset)"),
    _shape(
        EventKind.WEDGED,
        Meaning.WEDGED,
        rf"Failed to re-initialize GPU(?:\[\d+\])?, {_GIVEN_UP}",
        r"CRITICAL: Xe has declared device \S+ as wedged",
        r"device wedged, needs recovery",
        r"AMC Alert: Catastrophic",
    ),
)
_HARDWARE_ERRORS = (
    _shape(
        EventKind.HARDWARE_ERROR,
        Meaning.BAD_MEMORY,
        r"(?:\[Hardware Error\]: )?\[HBM ERROR\]: Unrepairable fault has been detected",
        r"unrepairable HBM fault present",
    ),
    _shape(
        EventKind.HARDWARE_ERROR,
        Meaning.UNCORRECTED,
        _UNCORRECTED + _HARDWARE_ERROR,
        r"Unknown memory health status, Reset Required",
    ),
    _shape(
        EventKind.HARDWARE_ERROR,
        Meaning.NONE,
        _HARDWARE_ERROR,
        r"\[Hardware Info\]",
        r"new / unrepaired HBM fault present",
        r"Reported HBM training error",
        r"Memory health check failed",
        # The registers themselves tell whether this lasts.
        r"(?:Force wake domain \d+: \w+\.|\w+:) MMIO unreliable",
        r"Lost access to MMIO BAR",
        r"Device is non-operational; MMIO access returns",
    ),
)

# These follow "xe ADDRESS: " or "i915 ADDRESS: ".
OF_GPU_DRIVERS = (*_I915_HANGS, *_XE_HANGS, *_RESETS, *_PAGE_FAULTS, *_FIRMWARE, *_WEDGES, *_HARDWARE_ERRORS)

# These follow any driver's name and an address. The root port tells of an error, and names the port that saw it.
OF_PCI_CORE = (
    _shape(
        EventKind.HARDWARE_ERROR,
        Meaning.LINK_FATAL,
        rf"AER: (?:Multiple )?Uncorrect(?:able|ed) \(Fatal\) {_RECEIVED}",
        r"(?:AER: )?PCIe Bus Error: severity=Uncorrect(?:able|ed) \(Fatal\)",
        r"DPC: containment event",
        place="",
    ),
    # Linux 7.3 prints "Bus Error: severity=Uncorrectable (Non-Fatal)" for an advisory error too, but never this.
    _shape(
        EventKind.HARDWARE_ERROR,
        Meaning.UNCORRECTED,
        rf"AER: (?:Multiple )?Uncorrect(?:able|ed) \(Non-Fatal\) {_RECEIVED}",
        place="",
    ),
    _shape(EventKind.HARDWARE_ERROR, Meaning.LINK_NOT_RECOVERED, r"AER: device recovery failed", place=""),
    _shape(
        EventKind.HARDWARE_ERROR,
        Meaning.NONE,
        r"Unable to change power state from \w+ to \w+, device inaccessible",
        r"not ready \d+ms after [\w ]+; giving up",
        place="",
    ),
    _shape(None, Meaning.PROBE_FAILED, r"probe with driver (?:xe|i915) failed with error -\d+$", place=""),
)

# These are whole lines, which the kernel logs for no device.
OF_NO_DEVICE = (
    _shape(
        EventKind.HANG,
        Meaning.TENANT_HANG,
        rf"Fence expiration time out i915-(?P<address>{ADDRESS}):(?:{_CONTEXT}|signaled):[0-9a-f]+!$",
        place="",
    ),
    _shape(
        EventKind.HANG,
        Meaning.OWN_JOB,
        rf"Fence expiration time out i915-(?P<address>{ADDRESS}):\[i915\]:[0-9a-f]+!$",
        place="",
    ),
    _shape(
        None,
        Meaning.STARTED,
        rf"\[drm\] Initialized (?:xe|i915) [\d. ]+ for (?P<address>{ADDRESS}) on minor \d+$",
        place="",
    ),
    _shape(
        None, Meaning.PROBE_FAILED, rf"(?:xe|i915): probe of (?P<address>{ADDRESS}) failed with error -\d+$", place=""
    ),
)
