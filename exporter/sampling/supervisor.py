"""
Keeps one worker serving.

The driver finds GPUs and sensors only once in a process, and it closes engine counters only when that ends. So a
change, or a GPU that has fallen idle, needs a new worker. The old one serves until its successor has read every card.

                  start one            it greets
    no worker ─────────────▶ starting ───────────▶ serving ◀──────────────────────────────────────┐
        ▲                       │                   │   │                                         │
        │     it crashes, or    │                   │   │ a reason to restart                     │
        └───── says nothing ────┴───────────────────┘   ▼                                         │
                                              serving, with a successor ── that reads more: it takes over
                                                        │                                         │
                                                        └── it reads no more, crashes or blocks ──┘

A worker greets after 2 s even if its driver has not started, and then serves the kernel's readings. When any worker's
start stalls or crashes, `start_trials` finds the card that does it, and later workers keep that from their driver.
"""

import logging
import subprocess
import time

from exporter.backoff import Backoff
from exporter.model import Card, Source, State, Status
from exporter.sampling.inventory import Inventory
from exporter.sampling.process import WorkerProcess
from exporter.sampling.quarantine import Quarantine
from exporter.sampling.resting import Resting
from exporter.sampling.start_trials import StartTrials
from exporter.worker.protocol import Options, Report

log = logging.getLogger(__name__)

