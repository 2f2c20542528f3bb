"""
Finds the signs in the kernel's lines: those that one line gives, and trouble that goes on with no sign of recovery.

One time-out or reset is no sign, since a tenant can cause it. A run of them is, once it has gone on for
`LASTING_SECONDS` with no pause as long. A reset ends a run of time-outs, because the driver has to talk to the firmware
to finish it. A tenant's hang accounts for the few resets that it can cause, so it keeps a run of those from growing.
"""

import dataclasses
import math
from collections.abc import Iterator

from exporter.evidence.signs import Sign
from exporter.kernel.gpu_lines import GpuLine
from exporter.kernel.line_shapes import Meaning
from exporter.model import Cause

LASTING_SECONDS = 30.0

_LEAST_LINES = 3  # of a run that lasts
_RESETS_OF_ONE_HANG = 3  # xe tries a job twice more, with a reset before each try
_MOST_TRIES = 3  # xe then bans the job's queue, and it can't do without its own
_PROBE_SECONDS = 30.0
_MOST_RUNS = 8
_MOST_ADDRESSES = 512
_OWN_JOBS = "the kernel's own jobs keep timing out"
_QUOTED = {
    Meaning.PROBE_FAILED: Cause.PROBE_FAILED,
    Meaning.RESUME_FAILED: Cause.NO_PROGRESS,
    Meaning.BOARD_HOT: Cause.BOARD_HOT,
    Meaning.BOARD_HALT: Cause.BOARD_HALT,
    Meaning.BAD_MEMORY: Cause.BAD_MEMORY,
}
_PLAIN = {
    Meaning.STARTED: Cause.STARTED,
    Meaning.WEDGED: Cause.WEDGED,
    Meaning.WEDGED_AT_START: Cause.WEDGED,
    Meaning.LINK_FATAL: Cause.LINK_FATAL,
    Meaning.LINK_NOT_RECOVERED: Cause.LINK_LOST,
}


@dataclasses.dataclass(slots=True)
class _Run:
    """Lines of one kind, by the log's clock."""

    began: float
    last: float
    count: int = 0

    @property
    def lasts(self) -> bool:
        return self.count >= _LEAST_LINES and self.last - self.began >= LASTING_SECONDS


def _extend(runs: dict[str, _Run], key: str, seconds: float) -> _Run:
    run = runs.pop(key, None)
    if run is None or seconds - run.last > LASTING_SECONDS:
        run = _Run(seconds, seconds)
    run.last = seconds
    run.count += 1
    runs[key] = run
    if len(runs) > _MOST_RUNS:
        del runs[next(iter(runs))]
    return run


class _Function:
    """The runs of one PCI function since its driver started."""

    def __init__(self) -> None:
        self.wedged_at = -math.inf  # in a start that may yet succeed
        self._timeouts: dict[str, _Run] = {}  # by the firmware's last answer, which would move if it still gave any
        self._own_jobs: dict[str, _Run] = {}
        self._tries: dict[str, _Run] = {}  # by job
        self._resets: dict[str, _Run] = {}  # by GT
        self._own_queue: tuple[str, str] | None = None  # its GT and number

    def lasting_trouble(self, line: GpuLine) -> str:
        """In words, if this line is part of some."""
        match line.meaning:
            case Meaning.TIMEOUT if _extend(self._timeouts, line.last_answer, line.seconds).lasts:
                return "its firmware has stopped answering"
            case Meaning.OWN_JOB:
                self._own_queue = (line.gt, line.queue) if line.queue else self._own_queue
                tries = _extend(self._tries, f"{line.gt} {line.queue} {line.job}", line.seconds) if line.job else None
                if _extend(self._own_jobs, "", line.seconds).lasts or (tries and tries.count >= _MOST_TRIES):
                    return _OWN_JOBS
            case Meaning.RESET:
                follows_own_job = bool(self._own_jobs)
                self._timeouts.clear()
                self._own_jobs.clear()
                if _extend(self._resets, line.gt, line.seconds).lasts:
                    return _OWN_JOBS if follows_own_job else "it is reset again and again, and that cures nothing"
            case Meaning.TENANT_HANG | Meaning.JOB_TIMEOUT if (
                not line.is_victim and (line.gt, line.queue) != self._own_queue
            ):
                for run in self._resets.values():
                    run.count -= _RESETS_OF_ONE_HANG
                self._resets = {gt: run for gt, run in self._resets.items() if run.count > 0}
        return ""


class LineSigns:
    """Give it every line, in order."""

    def __init__(self) -> None:
        self._functions: dict[str, _Function] = {}

    def follow(self, line: GpuLine, moment: float) -> Iterator[Sign]:
        meaning = line.meaning
        if meaning is Meaning.NONE:
            return
        if line.address not in self._functions and len(self._functions) >= _MOST_ADDRESSES:
            del self._functions[next(iter(self._functions))]
        function = self._functions.get(line.address) or self._functions.setdefault(line.address, _Function())
        if meaning in _QUOTED:
            yield Sign(_QUOTED[meaning], moment, f'the kernel logged "{line.text}"')
        elif meaning in _PLAIN:
            yield Sign(_PLAIN[meaning], moment)
        elif why := function.lasting_trouble(line):
            yield Sign(Cause.NO_PROGRESS, moment, why)
        if meaning is Meaning.RESET:
            yield Sign(Cause.RESET, moment)
        elif meaning is Meaning.WEDGED_AT_START:
            function.wedged_at = line.seconds
        elif meaning is Meaning.STARTED:
            del self._functions[line.address]
            if line.seconds - function.wedged_at <= _PROBE_SECONDS:
                yield Sign(Cause.WEDGED, moment)
