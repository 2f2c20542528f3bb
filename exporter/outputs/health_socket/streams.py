"""Hands messages to any number of streams, each at its own pace. The sender never waits."""

import threading
from collections import deque
from collections.abc import Callable, Iterator


class Streams:
    """The open streams of one method. One that falls behind loses its oldest messages."""

    def __init__(self, backlog: int, *, replays: bool) -> None:
        """If it `replays`, a new stream starts with the last message."""
        self._backlog = backlog
        self._last: deque[bytes] = deque(maxlen=int(replays))
        self._changed = threading.Condition()
        self._waiting: dict[object, deque[bytes]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def send(self, message: bytes) -> None:
        with self._changed:
            self._last.append(message)
            for waiting in self._waiting.values():
                waiting.append(message)
            self._changed.notify_all()

    def follow(self, when_closed: Callable[[Callable[[], None]], bool], ended: threading.Event) -> Iterator[bytes]:
        """
        One stream's messages, until its client goes, or `ended` is set and `wake` is called.

        `when_closed` takes a function to call when the client has gone, and returns False if it already has.
        """
        key = object()

        def forget() -> None:
            with self._changed:
                self._waiting.pop(key, None)
                self._changed.notify_all()

        with self._changed:
            waiting = self._waiting[key] = deque(self._last, self._backlog)
        if not when_closed(forget):
            forget()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: waiting or ended.is_set() or key not in self._waiting)
                if not waiting or key not in self._waiting:
                    return
                message = waiting.popleft()
            yield message

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
