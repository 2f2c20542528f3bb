"""What a process tree costs, and the rows in which that is printed."""

import contextlib
import http.client
import os
import re
import time
from array import array
from pathlib import Path
from statistics import median
from typing import NamedTuple

MIB = 1 << 20
# What Prometheus 3 sends.
SCRAPE_HEADERS = {
    "Accept": "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.5,text/plain;version=0.0.4;q=0.2",
    "Accept-Encoding": "gzip",
}


class Row(NamedTuple):
    figure: str
    values: list[float]
    unit: str
    most: float | None = None  # the target
    detail: str = ""

    @property
    def met(self) -> bool:
        return self.most is None or median(self.values) <= self.most

    def __str__(self) -> str:
        measured = f"{median(self.values):.3g} {self.unit} ({min(self.values):.3g} to {max(self.values):.3g})"
        target = "" if self.most is None else f"{'met' if self.met else 'MISSED'}: at most {self.most:g}"
        return f"{self.figure:62} {measured:30} {target:22} {self.detail}".rstrip()


def descendants(pid: int) -> list[int]:
    """A process and all below it."""
    found = [pid]
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found += [
                    below for child in (task / "children").read_text().split() for below in descendants(int(child))
                ]
    return found


def running_module(pid: int, module: str) -> list[int]:
    """The processes from `python -m module` down, without the rig's wrappers around it."""
    for candidate in descendants(pid):
        if Path(f"/proc/{candidate}/cmdline").read_text().split("\0")[1:3] == ["-m", module]:
            return descendants(candidate)
    raise LookupError(f"{module} is not running")


def cpu_seconds(pids: list[int]) -> float:
    """From each process's CPU clock, which counts threads that have ended too."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def memory_alone(pids: list[int]) -> int:
    """
    The bytes of the distinct pages that the processes have resident. That is the sum of their PSS on a machine where
    nothing else runs, whereas the PSS here is lowered by every other Python process.
    """
    size, frames = os.sysconf("SC_PAGE_SIZE"), set()
    for pid in pids:
        mappings = re.findall(r"(?ms)^([0-9a-f]+)-([0-9a-f]+) .*?^Rss: +(\d+)", Path(f"/proc/{pid}/smaps").read_text())
        with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
            for start, end in ((int(a, 16) // size, int(b, 16) // size) for a, b, rss in mappings if rss != "0"):
                entries = array("Q", os.pread(pagemap.fileno(), 8 * (end - start), 8 * start))
                frames |= {entry & (1 << 55) - 1 for entry in entries if entry >> 63}
    if len(frames) < 2:
        raise PermissionError("page frames are shown only to root")
    return len(frames) * size


class Scraper:
    """Keeps its connection, as Prometheus does."""

    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        self.body = b""

    def scrape(self) -> float:
        """The seconds from the request to the last byte of the answer."""
        started = time.perf_counter()
        self._connection.request("GET", "/metrics", headers=SCRAPE_HEADERS)
        response = self._connection.getresponse()
        self.body = response.read()
        taken = time.perf_counter() - started
        if response.status != 200 or response.headers["Content-Encoding"] != "gzip":
            raise ValueError(f"expected a compressed answer, and got status {response.status}")
        return taken
