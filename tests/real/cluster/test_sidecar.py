"""deploy/sidecar.yaml, in a namespace that enforces the restricted Pod Security level."""

import pytest
import yaml

from tests.lab.cluster import IMAGE, Namespace, ready_pod, scrape
from tests.lab.objects import fdinfo
from tests.support.exporter import ROOT, eventually

# The lab has no DRM clients, so this workload describes one of its own in a folder that stands in for /proc.
MAKE_UP_A_CLIENT = """
mkdir -p /made-up/new/fd /made-up/new/fdinfo && cd /made-up/new
cp /proc/self/cgroup . && ln -s /dev/dri/renderD128 fd/3 && printf %s "$0" >fdinfo/3
mv /made-up/new /made-up/4242 && exec sleep 600
"""


@pytest.fixture(scope="module")
def namespace(cluster):
    with Namespace("sidecar", "restricted") as namespace:
        yield namespace


def manifest(name):
    pod = yaml.safe_load((ROOT / "deploy/sidecar.yaml").read_text())
    pod["metadata"] |= {"name": name, "labels": {"app": name}}
    [sidecar], [workload] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    sidecar["image"] = workload["image"] = IMAGE
    return pod, sidecar, workload


def test_the_sidecar_runs_and_may_read_the_workloads_descriptors(namespace):
    def in_sidecar(script):
        return namespace.kubectl("exec", "as-shipped", "--container=sysman-exporter", "--", "sh", "-ec", script)

    pod, _, workload = manifest("as-shipped")
    workload["command"] = ["sleep", "600"]
    namespace.apply(pod)
    address = ready_pod("sidecar", "app=as-shipped")["status"]["podIP"]
    series = eventually(lambda: scrape(address), timeout=60)
    assert series.value("sysman_exporter_build_info", k8s_node_name="lab") == 1
    assert not [name for name in series.names() if name.startswith("hw_")]

    process = in_sidecar("grep -lx sleep /proc/[0-9]*/comm").strip().removesuffix("/comm")
    assert "pos:" in in_sidecar(f"readlink {process}/fd/1; cat {process}/fdinfo/1")
    assert "renderD" in in_sidecar(f"ls {process}/root/dev/dri")
    assert "dri" not in in_sidecar("ls /dev").split()


def test_it_publishes_its_pods_use_and_nothing_of_the_device(namespace):
    pod, sidecar, workload = manifest("with-a-client")
    pod["spec"]["volumes"] = [{"name": "made-up", "emptyDir": {}}]
    sidecar["volumeMounts"] = workload["volumeMounts"] = [{"name": "made-up", "mountPath": "/made-up"}]
    sidecar["args"] += ["--path.procfs=/made-up", "--interval=500ms"]
    workload["command"] = ["sh", "-ec", MAKE_UP_A_CLIENT, fdinfo("0000:03:00.0", 1, 512)]
    namespace.apply(pod)
    address = ready_pod("sidecar", "app=with-a-client")["status"]["podIP"]

    def published():
        series = scrape(address)
        labels = {"k8s_namespace_name": "sidecar", "k8s_pod_name": "with-a-client", "k8s_container_name": "main"}
        assert series.value("hw_gpu_workload_memory_usage_bytes", pci_bdf="0000:03:00.0", **labels) == 512 << 20
        assert series.value("hw_gpu_workload_busy_time_seconds_total", hw_gpu_task="general", **labels) == 0
        assert all(name.startswith(("hw_gpu_workload_", "sysman_exporter_")) for name in series.names())

    eventually(published, timeout=60, pause=0.3)
