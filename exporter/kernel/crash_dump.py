"""Reads the header of the dump that xe makes of a hang. Reading leaves the dump in place."""

import re
from typing import NamedTuple

from exporter.kernel.files import Folder

_QUEUE = re.compile(r"\nReason: .*\bguc_id=(\d+)")
_UPTIME = re.compile(r"\nUptime: (\d+\.\d+)\n")
_PROCESS = re.compile(r"\nProcess: (.{0,32}) \[(\d{1,10})\]\n", re.DOTALL)  # a name can hold anything
_HEADER_BYTES = 512


class DumpHeader(NamedTuple):
    """Whose hang a dump is of. Linux 6.12 gives neither the queue nor the PID."""

    seconds: float | None  # since the boot
    queue: str = ""
    pid: int = 0
    name: str = ""


def parse(text: str) -> DumpHeader:
    own_words = text.partition("\nProcess: ")[0] + "\n"
    uptime = _UPTIME.search(own_words)
    header = DumpHeader(float(uptime[1]) if uptime else None)
    if not (queue := _QUEUE.search(own_words)):
        return header  # what looks like a PID is then part of the name
    process = _PROCESS.search(text + "\n")
    if not process or process[1] == "no process":  # the PID is then that of an earlier dump
        return header._replace(queue=queue[1])
    return DumpHeader(header.seconds, queue[1], int(process[2]), process[1].encode("unicode_escape").decode())


def read_header(function: Folder) -> DumpHeader:
    """This waits until the kernel has written the whole dump, for which it needs the card. Raises OSError."""
    return parse(function.read("devcoredump/data")[:_HEADER_BYTES])
