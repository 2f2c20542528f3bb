"""From the last release's chart and program to today's, by the changelog's command."""

import json
import re
import shlex

import pytest

from tests.lab.cluster import IMAGE, Namespace, Release, buildah, command, helm, lab, ready_pod
from tests.lab.objects import ONE_SHARE, monitor_prometheus, pod
from tests.support.exporter import ROOT, eventually

RELEASED = "05bd85c"
REPOSITORY, _, TAG = IMAGE.partition(":")
FAULT = 'hw_gpu_fault{hw_gpu_fault_reason="uncorrected_error"} == 1'
NODE = "node: max1550x2\n"
ERROR = "events: [{at: 4s, gpu: 1, tile: 0, error: {type: uncorrected, category: cache}}]"
VALUES = {
    "image": {"repository": REPOSITORY, "tag": RELEASED, "pullPolicy": "Never"},
    "interval": "500ms",
    "errorHold": "until-acknowledged",
    "simulate": {
        "realPods": True,
        "scenario": NODE + ERROR,
    },
    "prometheus": {"monitor": {"additionalLabels": {"release": "stack"}}},
    "prometheusRule": {"additionalLabels": {"release": "stack"}},
}


@pytest.fixture
def released_chart(cluster, image, tmp_path):
    """From git's history. Its image is today's, with that release's package in the place of today's."""
    command("git", "-C", ROOT, "archive", f"--output={tmp_path}/old.tar", RELEASED, "charts", "exporter")
    command("tar", "--extract", f"--file={tmp_path}/old.tar", f"--directory={tmp_path}")
    replace = "cd /opt/sysman-exporter/lib/*/site-packages && rm -r exporter && mv /exporter ."
    (tmp_path / "Dockerfile").write_text(f"FROM {image}\nUSER 0\nCOPY exporter /exporter\nRUN {replace}\n")
    buildah("build", "--pull=never", "--layers=false", f"--tag={REPOSITORY}:{RELEASED}", tmp_path)
    lab("load-image", f"{REPOSITORY}:{RELEASED}")
    buildah("rmi", f"{REPOSITORY}:{RELEASED}")
    return tmp_path / "charts/sysman-exporter"


@pytest.mark.usefixtures("operator_kinds")
class TestBesideTheOperator:
    def test_an_upgrade_keeps_the_faults_the_jobs_and_the_scrapes(self, released_chart):
        def jobs():
            found = json.loads(release.run("sysman-exporter", "jobs", "--format=json"))["jobs"]
            return {job["pod"]: (job["start"], job["end"]) for job in found}

        def scraped():
            """What a Prometheus that follows the monitor has of the fault."""
            with monitor_prometheus(namespace.name) as prometheus:
                [point] = eventually(lambda: prometheus.query(FAULT) or False, timeout=60, pause=0.5)
            return point.labels

        with Namespace("upgraded") as namespace, Namespace("jobs") as users:
            release = Release(namespace)
            release.helm("install", released_chart, "--values=-", text=json.dumps(VALUES))
            release.wait()
            assert "0.2.0" in release.run("sysman-exporter", "--version")
            users.apply(pod("ended", ONE_SHARE), pod("running", ONE_SHARE))
            ready_pod(users.name, "app=ended")
            eventually(lambda: jobs().keys() == {"ended", "running"}, timeout=60, pause=0.5)
            users.kubectl("delete", "pod", "ended")
            eventually(lambda: jobs()["ended"][1] is not None, timeout=90, pause=1)
            before = jobs()
            fault = scraped()

            [line] = re.findall(r"(?m)^helm upgrade .*", (ROOT / "CHANGELOG.md").read_text())
            line = line.replace("-n sysman-exporter", f"-n {namespace.name}")
            line = re.sub(r"oci://\S+", f"{ROOT}/charts/sysman-exporter", line)
            # The new pod's scenario has no error, so only the store can tell of it.
            new = {"image": {"tag": TAG}, "simulate": {"scenario": NODE}}
            helm(*shlex.split(line)[1:], "--values=-", text=json.dumps(new))
            release.wait()

            assert "0.2.0" not in release.run("sysman-exporter", "--version")
            assert scraped() == fault
            assert (fault["pci_bdf"], fault["job"], fault["instance"]) == ("0000:04:00.0", "sysman-exporter", "lab")
            assert jobs() == before
            made = namespace.get("servicemonitors,prometheusrules")
            assert [each["metadata"]["labels"]["release"] for each in made] == ["stack"] * 2
