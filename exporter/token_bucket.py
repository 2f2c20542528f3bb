"""A limit on how often something may happen."""

import threading


class TokenBucket:
    """Allows a burst, and then one more in each interval. Any thread may use it."""

    def __init__(self, interval: float, burst: int) -> None:
        self.interval = interval
        self._burst = burst
        self._tokens = float(burst)
        self._counted = 0.0
        self._lock = threading.Lock()

    def take(self, now: float) -> bool:
        with self._lock:
            self._tokens = min(self._tokens + max(now - self._counted, 0) / self.interval, self._burst)
            self._counted = max(self._counted, now)
            if self._tokens < 1:
                return False
            self._tokens -= 1
            return True
