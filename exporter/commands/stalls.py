"""
Sample one GPU's EUs for a moment, and list the instruction addresses that stalled most, and why.

The samples come from whatever runs on the GPU, in any process.
"""

import argparse
import contextlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from exporter import app
from exporter.commands import local
from exporter.config import driver_timeout, values
from exporter.config.driver_timeout import DriverTimeout
from exporter.config.settings import OPENING, Settings
from exporter.config.values import Failure, UsageError, quoted
from exporter.families import stalls
from exporter.families.base import FAILURES, Device, Node, Unavailable
from exporter.levelzero.streams import Stream
from exporter.model import Card, State
from exporter.supervision.inventory import Inventory

T = TypeVar("T")
Counts = dict[int, Counter[str]]  # by address, the samples of each reason and the active ones

SETTINGS = OPENING
DEFAULTS = {"log.level": "error"}

_COLUMNS = {"Active": "active", **stalls.REASONS}
_ADDRESS_UNIT = 8  # the hardware leaves out an address's lowest three bits
_READ_SECONDS = 0.01
_BUSY_SECONDS = 0.5  # outlasts a running exporter's burst


def _argument(parse: Callable[[str], T]) -> Callable[[str], T]:
    def checked(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"bad value {quoted(text)}: {error}") from None

    return checked


def _whole_number(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) >= lowest):
            raise ValueError(f"expected a whole number from {lowest} to 999999999")
        return int(text)

    return _argument(parse)


def _gpu(text: str) -> str | int:
    if text.isascii() and text.isdecimal() and len(text) < 10:
        return int(text)
    if ":" not in text:
        raise ValueError("expected an index, or a PCI address such as 0000:03:00.0")
    return values.pci_address(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    duration = _argument(values.duration("10ms", "1h"))
    add("--gpu", type=_argument(_gpu), default=0, help="a PCI address, or an index in address order (default 0)")
    add("--tile", type=_whole_number(0), help="only this tile (default: the sum of all)")
    add("--duration", type=duration, default=1.0, help="from 10ms to 1h (default 1s); Ctrl-C ends it early")
    add(
        "--rate",
        type=_whole_number(1),
        default=1004,
        metavar="CYCLES",
        help="GPU cycles between samples; the nearest of 251, 502, ... 1757 is used (default 1004)",
    )
    add("--top", type=_whole_number(0), default=20, metavar="N", help="addresses to list; 0 for all (default 20)")
    add("--format", choices=("text", "json"), default="text")
    driver_timeout.add_argument(parser)


def _choose(node: Node, wanted: str | int) -> Card:
    inventory = Inventory(node.sysfs, None)
    inventory.refresh()
    inventory.choose(inventory.believable(node.handles))
    cards = [card for card in inventory.known.values() if not card.parent]
    if not cards:
        raise Unavailable(State.UNSUPPORTED, node.problem.cause if node.problem else "this node has no Intel GPU")
    for index, card in enumerate(cards):
        if wanted in (index, card.address):
            return card
    known = ", ".join(f"{index} ({card.address})" for index, card in enumerate(cards))
    raise UsageError(f"--gpu: this node has no physical GPU {wanted}; it has {known}")


def _when_free(attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return attempt()
        except Unavailable as error:
            if error.status.state != State.BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.03)


def _collect(streams: list[Stream], seconds: float, wait: DriverTimeout) -> tuple[Counts, float]:
    counts: Counts = defaultdict(Counter)
    started = time.monotonic()
    with contextlib.suppress(KeyboardInterrupt):
        while (left := started + seconds - time.monotonic()) > 0:
            time.sleep(min(left, _READ_SECONDS))
            for table in wait(lambda: [each for stream in streams for each in stream.drain({"IP", *_COLUMNS})]):
                addresses = table.pop("IP")
                for name, column in table.items():
                    for address, samples in zip(addresses, column, strict=True):
                        if samples:
                            counts[address * _ADDRESS_UNIT][_COLUMNS[name]] += samples
    return counts, time.monotonic() - started


def _summary(counts: Counter[str]) -> dict[str, Any]:
    reasons = {reason: samples for reason, samples in counts.most_common() if reason != "active"}
    return {"active": counts["active"], "stalled": sum(reasons.values()), "reasons": reasons}


def _profile(device: Device, arguments: argparse.Namespace, wait: DriverTimeout) -> dict[str, Any]:
    source = wait(lambda: stalls.source(device))
    groups = [
        group for group in wait(lambda: _when_free(source.groups)) if arguments.tile in (None, group.tile.number or 0)
    ]
    if not groups:
        raise UsageError(f"--tile: {device.card.address} has no tile {arguments.tile}")
    with contextlib.ExitStack() as stack:
        streams = []
        for group in groups:
            opening = partial(source.open, group, *stalls.shape(group, arguments.rate))
            streams.append(wait(partial(_when_free, opening)))
            stack.callback(wait, streams[-1].close)
        counts, seconds = _collect(streams, arguments.duration, wait)
    total: Counter[str] = Counter()
    for each in counts.values():
        total.update(each)
    rows = [{"address": f"{address:#010x}", **_summary(counts[address])} for address in sorted(counts)]
    rows = sorted((row for row in rows if row["stalled"]), key=lambda row: -row["stalled"])
    return {
        "gpu": device.card.address,
        "tiles": [group.tile.number or 0 for group in groups],
        "seconds": round(seconds, 3),
        "requested_rate": arguments.rate,
        "rate": streams[0].period // groups[0].tile.tick_nanoseconds,
        "dropped": any(stream.dropped for stream in streams),
        **_summary(total),
        "addresses": rows[: arguments.top or None],
    }


def _why(summary: dict[str, Any]) -> str:
    return ", ".join(f"{reason} {samples / summary['stalled']:.1%}" for reason, samples in summary["reasons"].items())


def _print(profile: dict[str, Any]) -> None:
    rate = profile["rate"]
    requested = profile["requested_rate"]
    tiles = profile["tiles"]
    print(f"GPU {profile['gpu']}, tile{'s' * (len(tiles) > 1)} {' and '.join(map(str, tiles))}, {profile['seconds']} s")
    print(f"A sample every {rate} cycles" + (f", the nearest to {requested}" if rate != requested else ""))
    if profile["dropped"]:
        print("Some data was dropped, so the counts are too low. A larger --rate makes less of it.")
    if not profile["stalled"]:
        print(f"No stall in {profile['active']:,} samples" if profile["active"] else "No sample: no kernel ran")
        return
    print(f"Samples: {profile['active']:,} active, {profile['stalled']:,} stalled ({_why(profile)})\n")
    print(f"{'ADDRESS':12}{'STALLED':>14}{'SHARE':>8}{'ACTIVE':>14}  REASONS")
    for row in profile["addresses"]:
        share = row["stalled"] / profile["stalled"]
        print(f"{row['address']:12}{row['stalled']:14,}{share:8.1%}{row['active']:14,}  {_why(row)}")


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    wait = DriverTimeout(arguments)
    node = wait(lambda: app.open_node(settings))
    try:
        device = Device(node, _choose(node, arguments.gpu))
    except Unavailable as error:
        raise local.NoGpu(error) from None
    try:
        profile = _profile(device, arguments, wait)
    except FAILURES as error:
        status = device.explain(error)
        raise Failure(f"stall sampling on {device.card.address} is {status.state}: {status.cause}") from None
    if arguments.format == "json":
        print(json.dumps(profile, indent=1))
    else:
        _print(profile)
    return 0
