"""What a plain `serve` loads."""

import subprocess
import sys

from tests.support.exporter import ROOT

CHECK = """
import sys
import {module}
print(*(name for name in {unwanted} if name in sys.modules))
"""
LARGE = ("grpc", "google.protobuf", "kubernetes", "opentelemetry", "yaml", "rich", "h2")


def python(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout


def test_serve_loads_no_large_library_unasked():
    assert python(CHECK.format(module="exporter.cli, exporter.commands.serve", unwanted=LARGE)).split() == []


def test_the_worker_loads_even_less():
    unwanted = (*LARGE, "ssl", "hashlib", "prometheus_client", "logging", "dataclasses", "exporter.simulator")
    assert python(CHECK.format(module="exporter.worker.worker", unwanted=unwanted)).split() == []
