"""
Print one of GEOPM's Level Zero signals as a number in SI units, as geopmread does. Without a name, list the signals.

Power, utilization and busy time are measured over one --interval (here 1s by default).
Exit status: 1 if the card lacks the signal or does not give it now.
"""

import argparse
import itertools
import logging
import time

from exporter import app
from exporter.commands import local
from exporter.config import values
from exporter.config.driver_timeout import DriverTimeout
from exporter.config.settings import OPENING, Settings
from exporter.config.values import Failure, UsageError, parsed
from exporter.families.base import Unavailable
from exporter.geopm import invocation, signals
from exporter.geopm.board import Board, SignalReading
from exporter.model import State

log = logging.getLogger(__name__)

SETTINGS = (*OPENING, "gpus", "interval")
DEFAULTS = {"interval": "1s"}

_MOST_MISSES = 3  # in a row, before a stream ends


def add_arguments(parser: argparse.ArgumentParser) -> None:
    invocation.add_arguments(parser)
    parser.add_argument("-i", "--info", action="store_true", help="describe the signal NAME, or all of them")
    parser.add_argument("-d", "--domain", action="store_true", dest="domains", help="list the GPUs and their chips")
    parser.add_argument("--every", metavar="TIME", help="go on printing a value this often, from 100ms to 2m")
    parser.add_argument("--count", metavar="N", help="with --every, stop after this many values")


def _domains(board: Board) -> str:
    lines = [f"{'gpu':4} {'gpu_chip':9} address"]
    lines += [f"{board.gpus.index(chip.device):<4} {index:<9} {chip}" for index, chip in enumerate(board.chips())]
    return "\n".join(lines)


def _stream(reading: SignalReading, wait: DriverTimeout, period: float, count: int, *, timed: bool) -> None:
    """A count of 0 is no limit. Once it has begun, it outlasts a reading or two that fail. Raises Unavailable."""
    if timed:
        wait(reading.take)
    due = time.monotonic() + period * timed
    printed = 0
    misses = 0
    for turn in itertools.count():
        time.sleep(max(due - time.monotonic(), 0))
        due = max(due, time.monotonic() - period / 4) + period
        try:
            wait(reading.take)
            print(signals.number(reading.value()), flush=True)
        except Unavailable as cause:
            misses += 1
            if misses == _MOST_MISSES or not (turn or cause.status.state == State.BUSY):
                raise
            log.warning("a value is left out: %s", cause)
        else:
            printed = printed + 1
            misses = 0
            if printed == count:
                return


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    signal = None if arguments.name is None else signals.find_signal(arguments.name)
    if arguments.info:
        print("\n".join(map(signals.describe, [signal] if signal else signals.SIGNALS.values())))
        return 0
    if not (signal or arguments.domains or arguments.every or arguments.count):
        print("\n".join(sorted([*signals.ALIASES, *(signals.PREFIX + name for name in signals.SIGNALS)])))
        return 0
    if arguments.domains == (arguments.index is not None):
        raise UsageError("expected NAME DOMAIN INDEX, such as `read GPU_POWER gpu 0`, or --domain or --info alone")
    if arguments.count is not None and arguments.every is None:
        raise UsageError("--count needs --every")
    wait = DriverTimeout(arguments)
    period = settings.interval
    count = 1
    if arguments.every is not None:
        period = parsed("--every", values.duration("100ms", "2m"), arguments.every)
        count = 0 if arguments.count is None else parsed("--count", invocation.whole_number(1), arguments.count)
    location = None if arguments.domains else invocation.location(arguments)
    try:
        board = wait(lambda: app.open_board(settings))
    except Unavailable as cause:
        raise local.NoGpu(cause) from None
    try:
        if signal and location:
            reading = SignalReading(signal, wait(lambda: board.places(signal, *location)))
            _stream(reading, wait, period, count, timed=signal.timed)
        else:
            print(wait(lambda: _domains(board)))
    except Unavailable as cause:
        raise Failure(f"{signal.name}: {cause}" if signal else cause) from None
    return 0
