"""Writes CSV in which users' text stays text."""

import csv
import sys
from collections.abc import Iterable

from exporter.top.view import printable


def _cell(value: object) -> object:
    """A spreadsheet would take text that begins like a formula for one."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return value


def print_csv(heading: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(heading)
    writer.writerows(map(_cell, row) for row in rows)
