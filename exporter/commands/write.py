"""
Set one of GEOPM's Level Zero controls, as geopmwrite does, and print the value that the driver granted. Without a
name, list the controls.

Exit status: 2 for a bad value or file, with nothing changed; 1 if the driver refuses, after what was set is put back.
"""

import argparse
import logging
import math
import signal
from collections.abc import Callable
from functools import partial

from exporter import app
from exporter.commands import local
from exporter.config.driver_timeout import DriverTimeout
from exporter.config.settings import OPENING, Settings
from exporter.config.values import Failure, UsageError, parsed
from exporter.families.base import Unavailable
from exporter.geopm import controls, invocation, savefile, signals
from exporter.geopm.board import Board, Place, chips_of
from exporter.levelzero.api import LevelZeroError
from exporter.model import State

SETTINGS = (*OPENING, "gpus")

log = logging.getLogger(__name__)

Wanted = dict[Place, controls.ControlValues]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    invocation.add_arguments(parser)
    parser.add_argument("value", nargs="?", metavar="VALUE", help="in SI units, or such as 1200MHz or 50%%")
    parser.add_argument("-i", "--info", action="store_true", help="describe the control NAME, or all of them")
    parser.add_argument("--save", metavar="FILE", help="keep every control's value in a file; - is standard output")
    parser.add_argument("--restore", metavar="FILE", help="set them from such a file; - is standard input")


def _change(wanted: Wanted, wait: DriverTimeout) -> Wanted:
    changes = wait(lambda: controls.plan(wanted), "; nothing is changed")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # it must not stop half-way
        signal.signal(number, signal.SIG_IGN)
    return wait(lambda: controls.apply(changes), "; some controls may be changed")


def _set(control: signals.Signal, location: tuple[str, int], value: float, board: Board, wait: DriverTimeout) -> None:
    chips = wait(lambda: board.places(control, *location))
    granted = _change({chip: {control.name: value} for chip in chips}, wait)
    texts = [signals.number(granted[chip][control.name]) for chip in chips]
    print(texts[0] if len(set(texts)) == 1 else " ".join(texts))


def _save(path: str, board: Board, wait: DriverTimeout) -> None:
    found = wait(lambda: {chip: controls.current(chip) for chip in board.chips()})
    entries = [
        savefile.Entry(chip.device.card.address, chip.device.card.device_id, chip.tile or 0, values)
        for chip, values in found.items()
    ]
    try:
        savefile.save(path, entries)
    except OSError as error:
        raise Unavailable(State.FAILING, f"{path}: {error.strerror}") from None


def _match(path: str, entries: list[savefile.Entry], board: Board) -> Wanted:
    gpus = {device.card.address: device for device in board.gpus}
    wanted = {}
    for address, device_id, tile, values in entries:
        if not (device := gpus.get(address)):
            if not board.narrowed:
                raise UsageError(f"{path}: there is no GPU at {address}; to restore the others, name them with --gpus")
            log.warning("%s is not restored, since --gpus leaves it out", address)
        elif device_id and device.card.device_id not in (0, device_id):
            raise UsageError(f"{path}: {address} was a 0x{device_id:04x}, and is now a 0x{device.card.device_id:04x}")
        elif tile >= len(chips := chips_of(device)):
            raise UsageError(f"{path}: {address} has no tile {tile}")
        else:
            wanted[chips[tile]] = values
    if not wanted:
        raise UsageError(f"{path}: it has none of the GPUs that --gpus names")
    return wanted


def _restore(path: str, entries: list[savefile.Entry], board: Board, wait: DriverTimeout) -> None:
    wanted = wait(lambda: _match(path, entries, board))
    granted = _change(wanted, wait)
    for chip, values in wanted.items():
        for name, value in values.items():
            print(f"{chip} {name} {signals.number(granted[chip][name])}")
            if not math.isclose(granted[chip][name], value):
                log.warning("%s: %s was not granted as %s", chip, name, signals.number(value))


def _task(arguments: argparse.Namespace) -> Callable[[Board, DriverTimeout], None]:
    """Everything that can be checked without the driver is checked here."""
    if [arguments.name, arguments.save, arguments.restore].count(None) != 2:
        raise UsageError("give only one of NAME DOMAIN INDEX VALUE, --save and --restore")
    if arguments.save is not None:
        return partial(_save, arguments.save)
    if arguments.restore is not None:
        return partial(_restore, arguments.restore, savefile.load(arguments.restore))
    control = signals.find_control(arguments.name)
    if arguments.value is None:
        raise UsageError(f"expected NAME DOMAIN INDEX VALUE, such as `write {controls.MAX} gpu 0 1200MHz`")
    value = parsed(control.name, partial(controls.parse, control.name), arguments.value)
    return partial(_set, control, invocation.location(arguments), value)


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    if arguments.info:
        chosen = [signals.find_control(arguments.name)] if arguments.name else signals.CONTROLS.values()
        print("\n".join(map(signals.describe, chosen)))
        return 0
    if arguments.name is arguments.save is arguments.restore is None:
        print("\n".join(signals.PREFIX + name for name in signals.CONTROLS))
        return 0
    task = _task(arguments)
    wait = DriverTimeout(arguments)
    try:
        board = wait(lambda: app.open_board(settings), "; nothing is changed")
    except Unavailable as cause:
        raise local.NoGpu(cause) from None
    try:
        task(board, wait)
    except (Unavailable, LevelZeroError) as cause:
        raise Failure(cause) from None
    return 0
