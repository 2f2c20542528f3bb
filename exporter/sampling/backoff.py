"""When to try again."""


class Backoff:
    """A pause that doubles each time."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.reset()

    def reset(self) -> None:
        self._pause = self._first
        self.until = 0.0

    def start(self, now: float) -> None:
        self.until = now + self._pause
        self._pause = min(2 * self._pause, self._longest)


class Quarantine:
    """Keeps a family away from a GPU on which it crashes the driver, for a time that grows."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._strikes: dict[tuple[str, str], float] = {}
        self._pauses: dict[tuple[str, str], Backoff] = {}

    def accuse(self, address: str, family: str, now: float) -> bool:
        """Whether it is now set aside: at its second crash, or its first if it has done the same on another GPU."""
        longest = 720 * self._interval
        self._strikes = {key: when for key, when in self._strikes.items() if now - when < 2 * longest}
        self._pauses = {key: pause for key, pause in self._pauses.items() if key in self._strikes}
        guilty = (address, family) in self._strikes or any(other == family for _, other in self._pauses)
        self._strikes[address, family] = now
        if guilty:
            self._pauses.setdefault((address, family), Backoff(12 * self._interval, longest)).start(now)
        return guilty

    def current(self, now: float) -> list[tuple[str, str]]:
        return [key for key, pause in self._pauses.items() if now < pause.until]
