"""The process that holds the driver. It can be killed at any moment and loses nothing that can't be read again."""

import contextlib
import ctypes
import mmap
import os
import resource
import signal
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from exporter.families import FAMILIES
from exporter.families.base import Device, Node
from exporter.kernel import files
from exporter.model import Card, Expectation
from exporter.worker.node import real_node, start_driver
from exporter.worker.protocol import (
    BURST_BYTE,
    MARKER_SLOTS,
    SWEEP_BYTE,
    Channel,
    Greeting,
    Options,
    Reply,
    Report,
    Request,
)
from exporter.worker.reading import GpuReader
from exporter.worker.sweep import Job, StealableLock, Sweeper

_POLLS = 5  # looks at the throttle reasons in an interval, the sample included
_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4


class Worker:
    """Answers the main process's requests for samples."""

    def __init__(self, options: Options, make_node: Callable[[Options], Node] = real_node) -> None:
        self._options = options
        self._families = [FAMILIES[name] for name in options.families]
        self._marker = mmap.mmap(options.marker, MARKER_SLOTS)
        self._firmware = StealableLock(min(1.0, options.interval / 5))
        self._sweeper = Sweeper()
        self._gpus: dict[str, GpuReader] = {}
        self._reports: deque[Report] = deque()
        self._sampled = False
        self._node = make_node(options)
        start_driver(self._node)

    def serve(self, channel: Channel) -> None:
        node = self._node
        step = self._options.interval / _POLLS
        versions = node.ze.loader_version(), _driver_version()
        channel.send(Greeting(node.problem and node.problem.packed(), list(node.handles), versions))
        while True:
            request = Request(*channel.receive())
            asked = time.monotonic()
            channel.send(self._sample(request))
            polls = [(address, gpu.poll) for address, gpu in self._gpus.items() if gpu.wants_polls]
            if polls and self._options.polled:
                self._sweeper.repeat(
                    polls, [due for n in range(1, _POLLS) if (due := asked + n * step) > time.monotonic()]
                )

    def _sample(self, request: Request) -> Reply:
        if request.cards is not None:
            self._gpus = {card[0]: self._reader(slot, Card(*card)) for slot, card in request.cards}
        self._sampled = True
        jobs: list[Job] = [("processes", self._scan)] if any(each.of_processes for each in self._families) else []
        for address, gpu in self._gpus.items():
            gpu.quarantined = [family for where, family in request.set_aside if where == address]
            expectation = Expectation(request.expectations.get(address, Expectation.IN_USE))
            jobs.append((address, partial(self._read, gpu, expectation)))
        self._sweeper.run(jobs, request.wait)
        reports = [self._reports.popleft().packed() for _ in range(len(self._reports))]
        stuck = [address for address in self._gpus if address in self._sweeper.busy]
        counting = tuple(address for address, gpu in self._gpus.items() if gpu.device.use.holds_counters)
        in_use = self._node.processes.addresses()
        return Reply(reports, stuck, in_use, time.process_time(), files.resident_bytes(), counting)

    def _reader(self, slot: int, card: Card) -> GpuReader:
        known = self._gpus.get(card.address)
        if known and known.device.card == card:
            return known
        device = Device(self._node, card, late=self._sampled)
        numbers = {"": 0} | {name: number for number, name in enumerate(self._options.families, 1)}
        device.mark_burst = lambda family: self._marker.__setitem__(slot + BURST_BYTE, numbers[family])
        return GpuReader(device, self._families, partial(self._marker.__setitem__, slot + SWEEP_BYTE), self._firmware)

    def _read(self, gpu: GpuReader, expectation: Expectation) -> None:
        if gpu.passes(expectation):
            return
        report = gpu.sample(expectation)
        if self._gpus.get(report.address) is gpu:
            self._reports.append(report)

    def _scan(self) -> None:
        with contextlib.suppress(OSError):  # the family `clients` reports it
            self._node.processes.scan(time.monotonic())


def _driver_version() -> str:
    """Sysman does not give its own version, but the name of the file that the loader has mapped does."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        return next((line.rpartition(".so.")[2].strip() for line in maps if "/libze_intel_gpu.so." in line), "")
    return ""


def _prepare_process() -> Channel:
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    libc.prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))  # the limit alone does not stop a piped core dump
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel = Channel(0, os.dup(1))
    os.dup2(2, 1)  # whatever the driver prints goes to the log
    return channel


def main(make_node: Callable[[Options], Node] = real_node) -> None:
    channel = _prepare_process()
    try:
        Worker(Options(*channel.receive()), make_node).serve(channel)
    except EOFError:
        os._exit(0)  # without waiting for the driver's own clean-up
