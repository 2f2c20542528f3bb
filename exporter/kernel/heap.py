"""Keeps the C library's heap small. With another library than glibc it does nothing."""

import contextlib
import ctypes

_M_ARENA_MAX = -8


def share_between_threads() -> None:
    """Or each thread would keep what it has freed. Python's threads take turns anyway."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
