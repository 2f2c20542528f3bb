"""Small pseudo-files, read with as few system calls as can be."""

import errno
import os

_LONGEST = 65536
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


class Folder:
    """A folder of sysfs, whose files are read by their names below it. The simulator has a kind of its own."""

    def __init__(self, path: str = "") -> None:
        self.prefix = path and f"{path}/"

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.prefix + name)

    def read(self, name: str) -> str:
        """Raises OSError."""
        return read(self.prefix + name)

    def read_bytes(self, name: str) -> bytes:
        """As it is, for a binary file. Raises OSError."""
        with open(self.prefix + name, "rb") as file:
            return file.read(_LONGEST)

    def names(self) -> list[str]:
        """What it holds, sorted. A folder that is not there holds nothing."""
        return names(self.prefix)

    def read_or(self, name: str) -> str:
        try:
            return self.read(name)
        except OSError:
            return ""

    def number(self, name: str) -> int:
        """Raises OSError."""
        try:
            return int(self.read(name))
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


def resident_bytes() -> int:
    """This process's resident memory."""
    return int(read_or("/proc/self/statm", "0 0").split()[1]) * os.sysconf("SC_PAGE_SIZE")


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
