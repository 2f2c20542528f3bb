"""The bills on Workloads against the scenarios' loads and prices, and what they say where there are none."""

import pytest

from dashboards.panels import NEEDS_RULES
from tests.real.dashboards.fleets import GPU_HOUR, KWH, LENGTH

TABLES = ["By namespace", "By model", "By team", "By owner"]
# A rate over 5 minutes loses about 2 of them while it rises. A ledger lags a little too.
LEAST_HOURS = (LENGTH - 240) / 3600


def test_each_bill_has_the_hours_and_prices_of_the_scenario(draw, recording):
    def hours_of(gpus, rounding=0.05):
        """The time before the range is in the ledger, and in the rates if the first scrape came late."""
        least, most = gpus * LEAST_HOURS, gpus * recording.longest_run / 3600
        return pytest.approx((least + most) / 2, abs=(most - least) / 2 + rounding)

    screen = draw("workloads", "healthy", "var-namespace=vision&var-pod=train-worker-0", rows="all")
    hours, energy, cost = (float(screen.number(title)) for title in ("GPU-hours", "kWh", "Its cost"))
    assert hours == hours_of(2, 0.005)
    assert cost == pytest.approx(hours * GPU_HOUR["B60"] + energy * KWH, abs=0.015)

    def held(title, name):
        """A month may have ended during the recording."""
        columns = [column for column in ("Hours", "Last hours") if column in screen[title]["columns"]]
        rows = screen.rows(title, name, *columns)
        return {row[0]: sum(float(cell) for cell in row[1:] if cell != "-") for row in rows}

    assert held("By namespace", "Namespace") == {"vision": hours_of(3)}
    owners = {name: float(hours) for name, hours in screen.rows("By owner", "Owner", "Hours held")}
    assert owners == {"Job/train": hours_of(2), "Job/embed": hours_of(1)}
    assert held("By team", "Team") == {"perception": hours_of(3)}
    models = {name.removesuffix(" Graphics").split()[-1]: hours for name, hours in held("By model", "Model").items()}
    assert models == {"B60": hours_of(2), "1100": hours_of(1)}
    assert screen.rows("By owner", "Busy") == [("100%",), ("60%",)]
    assert sorted(held("Unallocated, by model", "Model").values()) == [hours_of(1), hours_of(1), hours_of(2)]
    assert screen["By model"]["footer"][0] == "Total"
    total = screen["By model"]["footer"][screen["By model"]["columns"].index("Cost")]
    assert float(total) == pytest.approx(float(screen.number("Cost, this month")), abs=0.015)


def test_without_prices_no_money_is_shown(draw):
    screen = draw("workloads", "healthy without prices", rows="all")
    assert {screen.number(title) for title in ("Its cost", "Cost, this month", "Idle cost, this month")} == {
        "No prices"
    }
    for title in TABLES:
        assert "Cost" not in screen[title]["columns"]
        assert len(screen[title]["footer"]) == len(screen[title]["columns"])


@pytest.mark.parametrize(
    ("fleet", "note", "hours"),
    [
        ("healthy without rules", NEEDS_RULES, "Needs rules"),
        ("healthy without pods", "Nothing is billed yet", "0.0"),
    ],
)
def test_an_empty_bill_says_why(fleet, note, hours, draw):
    screen = draw("workloads", fleet, rows="all")
    assert {screen.note(title) for title in TABLES} == {note}
    assert screen.number("GPU-hours, this month") == hours
