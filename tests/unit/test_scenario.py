"""Built-in nodes' names and scenario files."""

import math
import re
from pathlib import Path

import pytest

from exporter.config.values import UsageError
from exporter.simulator import scenario
from exporter.simulator.models import FAULTS, MODELS
from exporter.simulator.world import World

MANUAL = (Path(__file__).parents[2] / "docs/simulator.md").read_text()


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "scenario.yaml").write_bytes(text.encode(encoding))
        return scenario.load(str(tmp_path / "scenario.yaml"))

    return load


@pytest.mark.parametrize(
    ("name", "gpus"),
    [
        ("b60", ["b60"]),
        ("MAX1550 x 2", ["max1550"] * 2),
        ("flex140x2", ["flex140"] * 2),
        ("igpux2,a770", ["igpu", "igpu", "a770"]),
    ],
)
def test_names(name, gpus):
    assert scenario.load(name)["gpus"] == gpus


@pytest.mark.parametrize(("name", "message"), [("b60x0", "1 to 128"), ("b60x129", "1 to 128"), ("b6O", "mean b60")])
def test_bad_names(name, message):
    with pytest.raises(ValueError, match=message):
        scenario.load(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_units_and_spellings(load, encoding):
    lines = [
        "node: [max1550x2, b60]",
        "pods: [{name: 007, gpus: [0 - 1, 1], load: 90%, memory: 1.5 GiB, until: 1m, labels: {team: café}}]",
        "events: [{at: 5, gpu: 2, Set: {memory-used: .5, throttle: Thermal}}]",
    ]
    spec = load("\r\n".join(lines), encoding)
    pod = {"name": "007", "gpus": [0, 1], "load": 0.9, "memory": 1_610_612_736, "labels": {"team": "café"}}
    assert spec["pods"] == [pod | {"at": 0, "until": 60}]
    assert spec["events"] == [
        {"at": 5, "until": math.inf, "gpu": 2, "set": {"memory_used": 0.5, "throttle": ("thermal",)}}
    ]


def test_no_pods_differs_from_made_up_pods(load):
    assert load("node: b60")["pods"] is None
    assert load("node: b60\npods: []")["pods"] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("event: []", "unknown key 'event'; did you mean events?"),
        ("pods: {name: a}", "pods: expected a list"),
        ("pods: [{name: a, gpus: 0}, {gpus: 0}]", "pods: item 2: name is missing"),
        ("pods: [{name: a, gpus: [1]}]", "'1' is not an index from 0 to 0"),
        ("pods: [{name: a, gpus: []}]", "at least one index"),
        ("pods: [{name: a, gpus: 0, load: 90}]", "load: bad value '90': expected a number from 0 to 1"),
        ("pods: [{name: a, gpus: 0, load: nan}]", "expected a number from 0 to 1"),
        ("pods: [{name: a, gpus: 0, memory: lots}]", "expected a size"),
        ("pods: [{name: a, gpus: 0, owner: chat}]", "such as Deployment/chat"),
        ("events: [{gpu: 0}]", "expected set, error, fault, incident or log"),
        ("events: [{gpu: 0, at: 9s, until: 5s, fault: hang}]", "until has to be later than at"),
        ("events: [{gpu: 0, tile: 1, fault: hang}]", "a b60 has only tile 0"),
        ("events: [{gpu: 0, fault: hung}]", "did you mean hang?"),
        ("events: [{gpu: 0, fault: fabric_down}]", "a b60 has no fabric"),
        ("events: [{gpu: 0, fault: hang, call: zesMemoryGetStat}]", "did you mean zesMemoryGetState?"),
        ("events: [{gpu: 0, call: zesMemoryGetState, set: {power: 1}}]", "call needs a fault"),
        ("events: [{gpu: 0, set: {temp: 90}}]", "did you mean temperature?"),
        ("events: [{gpu: 0, error: {type: uncorrected, category: cache}}]", "a b60 counts uncorrected pcie, reset"),
    ],
)
def test_a_bad_scenario_is_refused_with_the_place_and_cause(load, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(f"node: b60\n{text}")


def test_the_manual_has_a_scenario_that_works_and_names_every_node_and_fault(load):
    spec = load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert len(World(spec | {"epoch": 0}).gpus) == 3
    assert [name for name in (*MODELS, *FAULTS) if f"`{name}`" not in MANUAL] == []


def test_a_model_may_be_named_twice(load):
    assert load("node: [b60, flex170, b60]")["gpus"] == ["b60", "flex170", "b60"]
