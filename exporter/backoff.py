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

    def start(self, now: float, at_least: float = 0.0) -> None:
        """`at_least` is a pause that a server has asked for."""
        self.until = now + max(self._pause, at_least)
        self._pause = min(2 * self._pause, self._longest)
