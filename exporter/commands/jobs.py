"""
List the jobs that have held or used the GPUs, running and ended, with what they used and what was found.

It asks the running exporter, and reads the store if none answers or --state.directory is given as a flag.

Exit status: 1 if there is neither.
"""

import argparse
import contextlib
import csv
import json
import sys
from collections.abc import Sequence
from typing import Any

from exporter.commands import listing, remote
from exporter.config.settings import ASKING, Settings
from exporter.events import Document, workload_from_document
from exporter.outputs.web import api
from exporter.state.query import JobQuery, parse_job_query
from exporter.state.store import Store, StoreError
from exporter.top.view import printable
from exporter.workloads.job_report import document

SETTINGS = (*ASKING, "state.directory")

_CSV_COLUMNS = (
    *("id", "namespace", "pod", "container", "slurm_job", "owner", "team", "start", "end", "partial"),
    *("missed_seconds", "gpu_seconds", "busy_seconds", "failed_seconds", "utilization_ratio", "energy_joules", "cost"),
    *("peak_memory_bytes", "peak_host_memory_bytes", "mean_frequency_hertz", "throttled_seconds", "errors", "hangs"),
    *("gpu_hangs", "faults", "faults_at_end", "findings", "gpus"),
)
# Each column of figures: its field, by what that is divided, and its decimals.
_FIGURES = {
    "GPU-HOURS": ("gpu_seconds", 3600, 2),
    "BUSY%": ("utilization_ratio", 0.01, 0),
    "PEAK-GIB": ("peak_memory_bytes", 1 << 30, 1),
    "KWH": ("energy_joules", 3.6e6, 3),
    "COST": ("cost", 1, 2),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing.add_arguments(parser, JobQuery().limit)
    parser.add_argument("--namespace", "-n", default="", metavar="NAME", help="only its pods'; * matches anything")
    parser.add_argument("--pod", default="", metavar="NAME", help="only this pod's; * matches anything")
    parser.add_argument("--format", choices=("table", "json", "csv"), default="table")


def from_store(directory: str, query: JobQuery) -> Document:
    """Raises StoreError."""
    with contextlib.closing(Store(directory)) as store:
        jobs = query.select([*store.running_jobs(), *store.ended_jobs(query)])
        return {"node": store.node_name(), "jobs": list(map(document, jobs))}


def _cell(value: Any) -> object:
    """A spreadsheet would take text that begins like a formula for one."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        value = [f"{name}={amount:g}" for name, amount in value.items()]
    if isinstance(value, list):
        value = "; ".join(each if isinstance(each, str) else each.get("message") or each["address"] for each in value)
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return value


def _print_csv(node: str, jobs: Sequence[Document]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(("node", *_CSV_COLUMNS))
    writer.writerows(map(_cell, (node, *map(job.get, _CSV_COLUMNS))) for job in jobs)


def _print_table(jobs: Sequence[Document]) -> None:
    figures = {
        name: how for name, how in _FIGURES.items() if name != "COST" or any(j["cost"] is not None for j in jobs)
    }
    rows = [["JOB", "START", "END", "GPUS", *figures]]
    for job in jobs:
        name = workload_from_document(job).name
        times = (f"{job[key][:19]}Z" if job[key] else "running" for key in ("start", "end"))
        values = (
            "-" if job[key] is None else f"{job[key] / unit:.{digits}f}" for key, unit, digits in figures.values()
        )
        rows.append([printable(name) + " (partial)" * job["partial"], *times, str(len(job["gpus"])), *values])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, findings in zip(rows, ((), *(job["findings"] for job in jobs)), strict=True):
        cells = zip(row, widths, strict=True)
        print("  ".join(text.ljust(width) if n < 3 else text.rjust(width) for n, (text, width) in enumerate(cells)))
        for finding in findings:
            print(f"    {printable(finding['message'])}")


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    parameters, query = listing.read_flags(arguments, JobQuery._fields, parse_job_query)
    try:
        found = listing.find(settings, arguments, api.JOBS_PATH, parameters, lambda folder: from_store(folder, query))
    except (remote.RemoteError, StoreError) as error:
        print(f"sysman-exporter: {error}", file=sys.stderr)
        return 1
    jobs = found["jobs"]
    if arguments.format == "json":
        print(json.dumps(found, indent=1))
    elif arguments.format == "csv":
        _print_csv(found["node"], jobs)
    elif jobs:
        _print_table(jobs)
    else:
        print("no jobs", file=sys.stderr)
    if len(jobs) == query.limit and not arguments.limit:
        print(f"these are only the last {query.limit} jobs; --limit gives more", file=sys.stderr)
    return 0
