"""One recording, one browser and a Prometheus for each state of a fleet, shared by the tests of this folder."""

import re
from contextlib import ExitStack
from functools import cache

import pytest

from dashboards.queries import load
from tests.preview.browser import Browser
from tests.real.dashboards.fleets import record, replaying
from tests.real.dashboards.screen import Screen

# What a fleet can be without, as a pattern for the names of those series.
LACKS = {
    "rules": ":|ALERTS",
    "prices": "cost",
    "pods": "allocation|workload|namespace|bill_(cost|idle|busy|energy)|^(owner|team|model):",
}


def _curves(recording, fleet):
    name, _, lack = fleet.partition(" without ")
    curves = recording.curves if name == "clusters" else recording.of(name)
    return [curve for curve in curves if not (lack and re.search(LACKS[lack], curve.labels["__name__"]))]


@pytest.fixture(scope="session")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture(scope="session")
def recording(browser, tmp_path_factory):
    """The browser comes first, so that it starts meanwhile."""
    return record(tmp_path_factory.mktemp("fleets"))


@pytest.fixture(scope="session")
def draw(browser, recording, tmp_path_factory):
    """
    Draws a dashboard, given by name or as a dict, and leaves its picture in pytest's temporary directory.

    `fleet` is a key of FLEETS, which "without" and a key of LACKS may follow. Or it is "clusters", for all of them
    with that label, or "none".
    """
    directory = tmp_path_factory.mktemp("pictures")
    with ExitStack() as stack:

        @cache
        def prometheus(fleet):
            return stack.enter_context(replaying(_curves(recording, fleet))).url

        def draw(board, fleet, query="", *, rows="first", **settings):
            board = load(board) if isinstance(board, str) else board
            name = f"{len(list(directory.iterdir())):02} {board['uid']} {fleet}.png".replace(" ", "-")
            query = f"from={1000 * recording.start}&to={1000 * recording.end}&{query}"
            settings.setdefault("picture", directory / name)
            print(settings["picture"])
            return Screen(browser.draw(board, prometheus(fleet), query, rows=rows, **settings))

        yield draw
