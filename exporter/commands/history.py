"""
List what has happened to the GPUs, oldest first.

It asks the running exporter, and reads the store if none answers or --state.directory is given as a flag.

Exit status: 1 if there is neither.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator

from exporter import events
from exporter.commands import listing, remote
from exporter.config.settings import ASKING, Settings
from exporter.events import Document, Event
from exporter.outputs.web import api
from exporter.state.query import Query, parse_query
from exporter.state.store import Store, StoreError
from exporter.top.view import printable

SETTINGS = (*ASKING, "state.directory")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing.add_arguments(parser, Query().limit)
    parser.add_argument("--details", action="store_true", help="also print the kernel's lines and the readings")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def from_store(directory: str, query: Query) -> Document:
    """Raises StoreError."""
    with contextlib.closing(Store(directory)) as store:
        return {"node": store.node_name(), "events": [event.document() for event in store.events(query)]}


def _details(event: Event) -> Iterator[str]:
    yield from event.lines
    for reading in event.readings:
        values = " ".join(f"{name}={value:g}" for name, value in reading.items() if name != "time")
        yield f"{reading['time'] - event.time:+.0f} s: {values}"


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    parameters, query = listing.read_flags(arguments, Query._fields, parse_query)
    try:
        found = listing.find(settings, arguments, api.EVENTS_PATH, parameters, lambda folder: from_store(folder, query))
    except (remote.RemoteError, StoreError) as error:
        print(f"sysman-exporter: {error}", file=sys.stderr)
        return 1
    if arguments.format == "json":
        print(json.dumps(found, indent=1))
        return 0
    for event in map(events.from_document, found["events"]):
        print(f"{events.rfc3339(event.time)}  {event.kind:17}  {printable(event.text)}")
        for line in _details(event) if arguments.details else ():
            print(f"    {printable(line)}")
    if not found["events"]:
        print("no events", file=sys.stderr)
    return 0
