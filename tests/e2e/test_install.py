"""Installed outside the checkout, with only the dependencies that it declares, the command works."""

import shutil
import subprocess
import sys

import pytest

from tests.support.exporter import ROOT, Series, environment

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
    call("git", "init", cwd=source)
    call("git", "add", ".", cwd=source)
    call("git", "-c", "user.name=test", "-c", "user.email=", "commit", "--no-gpg-sign", "-m", "All", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_once_prints_metrics(package, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "exporter", source / "exporter")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    call(*UV, "venv", f"--python={sys.executable}", "venv", cwd=tmp_path)
    locked = f"--constraint={ROOT}/requirements/runtime.txt"
    call(*UV, "pip", "install", "--python=venv", locked, package(source), cwd=tmp_path)
    shutil.rmtree(source)
    series = Series(call(tmp_path / "venv/bin/sysman-exporter", "once", "--simulate", "max1550x4", cwd=tmp_path))
    assert series.sum("hw_gpu_up") == 4
    assert len(series.find("hw_power_watts")) == 4
