"""With no value but the image, each sharer of a GPU has its own use, and a hang names its pod.

The pods, their processes, descriptors and cgroups, and the kubelet's links are real. The lab has no GPU, so the test
mounts a made-up sysfs, kernel log and fdinfo into the exporter's container.
"""

import contextlib
import json
import threading
import time

import pytest

from tests.lab.cluster import CHART, IMAGE, IMAGE_VALUES, NODE_HOME, CommandError, Namespace, Release, ready_pod
from tests.lab.objects import first_process, plugin_gpu, pod, write_plugin_gpus
from tests.support.exporter import eventually
from tests.support.kernel_log import KernelLog
from tests.support.procfs import xe_fdinfo

pytestmark = pytest.mark.usefixtures("cluster")

# The store's folder is the one that both the test and the container can reach.
ON_THE_NODE = NODE_HOME / "var/lib/sysman-exporter/plain.sysman-exporter/made-up"
IN_THE_POD = "/var/lib/sysman-exporter/made-up"
LONG_NAME = "a-name-that-makes-the-kubelet-cut-its-link-" + "x" * 160
# The image has no mount command. 4096 is MS_BIND.
BIND = "import ctypes, os, sys; sys.exit(ctypes.CDLL(None).mount(*map(os.fsencode, sys.argv[1:]), None, 4096, None))"
USE, COMPUTE = "hw_gpu_workload_utilization_ratio", {"hw_gpu_task": "compute"}
SHARES = {"train": 0.6, "chat": 0.2}


@pytest.fixture
def log():
    """The kernel log of the node's new containers."""
    made = KernelLog(NODE_HOME)
    yield made
    made.path.unlink()


def sharer(app, name, shares):
    """It has a render node open as its descriptor 3."""
    made = pod(app, {"limits": {"gpu.intel.com/xe": shares}})
    made["metadata"]["name"] = name
    script = "set -- /dev/dri/renderD*; exec 3<$1; exec sleep 3600"
    made["spec"]["containers"][0] |= {"image": IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script]}
    return made


@contextlib.contextmanager
def working(address):
    """Keeps each sharer's fdinfo up to date."""

    def write():
        clock = time.monotonic_ns() // 1000
        for number, (app, share) in enumerate(SHARES.items(), 1):
            text = xe_fdinfo(number, cycles=int(share * clock), clock=clock, memory=f"{number} MiB", address=address)
            (ON_THE_NODE / app).mkdir(exist_ok=True)
            (ON_THE_NODE / "next").write_text(text)
            (ON_THE_NODE / "next").rename(ON_THE_NODE / app / "3")

    def keep_writing():
        while not stopped.wait(0.02):
            write()

    write()
    stopped, writer = threading.Event(), threading.Thread(target=keep_writing)
    writer.start()
    try:
        yield
    finally:
        stopped.set()
        writer.join()


def test_a_hang_on_a_shared_gpu_names_its_pod_and_each_sharer_has_its_own_use(log):
    def by_pod(series, name, **labels):
        return {each.labels.get("k8s_pod_name"): each.value for each in series.find(name, pci_bdf=address, **labels)}

    def has_each_sharers_use(series):
        expected = {"train": pytest.approx(0.6, abs=0.03), LONG_NAME: pytest.approx(0.2, abs=0.03)}
        assert by_pod(series, USE, **COMPUTE) == expected
        assert by_pod(series, "hw_gpu_workload_memory_usage_bytes") == {"train": 1 << 20, LONG_NAME: 2 << 20}
        assert series.value("sysman_exporter_source_up", source="kmsg") == 1

    with Namespace("plain") as namespace, Namespace("ml") as users:
        # Five of the eight shares span both GPUs, so the other pod's GPU is shared.
        users.apply(sharer("chat", LONG_NAME, 5), sharer("train", "train", 1))
        address = plugin_gpu(users, "train")
        pids = {app: first_process(ready_pod("ml", f"app={app}")["status"]["containerStatuses"][0]) for app in SHARES}
        release = Release(namespace)
        release.helm("install", CHART, *IMAGE_VALUES)
        release.wait()
        write_plugin_gpus(ON_THE_NODE / "devices")
        mounts = {"devices": "/sys/bus/pci/devices"} | {app: f"/proc/{pid}/fdinfo" for app, pid in pids.items()}
        with working(address):
            for source, target in mounts.items():
                release.run("python3", "-c", BIND, f"{IN_THE_POD}/{source}", target)
            release.until(has_each_sharers_use, timeout=120)
            log.hang(address, pids["chat"], "sleep")
            release.until(lambda series: by_pod(series, "hw_gpu_workload_hangs_total") == {"train": 0, LONG_NAME: 1})
        [hang] = json.loads(release.run("sysman-exporter", "history", "--kind=hang", "--format=json"))["events"]
        assert (hang["blamed"]["namespace"], hang["blamed"]["pod"]) == ("ml", LONG_NAME)
        with pytest.raises(CommandError, match="forbidden"):
            users.kubectl("get", "pods", "--as=system:serviceaccount:plain:sysman-exporter")


def test_the_recommended_values_add_owners_events_and_conditions_and_the_notes_say_what_is_off():
    def conditions():
        return {each["type"] for each in namespace.get("node", "lab")["status"]["conditions"]}

    with Namespace("recommended") as namespace:
        release = namespace.install({"simulate": {"node": "b60x2"}})
        series = release.until(lambda series: series.value(USE, k8s_namespace_name="search", **COMPUTE) is not None)
        assert not series.find("hw_gpu_allocation", k8s_deployment_name="chat-1")
        notes = release.helm("get notes")
        assert [f"{value}.enabled=true" in notes for value in ("podUsage", "watchPods", "reportHealth")] == [0, 1, 1]

        release.helm("upgrade", CHART, "--reset-then-reuse-values", f"--values={CHART}/values-recommended.yaml")
        release.wait()
        release.until(lambda series: series.sum("hw_gpu_allocation", k8s_deployment_name="chat-1") == 1)
        eventually(lambda: conditions() >= {"IntelGPUHealthy", "IntelGPUUsable"}, pause=0.5)
        assert not any(f"{value}.enabled" in release.helm("get notes") for value in ("watchPods", "reportHealth"))
