"""
Runs one task a GPU so that a call that hangs costs only its own GPU.

One thread works through the tasks, which is cheaper than a thread each. Whenever it makes no progress, another takes
over the rest. No GPU ever has two threads in it.
"""

import threading
import time
from collections import deque
from collections.abc import Callable

Task = tuple[str, Callable[[], None]]

_LONGEST_STANDSTILL = 0.1


class Sweeper:
    """The threads that run the tasks."""

    def __init__(self) -> None:
        self.busy: set[str] = set()
        self._tasks: deque[Task] = deque()
        self._awaited: set[str] = set()
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._done = threading.Condition(self._lock)
        self._idle = 0
        self._threads: dict[str, threading.Thread] = {}

    def threads(self) -> dict[str, threading.Thread]:
        """The thread of each task that is running."""
        with self._lock:
            return {name: thread for name, thread in self._threads.items() if name}

    def run(self, tasks: list[Task], wait: float) -> None:
        """Start each task whose name is not busy, and wait that long at most for them to end."""
        deadline = time.monotonic() + wait
        patience = min(_LONGEST_STANDSTILL, wait / (len(tasks) + 1))
        with self._lock:
            tasks = [task for task in tasks if task[0] not in self.busy]
            self._awaited = {name for name, _ in tasks}
            self.busy |= self._awaited
            self._tasks += tasks
            waiting = len(self._tasks)
            while self._awaited and (left := deadline - time.monotonic()) > 0:
                if waiting and len(self._tasks) == waiting:
                    self._hire()
                waiting = len(self._tasks)
                self._done.wait(min(patience, left) if waiting else left)

    def repeat(self, tasks: list[Task], moments: list[float]) -> None:
        """
        Run the tasks at each of these times, until the next `run`. Nobody watches over that, which halves the
        wake-ups: a task that hangs holds up the others' repeats, and the next `run` goes on without it.
        """
        awaited = self._awaited

        def go() -> None:
            for moment in moments:
                time.sleep(max(moment - time.monotonic(), 0))
                for name, task in tasks:
                    with self._lock:
                        if self._awaited is not awaited:
                            return
                        if name in self.busy:
                            continue
                        self.busy.add(name)
                        self._threads[name] = threading.current_thread()
                    try:
                        task()
                    finally:
                        with self._lock:
                            self.busy.discard(name)
                            del self._threads[name]

        with self._lock:
            self._tasks.append(("", go))
            self._hire()

    def _hire(self) -> None:
        if self._idle:
            self._work.notify()
        else:
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            with self._lock:
                while not self._tasks:
                    self._idle += 1
                    self._work.wait()
                    self._idle -= 1
                name, task = self._tasks.popleft()
                self._threads[name] = threading.current_thread()
            try:
                task()
            finally:
                with self._lock:
                    self.busy.discard(name)
                    self._threads.pop(name, None)
                    if name in self._awaited:
                        self._awaited.discard(name)
                        if not self._awaited:
                            self._done.notify()


class StealableLock:
    """Lets one thread in at a time, but stops waiting for one that stays inside too long."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._lock = threading.Lock()

    def enter(self) -> Callable[[], None]:
        """Gives the function by which to leave."""
        while not (lock := self._lock).acquire(timeout=self._patience):
            if lock is self._lock:
                self._lock = threading.Lock()
        return lock.release
