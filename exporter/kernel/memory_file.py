"""A file with no name, for a system whose disks may all be read-only."""

import ctypes
import os

_CLOSE_ON_EXEC = 1


def create() -> int:
    """A descriptor for reading and writing. It is the C library's call, since some builds of Python lack it."""
    descriptor: int = ctypes.CDLL(None).memfd_create(b"sysman-exporter", _CLOSE_ON_EXEC)
    if descriptor >= 0:
        return descriptor
    return os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)  # a sandbox may forbid that call
