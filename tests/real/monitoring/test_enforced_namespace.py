"""All the rules on the simulator's output, as Prometheus Operator loads them under `enforcedNamespaceLabel`."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.lab.servers import Prometheus
from tests.real.monitoring.chart_rules import render, save
from tests.real.monitoring.enforcement import NAMESPACE, enforced_job, enforced_rules
from tests.real.monitoring.scenarios import ADDRESSES, TROUBLED, simulating
from tests.support.exporter import eventually, run

HOT, SHARED, IDLE, NARROW, FREE, GONE = ADDRESSES
# Only its namespace tells it from the other idle pod on that GPU.
NAMESAKE = {"namespace": "search", "name": "debug", "gpus": [1], "load": 0}
# As kube-state-metrics gives it from a namespace of its own. By this, node-2 has left the cluster.
MEMBER = {"record": "kube_node_info", "expr": "vector(1)", "labels": {"node": "node-1", "namespace": "monitoring"}}
each_monitor = pytest.mark.parametrize("monitor", ["default", "workload_labels"])


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A minute lasts a second. `plain` has the rules as they are shipped."""
    directory = tmp_path_factory.mktemp("enforced")
    groups = render(dcgm={"enabled": True}, xpum={"enabled": True}, alerts={"IntelGPUHeldButIdle": {"for": "5m"}})
    shipped = save(groups, tmp_path_factory.mktemp("shipped"))
    enforced = save([*enforced_rules(groups), {"name": "kube-state-metrics", "rules": [MEMBER]}], directory)
    troubled = TROUBLED | {"pods": [*TROUBLED["pods"], NAMESAKE]}
    wedged = {"node": "b60", "pods": [], "events": [{"gpu": 0, "fault": "wedged"}]}
    with ExitStack() as stack:
        first = stack.enter_context(simulating(troubled, directory, "--billing.gpu-hour=default=3600"))
        second = stack.enter_context(simulating(wedged, directory, node="node-2"))
        ports = {"node-1": first.port, "node-2": second.port}

        def start(rules, *flags):
            return stack.enter_context(
                Prometheus(scrape_configs=[enforced_job(ports, *flags)], rules=[rules], speed=60)
            )

        yield SimpleNamespace(
            plain=start(shipped),
            default=start(enforced),
            workload_labels=start(enforced, "--set=prometheus.workloadLabels=true"),
            second=second,
        )


def values(prometheus, expression, label):
    return {point.labels.get(label): point.value for point in prometheus.query(expression)}


def firing(prometheus, *labels):
    found = prometheus.query('ALERTS{alertstate="firing"}')
    return sorted(tuple(point.labels.get(name, "") for name in ("alertname", *labels)) for point in found)


@each_monitor
def test_the_counts_are_the_scenario_s(monitor, lab):
    due = {"": 7, "_held": 4, "_free": 2, "_idle": 1, "_throttled": 1, "_unwell": 4}

    def counted():
        assert {state: getattr(lab, monitor).value(f"cluster:hw_gpus{state}:count") for state in due} == due

    eventually(counted, timeout=40, pause=1)


@each_monitor
def test_each_namespace_has_its_own_rates_and_its_own_line_of_the_bill(monitor, lab):
    prometheus = getattr(lab, monitor)
    gpus = {"ml": 2, "serving": 2 / 3, "search": 1 / 3, "notebooks": 1}  # each costs 1 a second

    def billed():
        rates = values(prometheus, "namespace:hw_gpu_allocation_time_seconds:rate5m > 0", "k8s_namespace_name")
        assert rates == pytest.approx(gpus, rel=0.2)
        done = run("bill", f"--prometheus={prometheus.url}", "--month=this", "--format=json")
        costs = {row["namespace"]: row["cost"] for row in json.loads(done.stdout)["rows"] if row["cost"]}
        seconds = prometheus.value(
            'hw_gpu_bill_end_timestamp_seconds{k8s_node_name="node-1"}'
            " - on (ledger, period) hw_gpu_bill_start_timestamp_seconds"
        )
        assert costs == pytest.approx({name: count * seconds for name, count in gpus.items()}, rel=0.2)

    eventually(billed, timeout=60, pause=2)


@each_monitor
def test_the_scenario_s_troubles_fire_their_alerts_and_no_others(monitor, lab):
    on_the_first = [
        *((name, HOT, "") for name in ("UncorrectedError", "Degraded", "NearTemperatureLimit", "ThermalThrottling")),
        *((name, SHARED, "") for name in ("CorrectedErrorBurst", "FabricLinkFailed")),
        *((name, NARROW, "") for name in ("ResetOrProgrammingError", "PCIeErrors", "PCIeLinkNarrow")),
        ("WorkloadHangs", NARROW, "ml"),
        ("HeldButIdle", SHARED, "serving"),
        ("HeldButIdle", SHARED, "search"),
        ("HeldButIdle", IDLE, "notebooks"),
        ("Down", GONE, ""),
    ]
    due = [(f"IntelGPU{name}", "node-1", *rest, NAMESPACE) for name, *rest in on_the_first]
    due.append(("IntelGPUDown", "node-2", HOT, "", NAMESPACE))

    def fired():
        prometheus = getattr(lab, monitor)
        assert firing(prometheus, "k8s_node_name", "pci_bdf", "k8s_namespace_name", "namespace") == sorted(due)
        summaries = [alert["annotations"]["summary"] for alert in prometheus.api("alerts")["alerts"]]
        assert f"GPU {HOT} on node-1 is slowed by heat. Held by ml/train-0." in summaries

    eventually(fired, timeout=120, pause=1)


@each_monitor
def test_every_recording_rule_has_the_series_that_it_has_without_enforcement(monitor, lab):
    def recorded(prometheus):
        found = prometheus.query('{__name__=~".+:.+|DCGM_.+|xpum_.+"}')
        return sorted(sorted((point.labels | {"namespace": ""}).items()) for point in found)

    def alike():
        assert getattr(lab, monitor).query("version:hw_gpu_hangs:rate5m")
        assert recorded(getattr(lab, monitor)) == recorded(lab.plain)

    eventually(alike, timeout=40, pause=1)


def test_without_kube_state_metrics_a_node_that_has_left_keeps_its_page_and_is_missed(lab):
    servers = lab.default, lab.workload_labels
    page, missed = ("IntelGPUDown", "node-2"), ("SysmanExporterGone", "node-2")
    eventually(lambda: all(page in firing(each, "k8s_node_name") for each in servers), timeout=40)
    lab.second.stop()
    eventually(lambda: all({page, missed} <= set(firing(each, "k8s_node_name")) for each in servers), timeout=40)


@each_monitor
def test_no_evaluation_has_failed(monitor, lab):
    def counted(name):
        text = getattr(lab, monitor).get("/metrics")
        return list(map(float, re.findall(rf"^prometheus_rule_{name}_total\S+ (\S+)", text, re.MULTILINE)))

    eventually(lambda: min(counted("evaluations"), default=0) >= 10, timeout=40)
    assert sum(counted("evaluation_failures")) == 0, getattr(lab, monitor).log[-3000:]
