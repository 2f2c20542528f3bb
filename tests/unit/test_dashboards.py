"""The dashboards' JSON: what can be checked without a Grafana to draw it."""

import re
from itertools import combinations, product
from urllib.parse import urlsplit

import pytest

from dashboards.__main__ import render
from dashboards.queries import DIRECTORY, load, queries

NAMES = ["fleet", "node", "workloads"]
BOARDS = {board["uid"]: board for board in map(load, NAMES)}
GRAFANA_S_OWN = {"__range", "__interval", "__rate_interval"}
# Ids from Grafana's list of units.
UNITS = {"none", "short", "percentunit", "watt", "kwatth", "celsius", "hertz", "bytes", "Bps", "rotrpm", "s"}

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=NAMES)


def panels(board, kind=None):
    return [panel for panel in board["panels"] if panel["type"] != "row" and kind in (None, panel["type"])]


def variables(board):
    return {variable["name"]: variable for variable in board["templating"]["list"]}


def headings(table):
    return set(table["transformations"][-1]["options"]["renameByName"].values())


def settings(panel, name):
    overrides = panel["fieldConfig"]["overrides"]
    return [setting["value"] for override in overrides for setting in override["properties"] if setting["id"] == name]


def links(board):
    return [(table, link) for table in panels(board, "table") for cell in settings(table, "links") for link in cell]


def test_the_json_is_what_the_source_gives():
    written = {path.name: path.read_text() for path in DIRECTORY.iterdir()}
    assert written == render(), "run `python -m dashboards`"


@each_board
def test_panels_fill_the_grid_without_overlap(board):
    def cells(panel):
        place = panel["gridPos"]
        return set(product(range(place["x"], place["x"] + place["w"]), range(place["y"], place["y"] + place["h"])))

    for one, other in combinations(board["panels"], 2):
        assert not cells(one) & cells(other), f"{one['title']} overlaps {other['title']}"
    covered = set().union(*map(cells, board["panels"]))
    assert covered == set(product(range(24), range(max(y for _, y in covered) + 1)))


@each_board
def test_panels_are_core_described_and_have_units(board):
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    for panel in panels(board):
        assert panel["type"] in {"stat", "timeseries", "state-timeline", "table"}
        assert panel["title"]
        assert panel["description"].endswith(".")
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"]) > 0
        assert set(settings(panel, "unit")) <= UNITS
        if panel["type"] in ("stat", "timeseries"):
            assert panel["fieldConfig"]["defaults"]["unit"] in UNITS


@each_board
def test_everything_asks_the_chosen_data_source(board):
    chosen, *others = variables(board).values()
    assert (chosen["name"], chosen["type"], chosen["query"]) == ("datasource", "datasource", "prometheus")
    for asker in (*others, *panels(board), *(target for panel in panels(board) for target in panel["targets"])):
        assert asker["datasource"] == {"type": "prometheus", "uid": "${datasource}"}


@each_board
def test_variables_are_defined_before_use_and_all_used(board):
    defined = set()
    for name, variable in variables(board).items():
        assert set(re.findall(r"\$(\w+)", variable["query"])) <= defined
        defined.add(name)
    text = " ".join(target["expr"] for panel in panels(board) for target in panel["targets"])
    assert set(re.findall(r"\$(\w+)", text)) - GRAFANA_S_OWN == defined - {"datasource"}
    for operator, name in re.findall(r'(=~?)"\$(\w+)"', text):
        variable = variables(board)[name]
        # Grafana turns several values into a regular expression, and All has to match an absent label.
        assert (operator, variable.get("allValue")) == (("=~", ".*") if variable["multi"] else ("=", None))


@each_board
def test_links_lead_to_variables_that_exist_from_columns_that_exist(board):
    for table, link in links(board):
        url = urlsplit(link["url"])
        target = BOARDS[url.path.removeprefix("/d/")]
        kept, chosen = url.query.split("&")[:3], url.query.split("&")[3:]
        assert kept == ["${__url_time_range}", "${datasource:queryparam}", "${cluster:queryparam}"]
        for parameter in chosen:
            name, column = re.fullmatch(r"var-(\w+)=\$\{__data\.fields\.(\w+)\}", parameter).groups()
            assert name in variables(target)
            assert column in headings(table)
    (menu,) = board["links"]
    assert all(set(menu["tags"]) <= set(other["tags"]) for other in BOARDS.values())


@pytest.mark.parametrize(("start", "variable"), [("fleet", "gpu"), ("node", "pod"), ("workloads", "gpu")])
def test_links_lead_from_fleet_to_gpu_to_pod_and_back(start, variable):
    assert any(f"&var-{variable}=" in link["url"] for _, link in links(load(start)))


@each_board
def test_overrides_and_sorting_name_columns_that_exist(board):
    for table in panels(board, "table"):
        named = {override["matcher"]["options"] for override in table["fieldConfig"]["overrides"]}
        assert named == headings(table)
        assert {order["displayName"] for order in table["options"].get("sortBy", ())} <= named
        assert all(target["instant"] and target["format"] == "table" for target in table["targets"])


@pytest.mark.parametrize("name", NAMES)
def test_each_rate_spans_four_scrapes_of_a_minute_however_short_the_range(name):
    windows = [
        found
        for query in queries(name)
        for found in re.findall(r"rate\(.*?\[(\d+)([sm])\]", query.expand(300, node="a"))
    ]
    assert min(int(count) * {"s": 1, "m": 60}[unit] for count, unit in windows) >= 240


def test_fleet_draws_its_graphs_from_recording_rules_alone():
    for query in queries("fleet"):
        assert query.instant or all(":" in name for name in re.findall(r"([\w:]+)\{", query.expression))
