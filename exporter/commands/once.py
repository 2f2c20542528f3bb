"""Take two samples one interval apart (here 1s by default), and print the second. A slow GPU is waited for."""

import argparse
import json
import sys

from exporter.commands import local
from exporter.config import driver_timeout
from exporter.config.settings import SAMPLING, Settings
from exporter.outputs.prometheus import as_text, sample

SETTINGS = (*SAMPLING, "holder-labels", "kubernetes.pod-labels", "sidecar", "sidecar.container")
DEFAULTS = {"interval": "1s", "idle.interval": "0", "log.level": "error"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text", help="Prometheus text, or JSON")
    driver_timeout.add_argument(parser, "1m")


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    with local.settled(settings, driver_timeout.seconds(arguments)) as (sampler, snapshot, lacks):
        cause = local.why_nothing(snapshot) if sampler.mode.reads_gpus else ""
        cause = "; ".join(filter(None, (cause, lacks)))
    if not cause or any(gpu.verdict.is_up for gpu in snapshot.gpus):  # hwmon may give something without the driver
        if arguments.format == "json":
            series = [sample(series, float(value))._asdict() for series, value in snapshot.values.items()]
            print(json.dumps({"time": snapshot.time, "node": snapshot.node, "series": series}, indent=1))
        else:
            sys.stdout.buffer.write(as_text(snapshot))
    if cause:
        raise local.NoGpu(cause)
    return 0
