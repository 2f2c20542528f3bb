"""The bills on Workloads against the scenarios' loads and prices, and what they say where there are none."""

import pytest

from dashboards.panels import NEEDS_RULES
from tests.real.dashboards.fleets import GPU_HOUR, KWH, LENGTH

TABLES = ["By namespace", "By model", "By team, in all namespaces", "By owner"]
# A rate over 5 minutes takes that long to reach its height, which loses about 2 minutes.
HOURS = (LENGTH - 120) / 3600


def test_each_bill_has_the_hours_and_prices_of_the_scenario(draw):
    screen = draw("workloads", "healthy", "var-namespace=vision&var-pod=train-worker-0", rows="all")
    hours, energy, cost = (float(screen.number(title)) for title in ("GPU-hours", "kWh", "Its cost"))
    assert hours == pytest.approx(2 * HOURS, rel=0.1)
    assert cost == pytest.approx(hours * GPU_HOUR["B60"] + energy * KWH, abs=0.015)

    def held(title, column):
        return {name: float(hours) / HOURS for name, hours in screen.rows(title, column, "Hours held")}

    def gpus(counts):
        return pytest.approx(counts, abs=0.35)  # hours have one decimal

    assert held("By namespace", "Namespace") == gpus({"vision": 3})
    assert held("By owner", "Owner") == gpus({"Job/train": 2, "Job/embed": 1})
    assert held("By team, in all namespaces", "Team") == gpus({"perception": 3, "platform": 1})
    models = {model.removesuffix(" Graphics").split()[-1]: count for model, count in held("By model", "Model").items()}
    assert models == gpus({"B60": 2, "1100": 1})
    assert screen.rows("By owner", "Busy") == [("100%",), ("60%",)]
    assert float(screen.number("GPU-hours unallocated")) == pytest.approx(4 * HOURS, rel=0.1)
    unallocated = sum(float(hours) for [hours] in screen.rows("Unallocated, by model", "Hours unallocated"))
    assert unallocated / HOURS == gpus(4)
    assert screen["By owner"]["footer"][0] == "Total"
    total = screen["By owner"]["footer"][screen["By owner"]["columns"].index("Cost")]
    assert float(total) == pytest.approx(float(screen.number("Cost")), rel=0.1)


def test_without_prices_no_money_is_shown(draw):
    screen = draw("workloads", "healthy without prices", rows="all")
    assert {screen.number(title) for title in ("Its cost", "Cost", "Cost of idleness")} == {"No prices"}
    for title in TABLES:
        assert screen[title]["columns"][-1] == "Hours idle"
        assert len(screen[title]["footer"]) == len(screen[title]["columns"])


@pytest.mark.parametrize(
    ("fleet", "note", "hours"),
    [
        ("healthy without rules", NEEDS_RULES, "Needs rules"),
        ("healthy without pods", "None is billed in the time range", "0.0"),
    ],
)
def test_an_empty_bill_says_why(fleet, note, hours, draw):
    screen = draw("workloads", fleet, rows="all")
    assert {screen.note(title) for title in TABLES} == {note}
    assert screen.number("GPU-hours held") == hours
