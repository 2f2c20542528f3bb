"""Which alerts a real Alertmanager mutes under the shipped file, and how it routes and groups the others."""

import json

import pytest

from tests.lab.servers import Alertmanager
from tests.real.monitoring.notifications import configuration
from tests.support.exporter import eventually

OTHER_GPU = {"pci_bdf": "0000:04:00.0"}
OF_THE_NODE = {"pci_bdf": ""}


def alert(name, severity="warning", **labels):
    name = name if name.startswith(("Sysman", "Kube")) else f"IntelGPU{name}"
    return {"alertname": name, "severity": severity, "k8s_node_name": "node-1", "pci_bdf": "0000:03:00.0"} | labels


DOWN, UNCORRECTED = alert("Down", "critical"), alert("UncorrectedError", "critical")
NEAR = alert("NearTemperatureLimit", hw_sensor_location="gpu")
NO_DRIVER = alert("SysmanExporterSourceDown", source="driver", **OF_THE_NODE)
FEWER = alert("FewerThanExpected", **OF_THE_NODE)
MUTED = [
    (DOWN, UNCORRECTED),
    (DOWN, alert("RepeatedFaults")),
    (DOWN, alert("FabricLinkFailed", **OTHER_GPU)),
    (DOWN, alert("SysmanExporterWorkerRestarting", **OF_THE_NODE)),
    (DOWN, NO_DRIVER),
    (DOWN, FEWER),
    (alert("Down"), alert("PCIeErrors")),
    (UNCORRECTED, alert("PCIeErrors")),
    (UNCORRECTED, alert("CorrectedErrorBurst")),
    (UNCORRECTED, alert("Degraded", hw_gpu_fault_reason="memory")),
    (NEAR, alert("NearTemperatureLimit", hw_sensor_location="memory")),
    (NEAR, alert("ClockLags", "info")),
    (alert("ThermalThrottling"), alert("ClockLags", "info")),
    (alert("Unreadable"), alert("SysmanExporterBlind")),
    (NO_DRIVER, alert("SysmanExporterBlind")),
    (FEWER, alert("Missing")),
]
BOTH_SENT = [
    (DOWN, DOWN | OTHER_GPU),
    (DOWN, UNCORRECTED | OTHER_GPU),
    (DOWN, UNCORRECTED | {"k8s_node_name": "node-2"}),
    (DOWN, NO_DRIVER | {"source": "kubelet"}),
    (DOWN, alert("KubePodCrashLooping")),
    (UNCORRECTED, NEAR),
    (NEAR, alert("Degraded", hw_gpu_fault_reason="memory")),
    (NEAR, alert("ThermalThrottling", **OTHER_GPU)),
    (NEAR, alert("Degraded", hw_gpu_fault_reason="overheated")),
    # With severities that a site has changed.
    (alert("Down"), UNCORRECTED),
    (NEAR, alert("Degraded", "critical", hw_gpu_fault_reason="overheated")),
    (NEAR | {"severity": "info"}, alert("ThermalThrottling")),
]


def names(each):
    return each.get("alertname") if isinstance(each, dict) else None


@pytest.fixture(scope="module")
def alertmanager():
    with Alertmanager(configuration()) as server:
        yield server


@pytest.fixture
def fire(alertmanager, request):
    """Fires alerts in a cluster of the test's own, and returns what Alertmanager says of each, in the same order."""

    def fired(*alerts):
        own = [each | {"cluster": request.node.name, "order": str(order)} for order, each in enumerate(alerts)]
        # Alerts reach the inhibitor in order, so once the last of these is muted it has seen them all.
        marker = {"cluster": f"after {request.node.name}"}
        alertmanager.fire(*own)
        alertmanager.fire(DOWN | marker, UNCORRECTED | marker)

        def in_cluster(name):
            return [each for each in alertmanager.alerts() if each["labels"]["cluster"] == name]

        eventually(lambda: any(each["status"]["inhibitedBy"] for each in in_cluster(marker["cluster"])))
        return sorted(in_cluster(request.node.name), key=lambda each: each["labels"]["order"])

    return fired


@pytest.mark.parametrize(("source", "target"), MUTED, ids=names)
def test_the_first_mutes_the_second(source, target, fire):
    assert [each["status"]["state"] for each in fire(source, target)] == ["active", "suppressed"]


@pytest.mark.parametrize(("one", "other"), BOTH_SENT, ids=names)
def test_neither_mutes_the_other(one, other, fire):
    assert [each["status"]["state"] for each in fire(one, other)] == ["active", "active"]


@pytest.mark.parametrize(
    ("sent", "receiver"),
    [
        (UNCORRECTED, "gpu-page"),
        (alert("FabricLinkFailed", "critical"), "gpu-page"),
        (alert("SysmanExporterGone"), "gpu-ticket"),
        (alert("HeldButIdle", "info", namespace="ml"), "gpu-ticket"),
        (alert("HeldButIdle", "info", namespace="serving"), "team-serving"),
        (alert("KubePodCrashLooping", "critical", namespace="serving"), "others"),
    ],
    ids=names,
)
def test_an_alert_has_one_receiver(sent, receiver, fire):
    assert [each["name"] for each in fire(sent)[0]["receivers"]] == [receiver]


@pytest.mark.parametrize(
    ("one", "difference", "groups"),
    [
        (DOWN, OTHER_GPU, 2),
        (DOWN, UNCORRECTED, 1),
        (NEAR, alert("RepeatedFaults"), 1),
        (alert("FabricLinkFailed"), OTHER_GPU, 1),
        (alert("WorkloadHangs", namespace="ml", k8s_pod_name="train-0"), OTHER_GPU, 1),
        (alert("SysmanExporterGone", **OF_THE_NODE), {"k8s_node_name": "node-2"}, 1),
        (alert("HeldButIdle", "info", namespace="ml"), {"k8s_node_name": "node-2"}, 1),
        (alert("HeldButIdle", "info", namespace="ml"), {"namespace": "search"}, 2),
        (alert("HeldButIdle", "info", namespace="enforced", k8s_namespace_name="ml"), {"k8s_namespace_name": "ci"}, 2),
    ],
    ids=names,
)
def test_what_shares_a_notification(one, difference, groups, fire, alertmanager):
    cluster = fire(one, one | difference)[0]["labels"]["cluster"]

    def grouped():
        found = json.loads(alertmanager.get("/api/v2/alerts/groups"))
        sizes = [len(group["alerts"]) for group in found if group["labels"].get("cluster") == cluster]
        assert sizes == [2 // groups] * groups

    eventually(grouped)
