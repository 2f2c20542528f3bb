"""What this process is allowed to do."""

import os
from typing import NamedTuple

from exporter.kernel import files

_BITS = {"DAC_READ_SEARCH": 2, "SYS_PTRACE": 19, "SYS_ADMIN": 21, "PERFMON": 38}


class Privileges(NamedTuple):
    """A process's user and capabilities."""

    uid: int
    capabilities: frozenset[str]  # of those that matter to the exporter

    @property
    def root(self) -> bool:
        return self.uid == 0

    @property
    def perf(self) -> bool:
        """Whether the kernel lets it open a GPU's perf events."""
        return not self.capabilities.isdisjoint({"PERFMON", "SYS_ADMIN"})


EVERYTHING = Privileges(0, frozenset(_BITS))


def current() -> Privileges:
    _, _, after = files.read_or("/proc/self/status").partition("CapEff:")
    mask = int(after.split()[0], 16) if after else 0
    return Privileges(os.geteuid(), frozenset(name for name, bit in _BITS.items() if mask >> bit & 1))
