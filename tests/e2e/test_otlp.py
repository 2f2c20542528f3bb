"""OTLP over HTTP and gRPC, as a receiver sees it."""

import time

import pytest

from tests.support.exporter import Exporter, eventually, run
from tests.support.kubelet import Kubelet, container, pod
from tests.support.otlp import PROTOCOLS, Receiver

CUMULATIVE = 2


@pytest.fixture(params=PROTOCOLS)
def receiver(request):
    with Receiver(request.param) as receiver:
        yield receiver


def held_by(name):
    return [pod("ml", name, container("main", "card0-0"))]


def holders(receiver):
    """The pods of the last request's power, and whether each has ended."""
    assert receiver.requests
    return {point.labels.get("k8s.pod.name"): point.ended for point in receiver.requests[-1].points("hw.power")}


def power_of(receiver, name):
    return [point for point in receiver.points("hw.power") if point.labels.get("k8s.pod.name") == name]


def up(series):
    return series.value("sysman_exporter_source_up", source="otlp")


def test_an_export_is_the_scrape_under_the_standard_variables(receiver):
    variables = receiver.env | {
        "NODE_NAME": "node-1",
        "POD_NAME": "exporter-x1",
        "OTEL_SERVICE_NAME": "gpus",
        "OTEL_RESOURCE_ATTRIBUTES": "k8s.cluster.name=prod,k8s.pod.name=exporter-x1,k8s.namespace.name=monitoring",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer hunter2==,X-Tenant=a%2Cb",
        "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta",
    }
    with Exporter("--simulate=max1550x2", "--interval=2m", env=variables) as exporter:
        request = eventually(lambda: bool(receiver.requests) and receiver.requests[0])
        scraped = exporter.scrape()
        assert "always cumulative" in exporter.log

    assert (request.headers["authorization"], request.headers["x-tenant"]) == ("Bearer hunter2==", "a,b")
    del request.resource["service.version"]
    assert request.resource == {
        "service.name": "gpus",
        "service.instance.id": "node-1/exporter-x1",
        "k8s.node.name": "node-1",
        "k8s.cluster.name": "prod",
    }
    energy, power, memory = (request.metrics[name] for name in ("hw.energy", "hw.power", "hw.gpu.memory.usage"))
    assert (energy.unit, energy.sum.is_monotonic, energy.sum.aggregation_temporality) == ("J", True, CUMULATIVE)
    assert (memory.unit, memory.sum.is_monotonic, memory.sum.aggregation_temporality) == ("By", False, CUMULATIVE)
    assert (power.unit, power.WhichOneof("data")) == ("W", "gauge")
    sent = [
        (sorted((key.replace(".", "_"), text) for key, text in point.labels.items()), point.value)
        for point in request.points()
    ]
    at_first = [
        (sorted((one.labels | {"cluster": "prod"}).items()), 0 if one.name.endswith("_total") else one.value)
        for one in scraped.samples
    ]
    assert sorted(sent) == sorted(at_first)


def test_start_times_end_markers_and_the_last_export(receiver):
    began = time.time_ns()
    with Kubelet(held_by("first")) as kubelet:
        flags = ("--simulate=b60", "--interval=200ms", f"--kubelet.socket={kubelet.socket}")
        with Exporter(*flags, env=receiver.env) as exporter:
            eventually(lambda: holders(receiver) == {"first": False})
            changed, kubelet.pods = time.time_ns(), held_by("second")
            eventually(lambda: holders(receiver) == {"second": False})
            assert exporter.stop() == 0

    *alive, marker = power_of(receiver, "first")
    assert marker.ended
    assert not any(point.ended for point in alive)
    assert marker.time == power_of(receiver, "second")[0].time  # so power is never counted twice

    energy = [point for point in receiver.points("hw.energy") if not point.ended]
    (start,) = {point.start for point in energy}
    assert began <= start <= energy[0].time
    assert [point.time for point in energy] == sorted({point.time for point in energy})
    assert [point.value for point in energy] == sorted(point.value for point in energy)
    held = receiver.points("hw.gpu.workload.allocation.time")
    (start,) = {point.start for point in held if point.labels["k8s.pod.name"] == "second"}
    assert start >= changed

    assert all(point.ended for point in {point.key: point for point in receiver.points()}.values())


