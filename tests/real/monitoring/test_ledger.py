"""The fleet's bill from a real Prometheus, against the scenario's hours. A second held costs 1.1."""

import json
import time

import pytest

from dashboards.queries import queries
from exporter.bills.rules import kept
from exporter.months import month_at
from exporter.workloads.bill_metrics import TOTALS
from tests.real.monitoring.months import months, of_last_month
from tests.real.monitoring.test_manual_queries import queries as manual_queries
from tests.support.billed_node import Stay
from tests.support.exporter import eventually, run

HOUR, DAY = 3600, 86400


def bill(fleet, month, *flags):
    done = run("bill", f"--prometheus={fleet.prometheus.url}", f"--month={month.name}", "--format=json", *flags)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def costs(found, key="namespace"):
    return {row[key]: row["cost"] for row in found["rows"] if row["cost"] is not None}


def run_until_now(fleet, step):
    fleet.run_for(int(time.time() - fleet.start - fleet.seconds), step)


def test_last_month_outlasts_retention_short_jobs_an_upgrade_an_outage_and_a_removed_node(tmp_path):
    month = month_at(time.time(), "UTC").previous
    length, busy_day = month.end - month.start, HOUR + 5 * DAY
    jobs = [Stay(f"ci-{number}", 1, busy_day + 1 + 30 * number, busy_day + 21 + 30 * number) for number in range(40)]
    with months(tmp_path, month.start - HOUR) as fleet:
        for name, stays in (("removed", [Stay("gone")]), ("upgraded", [Stay("ml")]), ("ci", [Stay("ml"), *jobs])):
            fleet.add(name, stays)
        fleet.run_for(HOUR, HOUR)
        fleet.run_for(2.5 * DAY, 3 * HOUR)
        fleet.nodes.pop("removed").kill_all()
        fleet.run_for(2.5 * DAY, 3 * HOUR)
        upgraded = fleet.nodes["upgraded"]
        upgraded.start(node_name="upgraded")
        fleet.run_for(60, 30)
        upgraded.runs[0].stop()
        fleet.run_for(540, 30)
        fleet.run_for(900, 300, is_watched=False)  # half of the short jobs are in the outage
        fleet.run_for(6 * HOUR - 900, HOUR, is_watched=False)
        run_until_now(fleet, 6 * HOUR)
        own_samples = 'last_over_time(hw_gpu_bill_cost{k8s_node_name="removed"}[70d])'
        eventually(lambda: not fleet.prometheus.query(own_samples), timeout=180, pause=1)

        due = {"ml": 2.2 * length, "gone": 1.1 * 2.5 * DAY} | {job.namespace: 22 for job in jobs}
        status, found = bill(fleet, month)
        print("billed over due:", found["total"]["cost"] / sum(due.values()), found["remarks"])
        assert costs(found) == pytest.approx(due, rel=0.001)
        assert (status, found["nodes"], found["silent"]) == (1, 3, {"removed": f"{month.name}-03T12:00:00.000Z"})
        assert (found["start"], len(found["remarks"])) == (f"{month.name}-01T00:00:00.000Z", 1)
        by_node = costs(bill(fleet, month, "--by=node")[1], "node")
        assert by_node == pytest.approx({"removed": due["gone"], "upgraded": 1.1 * length, "ci": 1.1 * length + 880})

        if month_at(time.time(), "UTC").previous == month:
            drawn = {query.panel: query for query in queries("workloads")}
            shown = [drawn[f"{title}, last month"].expand(HOUR) for title in ("Cost", "Days covered", "Silent nodes")]
            assert list(map(fleet.prometheus.value, shown)) == pytest.approx([sum(due.values()), length / DAY, 1])
            columns = [
                fleet.prometheus.query(each.expand(HOUR)) for each in filter(of_last_month, queries("workloads"))
            ]
            assert (len(columns), all(columns)) == (8, True)
            assert {each.labels["k8s_namespace_name"]: each.value for each in columns[0]} == pytest.approx(due)
        (query,) = manual_queries("bills.md")
        points = fleet.prometheus.query(query.replace("2026-11", month.name))
        assert {point.labels["k8s_namespace_name"]: point.value for point in points} == pytest.approx(due)


def test_a_month_s_sums_are_kept_for_13_months_and_its_nodes_for_two(tmp_path):
    past = [month_at(time.time(), "UTC").previous]
    while len(past) < 15:
        past.append(past[-1].previous)
    with months(tmp_path, past[-1].start) as fleet:
        fleet.add("only", [Stay("ml")])
        run_until_now(fleet, 2.5 * DAY)
        for month in (past[0], past[11]):
            status, found = bill(fleet, month)
            assert (status, costs(found)) == (0, pytest.approx({"ml": 1.1 * (month.end - month.start)}))
        assert bill(fleet, past[14])[1]["remarks"][0] == f"No ledger has {past[14].name}."
        done = run("bill", f"--prometheus={fleet.prometheus.url}", f"--month={past[3].name}", "--by=node")
        assert (done.returncode, "no longer has" in done.stderr) == (1, True)


