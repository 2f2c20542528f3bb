"""
Tells whether a GPU can be unbound while one of its perf events is open, and keeps a process from opening any.

Before Linux 6.16 (commit da916e96e2de), an unbind frees memory that open events still point at, and even closing one
then writes there. The unbind's uevent comes after that, so the only defence is never to have one open.
"""

import os

from exporter.kernel import seccomp
from exporter.kernel.machine import release_numbers

_FIRST_SAFE_RELEASE = (6, 16)
_NAME_FROM_THE_FIX = b"PERF_EVENT_STATE_REVOKED"
_CHUNK_BYTES = 64 << 10


def release_is_safe(release: str) -> bool:
    """`release` is as `uname -r` prints it."""
    return release_numbers(release) >= _FIRST_SAFE_RELEASE


def are_safe(sysfs: str) -> bool:
    """The kernel's list of its own types (BTF) also shows a distribution's backport. Without it, the release tells."""
    try:
        with open(f"{sysfs}/kernel/btf/vmlinux", "rb") as types:
            seen = b""
            while _NAME_FROM_THE_FIX not in seen and (chunk := types.read(_CHUNK_BYTES)):
                seen = seen[-len(_NAME_FROM_THE_FIX) :] + chunk
            return _NAME_FROM_THE_FIX in seen
    except OSError:
        return release_is_safe(os.uname().release)


def block() -> bool:
    """Has the kernel refuse this process every perf event, whatever Intel's driver tries. False if it can't."""
    try:
        seccomp.deny("perf_event_open")
    except OSError:
        return False
    return True
