"""The real cgroups of real containers resolve to pod, container, owner and labels, through the chart's RBAC.

The lab has no DRM clients. So the exporter reads a made-up procfs, in which `fdinfo` is invented
and `cgroup` is a link to the real process's own.
"""

import shutil

import pytest

from tests.lab.cluster import NODE_HOME, Namespace, command, kubectl, ready_pod, restart
from tests.lab.objects import ONE_SHARE, fdinfo, first_process, plugin_gpu, pod, write_plugin_gpus
from tests.lab.servers import tool
from tests.support.exporter import eventually

pytestmark = pytest.mark.usefixtures("cluster")

TREE = NODE_HOME / "made-up"
VALUES = {
    "gpuAccess": "none",
    "privileges": "fdinfo",
    "interval": "500ms",
    "kubelet": {"logLinks": ""},  # so that the names are the watch's
    "watchPods": {"labels": ["team", "app.kubernetes.io/part-of"]},
    "extraArgs": ["--path.procfs=/made-up/proc", "--path.sysfs=/made-up/sys", "--all-processes"],
    "extraVolumes": [{"name": "made-up", "hostPath": {"path": str(TREE)}}],
    "extraVolumeMounts": [{"name": "made-up", "mountPath": "/made-up", "readOnly": True}],
}


@pytest.fixture
def tree():
    (TREE / "proc").mkdir(parents=True)
    write_plugin_gpus(TREE / "sys/bus/pci/devices")
    yield
    shutil.rmtree(TREE)


def owner(kind, name, team, resources):
    template = pod(name, resources)
    template["metadata"]["labels"] |= {"team": team, "app.kubernetes.io/part-of": "lab"}
    spec = {"template": {"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]}}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
        template["spec"]["containers"].append(template["spec"]["containers"][0] | {"name": "helper", "resources": {}})
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def status_of(app, container):
    statuses = ready_pod("users", f"app={app}")["status"]["containerStatuses"]
    return next(each for each in statuses if each["name"] == container)


def container_id(app, container):
    return status_of(app, container)["containerID"].removeprefix("containerd://")


def open_gpu(app, container, address, memory_mib):
    """Give a container's process a client."""
    pid = first_process(status_of(app, container))
    staged = TREE / "staged"
    for folder in ("fd", "fdinfo"):
        (staged / folder).mkdir(parents=True)
    (staged / "cgroup").symlink_to(f"/proc/{pid}/cgroup")
    (staged / "fd/3").symlink_to("/dev/dri/renderD128")
    (staged / "fdinfo/3").write_text(fdinfo(address, pid, memory_mib))
    return staged.rename(TREE / f"proc/{pid}")


@pytest.mark.usefixtures("tree")
def test_containers_are_named_also_after_restarts():
    def uses(expected):
        def check(series):
            found = series.find("hw_gpu_workload_memory_usage_bytes", pci_bdf=address)
            names = ("k8s_namespace_name", "k8s_pod_name", "k8s_container_name")
            assert {tuple(map(each.labels.get, names)): each.value / 2**20 for each in found if each.value} == expected

        return release.until(check)

    def name(app):
        return ready_pod("users", f"app={app}")["metadata"]["name"]

    def allocation(series, app, **labels):
        uid = ready_pod("users", f"app={app}")["metadata"]["uid"]
        return series.sum("hw_gpu_allocation", k8s_pod_name=name(app), k8s_pod_uid=uid, **labels)

    with Namespace("workloads") as namespace, Namespace("users") as users:
        # Five of the eight shares span both GPUs, so the Job's GPU is shared, and no name can come from a sole holder.
        users.apply(owner("Deployment", "chat", "serving", {"limits": {"gpu.intel.com/xe": 5}}))
        users.apply(owner("Job", "train", "research", ONE_SHARE))
        release = namespace.install(VALUES)
        address = plugin_gpu(users, "train")
        chat, train = ("users", name("chat")), ("users", name("train"))
        first = open_gpu("chat", "main", address, 100)
        open_gpu("chat", "helper", address, 200)
        open_gpu("train", "main", address, 300)
        expected = {(*chat, "main"): 100, (*chat, "helper"): 200, (*train, "main"): 300}
        series = uses(expected)
        labels = {"k8s_container_name": "main", "k8s_pod_label_app_kubernetes_io_part_of": "lab"}
        assert allocation(series, "chat", k8s_deployment_name="chat", k8s_pod_label_team="serving", **labels) == 2
        assert allocation(series, "train", k8s_job_name="train", k8s_pod_label_team="research", **labels) == 1
        assert not series.find("hw_gpu_allocation", k8s_container_name="helper")

        before = container_id("chat", "main")
        shutil.rmtree(first)
        command(tool("on-node"), "ctr", "tasks", "kill", before)
        eventually(lambda: container_id("chat", "main") != before, timeout=90, pause=0.5)
        open_gpu("chat", "main", address, 400)
        expected[*chat, "main"] = 400
        uses(expected)

        restart("apiserver")
        assert uses(expected)
        eventually(lambda: kubectl("get", "--raw=/readyz"), timeout=90, pause=0.5)
        users.apply(pod("late", {}))
        users.kubectl("label", "--overwrite", "pod", train[1], "team=moved")
        open_gpu("late", "main", address, 500)
        series = uses(expected | {("users", "late", "main"): 500})
        assert allocation(series, "train", k8s_job_name="train", k8s_pod_label_team="moved") == 1
        assert series.value("sysman_exporter_source_up", source="apiserver") == 1
        assert release.restarts == 0
