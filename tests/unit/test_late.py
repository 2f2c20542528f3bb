"""What a plain `serve` loads, and that what it puts off still works."""

import subprocess
import sys

import pytest

from tests.support.exporter import ROOT

CHECK = """
import sys
import {module}
print(*(name for name in {unwanted} if name in sys.modules))
"""
LARGE = ("ssl", "hashlib", "grpc", "google.protobuf", "kubernetes", "opentelemetry", "yaml", "rich", "h2")
LARGE += ("inspect",) if sys.version_info < (3, 12) else ()


def python(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout


def test_serve_loads_no_large_library_unasked():
    assert python(CHECK.format(module="exporter.cli, exporter.commands.serve", unwanted=LARGE)).split() == []


def test_the_worker_loads_even_less():
    unwanted = (*LARGE, "prometheus_client", "logging", "dataclasses", "exporter.simulator")
    assert python(CHECK.format(module="exporter.worker.worker", unwanted=unwanted)).split() == []


def test_a_stand_in_becomes_the_real_module():
    code = "import exporter.commands.serve, http.client; print(type(http.client.HTTPSConnection('localhost')._context))"
    assert python(code).strip() == "<class 'ssl.SSLContext'>"


@pytest.mark.parametrize("ours", ["exporter.outputs.prometheus", "exporter.commands.serve"])
def test_another_user_of_prometheus_client_gets_a_whole_one(ours):
    code = f"""
import {ours}, prometheus_client, urllib.request
server, _ = prometheus_client.start_http_server(0, "127.0.0.1")
opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
print(opener.open(f"http://127.0.0.1:{{server.server_port}}/metrics").read().decode())
"""
    assert "python_info" in python(code)


def test_grpc_comes_without_asyncio_and_whoever_wants_that_half_still_gets_it():
    assert (
        python(CHECK.format(module="exporter.outputs.health_socket.server", unwanted=("asyncio", "ssl"))).split() == []
    )
    code = "import exporter.outputs.health_socket.server, grpc; print(grpc.aio.Server.__module__)"
    assert python(code).startswith("grpc.aio.")
