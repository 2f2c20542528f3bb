"""The soak benchmark in short."""

import subprocess
import sys

from tests.support.exporter import ROOT


def test_memory_descriptors_threads_and_series_stay_flat():
    command = [sys.executable, "-m", "benchmarks.soak", "--samples=2000"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert [" met: " in row for row in done.stdout.splitlines()] == [True] * 6, done.stdout + done.stderr
    assert done.returncode == 0, done.stderr
