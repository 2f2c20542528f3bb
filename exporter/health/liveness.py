"""Decides from one GPU's reports whether it is up, known, or unresponsive."""

_UP_INTERVALS = 1.5  # a reading survives one miss, and goes with the second


class Liveness:
    """
    The evidence that one GPU answers. Silence is no evidence either way: it may be the worker's.

    A GPU is unresponsive once one call of its own has lasted `hang_seconds`, or all its calls have failed for as long.
    It stays so until it gives a reading, whatever becomes of the worker that saw it.
    """

    def __init__(self, interval: float, hang_seconds: float) -> None:
        self._interval = interval
        self._hang_seconds = hang_seconds
        self._answered_at: float | None = None  # None if its last report had no reading
        self._up_until = 0.0
        self._failing_since: float | None = None
        self._has_answered_everything = False
        self.has_hung = False
        self.unresponsive = ""  # why

    def note_answer(self, now: float, *, asked_everything: bool) -> None:
        """The kernel's readings alone do not show that a call which hung in the driver would now return."""
        self._answered_at = now
        self._up_until = now + _UP_INTERVALS * self._interval
        self._failing_since = None
        self._has_answered_everything |= asked_everything
        if asked_everything or not self.has_hung:
            self.has_hung = False
            self.unresponsive = ""

    def note_no_answer(self, now: float, *, failing: bool) -> None:
        """It is `failing` if its calls gave errors, and not for want of something on our side."""
        self._answered_at = None
        if not failing:
            self._failing_since = None
        elif self._failing_since is None:
            self._failing_since = now
        elif now - self._failing_since >= self._hang_seconds - self._interval / 4:
            self.unresponsive = self.unresponsive or f"all its calls have failed for {self._hang_seconds:g} s"

    def note_hang(self) -> None:
        self.has_hung = True
        self.unresponsive = self.unresponsive or f"a call has not returned for {self._hang_seconds:g} s"

    def note_gone(self) -> None:
        self._answered_at = self._failing_since = None
        self._up_until = 0.0
        self.has_hung = False
        self.unresponsive = ""

    def recall(self, unresponsive: str, *, has_hung: bool) -> None:
        """What an earlier exporter had found stays, unless the GPU has answered since."""
        if unresponsive and not (self._has_answered_everything if has_hung else self._answered_at):
            self.unresponsive = unresponsive
            self.has_hung = has_hung

    def keep(self, now: float) -> None:
        """It sleeps, or its next sample is under way and moving, so its last one still holds."""
        if self._answered_at is not None:
            self._answered_at = now
            self._up_until = now + _UP_INTERVALS * self._interval

    def is_up(self, now: float) -> bool:
        return now < self._up_until and not self.unresponsive

    def is_known(self, now: float) -> bool:
        """An answer counts for as long as it would take to see a hang, which outlasts the replacement of a worker."""
        if self._answered_at is None:
            return self.is_up(now)
        return now - self._answered_at < self._hang_seconds + _UP_INTERVALS * self._interval
