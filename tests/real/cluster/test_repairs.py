"""The manual's runbook and its init container, on the real kubelet. The simulator stands in for the GPUs."""

import json
import tarfile

import pytest
import yaml

from tests.lab.cluster import IMAGE, NAMESPACE, NODE, NODE_HOME, PAUSE_IMAGE, Namespace, is_ready, kubectl, shell
from tests.lab.objects import ONE_SHARE, PLUGIN_GPUS, annotated_prometheus, plugin_gpu, pod, secret
from tests.lab.servers import Alertmanager, tool
from tests.real.cluster.test_withdrawal import health_clients, shares, soon, values
from tests.real.monitoring.notifications import configuration
from tests.real.monitoring.timeline import RULES
from tests.support import runbook
from tests.support.exporter import ROOT

pytestmark = pytest.mark.usefixtures("cluster")

WITH_SHARED_MEMORY = {
    "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
    "terminationGracePeriodSeconds": 1,
}


def test_the_runbook_leads_from_the_page_of_a_wedge_to_a_new_pod_on_that_gpu(tmp_path):
    def follow(steps, node, gpu):
        first = runbook.steps()[0].replace("node-1", node).replace("0000:03:00.0", gpu)
        return shell("\n".join([f"cd {tmp_path}", first, *steps]))

    def pages():
        return [each for each in alertmanager.alerts() if each["receivers"] == [{"name": "gpu-page"}]]

    wedge, reset = runbook.drills()
    kubectl("wait", "--for=delete", f"namespace/{NAMESPACE}", "--timeout=120s")
    with Namespace(NAMESPACE) as namespace, Namespace("serving") as tenants, health_clients():
        release = namespace.install(values("node: b60x4", reportHealth={"enabled": False}))
        tenants.apply(pod("vllm", ONE_SHARE, **WITH_SHARED_MEMORY))
        held = plugin_gpu(tenants, "vllm")
        with (
            Alertmanager(configuration(), [tool("in-net")]) as alertmanager,
            annotated_prometheus(NAMESPACE, rules=[RULES], speed=15, alertmanagers=[alertmanager]) as prometheus,
        ):
            soon(lambda: prometheus.value("count(hw_gpu_allocation)") == 1)
            follow([wedge], NODE, held)
            [page] = soon(lambda: pages() or False)
            assert "is down: wedged. Action: reset." in page["annotations"]["summary"]
            assert page["annotations"]["summary"].endswith("serving/vllm.")
            soon(lambda: shares() == 4)

            steps = runbook.steps()
            steps[runbook.RESET] = reset
            try:
                said = follow(steps[1:], page["labels"]["k8s_node_name"], page["labels"]["pci_bdf"])
            finally:
                kubectl("uncordon", NODE)
            soon(lambda: (pages(), shares()) == ([], 8))
        assert "node/lab uncordoned" in said
        assert tenants.get("pods") == []
        with tarfile.open(tmp_path / f"bundle-{NODE}.tar.gz") as bundle:
            assert any(name.endswith("events.json") for name in bundle.getnames())
        assert "active test: pass" in release.run("sysman-exporter", "history")

        newcomers = [f"new-{number}" for number in range(5)]  # the other card has four shares
        tenants.apply(*(pod(name, ONE_SHARE) for name in newcomers))
        assert held in {plugin_gpu(tenants, name) for name in newcomers}


def test_the_init_container_gates_a_pod_on_its_own_gpu_alone():
    def gated(name):
        text = (ROOT / "deploy/preflight.yaml").read_text()
        manifest = yaml.safe_load(text.replace("EXPORTER_IMAGE", IMAGE).replace("WORKLOAD_IMAGE", PAUSE_IMAGE))
        manifest["metadata"] = {"name": name}
        manifest["spec"]["volumes"] = [{"name": "node", "secret": {"secretName": "node"}}]
        manifest["spec"]["initContainers"][0] |= {
            "env": [{"name": "SYSMAN_EXPORTER_SIMULATE", "value": "/node/scenario.yaml"}],
            "volumeMounts": [{"name": "node", "mountPath": "/node"}],
        }
        return manifest

    def settled():
        pods = tenants.get("pods")
        return all(is_ready(each) or each["status"]["phase"] == "Failed" for each in pods) and pods

    def cards(of_pod):
        """By container, in the kubelet's own record."""
        record = json.loads((NODE_HOME / "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint").read_text())
        entries = [each for each in record["Data"]["PodDeviceEntries"] if each["PodUID"] == of_pod["metadata"]["uid"]]
        return {each["ContainerName"]: next(iter(each["DeviceIDs"].values()))[0].split("-")[0] for each in entries}

    scenario = json.dumps({"node": "b60x2", "pods": [], "events": [{"gpu": 0, "fault": "wedged"}]})
    with Namespace("gating") as tenants:
        # The good card has four shares, so some get the other.
        tenants.apply(secret("node", {"scenario.yaml": scenario}), *(gated(f"gated-{number}") for number in range(8)))
        pods = soon(settled)
        running = [each for each in pods if is_ready(each)]
        assert 1 <= len(running) <= 4
        assert [cards(each) for each in running] == [{"preflight": "card1", "main": "card1"}] * len(running)
        for refused in (each for each in pods if not is_ready(each)):
            ended = refused["status"]["initContainerStatuses"][0]["state"]["terminated"]
            assert ended["exitCode"] == 1
            assert f"{PLUGIN_GPUS['card0']}  verdict    failed: wedged" in ended["message"]
