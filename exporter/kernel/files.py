"""Small pseudo-files, read with as few system calls as can be."""

import errno
import itertools
import os
import weakref
from collections.abc import Callable

_LONGEST = 65536
_PAGE = 4096  # the most text that a file of sysfs has
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # these are our own trouble, and never a GPU's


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


def link_target(path: str) -> str:
    """Nothing if it can't be read."""
    try:
        return os.readlink(path)
    except OSError:
        return ""


def link_name(path: str) -> str:
    """The last part of a link's target, or nothing."""
    return link_target(path).rpartition("/")[2]


def stat_fields(process: str) -> list[str]:
    """Of the process with that folder, those after its name, which may hold any character. Raises OSError."""
    return read(f"{process}/stat").rpartition(")")[2].split()


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


class _KeptFile:
    """A file of sysfs that stays open. Each read from its start has the kernel make its text anew."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    def read(self) -> str:
        was_open = self._descriptor is not None
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY)
            self._close: Callable[[], object] = weakref.finalize(self, os.close, self._descriptor)
        try:
            return os.pread(self._descriptor, _PAGE, 0).decode("utf-8", "replace").strip()
        except OSError as error:
            if error.errno != errno.ENODEV or not was_open:
                raise
        self._descriptor = None  # the file was removed, and a rebound card has a new one
        self._close()
        return self.read()


class Folder:
    """A folder of sysfs, whose files are read by their names below it. The simulator has a kind of its own."""

    def __init__(self, path: str = "") -> None:
        self.prefix = path and f"{path}/"

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.prefix + name)

    def read(self, name: str) -> str:
        """Raises OSError."""
        return self._text_of(self.prefix + name)

    def _text_of(self, path: str) -> str:
        """The simulator replaces this and not `read`, so that each read has a frame here (see `worker.call_watch`)."""
        return read(path)

    def keep_open(self, name: str) -> Callable[[], str]:
        """`read` for one file that is read often, at a third of the system calls."""
        return _KeptFile(self.prefix + name).read

    def read_bytes(self, name: str) -> bytes:
        """As it is, for a binary file. Raises OSError."""
        with open(self.prefix + name, "rb") as file:
            return file.read(_LONGEST)

    def names(self) -> list[str]:
        """What it holds, sorted. A folder that is not there holds nothing."""
        return names(self.prefix)

    def some_names(self, most: int) -> list[str]:
        """The same in any order, for a folder that may hold too much to list."""
        try:
            with os.scandir(self.prefix) as entries:
                return [entry.name for entry in itertools.islice(entries, most)]
        except OSError:
            return []

    def read_or(self, name: str) -> str:
        try:
            return self.read(name)
        except OSError:
            return ""

    def number(self, name: str) -> int:
        """Raises OSError."""
        return self.as_number(name, self.read(name))

    def as_number(self, name: str, text: str) -> int:
        """`number`, for a file that has been read already. Raises OSError."""
        try:
            return int(text)
        except ValueError:
            raise OSError(errno.EINVAL, "not a number", self.prefix + name) from None

    def number_or_none(self, name: str) -> int | None:
        try:
            return self.number(name)
        except OSError:
            return None

    def numbered(self, stem: str) -> list[tuple[int, "Folder"]]:
        """Its folders such as gt0 and gt1, in order and with their numbers."""
        endings = [name.removeprefix(stem) for name in self.names() if name.startswith(stem)]
        return [(number, self / f"{stem}{number}") for number in sorted(map(int, filter(str.isdecimal, endings)))]


def resident_bytes(pid: int | str = "self") -> int:
    """A process's resident memory, or 0 once it has ended."""
    return int(read_or(f"/proc/{pid}/statm", "0 0").split()[1]) * os.sysconf("SC_PAGE_SIZE")


def shortage() -> str:
    """What this process lacks, if it can't open a few more files."""
    opened = []
    try:
        for _ in range(4):
            opened.append(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return f"the exporter itself can't open files: {error.strerror}"
    finally:
        for descriptor in opened:
            os.close(descriptor)
    return ""
