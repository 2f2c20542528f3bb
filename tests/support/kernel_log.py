"""A kernel log of a test's own: a plain file in the format of /dev/kmsg."""

import re
import time

XE_RESET = "[drm] Tile0: GT0: Engine reset: engine_class=ccs, logical_mask: 0x1, guc_id={queue}, state=0x3"
XE_TIMEOUT = "[drm] Tile0: GT0: Timedout job: seqno=9, lrc_seqno=9, guc_id={queue}, flags=0x0 in {name} [{pid}]"
XE_OWN_JOB = "[drm] Tile0: GT0: Timedout job: seqno={count}, lrc_seqno={count}, guc_id=0, flags=0x73 in no process [-1]"
XE_OWN_WARNING = "[drm] Tile0: GT0: Kernel-submitted job timed out"
XE_FATAL = "[drm] *ERROR* [Hardware Error]: HEC FW Fatal uncorrectable-errors reported, bit[0] is set"


def record(sequence, text, *, priority=6, seconds=None):
    """A driver's line gets the keys that dev_printk gives it."""
    microseconds = int(1e6 * (time.monotonic() if seconds is None else seconds))
    device = re.match(r"\w+ ([0-9a-f:]+\.[0-7]): ", text)
    keys = f" SUBSYSTEM=pci\n DEVICE=+pci:{device[1]}\n" if device else ""
    return f"{priority},{sequence},{microseconds},-;{text}\n{keys}"


class KernelLog:
    def __init__(self, folder):
        self.path = folder / "kmsg"
        self.path.touch()
        self.flag = f"--path.kmsg={self.path}"
        self.sequence = 0

    def write(self, *texts, **options):
        records = [record(self.sequence + number, text, **options) for number, text in enumerate(texts)]
        self.sequence += len(texts)
        with self.path.open("a") as file:
            file.write("".join(records))

    def hang(self, address, pid, name="python3"):
        """As xe tells of one."""
        words = {"queue": self.sequence, "name": name, "pid": pid}
        self.write(*(f"xe {address}: {shape.format(**words)}" for shape in (XE_RESET, XE_TIMEOUT)))
