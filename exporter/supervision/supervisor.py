"""
Keeps one worker serving. `workers` has the phases that this goes through, and `replacement` the reasons for a change.

A worker greets after 2 s even if its driver has not started, and then serves the kernel's readings. When any worker's
start stalls or crashes, `start_trials` finds the card that does it, and later workers keep that from their driver.
"""

import logging
import subprocess

from exporter.backoff import Backoff
from exporter.clock import Clock
from exporter.model import Card, Source, State, Status
from exporter.supervision.inventory import Inventory
from exporter.supervision.process import StartWorker, WorkerProcess
from exporter.supervision.quarantine import Quarantine
from exporter.supervision.replacement import START_SECONDS, Purpose, Replacements, reads_more
from exporter.supervision.sleep_planner import SleepPlanner
from exporter.supervision.start_trials import StartTrials
from exporter.supervision.workers import MOST_UNKILLABLE, Phase, Workers
from exporter.worker.protocol import Options, Report

log = logging.getLogger(__name__)

_STARTS_PER_SAMPLE = 3
_BLOCKED = "the driver does not start: zesInit blocks, as it does on a GPU that hangs"


class Supervisor:
    """Starts, asks and replaces the workers."""

    def __init__(
        self, options: Options, inventory: Inventory, planner: SleepPlanner, start_worker: StartWorker, clock: Clock
    ) -> None:
        self._options = options
        self._inventory = inventory
        self._planner = planner
        self._start_worker = start_worker
        self._clock = clock
        self.wait = min(options.interval / 2, 5.0)
        self.workers = Workers()
        self._replacements = Replacements(options, inventory, planner)
        self._purpose = Purpose.READ_MORE  # of the successor
        self._successor_reports: list[Report] = []
        self._quarantine = Quarantine(options.interval)
        self._trials = StartTrials(options, start_worker)
        self._last_hidden: dict[str, str] = {}  # what the driver's last start was to leave out
        self._start_crash = ""  # how the driver's last start ended, if that was a crash
        self._after_failure = Backoff(options.interval / 2, 60.0)
        self._failed_at = -3600.0
        self._trouble = Status(State.BUSY, Source.NONE, "the driver is starting")
        self.answered = False  # whether a worker answered in the last sample
        self.restarts = dict.fromkeys(("crash", "hang", "rediscovery", "idle"), 0)

    @property
    def problem(self) -> Status | None:
        """Why the driver gives nothing."""
        if (worker := self.workers.current) is None:
            return self._trouble
        if worker.asked and self._clock.monotonic() - worker.asked > self._options.interval:
            return Status(State.FAILING, Source.NONE, "the worker does not answer")
        return Status(State.FAILING, Source.NONE, _BLOCKED) if worker.start_is_stalled else worker.problem

    @property
    def hung(self) -> set[str]:
        """The GPUs with a call that has lasted too long."""
        return self._trials.hung.union(self.workers.current.reply.stuck if self.workers.current else ())

    def lacking(self, reports: int) -> list[str]:
        """The GPUs that have not yet given that many reports, with the driver if it is to be had."""
        worker = self.workers.current
        counts = worker.reports if worker and not worker.is_starting else {}
        return [card.address for card in self._inventory.chosen if counts.get(card.address, 0) < reports]

    def sleeps_through(self) -> bool:
        """Whether a sample would ask nothing of any worker."""
        worker = self.workers.current
        return bool(worker and self.workers.phase is Phase.SERVING and worker.sleeps_through(self._planner.plan))

    def sample(self, wait: float) -> list[Report]:
        """Ask for one sample, and take the next step towards a better worker. Each step waits `wait` at most."""
        workers = self.workers
        deadline = self._clock.monotonic() + 2 * wait
        workers.killed.reap()
        self.answered = bool(workers.current and workers.current.sleeps_through(self._planner.plan))
        reports = (workers.current and not self.answered and self._ask(workers.current, wait)) or []
        self._trials.check(self._bound_cards(), self._clock.monotonic())
        if workers.current:
            self._search_if_stalled(workers.current)
        for _ in range(_STARTS_PER_SAMPLE):
            if workers.phase in (Phase.NO_WORKER, Phase.SERVING):
                self._start_successor_if_due()
            if workers.successor and self._has_greeted(workers.successor, wait):
                reports += self._try_successor(workers.successor, wait)
            if workers.phase is not Phase.NO_WORKER or self._clock.monotonic() > deadline:
                break
        return reports

    def _bound_cards(self) -> list[Card]:
        """All that the driver would open, whether or not they are to be read."""
        return [card for card in self._inventory.present if card.render and not card.parent]

    def _ask(self, worker: WorkerProcess, wait: float) -> list[Report] | None:
        assert worker.greeting
        listed = self._inventory.believable(worker.greeting.listed)
        cards = self._inventory.choose(listed if self._options.mode.reads_gpus else worker.reply.in_use)
        on_trial = self.workers.phase is Phase.REPLACING and worker is self.workers.successor
        try:
            reports = worker.sample(
                [] if on_trial and worker.is_starting else cards,
                self._quarantine.current(self._clock.monotonic()),
                wait,
                self._planner.plan,
                only_unread=on_trial,
            )
        except EOFError:
            self._crashed(worker)
            return None
        if worker.asked and self._clock.monotonic() - worker.asked > max(1.4 * self._options.interval, 1.5):
            self._failed(worker, "hang", "the worker stopped answering")
        if not worker.lacks_driver:
            self._start_crash = ""
        self.answered |= reports is not None and worker is self.workers.current
        return reports

    def _search_if_stalled(self, worker: WorkerProcess) -> None:
        if worker.start_is_stalled and not self._sees_a_culprit(worker):
            self._search()

    def _search(self) -> None:
        if self._inventory.sysfs.can_hide():
            self._trials.search(self._bound_cards(), self._clock.monotonic())

    def _sees_a_culprit(self, worker: WorkerProcess) -> bool:
        return bool(self._trials.hidden.keys() - worker.hidden.keys())

    def _try_successor(self, worker: WorkerProcess, wait: float) -> list[Report]:
        """Gives its reports if it takes over."""
        was_starting = worker.is_starting
        if (reports := self._ask(worker, wait)) is None:
            return []
        if current := self.workers.current:
            if was_starting:  # it has been given no card yet
                self._follow_start(worker)
                return []
            if current.sysman_coverage and worker.unread - self.hung - worker.hidden.keys():
                # What they define still counts later, but their values will be stale.
                self._successor_reports += [report._replace(values={}, usage=None) for report in reports]
                return []
            if not (reason := self._reason_to_replace(worker, current)):
                self.workers.retire(worker)
                return []
            self.restarts[reason] += 1
        self.workers.promote()
        self.answered = True
        return self._successor_reports + reports

    def _has_greeted(self, worker: WorkerProcess, wait: float) -> bool:
        current = self.workers.current
        try:
            if worker.greet(0 if current and not current.lacks_driver else wait):
                return True
        except EOFError:
            self._crashed(worker)
            return False
        if self._clock.monotonic() - worker.started > START_SECONDS:
            self._failed(worker, "hang", "the worker does not start")
        return False

    def _follow_start(self, successor: WorkerProcess) -> None:
        """A start that is slow but moving is left alone."""
        self._search_if_stalled(successor)
        if successor.start_is_stalled and self._sees_a_culprit(successor):
            self.workers.retire(successor)
            self._replacements.pause.reset()
        elif successor.reply.start_stalled > max(START_SECONDS, self._options.hang_seconds):
            self._failed(successor, "hang", _BLOCKED)

    def _reason_to_replace(self, new: WorkerProcess, old: WorkerProcess) -> str | None:
        if reads_more(new, old):
            log.info("a new worker has taken over")
            return "hang" if old.is_starting or set(old.reply.stuck) - set(new.reply.stuck) else "rediscovery"
        if self._purpose is Purpose.CLOSE_COUNTERS:  # even if it lists less: a wedged card is about to be unbound
            log.debug("a new worker has taken over, which closes the engine counters of an idle GPU")
            return "idle"
        return None

    def _start_successor_if_due(self) -> None:
        now = self._clock.monotonic()
        current = self.workers.current
        hidden = self._trials.hidden.keys()
        if current and current.lacks_driver and hidden - self._last_hidden.keys():
            self._start(Purpose.READ_MORE)
        elif now >= self._after_failure.until:
            purpose = self._replacements.take_turn(current, hidden, now) if current else Purpose.READ_MORE
            if purpose:
                self._start(purpose)

    def _start(self, purpose: Purpose) -> None:
        """After a start that crashed, the first worker leaves the driver alone, so that the kernel's readings flow."""
        driver_off = self._start_crash if self.workers.phase is Phase.NO_WORKER else ""
        options = self._options._replace(hidden=dict(self._trials.hidden), driver_off=driver_off)
        if (stuck := len(self.workers.killed.reap())) >= MOST_UNKILLABLE:
            cause = f"{stuck} workers are stuck in the kernel, so no more are started until one ends"
        else:
            try:
                self.workers.start(self._start_worker(options, self._inventory.hardware))
            except OSError as error:
                cause = f"the worker can't be started: {error}"
            else:
                self._purpose = purpose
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
        if quarantined := self._quarantine.record_crash(suspects, self._clock.monotonic()):
            log.warning("%s is set aside on %s, where it crashes the driver", quarantined[1], quarantined[0])

    def _failed(self, worker: WorkerProcess, reason: str, cause: str, *, pause: bool = True) -> None:
        """The first failure in a while is answered at once, and so is one that will not be repeated."""
        log.error("%s", cause)
        self.restarts[reason] += 1
        self._trouble = Status(State.FAILING, Source.NONE, cause)
        self.workers.retire(worker)
        now = self._clock.monotonic()
        if now - max(self._failed_at, self._after_failure.until) > 12 * self._options.interval + START_SECONDS:
            self._after_failure.reset()
        elif pause:
            self._after_failure.start(now)
        self._failed_at = now

    def close(self) -> None:
        self._trials.close()
        for worker in filter(None, (self.workers.current, self.workers.successor)):
            self.workers.retire(worker)
        for process in self.workers.killed.reap():
            try:
                process.wait(0.2)
            except subprocess.TimeoutExpired:
                log.warning("worker %d is stuck in the kernel", process.pid)
