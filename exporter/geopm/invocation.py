"""What `read` and `write` share is their arguments."""

import argparse
from collections.abc import Callable

from exporter.config import driver_timeout, values
from exporter.config.values import parsed
from exporter.geopm.signals import DOMAINS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="with or without LEVELZERO::")
    parser.add_argument("domain", nargs="?", metavar="DOMAIN", help=", ".join(DOMAINS))
    parser.add_argument("index", nargs="?", metavar="INDEX", help="from 0, in PCI order")
    driver_timeout.add_argument(parser)


def whole_number(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text := text.strip()).isdecimal() or len(text) > 9 or int(text) < lowest:
            raise ValueError(f"expected a whole number from {lowest}")
        return int(text)

    return parse


def location(arguments: argparse.Namespace) -> tuple[str, int]:
    return parsed("DOMAIN", values.choice(DOMAINS), arguments.domain), parsed("INDEX", whole_number(0), arguments.index)
