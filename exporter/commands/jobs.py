"""
List the jobs that have held or used the GPUs, running and ended, with what they used and what was found.

It asks the running exporter, and reads the store if none answers or --state.directory is given as a flag.

Exit status: 1 if there is neither, or the store can't be read.
"""

import argparse
import sys
from typing import Any

from exporter.commands import listing
from exporter.commands.spreadsheet import print_csv
from exporter.config.settings import ASKING, Settings
from exporter.events import Document, workload_from_document
from exporter.top.view import printable

SETTINGS = (*ASKING, "state.directory")

_CSV_COLUMNS = (
    *("id", "namespace", "pod", "container", "slurm_job", "owner", "team", "start", "end", "partial"),
    *("missed_seconds", "gpu_seconds", "busy_seconds", "failed_seconds", "utilization_ratio", "energy_joules", "cost"),
    *("peak_memory_bytes", "peak_host_memory_bytes", "mean_frequency_hertz", "throttled_seconds", "errors", "hangs"),
    *("gpu_hangs", "faults", "faults_at_end", "findings", "gpus"),
)
# Each column of figures: its field, by what that is divided, and its decimals. The last is left out if no job has it.
_FIGURES = {
    "GPU-HOURS": ("gpu_seconds", 3600, 2),
    "BUSY%": ("utilization_ratio", 0.01, 0),
    "PEAK-GIB": ("peak_memory_bytes", 1 << 30, 1),
    "KWH": ("energy_joules", 3.6e6, 3),
    "COST": ("cost", 1, 2),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing.add_arguments(parser)
    parser.add_argument("--namespace", "-n", default="", metavar="NAME", help="only its pods'; * matches anything")
    parser.add_argument("--pod", default="", metavar="NAME", help="only this pod's; * matches anything")
    parser.add_argument("--format", choices=("table", "json", "csv"), default="table")


def _flat(value: Any) -> object:
    if isinstance(value, dict):
        value = [f"{name}={amount:g}" for name, amount in value.items()]
    if isinstance(value, list):
        value = "; ".join(each if isinstance(each, str) else each.get("message") or each["address"] for each in value)
    return value


def _print_csv(jobs: listing.Listing) -> None:
    print_csv(("node", *_CSV_COLUMNS), ((jobs.node, *(_flat(job.get(key)) for key in _CSV_COLUMNS)) for job in jobs))


def _row(job: Document) -> list[str]:
    name = printable(workload_from_document(job).name) + (" (partial)" if job["partial"] else "")
    times = (f"{job[key][:19]}Z" if job[key] else "running" for key in ("start", "end"))
    figures = ("-" if job[key] is None else f"{job[key] / unit:.{digits}f}" for key, unit, digits in _FIGURES.values())
    return [name, *times, str(len(job["gpus"])), *figures]


def _print_table(jobs: listing.Listing) -> None:
    """The jobs are gone through twice, since all their rows would take too much memory."""
    if not jobs.count:
        print("no jobs", file=sys.stderr)
        return
    heading = ["JOB", "START", "END", "GPUS", *_FIGURES]
    widths = list(map(len, heading))
    has_cost = False
    for job in jobs:
        widths = list(map(max, widths, map(len, _row(job))))
        has_cost |= job["cost"] is not None

    def line(row: list[str]) -> str:
        cells = zip(row, widths if has_cost else widths[:-1], strict=False)
        return "  ".join(text.ljust(width) if n < 3 else text.rjust(width) for n, (text, width) in enumerate(cells))

    print(line(heading))
    for job in jobs:
        print(line(_row(job)))
        for finding in job["findings"]:
            print(f"    {printable(finding['message'])}")


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    return listing.run(settings, arguments, listing.JOBS, _print_csv if arguments.format == "csv" else _print_table)
