"""Real receivers take the exporter's two outputs, and end up with the same series."""

import subprocess
import time

import pytest
import yaml

from tests.lab.servers import Collector, Prometheus, VictoriaMetrics, free_address, tool
from tests.real.monitoring.scenarios import TROUBLED, pushing_to, simulating
from tests.support.exporter import eventually

AT_400_W = {"node": "max1550", "events": [{"gpu": 0, "set": {"power": 400}}]}
# What each way in adds to a series.
TARGET_LABELS = ("job", "instance")
RESOURCE_LABELS = ("service_", "scope_", "telemetry_", "host_")


def identities(series, ignore):
    return {frozenset(pair for pair in labels.items() if not pair[0].startswith(ignore)) for labels in series}


@pytest.fixture
def victoria():
    with VictoriaMetrics() as server:
        yield server


def test_promtool_finds_nothing_to_object_to(tmp_path):
    with simulating(TROUBLED, tmp_path) as exporter:
        scrape = exporter.until(lambda series: {"hw_gpu_fault", "hw_gpu_eu_stalls_ratio"} <= series.names())
    done = subprocess.run([tool("promtool"), "check", "metrics"], input=scrape.text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_the_collector_takes_otlp(protocol, victoria, tmp_path):
    with (
        Collector(forward_to=victoria.otlp_endpoint) as collector,
        simulating(AT_400_W, tmp_path, env=pushing_to(collector.endpoints[protocol], protocol)) as exporter,
    ):
        exporter.until(lambda series: series.value("sysman_exporter_source_up", source="otlp") == 1)

        def arrived():
            victoria.flush()
            assert victoria.value('hw_power_watts{k8s_node_name="node-1"}') == pytest.approx(400, rel=0.01)

        eventually(arrived)
        assert "Name: hw.energy" in collector.log
        assert "AggregationTemporality: Cumulative" in collector.log
        assert "AggregationTemporality: Delta" not in collector.log


def test_victoriametrics_by_otlp_has_the_names_and_labels_of_prometheus_by_scrape(victoria, tmp_path):
    everything = '{__name__=~"hw_.+|sysman_exporter_.+"}'
    with (
        simulating(TROUBLED, tmp_path, env=pushing_to(victoria.otlp_endpoint)) as exporter,
        Prometheus([exporter.port]) as prometheus,
    ):

        def same():
            victoria.flush()
            served = [{"__name__": sample.name, **sample.labels} for sample in exporter.scrape().samples]
            scraped = identities((point.labels for point in prometheus.query(everything)), TARGET_LABELS)
            pushed = identities((point.labels for point in victoria.query('{__name__!=""}')), RESOURCE_LABELS)
            assert "hw_gpu_errors_lifetime" in {labels["__name__"] for labels in served}
            assert scraped == identities(served, ())
            assert pushed == scraped

        eventually(same, timeout=40, pause=1)
        assert prometheus.value("up") == 1


def test_a_pod_label_has_one_name_by_scrape_and_by_otlp(victoria, tmp_path):
    scenario = {"node": "b60", "pods": [{"name": "train", "gpus": [0], "labels": {"a--b": "x"}}]}
    env = pushing_to(victoria.otlp_endpoint)
    with simulating(scenario, tmp_path, "--kubernetes.pod-labels=a--b", env=env) as exporter:
        exporter.until(lambda series: bool(series.find("hw_gpu_allocation", k8s_pod_label_a_b="x")))

        def arrived():
            victoria.flush()
            assert victoria.query('hw_gpu_allocation{k8s_pod_label_a_b="x"}')

        eventually(arrived)


@pytest.mark.parametrize(
    ("protocol", "reason"), [("grpc", "UNAVAILABLE: failed to make an HTTP"), ("http/protobuf", "503 Service Unavail")]
)
def test_the_reason_of_a_collector_that_cannot_pass_metrics_on_is_logged(protocol, reason, tmp_path):
    collector = Collector(forward_to=f"http://{free_address()}")
    config = yaml.safe_load((path := collector.directory / "otelcol.yaml").read_text())
    config["exporters"]["otlp_http"] |= {"sending_queue": {"enabled": False}, "retry_on_failure": {"enabled": False}}
    path.write_text(yaml.safe_dump(config))
    with collector:
        env = pushing_to(collector.endpoints[protocol], protocol) | {"OTEL_EXPORTER_OTLP_TIMEOUT": "750"}
        with simulating({"node": "b60"}, tmp_path, env=env) as exporter:
            exporter.until(lambda series: series.value("sysman_exporter_source_up", source="otlp") == 0)
            eventually(lambda: reason in exporter.log and "connection refused" in exporter.log)


def test_the_sum_of_power_does_not_double_when_the_holder_changes(victoria, tmp_path):
    turns = {"first": ("0s", "8s"), "second": ("8s", "12s"), "third": ("15s", "1h")}
    pods = [
        {"namespace": "ml", "name": name, "gpus": [0], "at": start, "until": end}
        for name, (start, end) in turns.items()
    ]
    started = time.time()
    with simulating(AT_400_W | {"pods": pods}, tmp_path, env=pushing_to(victoria.otlp_endpoint)):

        def third_holds_it():
            victoria.flush()
            assert (victoria.value('count_over_time(hw_power_watts{k8s_pod_name="third"}[1m])') or 0) >= 3

        eventually(third_holds_it, timeout=60, pause=0.5)
        ended = time.time()
    holders = {
        curve.labels.get("k8s_pod_name") for curve in victoria.query_range("hw_power_watts", started, ended, 0.25)
    }
    assert holders == {*turns, None}
    (total,) = victoria.query_range("sum(hw_power_watts)", started, ended, 0.25)
    assert [watts for _, watts in total.values] == pytest.approx([400] * len(total.values), rel=0.05)


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_the_collector_takes_events_as_logs(protocol, tmp_path):
    pods = [{"namespace": "ml", "name": name, "gpus": [0]} for name in ("culprit", "bystander")]
    events = [{"at": 1, "gpu": 0, "incident": "hang", "pod": "culprit"}, {"at": 2, "gpu": 0, "fault": "unplug"}]
    with Collector() as collector:
        env = pushing_to(collector.endpoints[protocol], protocol)
        env |= {"OTEL_LOGS_EXPORTER": "otlp", "OTEL_METRICS_EXPORTER": "none"}
        with simulating({"node": "b60", "pods": pods, "events": events}, tmp_path, env=env) as exporter:
            eventually(lambda: "EventName: hw.gpu.verdict" in collector.log)
            exporter.until(lambda series: series.value("sysman_exporter_source_up", source="otlp") == 1)
        resource, hang, verdict = collector.log.split("LogRecord #")
    assert "k8s.node.name: Str(node-1)" in resource
    for expected in ("SeverityText: WARN", "k8s.pod.name: Str(culprit)", "pci.bdf: Str(0000:03:00.0)", "Timedout job"):
        assert expected in hang
    for expected in ("SeverityText: ERROR", "Body: Str(0000:03:00.0 is failed: gone", "Str(reboot)", "power_watts"):
        assert expected in verdict


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_the_collector_takes_an_ended_job_as_a_log(protocol, tmp_path):
    pods = [{"namespace": "ml", "name": "train", "gpus": [0], "until": 5}]
    with Collector() as collector:
        env = pushing_to(collector.endpoints[protocol], protocol)
        env |= {"OTEL_LOGS_EXPORTER": "otlp", "OTEL_METRICS_EXPORTER": "none"}
        with simulating({"node": "b60", "pods": pods}, tmp_path, env=env):
            eventually(lambda: "EventName: hw.gpu.job" in collector.log)
        _, record = collector.log.split("LogRecord #")
    for expected in ("k8s.pod.name: Str(train)", "Body: Str(ml/train/main has ended", "job.energy_joules: Double("):
        assert expected in record
    assert '"address":"0000:03:00.0"' in record
    assert "cost" not in record
