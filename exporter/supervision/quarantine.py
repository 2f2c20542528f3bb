"""Decides which family to keep away from which GPU, after the driver has crashed."""

from exporter.backoff import Backoff


class Quarantine:
    """Keeps a family away from a GPU on which it crashes the driver, for a time that grows."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._strikes: dict[tuple[str, str], float] = {}
        self._pauses: dict[tuple[str, str], Backoff] = {}

    def record_crash(self, suspects: list[tuple[str, str]], now: float) -> tuple[str, str] | None:
        """
        Note a crash, and give the GPU and family that are now set aside, if any: at their second crash, or at their
        first if nothing else was being read and the family has done the same on another GPU.
        """
        longest = 720 * self._interval
        self._strikes = {key: when for key, when in self._strikes.items() if now - when < 2 * longest}
        self._pauses = {key: pause for key, pause in self._pauses.items() if key in self._strikes}
        quarantined = min(filter(self._strikes.__contains__, suspects), key=self._strikes.__getitem__, default=None)
        if len(suspects) == 1 and any(family == suspects[0][1] for _, family in self._pauses):
            quarantined = suspects[0]
        self._strikes |= dict.fromkeys([quarantined] if quarantined else suspects, now)
        if quarantined:
            self._pauses.setdefault(quarantined, Backoff(12 * self._interval, longest)).start(now)
        return quarantined

    def current(self, now: float) -> list[tuple[str, str]]:
        return [key for key, pause in self._pauses.items() if now < pause.until]
