"""What tells one machine from another, and one boot from the next."""

import os
from typing import NamedTuple

from exporter.kernel import cgroup, files


class Machine(NamedTuple):
    """A machine as it runs now. A field that can't be read is empty."""

    uuid: str  # the firmware's, which only root may read
    boot: str


def this_machine(sysfs: str, procfs: str) -> Machine:
    return Machine(
        files.read_or(f"{sysfs}/class/dmi/id/product_uuid"), files.read_or(f"{procfs}/sys/kernel/random/boot_id")
    )


def owner_since(procfs: str, pid: int, seconds: float) -> str | None:
    """Whose a process or thread is (see `cgroup.owner`), if it lives and had started by that time since the boot."""
    try:
        ticks = int(files.read(f"{procfs}/{pid}/stat").rpartition(")")[2].split()[19])
        owner = cgroup.owner(files.read(f"{procfs}/{pid}/cgroup"))
    except (OSError, IndexError, ValueError):
        return None
    return owner if ticks / os.sysconf("SC_CLK_TCK") <= seconds else None
