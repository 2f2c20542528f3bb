"""
Keeps one worker serving.

The driver finds GPUs and sensors only once in a process, and it closes engine counters only when that ends. So a
change, or a GPU that has fallen idle, needs a new worker. The driver's start can block, so the old one serves on until
its successor has shown a sample.
"""

import logging
import subprocess
import time

from exporter.backoff import Backoff
from exporter.model import Source, State, Status
from exporter.sampling.inventory import Inventory
from exporter.sampling.process import WorkerProcess
from exporter.sampling.quarantine import Quarantine
from exporter.sampling.resting import Resting
from exporter.worker.protocol import Options, Report

log = logging.getLogger(__name__)

MOST_UNKILLABLE = 3
_START_SECONDS = 30.0  # for the driver to open
_STARTS_PER_SAMPLE = 3


class Supervisor:
    """Starts, asks and replaces the workers."""

    def __init__(self, options: Options, inventory: Inventory, resting: Resting | None = None) -> None:
        self._options = options
        self._inventory = inventory
        interval = options.interval
        self._resting = resting or Resting(inventory.sysfs, interval, 0.0)
        self._closes_counters = False  # whether the successor was started for that
        self.wait = min(interval / 2, 5.0)
        self._stall_seconds = max(1.4 * interval, 1.5)
        self.current: WorkerProcess | None = None
        self._successor: WorkerProcess | None = None
        self._killed: list[subprocess.Popen[bytes]] = []
        self._quarantine = Quarantine(interval)
        self._after_failure = Backoff(interval / 2, 60.0)
        self._between_attempts = Backoff(2.5 * interval, 900.0)
        self._failed_at = -3600.0
        self._best: set[tuple[str, ...]] = set()
        self._restart_reasons: set[object] = set()
        self._trouble = Status(State.BUSY, Source.NONE, "the driver is starting")
        self._past_cpu_seconds = 0.0
        self.answered = False  # whether a worker answered in the last sample
        self.restarts = dict.fromkeys(("crash", "hang", "rediscovery", "idle"), 0)

    @property
    def problem(self) -> Status | None:
        """Why the driver gives nothing."""
        if self.current is None:
            return self._trouble
        if self.current.asked and time.monotonic() - self.current.asked > self._options.interval:
            return Status(State.FAILING, Source.NONE, "the worker does not answer")
        return self.current.problem

    @property
    def cpu_seconds(self) -> float:
        return self._past_cpu_seconds + (self.current.reply.cpu_seconds if self.current else 0.0)

    def sample(self, wait: float) -> list[Report]:
        """Each step waits `wait` at most."""
        deadline = time.monotonic() + wait
        self._killed = [process for process in self._killed if process.poll() is None]
        self.answered = False
        reports = (self.current and self._ask(self.current, wait)) or []
        for _ in range(_STARTS_PER_SAMPLE):
            reports += self._advance_successor(wait)
            if self.current or self._successor or time.monotonic() > deadline + wait:
                break
        return reports

    def _ask(self, worker: WorkerProcess, wait: float) -> list[Report] | None:
        assert worker.greeting
        cards = self._inventory.choose(worker.greeting.listed if self._options.mode.reads_gpus else worker.reply.in_use)
        try:
            reports = worker.sample(cards, self._quarantine.current(time.monotonic()), wait, self._resting.plan)
        except EOFError:
            self._crashed(worker)
            return None
        if worker.asked and time.monotonic() - worker.asked > self._stall_seconds:
            self._failed(worker, "hang", "the worker stopped answering")
        self.answered |= reports is not None and worker is self.current
        return reports

    def _advance_successor(self, wait: float) -> list[Report]:
        if self._successor is None and self._wants_successor():
            self._start()
        if (worker := self._successor) is None:
            return []
        try:
            greeting = worker.greet(0 if self.current else wait)
        except EOFError:
            self._crashed(worker)
            return []
        if greeting is None:
            age = time.monotonic() - worker.started
            if age > _START_SECONDS:
                self._failed(
                    worker, "hang", "the driver does not start: zesInit blocks, as it does on a GPU that hangs"
                )
            elif age > 2 * wait:
                self._trouble = Status(
                    State.FAILING, Source.NONE, "the driver has not started: zesInit blocks on a GPU that hangs"
                )
            return []
        if (reports := self._ask(worker, wait)) is None:
            return []
        if self.current and self._improves(worker, self.current):
            self.restarts["hang" if set(self.current.reply.stuck) - set(worker.reply.stuck) else "rediscovery"] += 1
            log.info("a new worker has taken over")
        elif self.current and self._closes_counters:  # even if it lists less: a wedged card is about to be unbound
            self.restarts["idle"] += 1
            log.debug("a new worker has taken over, which closes the engine counters of an idle GPU")
        elif self.current:
            self._retire(worker)
            return []
        if self.current:
            self._retire(self.current)
        self.current = worker
        self._successor = None
        self.answered = True
        return reports

    def _wants_successor(self) -> bool:
        now = time.monotonic()
        if now < self._after_failure.until:
            return False
        if self.current is None:
            return True
        restart_reasons = self._find_restart_reasons(self.current)
        if restart_reasons - self._restart_reasons:
            self._between_attempts.reset()
            if self.current.hardware == self._inventory.hardware:  # the trouble may pass by itself
                self._between_attempts.start(now)
        self._restart_reasons = restart_reasons
        self._closes_counters = self._resting.wants_counters_closed(now)
        if not self._resting.may_wake_all and self.current.hardware == self._inventory.hardware:
            return False
        if self._closes_counters:
            return True
        if not restart_reasons or now < self._between_attempts.until:
            return False
        self._between_attempts.start(now)
        return True

    def _find_restart_reasons(self, worker: WorkerProcess) -> set[object]:
        """What a new worker might do better."""
        if not self._options.mode.reads_gpus:
            return set()
        assert worker.greeting
        cards = self._inventory.chosen if self._options.uses_driver else []
        bound = {card.address for card in cards if card.render and not card.parent}
        self._best |= worker.sysman_coverage
        restart_reasons: set[object] = {
            covered for covered in self._best - worker.sysman_coverage if covered[0] in bound
        }
        restart_reasons |= bound.difference(worker.greeting.listed) | set(worker.reply.stuck) | worker.found_nothing
        if worker.hardware != self._inventory.hardware:
            restart_reasons.add(self._inventory.hardware)
        return restart_reasons

    def _improves(self, new: WorkerProcess, old: WorkerProcess) -> bool:
        if new.hardware != old.hardware:
            return not (new.problem and old.sysman_coverage)
        return len(new.sysman_coverage) > len(old.sysman_coverage)

    def _start(self) -> None:
        if len(self._killed) >= MOST_UNKILLABLE:
            cause = f"{len(self._killed)} workers are stuck in the kernel, so no more are started until one ends"
        else:
            try:
                self._successor = WorkerProcess(self._options, self._inventory.hardware)
            except OSError as error:
                cause = f"the worker can't be started: {error}"
            else:
                return
        log.error("%s", cause)
        self._trouble = Status(State.FAILING, Source.NONE, cause)

    def _crashed(self, worker: WorkerProcess) -> None:
        how, suspects = worker.exit_report()
        where = " and ".join(f"{family} on {address}" for address, family in suspects)
        self._failed(worker, "crash", f"the worker ended ({how}){where and ' while reading '}{where}", pause=not where)
        if quarantined := self._quarantine.record_crash(suspects, time.monotonic()):
            log.warning("%s is set aside on %s, where it crashes the driver", quarantined[1], quarantined[0])

    def _failed(self, worker: WorkerProcess, reason: str, cause: str, *, pause: bool = True) -> None:
        """The first failure in a while is answered at once, and so is one that the quarantine will stop."""
        log.error("%s", cause)
        self.restarts[reason] += 1
        self._trouble = Status(State.FAILING, Source.NONE, cause)
        self._retire(worker)
        now = time.monotonic()
        if now - max(self._failed_at, self._after_failure.until) > 12 * self._options.interval + _START_SECONDS:
            self._after_failure.reset()
        elif pause:
            self._after_failure.start(now)
        self._failed_at = now

    def _retire(self, worker: WorkerProcess) -> None:
        worker.kill()
        self._killed.append(worker.process)
        self._past_cpu_seconds += worker.reply.cpu_seconds
        if worker is self.current:
            self.current = None
        else:
            self._successor = None

    def kill(self) -> None:
        """Safe from another thread."""
        for worker in (self.current, self._successor):
            if worker:
                worker.process.kill()

    def close(self) -> None:
        for worker in (self.current, self._successor):
            if worker:
                self._retire(worker)
        for process in self._killed:
            try:
                process.wait(0.2)
            except subprocess.TimeoutExpired:
                log.warning("worker %d is stuck in the kernel", process.pid)
