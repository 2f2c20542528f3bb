"""What reads other exporters' names gets the scenario's values, from a real Prometheus with the chart's rules."""

import re
import time
from contextlib import ExitStack

import pytest
import yaml

from tests.lab.servers import Prometheus
from tests.real.monitoring.chart_rules import render, save
from tests.real.monitoring.scenarios import ADDRESSES, simulating
from tests.support.exporter import ROOT, eventually

MANUAL = (ROOT / "docs/other-names.md").read_text()
MAX, SHARED, SOLE, FREE, OTHER_MAX = ADDRESSES[:5]
B60, MAX_1550 = "Intel(R) Arc(TM) Pro B60 Graphics", "Intel(R) Data Center GPU Max 1550"
WATTS, MHZ, DEGREES = [500, 120, 150, 40, 100], [1500, 2000, 2100, 400, 900], [70, 61, 62, 43, 44]
NODE_1 = {
    "node": ["max1550", "b60x3", "max1550"],
    "pods": [
        {"namespace": "ml", "name": "train-0", "gpus": [0], "load": 0.9},
        {"namespace": "serving", "name": "chat-1", "gpus": [1], "load": 0.5, "memory": "6GiB"},
        {"namespace": "video", "name": "transcode", "gpus": [1], "load": 0.2, "memory": "2GiB", "task": "media"},
        {"namespace": "serving", "name": "chat-2", "gpus": [2], "load": 0.7},
    ],
    "events": [
        *(
            {"gpu": gpu, "set": {"power": watts, "frequency": mhz, "temperature": degrees, "memory_used": 0.5}}
            for gpu, (watts, mhz, degrees) in enumerate(zip(WATTS, MHZ, DEGREES, strict=True))
        ),
        {"gpu": 0, "tile": 1, "set": {"temperature": 74, "frequency": 1300}},
        *(
            {
                "at": "12s",
                "gpu": 0,
                "tile": tile,
                "error": {"type": "uncorrected", "category": category, "count": count},
            }
            for tile, category, count in [(0, "reset", 1), (1, "reset", 2), (0, "memory", 3), (0, "non_compute", 4)]
        ),
    ],
}
# It can't see the host's processes, as with the chart's defaults. Its GPUs have node 1's addresses.
NODE_2 = {
    "node": "b60x2",
    "pods": [
        *({"namespace": "lab", "name": name, "gpus": [0], "load": 0.2} for name in ("one", "two")),
        *({"namespace": "lab", "name": "pair", "container": name, "gpus": [1], "load": 0.3} for name in ("a", "b")),
    ],
    "events": [{"gpu": gpu, "set": {"power": 100}} for gpu in (0, 1)],
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Node 1 is scraped twice, once with the labels that a monitor adds."""
    directory = tmp_path_factory.mktemp("other-names")
    groups = render(dcgm={"enabled": True}, xpum={"enabled": True})[-2:]
    with ExitStack() as stack:
        nodes = simulating(NODE_1, directory), simulating(NODE_2, directory, "--no-all-processes", node="node-2")
        ports = [stack.enter_context(node).port for node in nodes]
        labels = {"namespace": "monitoring", "pod": "sysman-exporter-x", "container": "exporter"}
        targets = [{"targets": [f"127.0.0.1:{port}"], "labels": labels} for port in ports]
        job = {"job_name": "monitor", "static_configs": targets}
        yield stack.enter_context(Prometheus(ports[:1], scrape_configs=[job], rules=[save(groups, directory)]))


@pytest.fixture
def gives(prometheus):
    """Waits until a query has exactly these values, each under its values of the labels `by`, joined with spaces."""

    def check(query, by, expected):
        def holds():
            points = prometheus.query(query)
            found = {" ".join(filter(None, map(point.labels.get, by.split()))): point.value for point in points}
            assert len(found) == len(points), points
            assert found == pytest.approx(expected, rel=0.03, abs=0.001)

        eventually(holds, timeout=40, pause=0.5)

    return check


def by_gpu(values):
    return {str(gpu): value for gpu, value in enumerate(values)}


@pytest.mark.parametrize("function", ["avg", "max"])
def test_opencost_gets_each_container_s_own_use(function, gives):
    series = 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{container!=""}'
    query = f"{function}({function}_over_time({series}[5s])) by (container, pod, namespace, uid, cluster_id)"
    expected = {"ml train-0": 0.9, "serving chat-1": 0.5, "video transcode": 0.2, "serving chat-2": 0.7}
    gives(query, "namespace pod container", {f"{pod} main": use for pod, use in expected.items()})


def test_opencost_learns_the_gpu_of_each_container_that_has_media_engines(gives):
    by = "container, pod, namespace, device, modelName, UUID, uid, cluster_id"
    expected = {
        f"chat-1 card1 {B60} GPU-node-1-{SHARED}": 0,
        f"transcode card1 {B60} GPU-node-1-{SHARED}": 20,
        f"chat-2 card2 {B60} GPU-node-1-{SOLE}": 0,
    }
    gives(
        f'avg(avg_over_time(DCGM_FI_DEV_DEC_UTIL{{container!=""}}[5s])) by ({by})',
        "pod device modelName UUID",
        expected,
    )


@pytest.mark.parametrize(
    ("query", "by", "expected"),
    [
        ("DCGM_FI_DEV_GPU_TEMP%s", "gpu", by_gpu([74, *DEGREES[1:]])),
        ("avg(DCGM_FI_DEV_GPU_TEMP%s)", "", {"": (74 + sum(DEGREES[1:])) / 5}),
        ("DCGM_FI_DEV_POWER_USAGE%s", "gpu", by_gpu(WATTS)),
        ("sum(DCGM_FI_DEV_POWER_USAGE%s)", "", {"": sum(WATTS)}),
        ("DCGM_FI_DEV_SM_CLOCK%s * 1000000", "gpu", by_gpu(mhz * 1e6 for mhz in [1400, *MHZ[1:]])),
        (
            "DCGM_FI_DEV_GPU_UTIL%s",
            "gpu pod",
            {"0 train-0": 90, "1 chat-1": 50, "1 transcode": 20, "2 chat-2": 70, "3": 0, "4": 0},
        ),
        (
            "DCGM_FI_DEV_FB_USED%s / 1024",
            "gpu pod",
            {"0 train-0": 64, "1 chat-1": 6, "1 transcode": 2, "2 chat-2": 12, "3": 12, "4": 64},
        ),
        ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE%s", "", {}),
    ],
)
def test_a_panel_of_nvidia_s_dashboard(query, by, expected, gives):
    gives(query % '{instance=~"node-1", gpu=~"0|1|2|3|4"}', by, expected)


def test_the_variables_of_nvidia_s_dashboard_and_a_uuid_for_each_gpu(gives):
    gives("count by (instance) (DCGM_FI_DEV_GPU_TEMP)", "instance", {"node-1": 5, "node-2": 2})
    gives('count(count by (UUID) (DCGM_FI_DEV_GPU_TEMP{vendor="intel"}))', "", {"": 7})


def test_the_other_readings_of_dcgm(gives):
    gives('DCGM_FI_DEV_FB_FREE{Hostname="node-1"} / 1024', "gpu", by_gpu([64, 12, 12, 12, 64]))
    gives('DCGM_FI_DEV_ENC_UTIL{hostname="node-1"} > 0', "pod", {"transcode": 20})
    # The simulator's memory is 8 °C cooler than its chip.
    gives('DCGM_FI_DEV_MEMORY_TEMP{pod="chat-2"}', "pci_bus_id", {"00000000:05:00.0": DEGREES[2] - 8})
    joules = 'max by (k8s_node_name, pci_bdf) (hw_energy_joules_total{k8s_node_name="node-1"})'
    ratio = f'DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{pod=""}} / on (k8s_node_name, pci_bdf) group_left () {joules}'
    gives(f"round(log10({ratio}))", "gpu", by_gpu([3] * 5))


def test_no_total_is_copied_to_sharers_whose_use_is_unknown(gives):
    gives('DCGM_FI_DEV_GPU_UTIL{instance="node-2"}', "gpu pod container", {"0": 40, "1 pair": 60})
    gives('DCGM_FI_DEV_POWER_USAGE{instance="node-2"}', "gpu pod container", {"0": 100, "1 pair": 100})


@pytest.mark.parametrize("prefix", ["", "exported_"])
def test_the_usual_recipes_of_keda_and_the_adapter(prefix, gives, prometheus):
    namespace, pod, container = (f"{prefix}{label}" for label in ("namespace", "pod", "container"))
    held = f'{{{namespace}!="",{pod}!=""}}'
    everyone = {"train-0": 90, "chat-1": 50, "transcode": 20, "chat-2": 70, "pair": 60}
    gives(f"avg(DCGM_FI_DEV_GPU_UTIL{held}) by ({pod})", pod, everyone)
    chosen = f'DCGM_FI_DEV_GPU_UTIL{{{namespace}="serving",{pod}=~"chat-1|chat-2",{container}="main"}}'
    gives(f"avg(avg_over_time({chosen}[5s])) by ({pod})", pod, {"chat-1": 50, "chat-2": 70})
    # The scenario can't set the memory's traffic.
    traffic = prometheus.query("avg by (k8s_pod_name) (hw_gpu_memory_bandwidth_utilization_ratio{k8s_pod_name!=''})")
    percent = {point.labels["k8s_pod_name"]: 100 * point.value for point in traffic}
    assert percent.keys() == {"train-0", "chat-2", "pair"}
    gives(f"avg(DCGM_FI_DEV_MEM_COPY_UTIL{held}) by ({pod})", pod, percent)


def manual_s(kind):
    [block] = [block for block in re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL) if kind in block]
    return yaml.safe_load(block)


def test_the_manual_s_scaled_object_gets_one_series_with_the_sum_of_its_replicas(gives):
    [trigger] = manual_s("ScaledObject")["spec"]["triggers"]
    gives(trigger["metadata"]["query"], "", {"": 50 + 70})


def test_the_manual_s_adapter_rule_finds_the_pods_and_their_use(gives, prometheus):
    [rule] = manual_s("seriesQuery")
    label_of = {target["resource"]: label for label, target in rule["resources"]["overrides"].items()}
    matchers = f'{label_of["namespace"]}="serving",{label_of["pod"]}=~"chat-1|chat-2"'
    fields = {"Series": "DCGM_FI_DEV_GPU_UTIL", "LabelMatchers": matchers, "GroupBy": label_of["pod"]}
    query = re.sub(r"<<\.(\w+)>>", lambda match: fields[match[1]], rule["metricsQuery"])
    gives(query, "pod", {"chat-1": 50, "chat-2": 70})
    found = prometheus.api("series", {"match[]": rule["seriesQuery"], "start": time.time() - 60})
    assert {series["__name__"] for series in found} == {fields["Series"]}
    assert {series[label_of["namespace"]] for series in found} == {"ml", "serving", "video", "lab"}


def of(address, *matchers):
    return "{" + ", ".join(('node="node-1"', f'pci_bdf="{address}"', *matchers)) + "}"


@pytest.mark.parametrize(
    ("query", "by", "expected"),
    [
        (f"xpum_engine_ratio{of(MAX)}", "src sub_dev", {"direct 0": 0.9, "direct 1": 0.9, "avg": 0.9}),
        (f"xpum_engine_ratio{of(SOLE)}", "src sub_dev", {"direct": 0.7}),
        (f"xpum_engine_group_ratio{of(SHARED)}", "type", {"compute": 0.5, "media": 0.2, "render": 0, "copy": 0}),
        (
            f"xpum_per_engine_ratio{of(SHARED)} > 0",
            "type engine_id",
            {"compute 0": 0.5}
            | {f"{kind} {index}": 0.2 for kind in ("decoder", "media_enhancement") for index in "01"},
        ),
        (f"xpum_frequency_mhz{of(MAX, 'type=`actual`')}*1000000", "sub_dev", {"0": 1.5e9, "1": 1.3e9}),
        (f"xpum_temperature_celsius{of(MAX, 'location=`gpu`')}", "sub_dev", {"0": 70, "1": 74}),
        (f"xpum_max_temperature_celsius{of(SOLE)}", "location", {"gpu": 62, "mem": 54}),
        ('xpum_power_watts{node="node-1", sub_dev=""}', "pci_bdf", dict(zip(ADDRESSES, WATTS, strict=False))),
        (f"count by (sub_dev) (xpum_energy_joules_total{of(MAX)})", "sub_dev", {"": 1, "0": 1, "1": 1}),
        (f"xpum_memory_used_bytes{of(MAX)} / 2^30", "sub_dev", {"0": 32, "1": 32}),
        (f"xpum_memory_ratio{of(MAX)}", "src sub_dev", {"direct 0": 0.5, "direct 1": 0.5, "avg": 0.5}),
        (f"xpum_resets_total{of(MAX)}", "src sub_dev", {"direct 0": 1, "direct 1": 2, "sum": 3}),
        (f"xpum_non_compute_errors_total{of(MAX)} > 0", "type sub_dev", {"uncorrectable 0": 7, "uncorrectable": 7}),
        (
            f"count by (sub_dev, dst_pci_bdf, dst_sub_dev) (rate(xpum_fabric_tx_bytes_total{of(MAX)}[10s]))",
            "sub_dev dst_pci_bdf dst_sub_dev",
            {f"0 {OTHER_MAX} 0": 1, f"1 {OTHER_MAX} 1": 1},
        ),
        (f"xpum_eu_idle_ratio{of(FREE)}", "", {"": 1}),
        (
            f"xpum_power_watts{of(MAX, 'sub_dev=``')}",
            "instance dev_file pci_dev uuid dev_name vendor",
            # Its UUID is 8680d50b-0000-0000-0300-000000000000.
            {f"node-1 card0 0xbd5 00000000-0000-0003-0000-00000bd58086 {MAX_1550} Intel(R) Corporation": 500},
        ),
    ],
)
def test_a_panel_of_xpu_manager_s_dashboard(query, by, expected, gives):
    gives(query, by, expected)


def test_every_rule_runs_and_gives_series(prometheus):
    def all_do():
        rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
        assert [rule for rule in rules if rule["health"] != "ok"] == []
        assert [name for name in {rule["name"] for rule in rules} if not prometheus.query(name)] == []

    eventually(all_do, pause=1)
