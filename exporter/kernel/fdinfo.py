"""A DRM client's usage, from /proc/PID/fdinfo (the kernel's drm-usage-stats format)."""

import re
from typing import NamedTuple

# Engine classes under i915's names and xe's.
TASKS = {
    "compute": "compute",
    "render": "render",
    "copy": "copy",
    "video": "media",
    "video-enhance": "media",
    "ccs": "compute",
    "rcs": "render",
    "bcs": "copy",
    "vcs": "media",
    "vecs": "media",
}
_UNITS = {"": 1, "ns": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_DEVICE_MEMORY = ("local", "vram")
_WORDS = re.compile(r"^drm-(driver|pdev):[ \t]*(\S+)\s*?$", re.MULTILINE)
_NUMBERS = re.compile(r"^drm-([^:\n]*):[ \t]*([0-9]{1,20})(?: (ns|[KMG]iB))?\s*?$", re.MULTILINE)
_HOST_MEMORY = re.compile(r"^drm-resident-(?:gtt|system0?):\s*([0-9]{1,20}) ?([KMG]iB|)$", re.MULTILINE)


class Engine(NamedTuple):
    """One client's use of one class of engine."""

    busy: int  # nanoseconds on i915, ticks on xe
    clock: int | None  # ticks on xe; i915 leaves the clock to the reader
    capacity: int  # how many engines the class has


class Client(NamedTuple):
    """One open GPU file, and what it has used."""

    address: str
    id: int
    engines: dict[str, Engine]
    memory: int | None  # resident bytes of device memory


def parse(text: str) -> Client | None:
    """None if it is no i915 or xe client. Lines that make no sense are left out."""
    words = dict(_WORDS.findall(text))
    numbers = {key: int(digits) * _UNITS[unit] for key, digits, unit in _NUMBERS.findall(text)}
    if words.get("driver") not in ("i915", "xe") or "client-id" not in numbers or not words.get("pdev"):
        return None
    engines = {}
    for name in TASKS:
        capacity = numbers.get(f"engine-capacity-{name}") or 1
        if f"engine-{name}" in numbers:
            engines[name] = Engine(numbers[f"engine-{name}"], None, capacity)
        elif f"cycles-{name}" in numbers and f"total-cycles-{name}" in numbers:
            engines[name] = Engine(numbers[f"cycles-{name}"], numbers[f"total-cycles-{name}"], capacity)
    return Client(words["pdev"], numbers["client-id"], engines, _memory(numbers))


def _memory(numbers: dict[str, int]) -> int | None:
    prefixes = tuple(f"resident-{region}" for region in _DEVICE_MEMORY)
    sizes = [size for key, size in numbers.items() if key.startswith(prefixes)]
    return sum(sizes) if sizes else None


def host_memory(text: str) -> int | None:
    """The resident bytes of the host's memory that the driver holds for a client, where the kernel tells."""
    sizes = [int(digits) * _UNITS[unit] for digits, unit in _HOST_MEMORY.findall(text)]
    return sum(sizes) if sizes else None