MOST_UNKILLABLE = 3
_START_SECONDS = 30.0  # for a successor whose start does not move, and for a worker that says nothing at all
_STARTS_PER_SAMPLE = 3
_BLOCKED = "the driver does not start: zesInit blocks, as it does on a GPU that hangs"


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
        self._successor_reports: list[Report] = []
        self._killed: list[subprocess.Popen[bytes]] = []
        self._quarantine = Quarantine(interval)
        self._trials = StartTrials(options)
        self._last_hidden: dict[str, str] = {}  # what the driver's last start was to leave out
        self._start_crash = ""  # how the driver's last start ended, if that was a crash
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
        if self.current.start_is_stalled:
            return Status(State.FAILING, Source.NONE, _BLOCKED)
        return self.current.problem

    @property
    def hung(self) -> set[str]:
        """The GPUs with a call that has lasted too long."""
        return self._trials.hung.union(self.current.reply.stuck if self.current else ())

    @property
    def cpu_seconds(self) -> float:
        return self._past_cpu_seconds + (self.current.reply.cpu_seconds if self.current else 0.0)

    def sleeps_through(self) -> bool:
        """Whether a sample would ask nothing of any worker."""
        return bool(self.current and not self._successor and self.current.sleeps_through(self._resting.plan))

    def sample(self, wait: float) -> list[Report]:
        """Ask for one sample, and take the next step towards a better worker. Each step waits `wait` at most."""
        deadline = time.monotonic() + wait
        self._killed = [process for process in self._killed if process.poll() is None]
        self.answered = bool(self.current and self.current.sleeps_through(self._resting.plan))
        reports = (self.current and not self.answered and self._ask(self.current, wait)) or []
        self._trials.check(self._bound_cards(), 0)
        if self.current:
            self._search_if_stalled(self.current)
        for _ in range(_STARTS_PER_SAMPLE):
            reports += self._advance_successor(wait)
            if self.current or self._successor or time.monotonic() > deadline + wait:
                break
        return reports

    def _bound_cards(self) -> list[Card]:
        """All that the driver would open, whether or not they are to be read."""
        return [card for card in self._inventory.present if card.render and not card.parent]

    def _ask(self, worker: WorkerProcess, wait: float) -> list[Report] | None:
        assert worker.greeting
        listed = self._inventory.believable(worker.greeting.listed)
        cards = self._inventory.choose(listed if self._options.mode.reads_gpus else worker.reply.in_use)
        on_trial = self.current is not None and worker is not self.current
        try:
            reports = worker.sample(
                [] if on_trial and worker.is_starting else cards,
                self._quarantine.current(time.monotonic()),
                wait,
                self._resting.plan,
                only_unread=on_trial,
            )
        except EOFError:
            self._crashed(worker)
            return None
        if worker.asked and time.monotonic() - worker.asked > self._stall_seconds:
            self._failed(worker, "hang", "the worker stopped answering")
        if not worker.lacks_driver:
            self._start_crash = ""
        self.answered |= reports is not None and worker is self.current
        return reports

    def _search_if_stalled(self, worker: WorkerProcess) -> None:
        if worker.start_is_stalled and not self._sees_a_culprit(worker):
            self._search()

    def _search(self) -> None:
        if self._inventory.sysfs.can_hide():
            self._trials.search(self._bound_cards())

    def _sees_a_culprit(self, worker: WorkerProcess) -> bool:
        return bool(self._trials.hidden.keys() - worker.hidden.keys())

    def _advance_successor(self, wait: float) -> list[Report]:
        if self._successor is None and self._wants_successor():
            self._start()
        if (worker := self._successor) is None or not self._has_greeted(worker, wait):
            return []
        was_starting = worker.is_starting
        if (reports := self._ask(worker, wait)) is None:
            return []
        if self.current and was_starting:  # it has been given no card yet
            self._follow_start(worker)
            return []
        if self.current and self.current.sysman_coverage and worker.unread - self.hung - worker.hidden.keys():
            # What they define still counts later, but their values will be stale.
            self._successor_reports += [report._replace(values={}, usage=None) for report in reports]
            return []
        if self.current and not self._replaces(worker, self.current):
            self._retire(worker)
            return []
        if self.current:
            self._retire(self.current)
        self.current = worker
        self._successor = None
        self.answered = True
        return self._successor_reports + reports

    def _has_greeted(self, worker: WorkerProcess, wait: float) -> bool:
        try:
            if worker.greet(0 if self.current and not self.current.lacks_driver else wait):
                return True
        except EOFError:
            self._crashed(worker)
            return False
        if time.monotonic() - worker.started > _START_SECONDS:
            self._failed(worker, "hang", "the worker does not start")
        return False

    def _follow_start(self, successor: WorkerProcess) -> None:
        """A start that is slow but moving is left alone."""
        self._search_if_stalled(successor)
        if successor.start_is_stalled and self._sees_a_culprit(successor):
            self._retire(successor)
            self._between_attempts.reset()
        elif successor.reply.start_stalled > max(_START_SECONDS, self._options.hang_seconds):
            self._failed(successor, "hang", _BLOCKED)

    def _replaces(self, new: WorkerProcess, old: WorkerProcess) -> bool:
        if self._improves(new, old):
            ends_hang = old.is_starting or set(old.reply.stuck) - set(new.reply.stuck)
            self.restarts["hang" if ends_hang else "rediscovery"] += 1
            log.info("a new worker has taken over")
            return True
        if self._closes_counters:  # even if it lists less: a wedged card is about to be unbound
            self.restarts["idle"] += 1
            log.debug("a new worker has taken over, which closes the engine counters of an idle GPU")
        return self._closes_counters

    def _wants_successor(self) -> bool:
        now = time.monotonic()
        if self.current and self.current.lacks_driver and self._trials.hidden.keys() - self._last_hidden.keys():
            return True
        if now < self._after_failure.until:
            return False
        if self.current is None:
            return True
        reasons = self._find_restart_reasons(self.current)
        is_same_hardware = self.current.hardware == self._inventory.hardware
        if reasons - self._restart_reasons:
            self._between_attempts.reset()
            if is_same_hardware:  # the trouble may pass by itself
                self._between_attempts.start(now)
        self._restart_reasons = reasons
        self._closes_counters = self._resting.wants_counters_closed(now)
        if is_same_hardware and not self._resting.may_wake_all:
            return False
        if self._closes_counters:
            return True
        if not reasons or now < self._between_attempts.until:
            return False
        self._between_attempts.start(now)
        return True

    def _find_restart_reasons(self, worker: WorkerProcess) -> set[object]:
        """What a new worker might do better."""
        if not self._options.mode.reads_gpus:
            return set()
        assert worker.greeting
        reasons: set[object] = {self._inventory.hardware} - {worker.hardware}
        if worker.is_starting and worker.reply.start_stalled <= _START_SECONDS:
            return reasons
        cards = self._inventory.chosen if self._options.uses_driver else []
        hidden = self._trials.hidden.keys()
        bound = {card.address for card in cards if card.render and not card.parent} - hidden
        self._best |= worker.sysman_coverage
        reasons |= {covered for covered in self._best - worker.sysman_coverage if covered[0] in bound}
        reasons |= bound.difference(worker.greeting.listed) | (set(worker.reply.stuck) - hidden)
        return reasons | worker.found_nothing

    def _improves(self, new: WorkerProcess, old: WorkerProcess) -> bool:
        if old.lacks_driver:
            return True
        if new.hardware != old.hardware:
            return not (new.problem and old.sysman_coverage)
        return len(new.sysman_coverage) > len(old.sysman_coverage)

    def _start(self) -> None:
        """After a start that crashed, the first worker leaves the driver alone, so that the kernel's readings flow."""
        driver_off = "" if self.current else self._start_crash
        options = self._options._replace(hidden=dict(self._trials.hidden), driver_off=driver_off)
        if len(self._killed) >= MOST_UNKILLABLE:
            cause = f"{len(self._killed)} workers are stuck in the kernel, so no more are started until one ends"
        else:
            try:
                self._successor = WorkerProcess(options, self._inventory.hardware)
            except OSError as error:
                cause = f"the worker can't be started: {error}"
            else:
                self._successor_reports = []
                self._last_hidden = self._last_hidden if driver_off else options.hidden
                return
        log.error("%s", cause)
        self._trouble = Status(State.FAILING, Source.NONE, cause)

    def _crashed(self, worker: WorkerProcess) -> None:
        how, suspects = worker.exit_report()
        where = " and ".join(f"{family} on {address}" for address, family in suspects)
        in_start = worker.crashed_in_start
        if in_start:
            self._start_crash = f"the driver's start crashes ({how})"
            self._search()
        cause = f"the worker ended ({how}){where and ' while reading '}{where}"
        self._failed(worker, "crash", self._start_crash if in_start else cause, pause=not (where or in_start))
        if quarantined := self._quarantine.record_crash(suspects, time.monotonic()):
            log.warning("%s is set aside on %s, where it crashes the driver", quarantined[1], quarantined[0])

    def _failed(self, worker: WorkerProcess, reason: str, cause: str, *, pause: bool = True) -> None:
        """The first failure in a while is answered at once, and so is one that will not be repeated."""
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
        self._trials.close()
        for worker in (self.current, self._successor):
            if worker:
                self._retire(worker)
        for process in self._killed:
            try:
                process.wait(0.2)
            except subprocess.TimeoutExpired:
                log.warning("worker %d is stuck in the kernel", process.pid)
