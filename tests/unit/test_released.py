"""What the release offered still works. tests/released has its record."""

import pytest

from exporter import cli
from tests.released import survey
from tests.support.exporter import ROOT

PROMISES = [line for record in (ROOT / "tests/released").glob("*.txt") for line in record.read_text().splitlines()]


def promised(*kinds):
    found = [line for line in PROMISES if line.split()[0] in kinds]
    assert found
    return found


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(
    ("part", "kinds"),
    [
        (survey.commands, ("command", "argument")),
        (survey.settings, ("setting",)),
        (survey.variables, ("variable",)),
        (survey.metrics, ("metric", "attribute", "holder")),
        (survey.chart, ("value", "rule")),
    ],
)
def test_what_was_declared_still_is(part, kinds):
    assert set(promised(*kinds)) - set(survey.lines(part())) == set()


def test_routes_fields_and_labels_are_still_served(tmp_path):
    assert set(promised("route", "field", "label")) - set(survey.lines(survey.served(tmp_path))) == set()


def test_every_command_takes_every_setting():
    for command in promised("command"):
        parser = cli.build_parser(command.split()[1])
        needed = ["x" for action in parser._actions if action.required]
        for setting in promised("setting"):
            _, name, default = setting.split(maxsplit=2)
            is_switch = default in ('"true"', '"false"') or name == "all-processes"
            assert parser.parse_known_args([f"--{name}" if is_switch else f"--{name}=x", *needed])[1] == []