def test_sigterm_sends_what_was_sampled_since_the_last_export(receiver):
    variables = receiver.env | {"OTEL_METRIC_EXPORT_INTERVAL": "600000"}
    with Exporter("--simulate=b60", "--interval=200ms", env=variables) as exporter:
        first = eventually(lambda: bool(receiver.requests) and receiver.points("hw.energy")[0])
        scraped = exporter.until(lambda series: series.sum("hw_energy_joules_total") > first.value)
        assert exporter.stop() == 0
    _, last, marker = receiver.points("hw.energy")
    assert last.value >= scraped.value("hw_energy_joules_total")
    assert (last.ended, marker.ended, marker.time - last.time >= 1_000_000) == (False, True, True)


def test_an_endpoint_that_is_down_refuses_or_hangs_holds_up_nothing(receiver):
    receiver.stop()
    variables = receiver.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "700", "OTEL_EXPORTER_OTLP_HEADERS": "key=hunter2"}
    with Kubelet(held_by("first")) as kubelet:
        flags = ("--simulate=b60", "--interval=200ms", "--log.level=debug", f"--kubelet.socket={kubelet.socket}")
        with Exporter(*flags, env=variables) as exporter:
            exporter.until(lambda series: up(series) == 0 and series.value("hw_gpu_up") == 1)
            receiver.refusal = "hunter2 is not a key"
            receiver.start()
            eventually(lambda: receiver.calls >= 3)
            receiver.refusal = ""
            eventually(lambda: holders(receiver) == {"first": False})
            exporter.until(lambda series: up(series) == 1)

            receiver.hanging, kubelet.pods = True, held_by("second")
            exporter.until(
                lambda series: up(series) == 0 and bool(series.find("hw_power_watts", k8s_pod_name="second"))
            )
            receiver.hanging = False
            eventually(lambda: power_of(receiver, "first")[-1].ended)  # the marker was kept for it

            assert "hunter2" not in exporter.log
            assert exporter.log.count("<secret> is not a key") == 1


def test_an_export_that_hangs_holds_up_neither_samples_nor_the_stop(receiver):
    receiver.hanging = True
    variables = receiver.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000"}
    with Exporter("--simulate=b60", "--interval=200ms", env=variables) as exporter:
        eventually(lambda: receiver.calls == 1)
        later = time.time() + 0.5
        exporter.until(lambda series: series.sum("sysman_exporter_sample_timestamp_seconds") > later)
        assert (exporter.stop(), receiver.calls) == (0, 1)


def test_no_otlp_setting_stops_the_scrapes():
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": "collector:4318",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "zstd",
        "OTEL_METRIC_EXPORT_INTERVAL": "30s",
        "OTEL_LOGS_EXPORTER": "otlp",
    }
    with Exporter("--simulate=b60", env=variables) as exporter:
        exporter.until(lambda series: up(series) == 0 and series.value("hw_gpu_up") == 1)
        assert exporter.stop() == 0
        for said in ("'zstd' is ignored", "'30s' is ignored", "no OTLP metrics are sent", "no OTLP logs are sent"):
            assert exporter.log.count(said) == 1
    alone = run("serve", "--simulate=b60", "--web.listen-address=", env=variables)
    assert alone.returncode == 2
    assert "there is no output: OTEL_EXPORTER_OTLP_ENDPOINT: expected a URL" in alone.stderr


def test_without_http_a_sidecar_pushes_as_its_own_instance():
    with Receiver("http/protobuf") as receiver:
        variables = receiver.env | {"POD_NAMESPACE": "ml", "POD_NAME": "train-0"}
        exporter = Exporter("--simulate=b60", "--sidecar", "--web.listen-address=", env=variables)
        try:
            eventually(lambda: bool(receiver.requests))
            with pytest.raises(OSError, match="refused"):
                exporter.get("/metrics")
        finally:
            exporter.__exit__(None)
    assert receiver.requests[0].resource["service.instance.id"] == "ml/train-0"
