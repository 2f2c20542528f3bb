"""How long the passive checks of 8 GPUs take: the whole command, with Python's start."""

import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.measure import Row
from benchmarks.node import CARDS, as_in_the_chart, busy_node, is_full
from tests.support.exporter import environment


def _seconds(rig: Any, *flags: str) -> float:
    """Without the time that it takes to enter the rig."""
    command = [sys.executable, "-m", "exporter", "preflight", "--all-processes", "--path.kmsg=", *flags]
    timed = ["bash", "-c", 'TIMEFORMAT=%R; time "$@"', "bash", *command]
    done = subprocess.run([*rig.prefix(), *timed], capture_output=True, text=True, env=environment())
    if f"of {CARDS} GPUs fit" not in done.stdout or "unknown" in done.stdout:
        raise ValueError(f"it did not judge every GPU: {done.stdout}{done.stderr}")
    return float(done.stderr.split()[-1])


def rows(repeats: int) -> Iterator[Row]:
    for profile in ("b60", "max1550"):
        with busy_node(profile) as (rig, kubelet):
            with as_in_the_chart(rig, kubelet) as exporter:
                exporter.until(is_full)
                asking = [_seconds(rig, f"--web.listen-address=127.0.0.1:{exporter.port}") for _ in range(2 * repeats)]
            alone = [_seconds(rig, "--local", f"--kubelet.socket={kubelet.socket}") for _ in range(2 * repeats)]
        yield Row(f"preflight of 8 {profile}, with an exporter", asking, "s", 1)
        yield Row(f"preflight of 8 {profile}, without one", alone, "s", 1)
