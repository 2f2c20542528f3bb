"""Two clusters, whose nodes have one name, push through deploy/otel-collector.yaml into one store."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from dashboards.queries import queries
from tests.lab.servers import ConfiguredCollector, VictoriaMetrics, Vmalert
from tests.real.monitoring.scenarios import ADDRESSES, pushing_to, simulating
from tests.real.monitoring.timeline import RULES
from tests.support.exporter import ROOT, eventually, run

# Both have the pod ml/train on their first GPU.
TRAIN = {"namespace": "ml", "name": "train", "load": 0.5}
CLUSTERS = {
    "east": {"node": "b60x2", "pods": [TRAIN | {"gpus": [0]}], "events": [{"at": 2, "gpu": 1, "fault": "wedged"}]},
    "west": {"node": "b60x4", "pods": [TRAIN | {"gpus": [0, 1, 2]}]},
}
PROTOCOLS = {"east": "grpc", "west": "http/protobuf"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with ExitStack() as stack:
        store = stack.enter_context(VictoriaMetrics())
        collector = stack.enter_context(ConfiguredCollector(ROOT / "deploy/otel-collector.yaml", store.otlp_endpoint))
        for name, scenario in CLUSTERS.items():
            env = pushing_to(collector.endpoints[PROTOCOLS[name]], PROTOCOLS[name], **{"k8s.cluster.name": name})
            settings = scenario, tmp_path_factory.mktemp(name), "--billing.gpu-hour=default=3600"
            stack.enter_context(simulating(*settings, env=env | {"OTEL_LOGS_EXPORTER": "otlp"}))
        vmalert = stack.enter_context(Vmalert(store, [RULES], interval="2s"))
        yield SimpleNamespace(store=store, collector=collector, vmalert=vmalert)


@pytest.mark.parametrize(
    ("title", "rule", "due"),
    [
        ("GPUs", "cluster:hw_gpus:count", {"east": 2, "west": 4}),
        ("Held", "cluster:hw_gpus_held:count", {"east": 1, "west": 3}),
        ("Unwell", "cluster:hw_gpus_unwell:count", {"east": 1, "west": 0}),
    ],
)
def test_the_rules_and_the_dashboard_count_each_cluster(title, rule, due, lab):
    panel = next(query for query in queries("fleet") if query.panel == title)

    def counted():
        assert {point.labels.get("cluster"): point.value for point in lab.store.query(rule)} == due
        assert {name: lab.store.value(panel.expand(900, cluster=name)) for name in due} == due
        assert lab.store.value(panel.expand(900)) == sum(due.values())

    eventually(counted, timeout=60, pause=1)


def test_a_page_names_its_cluster_and_no_holder_of_the_other(lab):
    def paged():
        alerts = json.loads(lab.vmalert.get("/api/v1/alerts"))["data"]["alerts"]
        pages = [alert for alert in alerts if alert["name"] == "IntelGPUDown"]
        assert [(page["labels"].get("cluster"), page["labels"]["pci_bdf"]) for page in pages] == [
            ("east", ADDRESSES[1])
        ]
        assert pages[0]["annotations"]["summary"].endswith("by no known workload.")

    eventually(paged, timeout=60, pause=1)


def test_each_cluster_has_its_own_bill(lab):
    def costs(*flags):
        done = run("bill", f"--prometheus={lab.store.url}", "--month=this", "--by=node", "--format=json", *flags)
        assert done.stdout, done.stderr
        return {row["node"]: row["cost"] for row in json.loads(done.stdout)["rows"] if row["cost"]}

    def billed():
        covered = lab.store.query(
            "hw_gpu_bill_end_timestamp_seconds - on (cluster, ledger, period) hw_gpu_bill_start_timestamp_seconds"
        )
        seconds = {point.labels["cluster"]: point.value for point in covered}
        due = {"east/node-1": seconds["east"], "west/node-1": 3 * seconds["west"]}  # a GPU costs 1 a second
        assert costs() == pytest.approx(due, rel=0.3)
        assert list(costs("--cluster=west")) == ["west/node-1"]

    eventually(billed, timeout=90, pause=2)


def test_events_go_to_the_collector_s_log(lab):
    eventually(lambda: f"{ADDRESSES[1]} is failed: wedged" in lab.collector.log, timeout=40)
