"""The preview finds the flaws that the other tests rely on it for, and its command reports a failing query."""

import json
import subprocess
import sys

import pytest

from dashboards.queries import load
from tests.lab.servers import Prometheus


def only(name, title, **place):
    board = load(name)
    (panel,) = (panel for panel in board["panels"] if panel["title"] == title)
    panel["gridPos"] |= {"y": 0} | place
    return board | {"panels": [panel]}


@pytest.mark.parametrize(
    ("name", "title", "place"),
    [
        ("fleet", "Trouble, worst first", {"w": 12}),
        ("fleet", "Trouble, worst first", {"h": 6}),
        ("node", "Core temperature", {"h": 5}),
    ],
    ids=["columns", "rows", "legend"],
)
def test_what_does_not_fit_is_a_flaw(name, title, place, draw):
    with pytest.raises(AssertionError, match=title):
        draw(only(name, title, **place), "faults", "var-node=gpu-a")


def test_the_command_draws_and_fails_with_a_query(tmp_path):
    board, file, picture = only("fleet", "Unwell"), tmp_path / "board.json", tmp_path / "board.png"
    board["panels"][0]["targets"][0]["expr"] = "sum("
    file.write_text(json.dumps(board))
    with Prometheus() as prometheus:
        command = [sys.executable, "-m", "tests.preview", file, picture, f"--prometheus={prometheus.url}"]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "parse error" in json.loads(done.stdout)["panels"][0]["errors"][0]
    assert picture.read_bytes().startswith(b"\x89PNG")
