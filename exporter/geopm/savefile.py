"""The file of `write --save`. Every later release has to read each version that was ever written."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from exporter.config import values, yamlfile
from exporter.config.values import UsageError, quoted
from exporter.geopm import controls
from exporter.geopm.signals import CONTROLS, number, plain_name

VERSION = 1
STANDARD_STREAM = "-"


class Entry(NamedTuple):
    """One chip's controls."""

    address: str
    device_id: int  # 0 if it is not known
    tile: int  # 0 also for the only chip of a GPU
    values: controls.ControlValues


def _text(entries: Iterable[Entry]) -> str:
    lines = ["# GPU controls, for `sysman-exporter write --restore`.", f"version: {VERSION}", "chips:"]
    for entry in entries:
        lines.append(f'  - address: "{entry.address}"')
        lines += [f'    device_id: "0x{entry.device_id:04x}"'] if entry.device_id else []
        lines.append(f"    tile: {entry.tile}")
        lines += [f"    {name}: {number(value)}" for name, value in entry.values.items()]
    return "\n".join(lines) + "\n"


def save(path: str, entries: Iterable[Entry]) -> None:
    """An earlier file stays whole until the new one is. Raises OSError."""
    text = _text(entries)
    target = Path(os.path.realpath(path))
    if path == STANDARD_STREAM:
        sys.stdout.write(text)
    elif os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced
        Path(path).write_text(text)
    else:
        draft = target.with_name(f".controls-{os.urandom(6).hex()}")
        try:
            with draft.open("x") as file:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _whole(base: int, example: str, text: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 <= (value := int(text, base)) <= 0xFFFF:
            return value
    raise ValueError(f"expected a number such as {example}")


_PARSERS: yamlfile.Parsers = {
    "address": values.pci_address,
    "device_id": partial(_whole, 16, "0x0bd5"),
    "tile": partial(_whole, 10, "0 or 1"),
    **{name.lower(): partial(controls.parse, name) for name in CONTROLS},
}


def _entry(item: object, where: str) -> Entry:
    if isinstance(item, dict):
        for key, text in item.items():
            if text is None:  # `fields` would drop it, and the control would go unrestored
                raise UsageError(f"{where}: {quoted(key)} is empty")
        if len(plain := {plain_name(key).lower(): text for key, text in item.items()}) == len(item):
            item = plain
    found = yamlfile.record(item, where, _PARSERS, ("address", "tile"))
    if not (wanted := {name: found[name.lower()] for name in CONTROLS if name.lower() in found}):
        raise UsageError(f"{where}: it has no control")
    return Entry(found["address"], found.get("device_id", 0), found["tile"], wanted)


def load(path: str) -> list[Entry]:
    """Raises UsageError."""
    document = yamlfile.load("/dev/stdin" if path == STANDARD_STREAM else path)
    # The version comes first, since a later one may have other keys.
    version = next((value for key, value in document.items() if key.strip().lower() == "version"), None)
    if version is None:
        raise UsageError(f"{path}: it has no version, so it is not a file of `write --save`")
    if str(version).strip() not in ("1", "1.0"):
        raise UsageError(f"{path}: its version is {quoted(version)}, and this release reads only {VERSION}")
    chips = yamlfile.fields(document, ("version", "chips"), path).get("chips")
    if not chips or not isinstance(chips, list):
        raise UsageError(f"{path}: chips: expected a list, each item after a '- '")
    entries: dict[tuple[str, int], Entry] = {}
    for position, item in enumerate(chips, 1):
        entry = _entry(item, f"{path}: chips: item {position}")
        if entries.setdefault((entry.address, entry.tile), entry) is not entry:
            raise UsageError(f"{path}: {entry.address} tile {entry.tile} is there twice")
    return list(entries.values())
