"""For the commands that list what either a running exporter or its store has."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar
from urllib.parse import urlencode

from exporter.commands import remote, running
from exporter.config.settings import Settings
from exporter.config.values import UsageError
from exporter.events import Document

Q = TypeVar("Q")


def add_arguments(parser: argparse.ArgumentParser, limit: int) -> None:
    parser.add_argument("--since", default="", metavar="TIME", help="a time in RFC 3339, or an age such as 2h")
    parser.add_argument("--gpu", default="", metavar="ADDRESS", help="only this GPU's")
    parser.add_argument("--limit", default="", metavar="N", help=f"the newest N (default: {limit})")
    remote.add_arguments(parser, "the exporter to ask (default: this machine, at --web.listen-address)")


def read_flags(
    arguments: argparse.Namespace, names: Iterable[str], parse: Callable[[Mapping[str, str]], Q]
) -> tuple[dict[str, str], Q]:
    """Those of the flags that were given, as the API's parameters, and the query that they make. Raises UsageError."""
    parameters = {name: text for name in names if (text := getattr(arguments, name, ""))}
    try:
        return parameters, parse(parameters)
    except ValueError as error:
        raise UsageError(f"--{error}") from None


def from_exporter(exporter: remote.Remote, path: str, parameters: Mapping[str, str]) -> Document:
    """Raises RemoteError."""
    try:
        return exporter.document(f"{path}?{urlencode(parameters)}")
    except remote.RemoteError as error:
        if error.status == 404:
            lacking = path.rpartition("/")[2]
            raise remote.RemoteError(f"{exporter.name} is an older exporter, which keeps no {lacking}", 404) from None
        raise


def find(
    settings: Settings,
    arguments: argparse.Namespace,
    path: str,
    parameters: Mapping[str, str],
    from_store: Callable[[str], Document],
) -> Document:
    """`from_store` is given the directory. Raises RemoteError and StoreError."""
    if arguments.url:
        return from_exporter(remote.Remote(arguments.url, arguments), path, parameters)
    if not (settings.state_directory and getattr(arguments, "setting state.directory")):
        try:
            return from_exporter(running.on_this_machine(settings, arguments), path, parameters)
        except remote.RemoteError as error:
            if not settings.state_directory:
                raise remote.RemoteError(f"{error}; --state.directory reads a store") from None
    return from_store(settings.state_directory)
