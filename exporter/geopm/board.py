"""GEOPM's domains: a board has GPUs in PCI order, and each of those has a chip for each tile."""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from exporter.config.values import UsageError
from exporter.families.base import Device, Node, Unavailable
from exporter.geopm.meters import Meter
from exporter.geopm.signals import AGGREGATIONS, BOARD, CHIP, GPU, Signal
from exporter.levelzero.api import LevelZeroError
from exporter.levelzero.constants import DeviceFlag
from exporter.model import State
from exporter.supervision.inventory import Inventory

log = logging.getLogger(__name__)


class Place(NamedTuple):
    """A tile, or without one a whole GPU. The only chip of a GPU has no tile either."""

    device: Device
    tile: int | None = None

    def __str__(self) -> str:
        return self.device.card.address + ("" if self.tile is None else f" tile {self.tile}")


def _is_integrated(device: Device) -> bool:
    try:
        return bool(device.ze.get("zesDeviceGetProperties", device.handle).core.flags & DeviceFlag.INTEGRATED)
    except LevelZeroError:  # a sick card keeps its place
        return False


def chips_of(device: Device) -> list[Place]:
    """Raises Unavailable."""
    try:
        tiles = device.ze.get("zesDeviceGetProperties", device.handle).numSubdevices
    except LevelZeroError as error:
        raise Unavailable(State.FAILING, f"{device.card.address} does not say how many chips it has: {error}") from None
    return [Place(device, tile) for tile in range(tiles)] or [Place(device)]


class Board:
    """The GPUs of this node, as GEOPM counts them."""

    def __init__(self, node: Node, wanted: frozenset[str | int] | None) -> None:
        """Raises Unavailable. Like GEOPM it counts what Level Zero lists, but not integrated GPUs beside others."""
        if node.problem:
            raise Unavailable(node.problem.state, node.problem.cause)
        if not node.uses_driver:
            raise Unavailable(State.UNSUPPORTED, "GEOPM's signals need Level Zero, and --ze-loader is none")
        inventory = Inventory(node.sysfs, wanted)
        inventory.refresh()
        self.narrowed = wanted is not None
        listed = []
        for device in (
            Device(node, card) for card in inventory.choose(inventory.believable(node.handles)) if not card.parent
        ):
            try:
                listed.append((device, _is_integrated(device)))
            except Unavailable as cause:
                log.warning("%s is not counted: %s", device.card.address, cause)
        self.gpus = [device for device, integrated in listed if not integrated] or [device for device, _ in listed]
        if not self.gpus:
            raise Unavailable(State.UNSUPPORTED, "no GPU is left to read")

    def chips(self) -> Iterator[Place]:
        for device in self.gpus:
            yield from chips_of(device)

    def places(self, signal: Signal, domain: str, index: int) -> list[Place]:
        """Those whose values make up the signal there. Raises UsageError and Unavailable."""
        if domain == CHIP:
            chips = list(islice(self.chips(), index + 1))  # a sick GPU further on does not matter
            _check_index(domain, index, len(chips))
            if signal.domain == GPU and chips[index].tile is not None:
                raise UsageError(
                    f"{signal.name} is not divided among a GPU's chips: read it for a {GPU} or the {BOARD}"
                )
            return [chips[index]]
        _check_index(domain, index, 1 if domain == BOARD else len(self.gpus))
        gpus = self.gpus if domain == BOARD else [self.gpus[index]]
        return [place for gpu in gpus for place in ([Place(gpu)] if signal.domain == GPU else chips_of(gpu))]


def _check_index(domain: str, index: int, count: int) -> None:
    if index >= count:
        raise UsageError(f"there is no {domain} {index}: the last is {domain} {count - 1}")


class SignalReading:
    """One signal at some places, read as often as wanted."""

    def __init__(self, signal: Signal, places: Iterable[Place]) -> None:
        self._signal = signal
        self._places = list(places)
        self._meters = {place.device: signal.meter(place.device) for place in self._places}

    def take(self) -> None:
        """Raises Unavailable, unless all that is missing is a second reading."""
        for meter in self._meters.values():
            meter.read()
        for place in self._places:
            meter = self._meters[place.device]
            key = (self._signal.key, place.tile)
            if key not in meter.values and key not in meter.pending:
                raise _lack(meter, place)

    def values(self) -> list[float]:
        """Of each place, from the last `take`. Raises Unavailable."""
        found = []
        for place in self._places:
            if (value := self._meters[place.device].values.get((self._signal.key, place.tile))) is None:
                raise Unavailable(State.BUSY, f"{place}: its counter stood still or started again")
            found.append(value)
        return found

    def value(self) -> float:
        return AGGREGATIONS[self._signal.aggregation](self.values())


def _lack(meter: Meter, place: Place) -> Unavailable:
    if status := meter.shortfall:
        # An ok family with a cause reads from a fallback, which has less.
        return Unavailable(State.UNSUPPORTED if status.state == State.OK else status.state, f"{place}: {status.cause}")
    return Unavailable(State.UNSUPPORTED, f"{place}: the driver gives no such value")


def read_now(signal: Signal, place: Place) -> float:
    """For a signal that needs only one reading. Raises Unavailable."""
    reading = SignalReading(signal, [place])
    try:
        reading.take()
    except Unavailable as error:
        raise Unavailable(error.status.state, f"{signal.name}: {error}") from None
    return reading.value()
