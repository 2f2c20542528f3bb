"""A bounded list of what waits to be stored, sent or shown, in which no tenant can push out the hardware's troubles."""

import heapq
import itertools
import logging
import threading
from collections import deque
from collections.abc import Iterable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class Backlog(Generic[T]):
    """Keeps the newest items that tenants have caused, and as many of the others. Any thread may use it."""

    def __init__(self, most: int, what: str = "") -> None:
        """`what` names the items in the warning about a dropped one. Without it, dropping one is no loss."""
        self._most = most
        self._what = what
        self._by_tenants: deque[tuple[int, T]] = deque()  # each after its place in the order
        self._others: deque[tuple[int, T]] = deque()
        self._places = itertools.count()
        self._lock = threading.Lock()
        self.dropped = 0

    def __bool__(self) -> bool:
        return bool(self._by_tenants or self._others)

    def add(self, item: T, *, by_tenant: bool) -> None:
        kind = self._by_tenants if by_tenant else self._others
        with self._lock:
            kind.append((next(self._places), item))
            if len(kind) <= self._most:
                return
            kind.popleft()
            self.dropped += 1
        if self._what:
            log.warning("more than %d %s, so the oldest are lost", self._most, self._what)

    def items(self, most: int | None = None) -> list[T]:
        """Oldest first. They stay until they are removed."""
        with self._lock:
            return [item for _, item in itertools.islice(heapq.merge(self._by_tenants, self._others), most)]

    def remove(self, done: Iterable[T]) -> None:
        """These very objects, as far as they are still there."""
        identities = set(map(id, done))
        with self._lock:
            for kind in (self._by_tenants, self._others):
                kept = [entry for entry in kind if id(entry[1]) not in identities]
                kind.clear()
                kind.extend(kept)
