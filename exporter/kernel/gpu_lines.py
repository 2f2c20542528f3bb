"""Finds the PCI function and the shape of a record of the kernel's log."""

import re
from typing import NamedTuple

from exporter.kernel.kmsg import Record
from exporter.kernel.line_shapes import ADDRESS, OF_GPU_DRIVERS, OF_NO_DEVICE, OF_PCI_CORE, Meaning, Shape

_LONGEST_TEXT = 500
_DEVICE = re.compile(rf"(?P<driver>[\w-]+|\(NULL device \*\)) (?P<address>{ADDRESS}): ")
_UNCORRECTED = (Meaning.UNCORRECTED, Meaning.LINK_FATAL, Meaning.LINK_NOT_RECOVERED)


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
    job: str = ""  # its number in that queue
    last_answer: str = ""  # the number of the last request that the firmware has answered
    names_tile: bool = False  # as xe does only in its later releases
    is_victim: bool = False  # its job has suffered from other trouble; see `evidence.line_context`
    is_doubted: bool = False  # its job may only have been killed; see there too

    @property
    def meaning(self) -> Meaning:
        return self.shape.meaning if self.shape else Meaning.NONE

    @property
    def is_uncorrected(self) -> bool:
        return self.meaning in _UNCORRECTED


def _match(text: str, device: re.Match[str] | None) -> tuple[Shape, re.Match[str]] | None:
    shapes: tuple[Shape, ...] = OF_NO_DEVICE
    if device:
        shapes = OF_GPU_DRIVERS + OF_PCI_CORE if device["driver"] in ("xe", "i915") else OF_PCI_CORE
    for shape in shapes:
        if match := shape.pattern.match(text, device.end() if device else 0):
            return shape, match
    return None


def read_line(record: Record) -> GpuLine | None:
    """None for a record that is not the kernel's own, or is about no PCI function."""
    device = _DEVICE.match(record.text)
    line = GpuLine(device["address"] if device else record.device, record.text[:_LONGEST_TEXT], record.seconds)
    if not record.is_trusted or (record.device and record.device != line.address):
        return None
    if (matched := _match(record.text, device)) is None:
        return line if line.address and not record.lacks_device else None
    shape, match = matched
    if record.lacks_device and device and not shape.may_lack_device:  # its first words may be a process's name
        return None
    found = match.groupdict("")
    return line._replace(
        address=found.get("address") or line.address,
        shape=shape,
        pid=max(int(found.get("pid") or 0), 0),
        name=found.get("name", "")[:64],
        names_tile=bool(found.get("tile")),
        gt=found.get("gt", ""),
        queue=found.get("queue", ""),
        job=found.get("job", ""),
        last_answer=found.get("last_answer", ""),
    )


def without_names(text: str) -> str | None:
    """A line with its process's name taken out, or None if its shape is unknown and it may hold one anywhere."""
    if (matched := _match(text, _DEVICE.match(text))) is None:
        return None
    _, match = matched
    return f"{text[: match.start('name')]}(name){text[match.end('name') :]}" if match.groupdict().get("name") else text
