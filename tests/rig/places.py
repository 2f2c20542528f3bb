"""Where the rig keeps things, and its one error."""

import os
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
LIBDIR = "usr/lib/x86_64-linux-gnu"

RIG_DIR = Path(os.environ.get("RIG_DIR") or "/opt/sysman-rig").resolve()
PACKAGES = RIG_DIR / "root"  # the unpacked Debian packages
SHIM = RIG_DIR / "extra/librigshim.so"

RUNS = Path("/dev/shm/sysman-rig")  # tmpfs, like sysfs, does not hand out a removed file's inode number again
INSIDE = Path("/dev/rig")  # where a run sees its own state


class RigError(Exception):
    pass
