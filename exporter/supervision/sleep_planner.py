"""
Decides which GPUs are left asleep in each sample, and whose engine counters have to be closed.

Almost every reading wakes a card, and it then stays awake for a while (1 s on xe, 10 s on i915). So a card that
sleeps is read only at a turn, which comes once an idle interval for all cards together, or when something else has
woken it. It rests only after a sample that found it idle, so that the values which are kept meanwhile are an idle
card's.
"""

from collections.abc import Collection, Iterable
from functools import partial

from exporter.kernel import runtime_pm
from exporter.kernel.files import Folder
from exporter.kernel.sysfs import Sysfs
from exporter.model import Card, Expectation
from exporter.worker.protocol import Report
from exporter.worker.sweep import Sweeper, Task

_SETTLING_SECONDS = 0.5  # beyond the kernel's own delay, for the card to suspend
_LONGEST_LOOK = 0.5
_LONGEST_BETWEEN_DROWSES = 60.0
_LONGEST_USUAL_HOLD = 120.0
_LONGEST_HOLD = 3600.0


class _CounterHold:
    """How long one card's engine counters stay open after its last work. Its virtual functions go with it."""

    def __init__(self, hold: float) -> None:
        self._usual_hold = hold
        self._hold = hold
        self.open = False
        self.needed_until = 0.0
        self.closed_at: float | None = None

    def note_work(self, now: float, interval: float) -> None:
        if self.closed_at is not None and now - self.closed_at < 3.5 * interval:
            # Something other than work keeps its GT awake, so closing them would only cost a new worker each time.
            self._hold = min(2 * self._hold, _LONGEST_HOLD)
        elif now - (self.needed_until - self._hold) < 1.5 * interval:  # two samples in a row
            self._hold = self._usual_hold
        self.closed_at = None
        self.needed_until = now + self._hold


class _Sleeper:
    """What is known of one card's sleep."""

    def __init__(self, card: Card, folder: Folder) -> None:
        self.card = card
        self.folder = folder
        self.suspended: bool | None = None
        self.has_failed: bool | None = None
        self.reads = 0
        self.was_idle = False  # and answered, when it was last read
        self.drowsy_until = 0.0
        self.next_drowse = 0.0
        self.woken_for = 0.0  # the most seconds for which we have woken it since it was last seen asleep
        self.may_suspend = False
        self.autosuspend_seconds = 0.0
        self._state: runtime_pm.Sleep | None = None
        self._awake_seconds: float | None = None  # its count when it was last seen asleep

    def look(self, *, at_settings: bool) -> None:
        before = None if at_settings else self._state
        self._state = None
        if at_settings or not self.reads:
            self.may_suspend = runtime_pm.may_suspend(self.folder)
            self.autosuspend_seconds = runtime_pm.autosuspend_seconds(self.folder, self.card.driver)
        self._state = runtime_pm.state(self.folder, before)

    @property
    def is_undisturbed(self) -> bool:
        """Whether the last look shows that nothing has woken it since the last plan."""
        return self._state is not None and self._state.suspended and self._state.awake_seconds == self._awake_seconds

    def has_slept(self, now: float) -> bool:
        """Whether it was asleep at the last look, and nothing but us has woken it since it last was."""
        state = self._state
        self.has_failed = state and state.has_failed
        self.suspended = state.suspended if state and not state.has_failed else None
        if not (state and state.suspended):
            self._awake_seconds = self._awake_seconds if now < self.drowsy_until else None
            return False
        before = self._awake_seconds
        self._awake_seconds = state.awake_seconds
        ours = self.woken_for
        self.woken_for = 0.0
        return not self.reads or (before is not None and state.awake_seconds - before <= ours)


