"""Finds the workload behind a PID that the kernel has named, also after the process has ended."""

from collections.abc import Iterable, Mapping

from exporter.families.base import Usage
from exporter.kernel import cgroup
from exporter.kubernetes.pods import Directory
from exporter.model import Workload
from exporter.workloads.usage import OTHER

_KEPT_SAMPLES = 3  # and seconds, for which a process that has ended is remembered
_KEPT_SECONDS = 30.0


class Suspects:
    """The processes that have lately had one GPU open, and the names of their owners."""

    def __init__(self) -> None:
        self._owners: dict[int, tuple[str, int, float]] = {}  # by PID: its owner, and its last sample and time
        self._names: dict[str, Workload] = {}
        self._samples = 0

    def note(self, reports: Iterable[Usage], names: Mapping[str, Workload | None], now: float) -> None:
        """Call it once for each sample. `names` are by owner (see `cgroup.owner`)."""
        self._samples += 1
        for report in reports:
            self._owners.update({pid: (owner, self._samples, now) for pid, owner in report.processes.items()})
        self._names.update({owner: name for owner, name in names.items() if name})
        if len(self._owners) + len(self._names) and not self._samples % _KEPT_SAMPLES:
            self._owners = {
                pid: (owner, sample, time)
                for pid, (owner, sample, time) in self._owners.items()
                if self._samples - sample <= _KEPT_SAMPLES or now - time <= _KEPT_SECONDS
            }
            wanted = names.keys() | {owner for owner, _, _ in self._owners.values()}
            self._names = {owner: name for owner, name in self._names.items() if owner in wanted}

    def culprit(self, pid: int, living_owner: str | None, directory: Directory | None) -> Workload | None:
        """`living_owner` is whose the process was when its line was read. None unless it is a known workload's."""
        owner = self._owners[pid][0] if living_owner is None and pid in self._owners else living_owner or ""
        if owner.startswith(cgroup.JOB):
            return Workload(job=owner.removeprefix(cgroup.JOB))
        named = directory.container(owner.removeprefix(cgroup.CONTAINER)) if directory and owner else None
        name = named or self._names.get(owner, OTHER)
        return None if name == OTHER else name
