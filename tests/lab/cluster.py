"""The lab's cluster, from a test: its clients, its network, and releases of the chart."""

import contextlib
import ctypes
import http.client
import json
import os
import subprocess
from pathlib import Path

from tests.lab.servers import LAB_DIR, tool
from tests.support.exporter import ROOT, Series, eventually

CHART = ROOT / "charts/sysman-exporter"
NAMESPACE = "sysman-exporter"  # in the manual's commands
NODE, NODE_ADDRESS = "lab", "10.88.0.1"
NODE_HOME = LAB_DIR / "run"  # has the same path on the node
BASE_IMAGE, PAUSE_IMAGE, IMAGE = "localhost/trixie:lab", "localhost/pause:lab", "localhost/sysman-exporter:lab"
IMAGE_VALUES = ["--set=image.repository=localhost/sysman-exporter,image.tag=lab,image.pullPolicy=Never"]


class CommandError(AssertionError):
    """A command failed. The message holds all that it printed."""


def command(*arguments, text=None, timeout=180):
    done = subprocess.run(list(map(str, arguments)), input=text or "", capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise CommandError(f"{done.args} exited {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")
    return done.stdout


def shell(script):
    """As a user would type it in the checkout."""
    return command("bash", "-ec", f'cd {ROOT}; PATH="{LAB_DIR}/bin:$PATH"\n{script}')


def lab(*arguments):
    return command(Path(__file__).with_name("cluster.sh"), *arguments, timeout=600)


def buildah(*arguments):
    return command(tool("buildah"), *arguments, timeout=900).strip()


def helm(*arguments, text=None):
    return command(tool("helm"), *arguments, text=text)


def kubectl(*arguments, text=None):
    return command(tool("kubectl"), *arguments, text=text)


def get(*arguments):
    """One object, or the items of a list."""
    found = json.loads(kubectl("get", "--output=json", *arguments))
    return found.get("items", found)


def apply(*objects):
    kubectl("apply", "--filename=-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def restart(daemon):
    """End `kubelet` or `apiserver` and wait until it has gone. The node starts it again a second later."""
    script = 'pid=$(cat "$0.pid"); kill -KILL $pid; while [ -d /proc/$pid ]; do sleep 0.1; done'
    command(tool("on-node"), "sh", "-c", script, daemon)


@contextlib.contextmanager
def network():
    """Sockets that this thread opens in the block belong to the cluster's network, and stay there."""

    def enter(namespace):
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    node = (NODE_HOME / "init.pid").read_text().strip()
    with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{node}/ns/net") as theirs:
        enter(theirs)
        try:
            yield
        finally:
            enter(ours)


def request(address, path, *, port=9401, tls=None, headers=None):
    """The status and body of a GET from a pod. `tls` is an SSL context."""
    kind, options = (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    with network(), contextlib.closing(kind(address, port, timeout=10, **options)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(address):
    status, body = request(address, "/metrics")
    assert status == 200
    return Series(body)


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def ready_pod(namespace, selector):
    """Wait until exactly one pod matches and is ready, and return it."""

    def find():
        pods = get("pods", "--namespace", namespace, "--selector", selector)
        assert [is_ready(pod) for pod in pods] == [True], [pod["status"] for pod in pods]
        return pods[0]

    return eventually(find, timeout=120, pause=0.5)


class Namespace:
    """A namespace with a Pod Security level, as a context manager. Its pods have gone when the block ends."""

    def __init__(self, name, level="privileged", labels=None):
        self.name = name
        self.labels = {"pod-security.kubernetes.io/enforce": level} | (labels or {})

    def __enter__(self):
        apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": self.labels}})
        eventually(lambda: self.get("serviceaccount", "default"), pause=0.3)
        return self

    def __exit__(self, *_):
        for release in helm("list", "--short", "--namespace", self.name).split():
            helm("uninstall", release, "--namespace", self.name)
        self.kubectl("delete", "deployments,jobs,pods", "--all", "--grace-period=1")
        kubectl("delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *arguments, text=None):
        return kubectl("--namespace", self.name, *arguments, text=text)

    def get(self, *arguments):
        return get("--namespace", self.name, *arguments)

    def apply(self, *objects):
        apply(*(each | {"metadata": each["metadata"] | {"namespace": self.name}} for each in objects))

    def install(self, values):
        release = Release(self)
        release.upgrade(values)
        return release


class Release:
    """The chart, installed with the lab's image."""

    name = "sysman-exporter"

    def __init__(self, namespace):
        self.namespace = namespace

    def helm(self, action, *arguments, text=None):
        return helm(*action.split(), self.name, *arguments, "--namespace", self.namespace.name, text=text)

    def upgrade(self, values):
        """Install or upgrade, and wait for the pod."""
        values = {"readinessProbe": {"periodSeconds": 1}} | values
        self.helm("upgrade", CHART, "--install", *IMAGE_VALUES, "--values=-", text=json.dumps(values))
        self.wait()

    def wait(self):
        """Wait for the pod."""
        try:
            self.namespace.kubectl("rollout", "status", f"daemonset/{self.name}", "--timeout=120s")
        except CommandError:
            print(self.namespace.kubectl("describe", "daemonsets,pods"), self.log)
            raise
        self.pod = ready_pod(self.namespace.name, f"app.kubernetes.io/name={self.name}")
        self.address = self.pod["status"]["podIP"]

    @property
    def log(self):
        return self.namespace.kubectl("logs", f"--selector=app.kubernetes.io/name={self.name}", "--tail=100")

    @property
    def restarts(self):
        return self.namespace.get("pod", self.pod["metadata"]["name"])["status"]["containerStatuses"][0]["restartCount"]

    def kill(self, name="sysman-exporter"):
        """Kill one of the pod's containers, and wait until the kubelet has started the next."""

        def status():
            statuses = self.namespace.get("pod", self.pod["metadata"]["name"])["status"]["containerStatuses"]
            return next(each for each in statuses if each["name"] == name)

        old = status()["containerID"]
        command(tool("on-node"), "ctr", "task", "kill", "--signal=SIGKILL", old.rpartition("/")[2])
        eventually(lambda: (now := status())["containerID"] != old and "running" in now["state"], timeout=60, pause=0.3)

    def run(self, *arguments):
        """Run a command in the exporter's container."""
        return self.namespace.kubectl("exec", self.pod["metadata"]["name"], "--", *arguments)

    def until(self, check, timeout=60):
        """Scrape until `check(series)` neither raises nor returns False, and return that scrape."""

        def attempt():
            series = scrape(self.address)
            return check(series) is not False and series

        try:
            return eventually(attempt, timeout, pause=0.3)
        except AssertionError:
            print(self.log)
            raise
