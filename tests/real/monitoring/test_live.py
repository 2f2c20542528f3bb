"""Dashboards and rules on the simulator's own output: scraped by Prometheus, and pushed to VictoriaMetrics."""

import json
import re
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from benchmarks.fleet.timing import time_panels
from dashboards.queries import annotations, derived, expand, load, queries
from dashboards.troubles import TEXTS
from tests.lab.servers import Prometheus, VictoriaMetrics, Vmalert
from tests.real.monitoring.months import of_last_month
from tests.real.monitoring.scenarios import ADDRESSES, TROUBLED, pushing_to, simulating
from tests.real.monitoring.timeline import RULES
from tests.support.exporter import eventually

SPAN = 900
NAMES = ["fleet", "node", "workloads"]
CHOSEN = {"node": "node-1", "shown_node": "node-1", "shown_namespace": "ml", "shown_pod": "train-0"}
PRICES = "--billing.gpu-hour=default=1", "--billing.kwh=0.2"
each_route = pytest.mark.parametrize("route", ["scrape", "otlp"])


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Two nodes, of which the second has no kubelet. Only the pushed series have a cluster label."""
    directory = tmp_path_factory.mktemp("live")
    with ExitStack() as stack:
        victoria = stack.enter_context(VictoriaMetrics())
        env = pushing_to(victoria.otlp_endpoint, **{"k8s.cluster.name": "east"})
        lonely = {"node": "b60", "pods": []}, directory, f"--kubelet.socket={directory}/absent.sock"
        exporters = simulating(TROUBLED, directory, *PRICES, env=env), simulating(*lonely, node="node-2", env=env)
        ports = [stack.enter_context(exporter).port for exporter in exporters]
        yield SimpleNamespace(
            scrape=stack.enter_context(Prometheus(ports, rules=[RULES], interval="2s")),
            hurried=stack.enter_context(Prometheus(ports, rules=[RULES], speed=60)),
            otlp=victoria,
            vmalert=stack.enter_context(Vmalert(victoria, sorted(RULES.parent.iterdir()), interval="2s")),
        )


def answer(database, query, **variables):
    """The values that Grafana would get, without the notes that stand in for data."""
    expression, now = query.expand(SPAN, **CHOSEN | variables), time.time()
    if query.instant:
        return [point.value for point in database.query(expression) if "note" not in point.labels]
    curves = database.query_range(expression, now - SPAN, now, query.step(SPAN))
    return [value for curve in curves for _, value in curve.values]


def panel(name, title):
    return next(query for query in queries(name) if query.panel == title)


@each_route
@pytest.mark.parametrize("name", NAMES)
def test_every_query_of_every_panel_returns_data(name, route, lab):
    # No simulated card gives the number of its matrix engines, and these exporters did not run last month.
    waiting = [query for query in queries(name) if not ('"matrix_engine"' in query.expression or of_last_month(query))]
    waiting = [query for query in waiting if not query.expression.startswith("-1 * group(absent")]  # "no data"

    def all_answered():
        waiting[:] = [query for query in waiting if not answer(getattr(lab, route), query)]
        assert [(query.panel, query.letter) for query in waiting] == []

    eventually(all_answered, timeout=100, pause=2)  # the bills need a whole minute's boundary to pass


def hidden_variables(database):
    values = {}
    for query, label in derived("workloads"):
        found = database.query(query.expand(SPAN, **values))
        assert len(found) == 1
        values[query.panel] = found[0].labels.get(label, "")
    return values


@each_route
def test_the_hidden_variables_choose_the_pod_that_heat_slows(route, lab):
    def chosen():
        expected = CHOSEN | {"shown_within": "1m", "shown_workload": "", "shown_name": "ml/train-0"}
        assert hidden_variables(getattr(lab, route)) | {"node": "node-1"} == expected

    eventually(chosen, timeout=40, pause=1)


def test_the_benchmark_can_time_every_panel(lab):
    eventually(lambda: hidden_variables(lab.scrape), timeout=40, pause=1)
    timed = time_panels(lab.scrape, "node-1")
    assert {each.rpartition(" / ")[2] for each in timed} >= {query.panel for name in NAMES for query in queries(name)}


@each_route
@pytest.mark.parametrize("name", ["node", "workloads"])
def test_a_hang_is_an_annotation(name, route, lab):
    (query,) = (query for query in annotations(name) if query.panel == "Hangs")
    eventually(lambda: answer(getattr(lab, route), query, shown_pod="tune-0"), timeout=130, pause=2)


@each_route
def test_variables_offer_what_there_is(route, lab):
    offered = {}
    for name in NAMES:
        for variable in load(name)["templating"]["list"][1:]:
            if variable.get("hide"):
                continue
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            match = {"match[]": expand(series, {"node": "node-1", "namespace": "serving"})}
            offered[variable["name"]] = getattr(lab, route).api(f"label/{label}/values", match)
    assert offered == {
        "cluster": ["east"] if route == "otlp" else [],
        "node": ["node-1", "node-2"],
        "gpu": ADDRESSES,
        "namespace": ["ml", "notebooks", "serving"],
        "pod": ["chat-1", "debug"],
        "workload": [],
    }


@each_route
@pytest.mark.parametrize(
    ("title", "rule", "count"),
    [
        ("GPUs", "cluster:hw_gpus:count", 7),
        ("Held", "cluster:hw_gpus_held:count", 4),
        ("Free", "cluster:hw_gpus_free:count", 2),
        ("Idle while held", "cluster:hw_gpus_idle:count", 1),
        ("Throttled", "cluster:hw_gpus_throttled:count", 1),
        ("Unwell", "cluster:hw_gpus_unwell:count", 3),
    ],
)
def test_fleet_s_numbers_and_their_rules_count_the_scenario(title, rule, count, route, lab):
    database = getattr(lab, route)

    def counted():
        assert answer(database, panel("fleet", title)) == [count]
        assert database.value(rule) == count

    eventually(counted, timeout=40, pause=1)
    assert answer(database, panel("fleet", title), cluster="west") == []


@each_route
def test_fleet_and_node_list_the_scenario_s_troubles(route, lab):
    hot, shared, idle, narrow, free, gone = ADDRESSES

    def in_words(trouble):
        texts = (re.sub(pattern, text.replace("$1", "N"), trouble) for pattern, text in TEXTS.items())
        return re.sub(r"\d+", "N", next((text for text in texts if text != trouble), trouble))

    def troubles(name, title, letters="A"):
        asked = [query for query in queries(name) if query.panel == title and query.letter in letters]
        rows = [row for query in asked for row in getattr(lab, route).query(query.expand(SPAN, **CHOSEN))]
        rows.sort(key=lambda row: -row.value)
        return [(row.labels.get("pci_bdf"), in_words(row.labels.get("trouble", ""))) for row in rows]

    def listed():
        assert troubles("fleet", "Trouble, worst first") == [
            (gone, "Gone from the bus"),
            (hot, "Uncorrected error"),
            (hot, "Overheated"),
            (shared, "Xe Link failed"),
            (narrow, "Hangs in N min: N"),
            (None, "Kubelet gives no answer"),
            (shared, "N corrected errors"),
            (narrow, "N PCIe errors"),
            (narrow, "Narrow PCIe link: xN"),
        ]
        assert dict(troubles("node", "GPUs, worst first", "AB")) == {
            gone: "Gone from the bus",
            hot: "Uncorrected error",
            shared: "Xe Link failed",
            narrow: "Hangs in N min: N",
            idle: "",
            free: "",
        }

    eventually(listed, timeout=20, pause=1)


def test_the_simulator_s_troubles_fire_their_alerts_and_no_others(lab):
    hot, shared, idle, narrow, _, gone = (f"GPU {address} on node-1" for address in ADDRESSES)
    sharers, lately = "Held by serving/chat-1 serving/debug.", "Held in the last 10 minutes by"
    max_1550 = "Card: Intel(R) Data Center GPU Max 1550, serial number SIM00000."
    b60 = "Card: Intel(R) Arc(TM) Pro B60 Graphics, serial number unknown."
    expected = {
        f"{hot} had an uncorrected hardware error. Action: reset. {max_1550} {lately} ml/train-0.",
        f"{hot} is degraded: overheated. Held by ml/train-0.",
        f"{hot} is near its temperature limit (gpu sensor). It is overheated. Held by ml/train-0.",
        f"{hot} is slowed by heat. Held by ml/train-0.",
        f"{shared} has a burst of corrected errors. {sharers}",
        f"{shared} lost Xe Link port 1 of tile 0. {sharers}",
        f"{shared} has an idle holder: serving/debug.",
        f"{idle} has an idle holder: notebooks/notebook-0.",
        f"{narrow} counted a reset error. {lately} ml/tune-0.",
        f"Pod ml/tune-0 hung a GPU: {ADDRESSES[3]} on node-1.",
        f"{narrow} has corrected PCIe errors. Held by ml/tune-0.",
        f"{narrow} has a narrower PCIe link than it can use. Held by ml/tune-0.",
        f"{gone} is down: gone. Action: reboot. {b60} {lately} no known workload.",
        "The GPU exporter on node-2 gets no answer from its kubelet source.",
    }

    def fired():
        alerts = lab.hurried.api("alerts")["alerts"]
        assert {alert["annotations"]["summary"] for alert in alerts if alert["state"] == "firing"} == expected

    eventually(fired, timeout=120, pause=1)


def test_vmalert_runs_every_rule_and_finds_the_holder(lab):
    def paged():
        groups = json.loads(lab.vmalert.get("/api/v1/rules"))["data"]["groups"]
        rules = [rule for group in groups for rule in group["rules"]]
        assert [rule["lastError"] for rule in rules if rule["health"] != "ok"] == []
        alerts = {alert["name"]: alert for rule in rules for alert in rule.get("alerts") or ()}
        page = alerts.get("IntelGPUUncorrectedError", {"annotations": {}})["annotations"]
        assert page.get("summary", "").endswith("Held in the last 10 minutes by ml/train-0.")
        assert page["description"].endswith("Categories in the last hour: cache.")

    eventually(paged, timeout=40, pause=1)


def test_vmalert_gives_pushed_series_the_other_exporters_names(lab):
    def named():
        assert lab.otlp.value('DCGM_FI_DEV_GPU_TEMP{cluster="east", exported_pod="train-0"}') == 107
        assert lab.otlp.value('DCGM_FI_DEV_GPU_UTIL{gpu="1", pod="chat-1"}') == pytest.approx(50, rel=0.05)
        assert lab.otlp.value('xpum_memory_ratio{dev_file="card0", src="avg"}') == pytest.approx(0.97, rel=0.01)

    eventually(named, timeout=60, pause=1)
