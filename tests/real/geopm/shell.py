"""Runs one command after another in one process, since starting Python takes longer than reading a signal."""

import contextlib
import io
import json
import subprocess
import sys

from tests.support.exporter import ROOT, environment


@contextlib.contextmanager
def shell(rig):
    """A function that takes a command's arguments, and gives its exit status, output and errors."""
    command = [*rig.prefix(), sys.executable, "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment(), **pipes) as process:

        def run(*arguments):
            print(json.dumps([*map(str, arguments)]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


if __name__ == "__main__":
    from exporter import cli

    for line in sys.stdin:
        sys.argv[1:] = json.loads(line)
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()) as errors:
            status = cli.main()
        print(json.dumps([status, output.getvalue(), errors.getvalue()]), flush=True)
