"""Which events somebody wants, from the API's parameters or the flags of `history`."""

import math
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from exporter.config import values
from exporter.config.values import nearest, quoted
from exporter.events import Event, unix_time

MOST_EVENTS = 10_000


class Query(NamedTuple):
    """The newest `limit` events since a Unix time, of one GPU or of all."""

    since: float = -math.inf
    gpu: str = ""
    limit: int = 1000

    def matches(self, event: Event) -> bool:
        return event.time >= self.since and self.gpu in ("", event.gpu)


def _since(text: str) -> float:
    try:
        if re.match(r"[0-9]{4}-", text):
            # A zone's + that was not escaped in a URL arrives as a space.
            return unix_time(re.sub(r"(:[0-9.]+) (?=[0-9]{2}:?[0-9]{2}$)", r"\1+", text.upper()))
        return time.time() - values.seconds(text)
    except (ValueError, OverflowError):
        raise ValueError("expected a time such as 2026-03-01T12:00:00Z, or an age such as 2h") from None


def _gpu(text: str) -> str:
    if not (address := values.pci_address(text)):
        raise ValueError("expected a PCI address such as 0000:03:00.0")
    return address


def _limit(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,5}", text) and 1 <= int(text) <= MOST_EVENTS):
        raise ValueError(f"expected a number from 1 to {MOST_EVENTS}")
    return int(text)


def parse_query(parameters: Mapping[str, str]) -> Query:
    """Raises ValueError, whose text begins with the parameter's name."""
    query = Query()
    for name, given in parameters.items():
        if name not in Query._fields:
            raise ValueError(f"{quoted(name)} is no parameter{nearest(name, Query._fields)}")
        if not (text := given.strip()):
            continue
        try:
            if name == "since":
                query = query._replace(since=_since(text))
            elif name == "gpu":
                query = query._replace(gpu=_gpu(text))
            else:
                query = query._replace(limit=_limit(text))
        except ValueError as error:
            raise ValueError(f"{name}: bad value {quoted(text)}: {error}") from None
    return query
