"""Reads the kernel's log in the format of /dev/kmsg (the kernel's Documentation/ABI/testing/dev-kmsg)."""

import os
import re
import select
import stat
import time
from typing import NamedTuple, Protocol

STANDARD_PATH = "/dev/kmsg"

_LONGEST_RECORD = 8192
_PAUSE_SECONDS = 0.1  # between two looks
_RECORD = re.compile(r"^([0-9]{1,4}),([0-9]{1,18}),([0-9]{1,18}),[^;\n]*;(.*)\n((?: .*\n)*)", re.MULTILINE)
_DEVICE = re.compile(r"^ DEVICE=\+pci:(\S+)", re.MULTILINE)


class Record(NamedTuple):
    """One record of the log."""

    sequence: int
    seconds: float  # since the boot, by a clock that drifts from the monotonic one
    text: str  # with the kernel's escapes, such as \x0a
    device: str = ""  # the PCI address under which a driver logged it
    is_trusted: bool = True  # user space can write records too, but never with facility 0
    lacks_device: bool = False  # for certain: a plain file may have lost that key


class RecordParser:
    """Turns bytes into records, wherever the chunks were cut. What is no record is passed over."""

    def __init__(self) -> None:
        self._rest = ""

    def feed(self, chunk: bytes) -> list[Record]:
        whole, newline, rest = (self._rest + chunk.decode(errors="replace")).rpartition("\n")
        self._rest = rest[:_LONGEST_RECORD]
        records = []
        for priority, sequence, microseconds, text, keys in _RECORD.findall(whole + newline):
            device = _DEVICE.search(keys)
            seconds = int(microseconds) / 1e6
            records.append(
                Record(int(sequence), seconds, text.rstrip(), device[1] if device else "", int(priority) < 8)
            )
        return records


class Log(Protocol):
    """A kernel's log: the real one, or the simulator's."""

    identity: str  # sequence numbers can be compared only within one
    is_optional: bool  # nobody has asked for it by name, so it need not exist

    def open(self) -> None:
        """Start at the oldest record. Raises OSError."""

    def read(self) -> list[Record] | None:
        """The next records, or None if there are none yet. Raises OSError, and is then closed."""

    def wait(self) -> None:
        """Until there may be more."""


class LogFile:
    """/dev/kmsg, or a file or pipe of such records."""

    def __init__(self, path: str, boot: str) -> None:
        self.identity = boot
        self.is_optional = path == STANDARD_PATH
        self._path = path
        self._descriptor = -1
        self._mode = 0
        self._parser = RecordParser()

    def open(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        self._mode = os.fstat(self._descriptor).st_mode
        self._parser = RecordParser()

    def read(self) -> list[Record] | None:
        try:
            chunk = os.read(self._descriptor, _LONGEST_RECORD)
        except BlockingIOError:
            return None
        except BrokenPipeError:  # records were overwritten, as the next one's number will show
            return []
        except OSError:
            os.close(self._descriptor)
            raise
        if not chunk:
            return self._follow_rotation()
        records = self._parser.feed(chunk)
        if stat.S_ISCHR(self._mode):
            return [record._replace(lacks_device=not record.device) for record in records]
        return records

    def _follow_rotation(self) -> list[Record] | None:
        if not (stat.S_ISREG(self._mode) and os.path.exists(self._path)):
            return None
        named = os.stat(self._path)
        is_whole = named.st_size >= os.lseek(self._descriptor, 0, os.SEEK_CUR)
        if is_whole and os.path.samestat(named, os.fstat(self._descriptor)):
            return None
        os.close(self._descriptor)
        self.open()
        return []

    def wait(self) -> None:
        if not stat.S_ISREG(self._mode):  # a pipe whose writer has left is always ready
            poll = select.poll()
            poll.register(self._descriptor, select.POLLIN)
            poll.poll()
        time.sleep(_PAUSE_SECONDS)  # also so that a flood is read in batches
