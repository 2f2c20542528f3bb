"""Intel's display-class PCI functions, and what the kernel counts for each."""

import errno
import fcntl
import os

from exporter.kernel import files, hwmon
from exporter.model import Card

DRM_DRIVERS = ("i915", "xe")
_DRM_IOCTL_VERSION = 0xC0406400


class Sysfs:
    def __init__(self, root: str) -> None:
        self._root = root
        self._devices = f"{root}/bus/pci/devices"
        self._known: dict[tuple[str, int], Card | None] = {}

    def cards(self) -> list[Card]:
        """The GPUs in address order. A function's ids are read once, and its binding each time."""
        try:
            with os.scandir(self._devices) as entries:
                present = [(entry.name, entry.inode()) for entry in entries]
        except OSError:
            return []
        known = {}
        for key in present:
            try:
                card = self._known[key] if key in self._known else self._identify(key[0])
            except (OSError, ValueError):  # it is being added or removed
                continue
            known[key] = card and self._with_binding(card)
        self._known = known
        return sorted(card for card in known.values() if card)

    def _identify(self, address: str) -> Card | None:
        folder = f"{self._devices}/{address}"
        if files.read(f"{folder}/vendor") != "0x8086" or not files.read(f"{folder}/class").startswith("0x03"):
            return None
        return Card(address, int(files.read(f"{folder}/device"), 16), parent=files.link_name(f"{folder}/physfn"))

    def _with_binding(self, card: Card) -> Card:
        folder = f"{self._devices}/{card.address}"
        survivability = os.access(f"{folder}/survivability_mode", os.F_OK)
        try:
            generation = os.stat(f"{folder}/drm").st_ino
        except OSError:
            generation = 0
        if card.render and (generation, survivability) == (card.generation, card.survivability):
            return card
        nodes = files.names(f"{folder}/drm")
        return card._replace(
            driver=files.link_name(f"{folder}/driver"),
            name=next((node for node in nodes if node.startswith("card")), ""),
            render=next((node for node in nodes if node.startswith("renderD")), ""),
            survivability=survivability,
            generation=generation,
        )

    def telemetry(self) -> list[str]:
        """The PMT telemetry nodes. Their module can load after the GPU's, and Sysman looks for them only once."""
        return files.names(f"{self._root}/class/intel_pmt")

    def address_of(self, device_number: int) -> str:
        """The PCI address behind a DRM device file, or nothing."""
        return files.link_name(f"{self._root}/dev/char/{os.major(device_number)}:{os.minor(device_number)}/device")

    def sensors(self, card: Card, kind: str) -> list[hwmon.Sensor]:
        return hwmon.sensors(f"{self._devices}/{card.address}/hwmon", kind)

    def link_errors(self, card: Card) -> dict[str, int]:
        """The PCIe AER totals by severity. Empty where the kernel does not handle AER."""
        totals = {}
        for severity in ("correctable", "nonfatal", "fatal"):
            try:
                table = files.read(f"{self._devices}/{card.address}/aer_dev_{severity}")
            except FileNotFoundError:
                return {}
            total = table.rpartition("TOTAL_ERR_")[2].split()
            if len(total) != 2 or not total[1].isdecimal():
                raise OSError(errno.EINVAL, f"aer_dev_{severity} has no total")
            totals[severity] = int(total[1])
        return totals

    def crash_dump(self, card: Card) -> str:
        """The name of the crash dump that waits, or nothing. No name is used twice. The dump is not touched."""
        return files.link_name(f"{self._devices}/{card.address}/devcoredump")

    def open_error(self, card: Card) -> OSError | None:
        """Why the card's render node can't be opened."""
        try:
            os.close(os.open(f"/dev/dri/{card.render}", os.O_RDWR))
        except OSError as error:
            return error
        return None

    def refuses_requests(self, card: Card) -> bool:
        """Whether xe has declared the card wedged, after which it cancels every ioctl."""
        try:
            with open(f"/dev/dri/{card.render}", "rb", buffering=0) as node:
                fcntl.ioctl(node, _DRM_IOCTL_VERSION, bytes(64))
        except OSError as error:
            return error.errno == errno.ECANCELED
        return False
