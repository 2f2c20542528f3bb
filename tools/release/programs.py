"""Runs the programs that do a release's work."""

import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class ReleaseError(Exception):
    """The release can't go on. The message says why."""


def run(*words: str | Path, cwd: Path = ROOT) -> None:
    """Run one step. The command and all that it prints go to standard error."""
    print(f"+ {shlex.join(map(str, words))}", file=sys.stderr, flush=True)
    if status := subprocess.run(words, cwd=cwd, stdout=sys.stderr).returncode:
        raise ReleaseError(f"`{words[0]} {words[1]}` exited with status {status}")


def ask(*words: str | Path) -> str:
    """What a command prints. Its own message is shown only if it fails."""
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise ReleaseError(f"`{shlex.join(map(str, words))}` failed: {done.stderr.strip()}")
    return done.stdout.rstrip()
