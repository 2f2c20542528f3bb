"""`kubectl sysman` on the real API server and kubelet, as a user who has only the rights that the manual grants."""

import json
import re
import sys
import tarfile
from contextlib import contextmanager

import pytest
import yaml

from tests.lab.cluster import NAMESPACE, NODE, CommandError, Namespace, kubectl, shell
from tests.support.exporter import ROOT, eventually

pytestmark = pytest.mark.usefixtures("cluster")

GPU = "0000:03:00.0"
SCENARIO = {
    "node": "b60x2",
    "pods": [{"namespace": "ml", "name": "train-0", "gpus": [0, 1], "load": 0.9, "owner": "Job/train"}],
    "events": [{"at": 1, "gpu": 0, "fault": "wedged"}],
}


def grants():
    """The manual's commands, for a service account in place of its group."""
    (block,) = re.findall(
        r"```sh\n(kubectl apply -f deploy/fleet-rbac.*?)```", (ROOT / "docs/fleet.md").read_text(), re.S
    )
    return block.replace("--group=gpu-operators", f"--serviceaccount={NAMESPACE}:operator").splitlines()


@contextmanager
def operator(namespace, folder):
    """Gives a function that runs the plugin through kubectl. The current context is one that does not work."""
    namespace.kubectl("create", "serviceaccount", "operator")
    config = json.loads(kubectl("config", "view", "--raw", "--flatten", "--output=json"))
    config["users"] = [
        {"name": "operator", "user": {"token": namespace.kubectl("create", "token", "operator").strip()}}
    ]
    contexts = {"gpus": config["clusters"][0]["name"], "other": "none"}
    config["contexts"] = [
        {"name": name, "context": {"cluster": each, "user": "operator"}} for name, each in contexts.items()
    ]
    (folder / "config").write_text(json.dumps(config | {"current-context": "other"}))
    (folder / "kubectl-sysman").write_text(
        f"#!{sys.executable}\nimport sys\nsys.path.insert(0, {str(ROOT)!r})\n"
        "from exporter.cli import kubectl_plugin\nsys.exit(kubectl_plugin())\n"
    )
    (folder / "kubectl-sysman").chmod(0o755)

    def sysman(command, rest="", status=0):
        flags = f"--kubeconfig {folder}/config --context gpus"
        return shell(
            f"cd {folder}; PATH=$PWD:$PATH; s=0; kubectl sysman {command} {flags} {rest} || s=$?; [ $s = {status} ]"
        )

    try:
        yield sysman
    finally:
        kubectl("delete", "--ignore-not-found", "clusterrolebinding", "sysman-fleet-find")
        kubectl("delete", "--ignore-not-found", "--filename=-", text=(ROOT / "deploy/fleet-rbac.yaml").read_text())


def test_each_command_works_with_the_manual_s_rights_and_no_fewer(tmp_path):
    kubectl("wait", "--for=delete", f"namespace/{NAMESPACE}", "--timeout=120s")
    with Namespace(NAMESPACE) as namespace, operator(namespace, tmp_path) as sysman:
        mine = f"--exporter-namespace {NAMESPACE}"
        release = namespace.install({})
        roles, find, read, run = grants()
        with pytest.raises(CommandError, match=r"403.*cannot list"):
            sysman("status")
        shell(f"{roles}\n{find}")
        eventually(
            lambda: re.search(rf"{NODE}: .*403.*pods/portforward", sysman("status", mine, 1)) or False, timeout=30
        )
        shell(read)
        eventually(lambda: "1 of 1 node answered" in sysman("history"), timeout=60)
        for command in ("status", "jobs", "inventory"):
            assert json.loads(sysman(command, "-o json || true"))["answered"] == 1
        sysman("run", f"{NODE} top", 1)
        shell(run)

        release.upgrade({"simulate": {"scenario": yaml.safe_dump(SCENARIO)}})
        eventually(
            lambda: re.search(rf"Wedged +{NODE} +{GPU} +ml/train-0", sysman("status", "", 1)) or False, timeout=60
        )
        assert re.search(rf"{NODE} +ml/train-0", sysman("jobs", "-n ml"))
        assert f": {NODE} {GPU}, wedged" in sysman("job", "-n ml --pod 'train-*'")
        assert re.search(rf"{NODE} +verdict", sysman("history"))
        assert sysman("run", f"{NODE} doctor", 1).startswith("What is wrong")
        assert "Wedged" in sysman("run", f"{NODE} top")
        assert "wedged" in sysman("run", f"{NODE} preflight --gpu {GPU}", 1)
        assert "acknowledged" in sysman("run", f"{NODE} ack {GPU} --note 'a new riser'")

        def card():
            first = json.loads(sysman("inventory", "-o json"))["cards"][0]
            return first["address"], first["strikes"], [each["note"] for each in first["repairs"]]

        eventually(lambda: card() == (GPU, {"wedged": 1}, ["a new riser"]), timeout=30)
        with tarfile.open(tmp_path / sysman("run", f"{NODE} bundle").strip()) as archive:
            assert b"a new riser" in archive.extractfile(archive.next()).read()

        patch = {"spec": {"template": {"spec": {"serviceAccountName": "absent", "serviceAccount": "absent"}}}}
        namespace.kubectl("patch", "daemonset", "sysman-exporter", "--type=merge", f"--patch={json.dumps(patch)}")
        eventually(
            lambda: f"{NODE}: DaemonSet {NAMESPACE}/sysman-exporter has no pod" in sysman("status", "", 1), timeout=60
        )
