"""Lays a real card's sysfs and PMT files over a profile. A dump is a copy of /sys/class/drm/cardN."""

import re
import shutil

from tests.rig.files import put
from tests.rig.places import RigError

# What only the dump may give. A file of the profile's that stayed in these would pass for the card's.
_FUNCTION_FILES = ("hwmon", "tile*/gt*/freq0", "tile*/gt*/gtidle", "intel_vsec.telemetry.*", "power/runtime_*")
_CARD_FILES = ("gt", "gt_*_mhz", "lmem_*_bytes", "prelim_uapi_version", "sys_pwr_balance")
_PLAIN_FILES = ("current_link_*", "max_link_*", "config", "class", "numa_node", "power/control")


def identity(dump):
    """Its kernel driver and its PCI device id."""
    try:
        uevent = (dump / "device/uevent").read_text()
    except OSError as error:
        raise RigError(f"{dump} is no copy of /sys/class/drm/cardN: device/uevent: {error.strerror}") from None
    driver = re.search(r"^DRIVER=(xe|i915)\s*$", uevent, re.MULTILINE)
    device = re.search(r"^PCI_ID=8086:([0-9A-Fa-f]{4})\s*$", uevent, re.MULTILINE)
    if not (driver and device):
        raise RigError(f"{dump}/device/uevent names no Intel GPU on xe or i915")
    return driver[1], int(device[1], 16), "PCI_SLOT_NAME=0000:00:" in uevent


def nearest_profile(dump):
    _, device_id, integrated = identity(dump)
    return "igpu" if integrated else {0xE2: "b60", 0x0B: "max1550"}.get(device_id >> 8, "a380")


def adapted(profile, dump):
    """The profile as the dump's card. It keeps what a dump lacks: ioctls, perf events and the upstream port."""
    driver, device_id, _ = identity(dump)
    kept = {name: knob for name, knob in profile["knobs"].items() if "to" not in knob or name == "pci.link"}
    return profile | {
        "driver": driver,
        "dump": str(dump.resolve()),
        "pmt": [(folder / "guid").read_text().strip() for folder in _telemetry(dump)],
        "params": profile["params"] | {"device_id": device_id},
        "files": {name: value for name, value in profile["files"].items() if name.startswith(("{sys}", "{pmu}"))},
        "knobs": kept,
    }


def _telemetry(dump):
    return sorted(dump.glob("device/intel_vsec.telemetry.*/intel_pmt/telem*"))


def _copy(source, target):
    """Links are left out: they lead back into the machine that the dump came from."""
    if source.is_symlink():
        return
    if source.is_dir():
        for child in source.iterdir():
            _copy(child, target / child.name)
    else:
        put(target, source.read_bytes(), 0o640 if source.name == "telem" else 0o644)


def lay_over(card, dump):
    function, drm = dump / "device", card.path("{card}")
    for folder, patterns in ((card.pci, _FUNCTION_FILES), (drm, _CARD_FILES)):
        for path in [path for pattern in patterns for path in folder.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for gt in list(card.pci.glob("tile*/gt*")):
        if not (function / gt.relative_to(card.pci)).exists():
            shutil.rmtree(gt)
    for pattern in (*_PLAIN_FILES, "power/runtime_*", "tile*/gt*/freq0", "tile*/gt*/gtidle"):
        for source in function.glob(pattern):
            _copy(source, card.pci / source.relative_to(function))
    for source in [source for pattern in _CARD_FILES for source in dump.glob(pattern)]:
        _copy(source, drm / source.name)
    for source, target in zip(sorted(function.glob("hwmon/hwmon*")), card.hwmon, strict=False):
        _copy(source, target)
    for source, target in zip(_telemetry(dump), card.pmt, strict=True):
        _copy(source, target)
    for source in [] if card.integrated else dump.glob("upstream/*"):  # a bundle has the link's files too
        _copy(source, card.upstream / source.name)
