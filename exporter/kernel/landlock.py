"""Keeps a thread from opening files, with Landlock (Linux 5.13). That needs no privilege."""

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Collection

_CREATE_RULESET = 444  # these three are the same on every architecture
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_EVERY_ACCESS = (1 << 13) - 1  # that the first version knows
_PR_SET_NO_NEW_PRIVS = 38
_WAY_TO_THE_CARDS = ("/", "/dev", "/dev/dri", "/dev/dri/by-path")


def _call(number: int, *arguments: int | bytes) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    values = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    if (result := int(libc.syscall(*values))) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def is_available() -> bool:
    try:
        return _call(_CREATE_RULESET, 0, 0, _ASK_VERSION) > 0
    except OSError:
        return False


def _identity(path: str) -> tuple[int, int]:
    """A device can have several files."""
    found = os.stat(path)
    return (-1, found.st_rdev) if stat.S_ISCHR(found.st_mode) else (found.st_dev, found.st_ino)


def deny(paths: Collection[str]) -> None:
    """
    Forbids this thread for good to open some device files for writing. Raises OSError.

    It is the only way to have Intel's driver leave out a chosen card: ZE_AFFINITY_MASK comes too late, and the debug
    key FilterBdfPath lets in one card only and needs /dev/dri/by-path, which many pods lack. Landlock can only allow,
    so everything beside them is allowed.
    """
    denied = {_identity(path) for path in paths if os.path.exists(path)}
    ruleset = _call(_CREATE_RULESET, struct.pack("=Q", _WRITE_FILE), 8, 0)
    try:
        for folder in filter(os.path.isdir, _WAY_TO_THE_CARDS):
            for path in (os.path.join(folder, name) for name in os.listdir(folder)):
                with contextlib.suppress(OSError):  # it has gone, or is nothing that a rule can name
                    if path not in _WAY_TO_THE_CARDS and not os.path.islink(path) and _identity(path) not in denied:
                        _allow(ruleset, path)
        ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def deny_every_file() -> None:
    """For good, in a thread that has no_new_privs. Files in memory stay open to it. Raises OSError."""
    ruleset = _call(_CREATE_RULESET, struct.pack("=Q", _EVERY_ACCESS), 8, 0)
    try:
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", _WRITE_FILE, descriptor), 0)
    finally:
        os.close(descriptor)
