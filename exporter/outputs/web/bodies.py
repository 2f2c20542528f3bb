"""Bounds the memory that large answers hold while slow clients take them."""

import socket
import threading
import zlib
from collections.abc import Iterator

from exporter.outputs.web.connections import cut_off

_SMALL_BYTES = 256 << 10
_MOST_BYTES = 16 << 20  # besides the newest answer
_PACKED_PIECE_BYTES = 4 << 10


def unpacked(gzipped: bytes) -> Iterator[bytes]:
    """In pieces, so that no client has a copy of its own."""
    unpacker = zlib.decompressobj(wbits=31)
    for start in range(0, len(gzipped), _PACKED_PIECE_BYTES):
        yield unpacker.decompress(gzipped[start : start + _PACKED_PIECE_BYTES])


def unpacked_length(gzipped: bytes) -> int:
    """It is the last field of the format (RFC 1952)."""
    return int.from_bytes(gzipped[-4:], "little")


class Bodies:
    """The large bodies that are on their way to clients. Equal ones are held once."""

    def __init__(self) -> None:
        self._by_connection: dict[socket.socket, bytes] = {}
        self._lock = threading.Lock()

    def share(self, connection: socket.socket, body: bytes) -> bytes:
        """The copy to send. If the other bodies take too much, the clients of the largest are cut off."""
        if len(body) <= _SMALL_BYTES:
            return body
        with self._lock:
            held = {id(each): each for each in self._by_connection.values()}.values()
            body = next((each for each in held if each == body), body)
            others = sorted((each for each in held if each is not body), key=len)
            while sum(map(len, others)) > _MOST_BYTES:
                largest = others.pop()
                for slow in [taker for taker, each in self._by_connection.items() if each is largest]:
                    del self._by_connection[slow]
                    cut_off(slow)
            self._by_connection[connection] = body
        return body

    def release(self, connection: socket.socket) -> None:
        with self._lock:
            self._by_connection.pop(connection, None)
