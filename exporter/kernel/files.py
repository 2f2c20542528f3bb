"""Small pseudo-files, read with as few system calls as can be."""

import os

_LONGEST = 65536


def read(path: str) -> str:
    """A file's text. Raises OSError."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _LONGEST).decode(errors="replace").strip()
    finally:
        os.close(descriptor)


def read_or(path: str, default: str = "") -> str:
    try:
        return read(path)
    except OSError:
        return default


def link_name(path: str) -> str:
    """The last part of a link's target, or nothing."""
    try:
        return os.readlink(path).rpartition("/")[2]
    except OSError:
        return ""


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def resident_bytes() -> int:
    """This process's resident memory."""
    return int(read_or("/proc/self/statm", "0 0").split()[1]) * os.sysconf("SC_PAGE_SIZE")
