"""The DRM clients of Intel's out-of-tree i915. It has no fdinfo, and gives each client a folder in sysfs instead."""

import errno
from collections.abc import Iterator

from exporter.kernel import fdinfo, gt
from exporter.kernel.files import Folder
from exporter.model import Card

MOST_CLIENTS = 2048  # of one card. A tenant can open any number, and each takes some of our memory

_CLASSES = {"0": "rcs", "1": "bcs", "2": "vcs", "3": "vecs", "4": "ccs"}  # by the name of the file in busy/
_MEMORY_FOLDER = "total_device_memory_buffer_objects"
# What is resident, and for older releases of the driver what is allocated.
_MEMORY_FILES = (
    ("prelim_resident_created_bytes", "prelim_resident_imported_bytes"),
    ("created_bytes", "imported_bytes"),
)


class ClientFolders:
    """The folder `clients` of one card. Anyone may read it, and it lists the clients of every PID namespace."""

    def __init__(self, function: Folder, card: Card) -> None:
        drm = function / "drm" / card.name
        self.exist = "clients" in drm.names()
        self._folder = drm / "clients"
        self._address = card.address
        self._capacities = gt.engine_classes(function, card) if self.exist else {}

    def clients(self) -> Iterator[tuple[int, fdinfo.Client]]:
        """Each open client, after the host's id of the thread that last made a context on it. Raises OSError."""
        if len(names := self._folder.some_names(MOST_CLIENTS + 1)) > MOST_CLIENTS:
            raise OSError(errno.E2BIG, f"the card has more than {MOST_CLIENTS} clients")
        for number in sorted(map(int, filter(str.isdecimal, names))):
            folder = self._folder / str(number)
            try:
                pid = folder.number("pid")  # a closed client's stands in angle brackets
                engines = {
                    _CLASSES[name]: fdinfo.Engine(
                        folder.number(f"busy/{name}"), None, self._capacities.get(_CLASSES[name], 1)
                    )
                    for name in (folder / "busy").names()
                    if name in _CLASSES
                }
            except OSError:  # it is closed, or the kernel is still making its files
                continue
            yield pid, fdinfo.Client(self._address, number, engines, _memory(folder / _MEMORY_FOLDER))


def _memory(folder: Folder) -> int | None:
    for created, imported in _MEMORY_FILES:
        if (size := folder.number_or_none(created)) is not None:
            return size + (folder.number_or_none(imported) or 0)
    return None
