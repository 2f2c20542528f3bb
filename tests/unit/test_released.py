"""What any release offered still works. tests/released has one record for each."""

import pkgutil
import re
from pathlib import Path

import pytest

from exporter import cli, old_names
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


def test_routes_and_labels_are_still_served(tmp_path):
    assert set(promised("route", "label")) - set(survey.lines(survey.served(tmp_path))) == set()


def test_every_command_takes_every_setting():
    for command in promised("command"):
        parser = cli.build_parser(command.split()[1])
        for setting in promised("setting"):
            _, name, default = setting.split(maxsplit=2)
            is_switch = default in ('"true"', '"false"') or name == "all-processes"
            assert parser.parse_known_args([f"--{name}" if is_switch else f"--{name}=x"])[1] == []


def takes(now, before):
    """Whether every call that suited the parameters `before` suits those of `now`."""

    def positional(parameters):
        return [each.rstrip("=") for each in parameters if ":" not in each and "*" not in each]

    have = {each.replace(":", "") for each in now}
    had = {each.replace(":", "") for each in before}
    return (
        positional(now)[: len(positional(before))] == positional(before)
        and all(each in have or f"{each}=" in have for each in had)
        and all(each in had or each.endswith("=") or "*" in each for each in have)
    )


@pytest.mark.parametrize(
    ("now", "suits"),
    [("a b= c:", True), ("a= b= d= c:= e:=", True), ("a b c:", False), ("b= a c:", False), ("a b= c: d:", False)],
)
def test_the_comparison_of_parameters(now, suits):
    assert takes(now.split(), ["a", "b=", "c:"]) is suits


def test_modules_functions_classes_and_methods_keep_their_names_and_parameters():
    broken = []
    for kind, name, *parameters in map(str.split, promised("name", "call")):
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            broken.append(f"{name}: {error}")
            continue
        if kind == "call" and not takes(survey.parameters(found), parameters):
            broken.append(f"{name} took {parameters}, and takes {survey.parameters(found)}")
    assert broken == []


def test_an_old_path_is_the_new_module_itself():
    for old, new in old_names.MODULES.items():
        assert pkgutil.resolve_name(f"{old}:") is pkgutil.resolve_name(f"{new}:")


def test_our_own_code_uses_no_old_path():
    """mypy knows none of the old names, so this is for the code that it does not check."""
    patterns = [rf"(from|import) {re.escape(old)}\b" for old in old_names.MODULES]
    patterns += [r"from {} import .*\b{}\b".format(*old.rsplit(".", 1)) for old in old_names.MODULES]
    patterns += [r"from {} import .*\b{}\b".format(*old.split(":")) for old in old_names.NAMES]
    sources = [path for folder in ("exporter", "tests", "benchmarks") for path in Path(folder).rglob("*.py")]
    used = [str(path) for path in sources if re.search("|".join(patterns), path.read_text())]
    assert used == []
