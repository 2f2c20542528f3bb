"""
Says what a line of the kernel's log means for a GPU.

The shapes are those of xe and i915 in Linux 6.12 and 7.2, and of Intel's out-of-tree i915. They are no ABI.

A tenant chooses its process's name. So each shape has to match from where the driver's own words begin, and a PID is
the last one in its line. The one shape that begins with a name is tried first.
"""

import re
from typing import NamedTuple

from exporter.events import EventKind
from exporter.kernel.kmsg import Record

_LONGEST_TEXT = 500
_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
_DEVICE = re.compile(rf"(?P<driver>[\w-]+|\(NULL device \*\)) (?P<address>{_ADDRESS}): ")
_DRM = r"(?:\[drm\] )?"
_PLACE = rf"{_DRM}(?:\*ERROR\* )?(?:[PV]F: )?(?:Tile\d+: )?(?:GT(?P<gt>\d+)(?::| \[[A-Z ]+\]) )?(?:GUC: )?(?:CT: )?"
_PROCESS = r"(?P<name>.*) \[(?P<pid>-?\d{1,10})\]$"
# The root port logs this, and names the port or function that saw the error.
_LINK_ERROR = re.compile(
    rf"AER: (?:Multiple )?Uncorrect(?:able|ed) \((?:Non-)?Fatal\) error (?:message )?received(?: from|:) ({_ADDRESS})"
)
_UNCORRECTED = re.compile(r"\b(?:uncorrectable|nonfatal|fatal|double-bit)\b", re.IGNORECASE)


class Shape(NamedTuple):
    """One kind of line."""

    kind: EventKind
    pattern: re.Pattern[str]
    once: bool = False  # an incident has one such line, so another begins the next incident
    shows_reset: bool = False
    implies_reset: bool = False  # of the engine or, if a line says so, of the whole GT


def _shape(kind: EventKind, pattern: str, place: str = _PLACE, **traits: bool) -> Shape:
    return Shape(kind, re.compile(place + pattern, re.ASCII), **traits)


_SHAPES = (
    # i915. A name of 15 letters and a PID of 7 digits leave no room for the bracket.
    _shape(
        EventKind.HANG,
        r"(?P<name>.*?)(?:\[(?P<pid>\d{1,10})\]?)? context (?:reset|banned) due to GPU hang$",
        _DRM,
        once=True,
        implies_reset=True,
    ),
    _shape(EventKind.HANG, rf"GPU HANG: ecode [0-9a-f:]+(?:$|, (?:\w+ )?in {_PROCESS})", once=True, implies_reset=True),
    _shape(EventKind.GT_RESET, r"Resetting chip for (?P<name>.*)", once=True, shows_reset=True),
    _shape(EventKind.HANG, r"Resetting (?:[rbvc]|ve|gs)c?cs\d+ for (?P<name>.*)", once=True, implies_reset=True),
    _shape(EventKind.RESET_FAILED, r"(?:Failed to reset chip|Engine reset (?:request )?failed on )"),
    _shape(EventKind.PAGE_FAULT, rf"page fault @ 0x[0-9a-f]+(?:$|, \w+ in {_PROCESS})"),
    _shape(EventKind.PAGE_FAULT, r"Catastrophic memory error in context (?P<name>.*)\[(?P<pid>\d{1,10})\]? \(\w+\)"),
    _shape(EventKind.FIRMWARE, r"(?:GuC initialization failed|No response for request )"),
    _shape(EventKind.WEDGED, r"Failed to (?:re-)?initialize GPU(?:\[\d+\])?, declaring it wedged!"),
    # xe
    _shape(
        EventKind.HANG, rf"Timedout job: seqno=\d+, (?:lrc_seqno=\d+, )?guc_id=(?P<queue>\d+), \S+(?:$| in {_PROCESS})"
    ),
    _shape(EventKind.HANG, r"Engine reset: (?:.*, )?guc_id=(?P<queue>\d+)", once=True, shows_reset=True),
    _shape(EventKind.GT_RESET, r"reset started$", once=True, shows_reset=True),
    _shape(EventKind.RESET_FAILED, r"(?:reset failed \(|GuC engine reset request failed on )"),
    _shape(EventKind.PAGE_FAULT, r"(?:Fault response: Unsuccessful|Engine memory CAT error|Memory CAT error reported)"),
    _shape(EventKind.FIRMWARE, r"(?:load failed: status|Timed out wait for G2H|Schedule disable failed to respond)"),
    _shape(EventKind.FIRMWARE, r"(?:No forward process on H2G|G2H channel broken on read|TLB invalidation fence time)"),
    _shape(EventKind.FIRMWARE, r"(?:In Survivability Mode|Runtime Survivability mode enabled)"),
    _shape(EventKind.WEDGED, r"CRITICAL: Xe has declared device \S+ as wedged"),
    # Both
    _shape(EventKind.FIRMWARE, r"(?:GuC )?(?:Crash dump|Exception) notification"),
    _shape(EventKind.WEDGED, r"device wedged, needs recovery"),
    _shape(EventKind.HARDWARE_ERROR, r"(?:\[Hardware Error\]: (?!.*register blank)|\[RAS\]: .*[Ee]rror detected)"),
)
_LINK_SHAPE = Shape(EventKind.HARDWARE_ERROR, _LINK_ERROR)


class GpuLine(NamedTuple):
    """A line about a PCI function. Without a shape it is no incident, but may explain one."""

    address: str
    text: str
    seconds: float  # see `Record`
    shape: Shape | None = None
    gt: str = ""
    queue: str = ""  # xe's guc_id, which joins the lines of one hang
    pid: int = 0  # of the host, and perhaps a thread's
    name: str = ""
    is_uncorrected: bool = False  # never for the link, whose errors are counted in sysfs


def read_line(record: Record) -> GpuLine | None:
    """None for a record that is not the kernel's own, or is about no PCI function."""
    if not record.is_trusted:
        return None
    device = _DEVICE.match(record.text)
    words = record.text[device.end() :] if device else record.text
    line = GpuLine(device["address"] if device else record.device, record.text[:_LONGEST_TEXT], record.seconds)
    if record.device and record.device != line.address:
        return None
    if not (device and device["driver"] in ("xe", "i915")):
        if link := _LINK_ERROR.match(words):
            return line._replace(address=link[1], shape=_LINK_SHAPE)
        return line if line.address else None
    for shape in _SHAPES:
        if match := shape.pattern.match(words):
            found = match.groupdict("")
            return line._replace(
                shape=shape,
                gt=found.get("gt", ""),
                queue=found.get("queue", ""),
                pid=max(int(found.get("pid") or 0), 0),
                name=found.get("name", "")[:64],
                is_uncorrected=shape.kind is EventKind.HARDWARE_ERROR and bool(_UNCORRECTED.search(words)),
            )
    return line


def without_names(text: str) -> str | None:
    """A line with its process's name taken out, or None if its shape is unknown and it may hold one anywhere."""
    device = _DEVICE.match(text)
    start = device.end() if device else 0
    for shape in (*_SHAPES, _LINK_SHAPE):
        if match := shape.pattern.match(text, start):
            if not match.groupdict().get("name"):
                return text
            return f"{text[: match.start('name')]}(name){text[match.end('name') :]}"
    return None
