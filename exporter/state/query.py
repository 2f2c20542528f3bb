"""Which events or jobs somebody wants, from the API's parameters or a command's flags."""

import fnmatch
import math
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from exporter.config import values
from exporter.config.values import nearest, quoted
from exporter.events import Event, unix_time
from exporter.jobs import Job
from exporter.model import Workload

MOST_EVENTS = 10_000


class Query(NamedTuple):
    """The newest `limit` events since a Unix time, of one GPU or of all."""

    since: float = -math.inf
    gpu: str = ""
    limit: int = 1000

    def matches(self, event: Event) -> bool:
        return event.time >= self.since and self.gpu in ("", event.gpu)


class JobQuery(NamedTuple):
    """The last `limit` jobs that run, or have ended since a Unix time. In a name, `*` matches anything."""

    since: float = -math.inf
    gpu: str = ""
    limit: int = 1000
    namespace: str = ""
    pod: str = ""

    def names(self, workload: Workload) -> bool:
        return all(fnmatch.fnmatchcase(*pair) for pair in zip(workload, self[-2:], strict=False) if pair[1])

    def select(self, jobs: Iterable[Job]) -> list[Job]:
        """In the order of their ends, and then the running ones. Of two with one id, the later counts."""
        matching = (
            job
            for job in {job.id: job for job in jobs}.values()
            if (job.seen >= self.since or not job.has_ended)
            and self.gpu in ("", *job.gpus)
            and self.names(job.workload)
        )
        return sorted(matching, key=lambda job: (not job.has_ended, job.seen * job.has_ended, job.start))[-self.limit :]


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


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.*-]{1,253}", text) or text.count("*") > 8:
        raise ValueError("expected a name such as train-0, or a pattern such as train-*")
    return text


_PARSERS: dict[str, Callable[[str], Any]] = {
    "since": _since,
    "gpu": _gpu,
    "limit": _limit,
    "namespace": _name,
    "pod": _name,
}


def _parsed(parameters: Mapping[str, str], known: tuple[str, ...]) -> dict[str, Any]:
    found = {}
    for name, given in parameters.items():
        if name not in known:
            raise ValueError(f"{quoted(name)} is no parameter{nearest(name, known)}")
        try:
            if text := given.strip():
                found[name] = _PARSERS[name](text)
        except ValueError as error:
            raise ValueError(f"{name}: bad value {quoted(text)}: {error}") from None
    return found


def parse_query(parameters: Mapping[str, str]) -> Query:
    """Raises ValueError, whose text begins with the parameter's name."""
    return Query(**_parsed(parameters, Query._fields))


def parse_job_query(parameters: Mapping[str, str]) -> JobQuery:
    """Likewise."""
    return JobQuery(**_parsed(parameters, JobQuery._fields))
