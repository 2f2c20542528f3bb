"""Takes from this process all that a server of open sockets can do without."""

import ctypes
import os
import struct
import termios

from exporter.kernel import landlock, seccomp
from exporter.kernel.seccomp import Call

_PR_SET_DUMPABLE = 4
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_CLONE_THREAD = 0x10000
_WHOLE = 0xFFFFFFFF

_DESCRIPTORS = "read readv write writev close lseek fstat newfstatat poll ppoll"
_SOCKETS = "accept4 recvfrom sendto shutdown getsockname getpeername getsockopt setsockopt"
_MEMORY = "brk mmap mremap munmap mprotect madvise"
_THREADS = "futex getpid gettid rseq set_robust_list sched_yield exit exit_group"
_SIGNALS = "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall"
_TIME = "clock_gettime clock_nanosleep gettimeofday time"
_OTHERS = "getrandom geteuid landlock_create_ruleset landlock_restrict_self"
_SERVING = (
    *map(Call, " ".join((_DESCRIPTORS, _SOCKETS, _MEMORY, _THREADS, _SIGNALS, _TIME, _OTHERS)).split()),
    Call("clone", 0, _CLONE_THREAD, _CLONE_THREAD),  # a thread can't have a user namespace, and so no capabilities
    Call("ioctl", 1, _WHOLE, termios.FIONBIO),
)
_MEMORY_FILES = (Call("memfd_create"), Call("openat", 2, os.O_ACCMODE | os.O_CREAT | os.O_TRUNC, os.O_RDONLY))


def confine(user: int, group: int, *, reads_memory_files: bool) -> list[str]:
    """
    Call it before any thread starts. Returns what the system did not allow, in words.

    Raises OSError if capabilities could be kept or gained.
    """
    libc = ctypes.CDLL(None, use_errno=True)

    def prctl(option: int, value: int) -> int:
        return int(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))

    lacking = []
    for capability in range(64):  # this takes CAP_SETPCAP, and without it no_new_privs does the same job
        prctl(_PR_CAPBSET_DROP, capability)
    try:
        if (os.geteuid(), os.getegid()) != (user, group):
            os.setgroups([])
            os.setresgid(group, group, group)
            os.setresuid(user, user, user)
    except OSError as error:
        lacking.append(f"it can't become user {user} ({error.strerror})")
    header, none = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION_3, 0)), bytes(24)
    if libc.capset(header, none) or prctl(_PR_SET_NO_NEW_PRIVS, 1):
        raise OSError(ctypes.get_errno(), f"privileges can't be dropped: {os.strerror(ctypes.get_errno())}")
    prctl(_PR_SET_DUMPABLE, 0)  # keeps the TLS key from the other processes of its user
    try:
        seccomp.allow_only([*_SERVING, *_MEMORY_FILES * reads_memory_files])
    except OSError as error:
        lacking.append(f"it has no seccomp filter ({error.strerror or error})")
    try:
        landlock.deny_every_file()
    except OSError as error:
        lacking.append(f"it has no Landlock rules ({error.strerror})")
    return lacking
