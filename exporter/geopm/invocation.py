"""What `read` and `write` share: their arguments, and a time limit on a driver whose calls have none."""

import argparse
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from exporter.config import values
from exporter.config.values import UsageError, quoted
from exporter.geopm.signals import DOMAINS

T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="with or without LEVELZERO::")
    parser.add_argument("domain", nargs="?", metavar="DOMAIN", help=", ".join(DOMAINS))
    parser.add_argument("index", nargs="?", metavar="INDEX", help="from 0, in PCI order")
    parser.add_argument(
        "--timeout", default="20s", metavar="TIME", help="how long to wait for the driver (default: 20s)"
    )


def parsed(where: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{where}: bad value {quoted(text)}: {error}") from None


def whole_number(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text := text.strip()).isdecimal() or len(text) > 9 or int(text) < lowest:
            raise ValueError(f"expected a whole number from {lowest}")
        return int(text)

    return parse


def location(arguments: argparse.Namespace) -> tuple[str, int]:
    return parsed("DOMAIN", values.choice(DOMAINS), arguments.domain), parsed("INDEX", whole_number(0), arguments.index)


def fail(cause: object) -> int:
    print(f"sysman-exporter: {cause}", file=sys.stderr)
    return 1


class DriverTimeout:
    """Runs work that calls the driver, and ends the process if that takes too long."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._seconds = parsed("--timeout", values.duration("100ms", "1h"), arguments.timeout)

    def __call__(self, work: Callable[[], T], consequence: str = "") -> T:
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:  # raised again below, in the thread that waits
                outcome.set_exception(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(self._seconds)
        if not outcome.done():
            fail(f"the driver has not answered for {self._seconds:g} s{consequence}")
            os._exit(1)  # its own clean-up would wait for the call that hangs
        return outcome.result()
