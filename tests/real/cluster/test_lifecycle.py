"""Install, test, upgrade and uninstall, and what the pod really gets with each kind of access."""

import base64
import subprocess

import pytest

from exporter.kernel import landlock
from tests.lab.cluster import CommandError, Namespace, command, get
from tests.lab.objects import first_process
from tests.lab.servers import LAB_DIR, tool
from tests.rig import running
from tests.support.exporter import eventually
from tests.support.uevents import wedge_command

pytestmark = pytest.mark.usefixtures("cluster")

# linux/capability.h
DAC_READ_SEARCH, NET_ADMIN, SYS_PTRACE, SYS_ADMIN = 1 << 2, 1 << 12, 1 << 19, 1 << 21
ADMIN_ACCESS = {"resource.kubernetes.io/admin-access": "true"}


def status_of(release):
    lines = release.run("cat", "/proc/self/status").splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def test_the_default_install_and_its_life():
    with Namespace("life") as namespace:
        release = namespace.install({})
        assert "renderD131" in release.run("ls", "/dev/dri")
        with pytest.raises(CommandError, match="Read-only file system"):
            release.run("touch", "/tmp/file")
        with pytest.raises(CommandError, match="No such file"):
            release.run("ls", "/var/run/secrets/kubernetes.io/serviceaccount")

        assert release.run("findmnt", "--noheadings", "--output=VFS-OPTIONS", "/sys").startswith("rw,")  # as documented

        # The lab has no GPU: the pod is ready all the same, and `helm test` says what is wrong.
        with pytest.raises(CommandError, match="reads no GPU"):
            release.helm("test", "--logs")

        release.upgrade({"simulate": {"scenario": "node: b60x2"}, "watchPods": {"enabled": True}})
        assert "reads 2 GPUs" in release.helm("test", "--logs")

        # Only a mounted file changes here, which by itself restarts nothing.
        release.upgrade({"simulate": {"scenario": "node: b60x3"}, "watchPods": {"enabled": True}})
        release.until(lambda series: series.sum("hw_gpu_up") == 3)
        assert release.restarts == 0

        kinds = "daemonsets,pods,services,configmaps,serviceaccounts,clusterroles,clusterrolebindings"
        ours = [kinds, "--all-namespaces", "--selector=app.kubernetes.io/name=sysman-exporter"]
        assert len({each["kind"] for each in get(*ours)}) == 7
        release.helm("uninstall")
        eventually(lambda: get(*ours) == [], pause=0.5)
        eventually(lambda: namespace.get("pods") == [], pause=0.5)  # the one of `helm test` too


def test_a_trial_runs_at_the_restricted_level():
    with Namespace("trial", "restricted") as namespace:
        release = namespace.install({"simulate": {"node": "max1550x4"}})
        release.until(lambda series: len(series.find("hw_gpu_allocation", k8s_node_name="lab")) > 0)
        assert "reads 4 GPUs" in release.helm("test", "--logs")


def test_the_kernel_alone_is_read_at_the_restricted_level():
    """The node has no GPU, and that level allows no host folder, so the pod is handed a copy of the rig's sysfs."""
    values = {"gpuAccess": "none", "privileges": "nonroot", "interval": "500ms"}
    values["env"] = {"SYSMAN_EXPORTER_PATH_SYSFS": "/copy/sys"}
    values["extraVolumes"] = [{"name": "copy", "emptyDir": {}}]
    values["extraVolumeMounts"] = [{"name": "copy", "mountPath": "/copy"}]
    with running("b60") as rig:
        rig.set(0, {"temp.gpu": 71, "{hwmon}/energy1_input": 10**9, "throttle.gpu.status": 1})
        archive = base64.b64encode(subprocess.check_output(["tar", "-czC", rig.state, "sys"])).decode()
    with Namespace("kernel", "restricted") as namespace:
        release = namespace.install(values)
        unpack = "mkdir /copy/new && base64 -d | tar -xzC /copy/new && mv /copy/new/sys /copy/sys"
        namespace.kubectl("exec", "-i", release.pod["metadata"]["name"], "--", "sh", "-c", unpack, text=archive)
        series = release.until(lambda series: series.value("hw_temperature_celsius", hw_sensor_location="gpu") == 71)
        assert series.value("hw_frequency_hertz", hw_frequency_domain="gpu") == 2000e6
        assert series.value("hw_gpu_throttled", hw_gpu_throttle_reason="any") == 1
        assert (series.value("hw_gpu_pcie_lanes"), series.value("hw_status", hw_state="ok")) == (8, 1)
        assert [(s.labels["source"], s.value) for s in series.find("sysman_exporter_source_up")] == [("sysfs", 1)]
        assert (status_of(release)["Uid"][1], int(status_of(release)["CapEff"][0], 16)) == ("65532", 0)
        # Keeping a hung card from the driver must not need a privilege, or a wider seccomp profile.
        ask = "from exporter.kernel import landlock; print(landlock.is_available())"
        assert release.run("/opt/sysman-exporter/bin/python", "-c", ask).strip() == str(landlock.is_available())
        assert "reads 1 GPUs" in release.helm("test", "--logs")

        pid = first_process(release.pod["status"]["containerStatuses"][0])
        python = LAB_DIR / "tools/conda/bin/python"
        command(tool("on-node"), *wedge_command(pid, python, rig.card(0), "rebind,bus-reset"))
        release.until(lambda series: series.value("hw_gpu_fault", hw_gpu_fault_reason="wedged") == 1)


@pytest.mark.parametrize(
    ("access", "tier", "more", "user", "capabilities"),
    [
        ("plugin", "sysadmin", {}, 0, SYS_ADMIN | NET_ADMIN),
        (
            "plugin",
            "nonroot",
            {"renderGroup": 109, "devicePlugin": {"resource": "gpu.intel.com/xe_monitoring"}},
            65532,
            0,
        ),
        ("dra", "fdinfo", {}, 0, SYS_PTRACE | DAC_READ_SEARCH),
        ("dra", "root", {}, 0, 0),
    ],
    ids=["plugin-sysadmin", "plugin-nonroot", "dra-fdinfo", "dra-root"],
)
def test_each_tier_gets_the_devices_and_just_its_capabilities(access, tier, more, user, capabilities):
    level = "restricted" if tier == "nonroot" else "privileged"
    with Namespace(f"{access}-{tier}", level, ADMIN_ACCESS) as namespace:
        release = namespace.install({"gpuAccess": access, "privileges": tier} | more)
        status = status_of(release)
        assert (int(status["Uid"][1]), int(status["CapEff"][0], 16)) == (user, capabilities)
        assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
        assert ("109" in status["Groups"]) == (tier == "nonroot")

        # The lab's third DRA device belongs to a virtual machine: a claim that took it would not have started.
        cards = {"plugin": ["card0", "card1"], "dra": ["card2", "card3"]}[access]
        assert release.run("ls", "/dev/dri").split()[:-2] == cards

        sees_the_node = "kubelet" in release.run("sh", "-c", "cat /proc/[0-9]*/comm; true").split()
        assert sees_the_node == (tier == "fdinfo")
        assert f"the listener runs as user {user} with no capability; it can't become user 65533" in release.log
        assert "no seccomp filter" not in release.log
        kubelet_up = None if tier == "nonroot" else 1
        release.until(lambda series: series.value("sysman_exporter_source_up", source="kubelet") == kubelet_up)
