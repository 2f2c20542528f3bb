"""Limits the system calls that this process may make, with libseccomp."""

import ctypes
import errno
import os
from collections.abc import Iterable
from typing import NamedTuple

_ALLOW = 0x7FFF0000
_FAIL = 0x00050000 | errno.ENOSYS  # at which the C library tries an older call, as clone after clone3
_REFUSE = 0x00050000 | errno.EACCES
_MASKED_EQUAL = 7
_ALL_THREADS = 4  # SCMP_FLTATR_CTL_TSYNC


class Call(NamedTuple):
    """A call that is allowed if one of its arguments, under a mask, has a value. With no mask it always is."""

    name: str
    argument: int = 0
    mask: int = 0
    value: int = 0


class _Comparison(ctypes.Structure):
    """libseccomp's scmp_arg_cmp."""

    _fields_ = (("arg", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))


def allow_only(calls: Iterable[Call]) -> None:
    """For good. Any other call fails. Raises OSError."""
    _load(calls, action=_ALLOW, default=_FAIL)


def deny(name: str) -> None:
    """For good. That call fails with EACCES. Raises OSError."""
    _load([Call(name)], action=_REFUSE, default=_ALLOW)


def _load(calls: Iterable[Call], *, action: int, default: int) -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    if not (rules := ctypes.c_void_p(library.seccomp_init(default))):
        _check(-errno.ENOSYS)
    try:
        _check(library.seccomp_attr_set(rules, _ALL_THREADS, 1))
        for call in calls:
            if (number := library.seccomp_syscall_resolve_name(call.name.encode())) >= 0:  # this architecture has it
                comparison = ctypes.byref(_Comparison(call.argument, _MASKED_EQUAL, call.mask, call.value))
                _check(library.seccomp_rule_add_array(rules, action, number, int(bool(call.mask)), comparison))
        _check(library.seccomp_load(rules))
    finally:
        library.seccomp_release(rules)
