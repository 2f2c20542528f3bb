"""The soak benchmark in short, for what does not depend on the machine."""

import subprocess
import sys

from tests.support.exporter import ROOT


def test_descriptors_threads_and_series_stay_flat():
    command = [sys.executable, "-m", "benchmarks.soak", "--samples=2000"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    rows = [row for row in done.stdout.splitlines() if "memory" not in row]
    assert [" met: " in row for row in rows] == [True] * 4, done.stdout + done.stderr
