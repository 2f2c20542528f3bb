"""Bounds the memory that large answers hold while slow clients take them."""

import threading
import time
from collections.abc import Callable

ALLOWANCE_SECONDS = 10  # the listener gives up on a client by then
_MOST_BYTES = 32 << 20
_SMALL_BYTES = 256 << 10


class Allowance:
    """Builds one answer at a time, and refuses a large one while too many may still be on their way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._given: list[tuple[float, int]] = []  # when, and how many bytes

    def build(self, make: Callable[[], bytes]) -> bytes | None:
        if not self._lock.acquire(timeout=ALLOWANCE_SECONDS):
            return None
        try:
            if len(body := make()) <= _SMALL_BYTES:
                return body
            now = time.monotonic()
            self._given = [(when, size) for when, size in self._given if now - when < ALLOWANCE_SECONDS]
            if sum(size for _, size in self._given) >= _MOST_BYTES:
                return None
            self._given.append((now, len(body)))
            return body
        finally:
            self._lock.release()
