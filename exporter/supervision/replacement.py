"""Decides when a worker that serves gets a successor, and whether that is the better one."""

from collections.abc import Collection, Hashable
from enum import Enum, auto
from typing import NamedTuple

from exporter.backoff import Backoff
from exporter.supervision.inventory import Inventory
from exporter.supervision.process import WorkerProcess
from exporter.supervision.sleep_planner import SleepPlanner
from exporter.worker.protocol import Options

START_SECONDS = 30.0  # for a worker whose start does not move, and for one that says nothing at all


class Purpose(Enum):
    """What a successor is started for."""

    READ_MORE = auto()
    CLOSE_COUNTERS = auto()  # those of a GPU that has fallen idle


class Shortfall(NamedTuple):
    """One thing that a new worker might do better."""

    kind: str
    subject: Hashable


def reads_more(new: WorkerProcess, old: WorkerProcess) -> bool:
    if old.lacks_driver:
        return True
    if new.hardware != old.hardware:
        return not (new.problem and old.sysman_coverage)
    return len(new.sysman_coverage) > len(old.sysman_coverage)


class Replacements:
    """Tries again and again for as long as a shortfall lasts, with longer pauses each time."""

    def __init__(self, options: Options, inventory: Inventory, planner: SleepPlanner) -> None:
        self._options = options
        self._inventory = inventory
        self._planner = planner
        self.pause = Backoff(2.5 * options.interval, 900.0)
        self._best_coverage: set[tuple[str, ...]] = set()
        self._shortfalls: set[Shortfall] = set()

    def take_turn(self, worker: WorkerProcess, hidden: Collection[str], now: float) -> Purpose | None:
        """Notes what the worker lacks. If a successor is due, gives its purpose and counts the try as made."""
        shortfalls = self._find_shortfalls(worker, hidden) if self._options.mode.reads_gpus else set()
        is_same_hardware = worker.hardware == self._inventory.hardware
        if shortfalls - self._shortfalls:
            self.pause.reset()
            if is_same_hardware:  # the trouble may pass by itself
                self.pause.start(now)
        self._shortfalls = shortfalls
        if is_same_hardware and not self._planner.may_wake_all:
            return None
        if self._planner.wants_counters_closed(now):
            return Purpose.CLOSE_COUNTERS
        if not shortfalls or now < self.pause.until:
            return None
        self.pause.start(now)
        return Purpose.READ_MORE

    def _find_shortfalls(self, worker: WorkerProcess, hidden: Collection[str]) -> set[Shortfall]:
        assert worker.greeting
        hardware = self._inventory.hardware
        found = set() if hardware == worker.hardware else {Shortfall("other hardware", hardware)}
        if worker.is_starting and worker.reply.start_stalled <= START_SECONDS:
            return found
        cards = self._inventory.chosen if self._options.uses_driver else []
        bound = {card.address for card in cards if card.render and not card.parent}.difference(hidden)
        self._best_coverage |= worker.sysman_coverage
        lost = (covered for covered in self._best_coverage - worker.sysman_coverage if covered[0] in bound)
        unread = bound.difference(worker.greeting.listed) | set(worker.reply.stuck).difference(hidden)
        return found.union(
            (Shortfall("lost a family", covered) for covered in lost),
            (Shortfall("does not read", address) for address in unread),
            (Shortfall("has no handle", place) for place in worker.found_nothing),
        )
