"""The listener's open connections, and which one makes room for a new one."""

import contextlib
import socket
import threading
from collections import Counter
from collections.abc import Iterator

MOST_CONNECTIONS = 64


def cut_off(connection: socket.socket) -> None:
    """Ends a connection from another thread than its own, and so beneath TLS, which that thread is using."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


class Connections:
    """The open connections, of which there is a limited number."""

    def __init__(self) -> None:
        self._peers: dict[socket.socket, str] = {}  # the longest silent first
        self._served: set[socket.socket] = set()  # those that wait for us, and not we for them
        self._lock = threading.Lock()

    def add(self, connection: socket.socket, peer: str) -> None:
        """When all places are taken, the address that has most of them loses its longest silent one."""
        with self._lock:
            if len(self._peers) >= MOST_CONNECTIONS:
                counts = Counter(self._peers.values())
                loser = max(self._peers, key=lambda each: (counts[self._peers[each]], each not in self._served))
                del self._peers[loser]
                cut_off(loser)
            self._peers[connection] = peer

    @contextlib.contextmanager
    def serving(self, connection: socket.socket) -> Iterator[None]:
        self._served.add(connection)
        try:
            yield
        finally:
            with self._lock:
                self._served.discard(connection)
                if connection in self._peers:
                    self._peers[connection] = self._peers.pop(connection)

    def remove(self, connection: socket.socket) -> None:
        with self._lock:
            self._peers.pop(connection, None)