class SleepPlanner:
    """Plans each sample. With an idle interval of 0, every card counts as in use."""

    def __init__(self, sysfs: Sysfs, interval: float, idle_interval: float) -> None:
        self._sysfs = sysfs
        self._interval = interval
        self._idle_interval = idle_interval
        self._hold = max(min(2 * idle_interval, _LONGEST_USUAL_HOLD), 3 * interval)
        self._sleepers: dict[str, _Sleeper] = {}
        self._counters: dict[str, _CounterHold] = {}  # by physical function
        self._sweeper = Sweeper()
        self._next_turn = 0.0
        self.is_turn = True
        self.plan: dict[str, Expectation] = {}

    def make_plan(self, cards: Iterable[Card], now: float) -> None:
        self.is_turn = now >= self._next_turn
        if self.is_turn:
            self._next_turn = now + self._idle_interval - self._interval / 2
        before = self._sleepers
        self._sleepers = {}
        for card in cards:
            known = before.get(card.address)
            is_same = known is not None and known.card == card
            self._sleepers[card.address] = known if known and is_same else _Sleeper(card, self._sysfs.folder(card))
        self._look(at_settings=self.is_turn)
        self.plan = {address: self._expect(sleeper, now) for address, sleeper in self._sleepers.items()}

    def all_sleep_on(self, now: float) -> bool:
        """Whether every card rested in the last sample, and would in one that began now."""
        if now >= self._next_turn or {*self.plan.values()} != {Expectation.RESTING}:
            return False
        self._look(at_settings=False)
        return all(sleeper.is_undisturbed for sleeper in self._sleepers.values())

    def _look(self, *, at_settings: bool) -> None:
        looks: list[Task] = [
            (address, partial(sleeper.look, at_settings=at_settings)) for address, sleeper in self._sleepers.items()
        ]
        self._sweeper.run(looks, min(self._interval / 4, _LONGEST_LOOK))  # so that no card holds up the sampler

    def _counters_of(self, card: Card) -> _CounterHold:
        if (address := card.parent or card.address) not in self._counters:
            self._counters[address] = _CounterHold(self._hold)
        return self._counters[address]

    def _expect(self, sleeper: _Sleeper, now: float) -> Expectation:
        has_slept = sleeper.has_slept(now)
        if not self._idle_interval:
            return Expectation.IN_USE
        may_rest = sleeper.was_idle and sleeper.reads > 1  # rates need two
        if has_slept:
            return Expectation.RESTING if may_rest and not self.is_turn else Expectation.ASLEEP_AND_DUE
        if may_rest and now < sleeper.drowsy_until and not sleeper.suspended:
            return Expectation.DROWSY
        if now < self._counters_of(sleeper.card).needed_until:
            return Expectation.IN_USE
        return Expectation.IDLE if sleeper.reads else Expectation.UNKNOWN

    def note(self, report: Report, now: float, *, answered: bool) -> None:
        """Learn from a GPU's report. One that has not `answered` does not rest, so that its failure shows."""
        if (sleeper := self._sleepers.get(report.address)) is None:
            return
        sleeper.reads += 1
        sleeper.was_idle = answered and report.worked is False
        if report.worked:
            self._counters_of(sleeper.card).note_work(now, self._interval)
        elif sleeper.suspended or (sleeper.reads > 1 and now >= sleeper.next_drowse and self._could_sleep(sleeper)):
            # Samples that come faster than the kernel's delay would keep the card awake for good.
            sleeper.woken_for = report.duration + sleeper.autosuspend_seconds + _SETTLING_SECONDS
            sleeper.drowsy_until = now + sleeper.woken_for
            if sleeper.reads > 1:  # else it is about to be read again, for its rates
                sleeper.next_drowse = now + max(
                    min(self._idle_interval, _LONGEST_BETWEEN_DROWSES), 2 * sleeper.woken_for
                )

    def _could_sleep(self, sleeper: _Sleeper) -> bool:
        return not self._counters_of(sleeper.card).open and sleeper.may_suspend

    def note_counters(self, counting: Collection[str], now: float) -> None:
        """`counting` are the GPUs whose engine counters the worker holds."""
        cards = [self._sleepers[address].card for address in counting if address in self._sleepers]
        held = [self._counters_of(card) for card in cards]
        for counters in self._counters.values():
            if counters.open and counters not in held:
                counters.closed_at = now
            elif counters in held and not counters.open and now >= counters.needed_until:
                counters.needed_until = now + self._hold  # they were opened for want of any evidence
            counters.open = counters in held

    def wants_counters_closed(self, now: float) -> bool:
        return bool(self._idle_interval) and any(
            counters.open and now >= counters.needed_until for counters in self._counters.values()
        )

    @property
    def may_wake_all(self) -> bool:
        """Whether a new worker, which wakes every card, can start without breaking a card's rest."""
        return self.is_turn or Expectation.RESTING not in self.plan.values()

    def has_sleep_failed(self, address: str) -> bool | None:
        return self._sleepers[address].has_failed if address in self._sleepers else None

    def is_suspended(self, address: str) -> bool | None:
        return self._sleepers[address].suspended if address in self._sleepers else None
