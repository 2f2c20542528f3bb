"""Limits this process to a list of system calls, with libseccomp."""

import ctypes
import errno
import os
from collections.abc import Iterable
from typing import NamedTuple

_ALLOW = 0x7FFF0000
_FAIL = 0x00050000 | errno.ENOSYS  # at which the C library tries an older call, as clone after clone3
_MASKED_EQUAL = 7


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
    """For this thread and those that it starts, and for good. Any other call fails. Raises OSError."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    if not (rules := ctypes.c_void_p(library.seccomp_init(_FAIL))):
        _check(-errno.ENOSYS)
    try:
        for call in calls:
            if (number := library.seccomp_syscall_resolve_name(call.name.encode())) >= 0:  # this architecture has it
                comparison = ctypes.byref(_Comparison(call.argument, _MASKED_EQUAL, call.mask, call.value))
                _check(library.seccomp_rule_add_array(rules, _ALLOW, number, int(bool(call.mask)), comparison))
        _check(library.seccomp_load(rules))
    finally:
        library.seccomp_release(rules)
