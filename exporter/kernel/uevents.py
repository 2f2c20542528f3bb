"""
Hears what the kernel announces of a GPU's DRM device: that it was made, or that it is wedged.

That needs no privilege. Every network namespace gets these, unless a user namespace other than the host's owns it.
"""

import errno
import re
import socket
from typing import NamedTuple, Protocol

from exporter.kernel.line_shapes import ADDRESS

_NETLINK_KOBJECT_UEVENT = 15
_KERNEL_GROUP = 1  # udev repeats them in group 2
_LONGEST = 8192
_CARD = re.compile(rf"(?P<action>add|change)@/devices/.*/(?P<address>{ADDRESS})/drm/card\d+")


class Uevent(NamedTuple):
    """One announcement."""

    address: str
    recovery: str | None  # of a wedge, the kernel's advice if it gives any; None if the device was made


def parse(datagram: bytes) -> Uevent | None:
    header, *fields = datagram.decode(errors="replace").split("\0")
    if not (card := _CARD.fullmatch(header)):
        return None
    if card["action"] == "add":
        return Uevent(card["address"], None)
    if {"RESET_FAILED=1", "RESET_UNIT=gt"}.issubset(fields):  # Intel's out-of-tree i915
        return Uevent(card["address"], "")
    advice = (field.removeprefix("WEDGED=") for field in fields if field.startswith("WEDGED="))
    return next((Uevent(card["address"], recovery) for recovery in advice), None)


class Uevents(Protocol):
    """A kernel's announcements: the real ones, or the simulator's."""

    def open(self) -> None:
        """Raises OSError."""

    def read(self) -> Uevent | None:
        """Waits for the next one. None if that is about something else. Raises OSError."""


class UeventSocket:
    """The kernel's netlink socket."""

    def open(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_KOBJECT_UEVENT)
        self._socket.bind((0, _KERNEL_GROUP))

    def read(self) -> Uevent | None:
        try:
            datagram, (sender, _) = self._socket.recvfrom(_LONGEST)
        except OSError as error:
            if error.errno == errno.ENOBUFS:  # some were lost, and the rest can be read
                return None
            raise
        return None if sender else parse(datagram)  # only the kernel has the port 0
