"""
Finds the cards that block or crash the driver's start, by starting it for each card alone.

One more start, with no card at all, has to succeed before any is blamed. A trial that blocks is left running: its end
is the evidence that the card has recovered, and another would only get stuck in the kernel beside it.
"""

import contextlib
import logging
from collections.abc import Sequence
from enum import Enum, auto
from functools import partial

from exporter.backoff import Backoff
from exporter.model import Card
from exporter.supervision.process import StartWorker
from exporter.supervision.workers import MOST_UNKILLABLE, KilledWorkers
from exporter.worker.protocol import Options

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 0.2  # a trial has no card to read, so it answers at once


class Outcome(Enum):
    """How a trial has gone so far."""

    PENDING = auto()
    STARTED = auto()
    BLOCKED = auto()
    CRASHED = auto()


_CAUSES = {Outcome.BLOCKED: "it blocks the driver's start", Outcome.CRASHED: "it crashes the driver's start"}


class _Trial:
    """A worker that only starts the driver, with at most one card in sight."""

    def __init__(self, start_worker: StartWorker, options: Options, card: Card | None, cards: Sequence[Card]) -> None:
        hidden = {other.address: "" for other in cards if other != card}
        self.card = card
        self.outcome = Outcome.PENDING
        self.is_over = False
        self.worker = start_worker(options._replace(families=[], hidden=hidden), None)
        with contextlib.suppress(EOFError):  # `check` meets it again
            self.worker.greet(0)

    def check(self) -> None:
        worker = self.worker
        try:
            if worker.greet(0) and worker.is_starting:
                worker.sample([], [], _ANSWER_SECONDS, {}, only_unread=False)
        except EOFError:
            self.outcome = Outcome.CRASHED
            return
        if worker.greeting and not worker.is_starting:
            self.outcome = Outcome.STARTED
        elif worker.start_is_stalled:
            self.outcome = Outcome.BLOCKED


class StartTrials:
    """The trials that are under way, and the cards that have failed theirs."""

    def __init__(self, options: Options, start_worker: StartWorker) -> None:
        self._options = options
        self._new_trial = partial(_Trial, start_worker, options)
        self.hidden: dict[str, str] = {}  # the cards to keep from the driver, each with the cause
        self._control: _Trial | None = None
        self._trials: dict[str, _Trial] = {}
        self._retries: dict[str, Backoff] = {}
        self._between_searches = Backoff(6 * options.interval, 900.0)
        self._killed = KilledWorkers()

    @property
    def hung(self) -> set[str]:
        """The cards for which a start of their own has been in one call for too long."""
        return {
            address
            for address, trial in self._trials.items()
            if address in self.hidden
            and not trial.is_over
            and trial.worker.reply.start_stalled >= self._options.hang_seconds
        }

    def search(self, cards: Sequence[Card], now: float) -> None:
        """Begin trials of these, which are all the node's bound cards, unless that was done lately."""
        if self._control or now < self._between_searches.until or len(self._killed.reap()) >= MOST_UNKILLABLE:
            return
        self._between_searches.start(now)
        try:
            self._control = self._new_trial(None, cards)
            for card in cards:
                if card.address not in self._trials:
                    self._trials[card.address] = self._new_trial(card, cards)
        except OSError as error:
            log.warning("the cards can't be tried one by one: %s", error)

    def check(self, cards: Sequence[Card], now: float) -> None:
        """Learn how the trials go."""
        self._killed.reap()
        if control := self._control:
            control.check()
            if control.outcome is Outcome.PENDING:
                return
            self._end(control)
            self._control = None
            if control.outcome is not Outcome.STARTED:  # the driver itself is at fault
                for address in self._trials.keys() - self.hidden.keys():
                    self._forget(address)
        for address, trial in list(self._trials.items()):
            if trial.card not in cards:  # it has gone, or has been bound again
                self._forget(address)
            elif trial.is_over:
                self._retry(address, trial, cards, now)
            else:
                trial.check()
                self._conclude(address, trial, now)

    def _conclude(self, address: str, trial: _Trial, now: float) -> None:
        if trial.outcome is Outcome.STARTED:
            if address in self.hidden:
                log.info("the driver starts with %s again", address)
            self._forget(address)
        elif cause := _CAUSES.get(trial.outcome):
            if address not in self.hidden:
                log.warning("%s is kept from the driver: %s", address, cause)
                self._between_searches.reset()
            self.hidden[address] = cause
        if trial.outcome is Outcome.CRASHED:
            self._end(trial)
            self._retries.setdefault(address, Backoff(6 * self._options.interval, 900.0)).start(now)

    def _retry(self, address: str, trial: _Trial, cards: Sequence[Card], now: float) -> None:
        if now >= self._retries[address].until:
            with contextlib.suppress(OSError):  # the next sample tries again
                self._trials[address] = self._new_trial(trial.card, cards)

    def _end(self, trial: _Trial) -> None:
        if not trial.is_over:
            trial.is_over = True
            self._killed.add(trial.worker)

    def _forget(self, address: str) -> None:
        self._end(self._trials.pop(address))
        self.hidden.pop(address, None)
        self._retries.pop(address, None)

    def close(self) -> None:
        for trial in filter(None, (self._control, *self._trials.values())):
            self._end(trial)
