"""What it costs to find the DRM clients among many processes, on the real procfs."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from benchmarks.measure import Row, descendants
from benchmarks.node import INTERVAL
from exporter.kernel.processes import Processes

# Processes, descriptors of each, and the target. The last has ten times the descriptors of the one before.
SIZES = ((500, 20, None), (5000, 20, 50), (20_000, 50, None))
_SCANS = 120  # ten minutes, in which every process has all its descriptors searched once


def _scan_times(procfs: str) -> list[float]:
    """The milliseconds of CPU of each scan, the first included. The clock is made up, so none has to be waited for."""
    processes, times = Processes(procfs, lambda _: ""), []
    for scan in range(_SCANS + 1):
        started = time.process_time()
        processes.scan(scan * INTERVAL)
        times.append(1000 * (time.process_time() - started))
    return times


def rows(repeats: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["gcc", "-O2", "-static", "-o", f"{folder}/crowd", Path(__file__).with_name("crowd.c")], check=True
        )
        for count, descriptors, target in SIZES:
            command = [
                "unshare",
                "--pid",
                "--kill-child",
                "--mount-proc",
                f"{folder}/crowd",
                str(count),
                str(descriptors),
            ]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as crowd:
                if not (crowd.stdout and crowd.stdout.readline()):
                    raise OSError(f"{count} processes can't be started here")
                runs = [_scan_times(f"/proc/{descendants(crowd.pid)[1]}/root/proc") for _ in range(repeats)]
            detail = f"and {mean(times[0] for times in runs):.0f} ms once, at the start"
            figure = f"Finding clients in {count} processes of {descriptors} descriptors"
            yield Row(figure, [mean(times[1:]) for times in runs], "ms", target, detail)
