"""When to try again."""


class Backoff:
    """A pause that doubles each time."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self.reset()

    def reset(self) -> None:
        self._pause = self._first
        self.until = 0.0

    def start(self, now: float) -> None:
        self.until = now + self._pause
        self._pause = min(2 * self._pause, self._longest)
