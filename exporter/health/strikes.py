"""Counts a GPU's serious incidents, so that one that keeps failing is told from one that was unlucky."""

from exporter.state.memory import StrikeMemory

BURST_SECONDS = 180.0  # trouble that follows other trouble this closely is the same incident
WINDOW_DAYS = 7


class Strikes:
    """The recent incidents of one kind."""

    def __init__(self, limit: int, subject: str) -> None:
        self._limit = limit
        self._subject = subject
        self._moments: tuple[float, ...] = ()
        self._latest: float | None = None  # the last trouble of the burst that is under way

    def add(self, moment: float) -> None:
        if self._latest is None or moment - self._latest > BURST_SECONDS:
            recent = [each for each in self._moments if moment - each <= WINDOW_DAYS * 86400]
            # Once the limit is reached, time does not undo that.
            self._moments = self._moments if self.verdict else (*recent, moment)
        self.prolong_burst(moment)

    def prolong_burst(self, moment: float) -> None:
        self._latest = moment if self._latest is None else max(self._latest, moment)

    def end_burst(self) -> None:
        self._latest = None

    def clear(self) -> None:
        self._moments = ()
        self._latest = None

    @property
    def verdict(self) -> str:
        """Nothing, until there have been too many."""
        return f"{self._limit} {self._subject} within {WINDOW_DAYS} days" * (len(self._moments) >= self._limit)

    def remember(self) -> StrikeMemory:
        return StrikeMemory(self._moments, self._latest)

    def recall(self, memory: StrikeMemory) -> None:
        since = self._moments
        latest = self._latest
        self._moments, self._latest = memory
        for moment in since:
            self.add(moment)
        if latest is not None:
            self.prolong_burst(latest)