def test_after_an_outage_longer_than_the_rules_outlast_the_bill_says_what_it_may_lack(tmp_path):
    month = month_at(time.time(), "UTC").previous
    with months(tmp_path, month.start) as fleet:
        for name in ("removed", "stays"):
            fleet.add(name, [Stay(name)])
        fleet.run_for(2 * DAY, DAY)
        fleet.nodes.pop("removed").kill_all()
        fleet.run_for(4 * DAY, DAY, is_watched=False)
        run_until_now(fleet, DAY / 2)
        own_samples = 'last_over_time(hw_gpu_bill_cost{k8s_node_name="removed"}[70d])'
        eventually(lambda: not fleet.prometheus.query(own_samples), timeout=180, pause=1)
        status, found = bill(fleet, month)
    assert (status, list(costs(found))) == (1, ["stays"])
    assert found["remarks"] == [
        "Nodes that left early in the month may be missing: the ledger's recording rules have run only since"
        f" {month.name}-07T12:00Z."
    ]


def test_a_cluster_whose_prometheus_has_gone_is_still_billed_from_a_store_of_several(tmp_path):
    month = month_at(time.time(), "UTC").previous
    with months(tmp_path, month.start - 2 * DAY, days=90) as fleet:
        for name in ("closed", "open"):
            fleet.add(f"{name}-1", [Stay(name)], cluster=name)
        fleet.run_for(4 * DAY, DAY)
        fleet.nodes.pop("closed-1").kill_all()
        run_until_now(fleet, 2 * DAY)
        due = {"closed": 1.1 * 2 * DAY, "open": 1.1 * (month.end - month.start)}
        status, found = bill(fleet, month)
        assert (status, costs(found), list(found["silent"])) == (1, pytest.approx(due), ["closed/closed-1"])
        status, found = bill(fleet, month, "--cluster=open")
        assert (status, costs(found)) == (0, pytest.approx({"open": due["open"]}))


@pytest.mark.parametrize("has_rules_in_each_cluster", [False, True])
def test_a_cluster_that_is_given_a_name_is_billed_once(has_rules_in_each_cluster, tmp_path):
    month = month_at(time.time(), "UTC").previous
    with months(tmp_path, month.start - 2 * DAY, days=90) as fleet:
        fleet.has_rules_in_each_cluster = has_rules_in_each_cluster
        fleet.add("only", [Stay("ml")])
        fleet.run_for(12 * DAY, 2 * DAY)
        fleet.clusters["only"] = "east"
        run_until_now(fleet, 2 * DAY)
        due = pytest.approx(1.1 * (month.end - month.start))
        found = bill(fleet, month)[1]
        assert (costs(found), found["nodes"], found["silent"]) == ({"ml": due}, 1, {})
        assert costs(bill(fleet, month, "--by=node")[1], "node") == {"east/only": due}
        (query,) = manual_queries("bills.md")
        assert fleet.prometheus.value(query.replace("2026-11", month.name)) == due


@pytest.mark.parametrize("minutes", [5, 20])
def test_the_bill_is_right_while_both_names_of_a_cluster_are_recent(minutes, tmp_path):
    month = month_at(time.time() - HOUR, "UTC").previous
    with months(tmp_path, month.start - 2 * DAY, days=90) as fleet:
        fleet.has_rules_in_each_cluster = False
        fleet.add("only", [Stay("ml")])
        fleet.run_for(int(time.time() - fleet.start) - 60 * minutes, 2 * DAY)
        fleet.clusters["only"] = "east"
        fleet.run_for(60 * minutes, 300)
        assert costs(bill(fleet, month)[1]) == {"ml": pytest.approx(1.1 * (month.end - month.start))}


def test_rules_that_begin_to_fail_leave_no_outdated_sum_in_the_bill(tmp_path):
    month = month_at(time.time(), "UTC").previous
    with months(tmp_path, month.start - 2 * DAY) as fleet:
        fleet.add("only", [Stay("ml")])
        fleet.run_for(4 * DAY, 2 * DAY)
        costly = {kept(metric) for metric in TOTALS.values()}
        fleet.rules = [rule for rule in fleet.rules if rule["record"] not in costly]
        run_until_now(fleet, 2 * DAY)
        status, found = bill(fleet, month)
    assert (status, costs(found)) == (0, pytest.approx({"ml": 1.1 * (month.end - month.start)}))
