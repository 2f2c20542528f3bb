"""
Copies a card's sysfs and PMT files, in the layout of /sys/class/drm/cardN with `device` as a folder.

Only the files that are listed here are read. Others hold crash dumps, the tenants' names, or the card's memory itself.
"""

import contextlib
import fnmatch
import os
import signal
import time
from collections.abc import Iterator, Sequence

from exporter.kernel import pci
from exporter.kernel.files import Folder
from exporter.kernel.sysfs import Sysfs
from exporter.model import Card
from exporter.worker.protocol import Channel

_LINK = ("current_link_*", "max_link_*", "aer_dev_*")
_FUNCTION = (
    *(
        "uevent",
        "vendor",
        "device",
        "class",
        "revision",
        "subsystem_*",
        "numa_node",
        "resource",
        "sriov_numvfs",
        *_LINK,
    ),
    *("power/control", "power/runtime_*", "power/autosuspend_delay_ms", "hwmon/hwmon*/*"),
    *("survivability_mode", "survivability_info/*", "gpu_health", "auto_link_downgrade_*"),
    *("tile*/gt*/freq0/*", "tile*/gt*/freq0/throttle/*", "tile*/gt*/gtidle/*"),
    *(f"intel_vsec.telemetry.*/intel_pmt/telem*/{name}" for name in ("guid", "offset", "size", "telem")),
)
_GT = ("id", "rps_*", "rc6_*", "throttle_*", "punit_*", "rapl_*", "media_*", "base_*", "mem_*", "addr_range")
_DRM = (
    *("gt_*_mhz", "lmem_*_bytes", "prelim_uapi_version", "sys_pwr_balance"),
    *(f"gt/gt*/{name}" for name in (*_GT, "error_counter/*")),
)
_SECONDS = 5.0  # for all cards together
_LEAST_SECONDS = 1.0  # for one file


def _matches(folder: Folder, pattern: str) -> Iterator[str]:
    first, _, rest = pattern.partition("/")
    for name in fnmatch.filter(folder.names(), first):
        yield from (f"{name}/{below}" for below in _matches(folder / name, rest)) if rest else (name,)


def _files(function: Folder, card: Card) -> Iterator[tuple[str, Folder, str]]:
    """Each file's name in the copy, its folder, and its name there."""
    places = [("device/", function, _FUNCTION), ("", function / "drm" / card.name, _DRM if card.name else ())]
    if pci.has_port(function):
        places.append(("upstream/", function / "../..", _LINK))
    for prefix, folder, patterns in places:
        yield from ((prefix + name, folder, name) for pattern in patterns for name in _matches(folder, pattern))


def _send(sysfs: Sysfs, card: Card, channel: Channel) -> None:
    for copy, folder, name in _files(sysfs.folder(card), card):
        channel.send((copy, None))
        with contextlib.suppress(OSError):
            channel.send((copy, folder.read_bytes(name)))
    channel.send(("", None))


def _start(sysfs: Sysfs, card: Card) -> tuple[int, int]:
    """A read that hangs in the kernel holds its process for good, so that has to be one that nobody waits for."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.closerange(0, 3)
            _send(sysfs, card, Channel(reading, writing))
        finally:
            os._exit(0)
    os.close(writing)
    return child, reading


def copy_cards(sysfs: Sysfs, cards: Sequence[Card]) -> tuple[dict[str, bytes], list[str]]:
    """The files by `ADDRESS/name`, and a line for each card that did not give them all. Call it before any thread."""
    copies: dict[str, bytes] = {}
    remarks = []
    deadline = time.monotonic() + _SECONDS
    for card, (child, descriptor) in [(card, _start(sysfs, card)) for card in cards]:
        channel = Channel(descriptor, -1)
        name = "its folder"
        with contextlib.suppress(EOFError):
            while name and (message := channel.receive(max(deadline - time.monotonic(), _LEAST_SECONDS))):
                name, content = message
                if content is not None:
                    copies[f"{card.address}/{name}"] = content
        if name:
            remarks.append(f"The copy of {card.address} ends at {name}, which did not answer.")
        os.kill(child, signal.SIGKILL)
        os.close(descriptor)
    return copies, remarks
