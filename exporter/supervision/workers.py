"""
Which workers there are, as a state machine. `TRANSITIONS` has every way from one phase to another.

The driver finds GPUs and sensors only once in a process, and it closes engine counters only when that ends. So a
change, or a GPU that has fallen idle, needs a new worker. The old one serves until its successor has read every card.
"""

import subprocess
from enum import Enum, auto

from exporter.supervision.process import WorkerProcess

MOST_UNKILLABLE = 3


class Phase(Enum):
    """Whether a worker serves, and whether another is on its way."""

    NO_WORKER = auto()
    STARTING = auto()  # there is only a successor
    SERVING = auto()
    REPLACING = auto()  # one serves, and its successor is on trial


class Change(Enum):
    """What can happen to the workers."""

    SUCCESSOR_STARTS = auto()
    SUCCESSOR_TAKES_OVER = auto()
    SUCCESSOR_ENDS = auto()  # it crashes, blocks, or reads no more than the one that serves
    CURRENT_ENDS = auto()  # it crashes, or stops answering


TRANSITIONS = {
    (Phase.NO_WORKER, Change.SUCCESSOR_STARTS): Phase.STARTING,
    (Phase.STARTING, Change.SUCCESSOR_TAKES_OVER): Phase.SERVING,
    (Phase.STARTING, Change.SUCCESSOR_ENDS): Phase.NO_WORKER,
    (Phase.SERVING, Change.SUCCESSOR_STARTS): Phase.REPLACING,
    (Phase.SERVING, Change.CURRENT_ENDS): Phase.NO_WORKER,
    (Phase.REPLACING, Change.SUCCESSOR_TAKES_OVER): Phase.SERVING,
    (Phase.REPLACING, Change.SUCCESSOR_ENDS): Phase.SERVING,
    (Phase.REPLACING, Change.CURRENT_ENDS): Phase.STARTING,
}


class KilledWorkers:
    """The workers that were killed and have not ended. One that is stuck in the kernel may never do so."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []

    def add(self, worker: WorkerProcess) -> None:
        worker.kill()
        self._processes.append(worker.process)

    def reap(self) -> list[subprocess.Popen[bytes]]:
        """Gives those that have still not ended."""
        self._processes = [process for process in self._processes if process.poll() is None]
        return self._processes


class Workers:
    """The worker that serves, and its successor. Only `start`, `promote` and `retire` change them."""

    def __init__(self) -> None:
        self.phase = Phase.NO_WORKER
        self.current: WorkerProcess | None = None
        self.successor: WorkerProcess | None = None
        self.killed = KilledWorkers()
        self._past_cpu_seconds = 0.0

    @property
    def cpu_seconds(self) -> float:
        return self._past_cpu_seconds + (self.current.reply.cpu_seconds if self.current else 0.0)

    def start(self, successor: WorkerProcess) -> None:
        self._change(Change.SUCCESSOR_STARTS, self.current, successor)

    def promote(self) -> None:
        self._change(Change.SUCCESSOR_TAKES_OVER, self.successor, None)

    def retire(self, worker: WorkerProcess) -> None:
        if worker is self.current:
            self._change(Change.CURRENT_ENDS, None, self.successor)
        else:
            self._change(Change.SUCCESSOR_ENDS, self.current, None)

    def _change(self, change: Change, current: WorkerProcess | None, successor: WorkerProcess | None) -> None:
        self.phase = TRANSITIONS[self.phase, change]
        for worker in (self.current, self.successor):
            if worker and worker not in (current, successor):
                self.killed.add(worker)
                self._past_cpu_seconds += worker.reply.cpu_seconds
        self.current = current
        self.successor = successor

    def kill(self) -> None:
        """Safe from another thread."""
        for worker in (self.current, self.successor):
            if worker:
                worker.process.kill()
