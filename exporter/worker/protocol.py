"""
What the main process and the worker say to each other, over two pipes.

The main process sends `Options` and gets a `Greeting`; then each `Request` gets a `Reply`. They are pickled, which
is safe between these two processes, and would not be with the listener.
"""

import os
import pickle
import select
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from exporter.families.base import Readings, Usage
from exporter.model import NODE_MODE, SIDECAR_MODE, Card, Expectation, Labels, Mode, Status

MARKER_SLOTS = 4096
SWEEP_BYTE = 0
BURST_BYTE = 1
START_BYTE = MARKER_SLOTS - 1  # 1 while the driver starts


class Options(NamedTuple):
    """What a worker is told at its start."""

    families: list[str]
    interval: float
    polled: bool
    loader: str
    sysfs: str
    procfs: str
    all_processes: bool
    sidecar: bool
    simulation: dict[str, Any] | None
    # A shared file that tells, after a crash, what was being read. Each GPU has two bytes, for the sweep and for a
    # family's own thread; each is a family's position, counted from 1.
    marker: int
    module: str  # what the worker process runs
    hang_seconds: float  # see `hang_seconds`
    perf_events: bool  # whether any may be opened
    hidden: dict[str, str] = {}  # noqa: RUF012 - the cards to keep from the driver, each with the cause
    driver_off: str = ""  # why the driver is not to be started

    @property
    def mode(self) -> Mode:
        return SIDECAR_MODE if self.sidecar else NODE_MODE

    @property
    def uses_driver(self) -> bool:
        return bool(self.loader) and self.mode.reads_gpus


class Greeting(NamedTuple):
    """What a worker found when it started the driver."""

    problem: Status | None
    listed: list[str]
    versions: tuple[str, str]  # of the loader and the driver
    starting: bool = False  # a later reply will bring the real one


class Request(NamedTuple):
    """An order to take one sample of each GPU."""

    wait: float
    cards: list[tuple[int, Card]] | None  # marker slot and card; None if they are as before
    set_aside: list[tuple[str, str]]  # address and family
    expectations: Mapping[str, Expectation]  # by address
    only_unread: bool  # a GPU that has given one report is left alone
    slept_until: float  # the last sample in which every GPU rested, and for which no request came


class Report(NamedTuple):
    """One sample of one GPU. Series go by number, and each number is defined once."""

    address: str
    alive: bool
    duration: float
    first_number: int
    definitions: list[tuple[str, Labels]]
    values: Readings
    slow_values: Readings | None
    statuses: dict[str, Status]  # those that changed
    usage: Usage | None
    has_unseen_work: bool  # the engines have done work for which no client has gained busy time
    worked: bool | None  # see `ActivityEvidence.worked`
    began: float  # by the monotonic clock, which all processes share
    failing: bool  # it is not alive because its calls give errors
    own_trouble: str  # it is not alive because the worker lacks something
    asked_everything: bool  # else the driver had not started, or was kept from this GPU
    unchanged: tuple[str, ...]  # the families that were not read, because the card has slept
    reads_all_ones: bool = False  # it is not alive because it has fallen off the bus
    is_health_critical: bool = False  # in its firmware's own words


class Reply(NamedTuple):
    """The samples that have been taken since the last reply, and the worker's own state."""

    reports: list[Report]
    stuck: list[str]  # GPUs with a call that has not returned for `hang_seconds`
    in_use: list[str]  # GPUs that some process has open
    cpu_seconds: float
    memory_bytes: int
    counting: tuple[str, ...] = ()  # GPUs whose engine counters are open
    slow: tuple[str, ...] = ()  # GPUs that are late but moving, or were left out because they are slow
    start_stalled: float = 0.0  # for how long the driver's start has been in one call
    greeting: Greeting | None = None  # once a late start has ended


def hang_seconds(interval: float) -> float:
    """How long one call has to last, or all of a GPU's calls have to fail, before that GPU is unresponsive."""
    return min(max(2 * interval, 3.0), 10.0)


def slow_period(interval: float) -> float:
    """How often limits, ECC and link state are read."""
    return min(60.0, 12 * interval)


class Channel:
    """One side's ends of the two pipes. Raises EOFError once the other side has gone."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading = reading
        self._writing = writing
        self._buffer = bytearray()
        self._poll = select.poll()
        self._poll.register(reading, select.POLLIN)

    def send(self, message: object, timeout: float | None = None) -> None:
        body = pickle.dumps(message)
        rest = memoryview(len(body).to_bytes(4) + body)
        while rest:
            try:
                rest = rest[os.write(self._writing, rest) :]
            except BlockingIOError:
                room = select.poll()
                room.register(self._writing, select.POLLOUT)
                if not room.poll(timeout and timeout * 1000):
                    raise EOFError from None
            except BrokenPipeError:
                raise EOFError from None

    def receive(self, timeout: float | None = None) -> Any:
        """The next message, or None if it is not whole in time."""
        deadline = time.monotonic() + (timeout or 0)
        while len(self._buffer) < (end := 4 + int.from_bytes(self._buffer[:4])):
            if not self._poll.poll(None if timeout is None else max(deadline - time.monotonic(), 0) * 1000):
                return None
            if not (chunk := os.read(self._reading, 65536)):
                raise EOFError
            self._buffer += chunk
        message = pickle.loads(self._buffer[4:end])
        del self._buffer[:end]
        return message
