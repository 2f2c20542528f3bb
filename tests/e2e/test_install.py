"""Installed outside the checkout, with only the dependencies that it declares, both commands work."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.checkout import committed_copy
from tests.support.exporter import ROOT, Exporter, Series, environment

UV = (sys.executable, "-m", "uv", "--quiet")


def call(*command, cwd):
    variables = {name: text for name, text in environment().items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wheel(source):
    call(sys.executable, "-m", "hatchling", "build", "--target=wheel", cwd=source)
    return str(next(source.glob("dist/*.whl")))


def git_url(source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_once_serve_and_the_kubectl_plugin_run(package, tmp_path):
    source = committed_copy(tmp_path / "source")
    call(*UV, "venv", f"--python={sys.executable}", "venv", cwd=tmp_path)
    locked = f"--constraint={ROOT}/requirements/runtime.txt", f"--build-constraint={ROOT}/requirements/build.txt"
    call(*UV, "pip", "install", "--python=venv", *locked, package(source), cwd=tmp_path)
    shutil.rmtree(source)
    commands = tmp_path / "venv/bin"

    series = Series(call(commands / "sysman-exporter", "once", "--simulate=max1550x4", cwd=tmp_path))
    assert series.sum("hw_gpu_up") == 4
    assert len(series.find("hw_power_watts")) == 4

    # The shell drops the checkout's `python -m exporter`, and runs the installed command in its place.
    installed = "sh", "-c", 'cd "$0" && shift 3 && exec env -u PYTHONPATH ./sysman-exporter "$@"', commands
    with Exporter("--simulate=b60x2", "--node-name=far-away", prefix=installed) as exporter:
        exporter.until(lambda series: series.sum("hw_gpu_up") == 2)
        assert exporter.get("/")[0] == 200
        answer = call(commands / "kubectl-sysman", "inventory", f"--url={exporter.url}", "--format=json", cwd=tmp_path)
    assert [card["node"] for card in json.loads(answer)["cards"]] == ["far-away"] * 2
