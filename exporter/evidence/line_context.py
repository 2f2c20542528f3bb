"""Corrects what a line of the kernel's log seems to say, from the lines that came before it."""

import math

from exporter.kernel.gpu_lines import GpuLine
from exporter.kernel.line_shapes import Meaning

SILENT_ON_KILLED_JOBS = (7, 2)  # the first release of Linux whose xe is known to log no time-out for those

_ASKED_SECONDS = 2.0  # between an administrator's request and its reset
_AFTER_RESET_SECONDS = 1.0  # in which xe ends the jobs that a reset has cut off
_QUEUE_SECONDS = 15.0  # between two lines about one queue; xe waits twice for 5 s
_MOST_NOTES = 4096


class LineContext:
    """Give it every line, in order."""

    def __init__(self, *, logs_killed_jobs: bool) -> None:
        """`logs_killed_jobs` is whether this kernel may log a time-out for a job whose process was only ended."""
        self._logs_killed_jobs = logs_killed_jobs
        self._noted: dict[tuple[str, str, Meaning, str], float] = {}  # by address, GT, meaning and queue; oldest first

    def correct(self, line: GpuLine) -> GpuLine:
        meaning = line.meaning
        if meaning is Meaning.RESET and self._age(line, Meaning.RESET_ASKED) <= _ASKED_SECONDS:
            del self._noted[line.address, line.gt, Meaning.RESET_ASKED, ""]
            return line._replace(shape=None)
        if meaning is Meaning.JOB_TIMEOUT:
            return self._of_job(line)
        if meaning is not Meaning.NONE:
            key = (line.address, line.gt, meaning, line.queue)
            self._noted.pop(key, None)
            self._noted[key] = line.seconds
            if len(self._noted) > _MOST_NOTES:
                del self._noted[next(iter(self._noted))]
        return line

    def _age(self, line: GpuLine, meaning: Meaning, queue: str = "") -> float:
        return abs(line.seconds - self._noted.get((line.address, line.gt, meaning, queue), -math.inf))

    def _of_job(self, line: GpuLine) -> GpuLine:
        """xe logs the same time-out for a job that hung, one that never ran, and one that a reset or a kill ended."""
        if self._age(line, Meaning.TENANT_HANG, line.queue) <= _QUEUE_SECONDS:
            return line
        follows_reset = min(self._age(line, Meaning.RESET), self._age(line, Meaning.RESET_DONE)) <= _AFTER_RESET_SECONDS
        if follows_reset or self._age(line, Meaning.JOB_NOT_STARTED, line.queue) <= _QUEUE_SECONDS:
            return line._replace(is_victim=True)
        return line._replace(is_doubted=bool(line.pid) and (self._logs_killed_jobs or not line.names_tile))
