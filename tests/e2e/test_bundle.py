"""What a bundle holds, and what it must not."""

import json
import tarfile

import pytest

from tests.support.exporter import Exporter, Series, eventually, run
from tests.support.kernel_log import XE_TIMEOUT, KernelLog

GPU = "0000:03:00.0"
NAMES = ("tenant-space", "tenant-pod", "tenant-program", "tenant-note", "our-node")


def unpacked(path):
    with tarfile.open(path) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """Of one exporter: with names, and without."""
    folder = tmp_path_factory.mktemp("bundle")
    pods = [{"namespace": "tenant-space", "name": "tenant-pod", "gpus": [0], "labels": {"team": "tenant-label"}}]
    (folder / "node.yaml").write_text(json.dumps({"node": "b60", "pods": pods}))
    log = KernelLog(folder)
    flags = f"--simulate={folder / 'node.yaml'}", log.flag, f"--state.directory={folder / 'state'}"
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "key=our-secret"}
    billing = "--billing.team-label=team", "--billing.kwh=1"
    with Exporter(
        *flags, *billing, "--interval=200ms", "--kubernetes.pod-labels=team", "--node-name=our-node"
    ) as exporter:
        exporter.until(lambda series: bool(series.find("hw_gpu_allocation", k8s_pod_label_team="tenant-label")))
        hang = XE_TIMEOUT.format(queue=1, name="tenant-program", pid=9)
        log.write(f"xe {GPU}: {hang}", f"xe {GPU}: a new line about tenant-program", "nvme 0000:99:00.0: other-device")
        run("ack", GPU, "--note=tenant-note", *flags)
        eventually(lambda: len(exporter.events()) == 2)
        for name, more in (("named", ()), ("anonymous", ("--anonymous",))):
            done = run("bundle", f"--url={exporter.url}", f"--output={folder / name}", *flags, *more, env=env)
            assert (done.returncode, done.stderr) == (0, "")
    return unpacked(folder / "named"), unpacked(folder / "anonymous")


def test_it_has_every_part(bundles):
    for files in bundles:
        assert json.loads(files["versions.json"])["gpus"][GPU]["pci.device_id"] == "0xe211"
        assert f"GPU {GPU}" in files["doctor.txt"]
        assert Series(files["metrics.prom"]).value("hw_power_watts", pci_bdf=GPU) > 0
        assert {event["kind"] for event in json.loads(files["events.json"])["events"]} == {"hang", "acknowledged"}
        assert "Timedout job" in files["kernel.log"]
        assert files[f"cards/{GPU}/device/hwmon/hwmon0/temp2_crit"] == "100000\n"


def test_it_has_no_secret_and_on_request_no_name(bundles):
    named, anonymous = (json.dumps(files) for files in bundles)
    assert [
        word for word in ("our-secret", "tenant-label", "other-device", "_cost_total{") if word in named + anonymous
    ] == []
    assert [(name in named, name in anonymous) for name in NAMES] == [(True, False)] * len(NAMES)


def test_it_finishes_on_a_hung_gpu_without_an_exporter(tmp_path):
    hangs = [{"gpu": 0, "fault": "hang"}, {"gpu": 0, "fault": "hang", "call": "sysfs"}]
    (tmp_path / "node.yaml").write_text(json.dumps({"node": "b60x2", "events": hangs}))
    done = run("bundle", f"--simulate={tmp_path / 'node.yaml'}", "--timeout=5s", f"--output={tmp_path / 'out'}")
    files = unpacked(tmp_path / "out")
    assert (done.returncode, f"The copy of {GPU} ends at" in files["remarks.txt"]) == (0, True)
    assert "cards/0000:04:00.0/upstream/aer_dev_fatal" in files


def test_it_writes_over_nothing(tmp_path):
    (tmp_path / "out").write_text("mine")
    done = run("bundle", "--simulate=b60", f"--output={tmp_path / 'out'}")
    assert (done.returncode, "already there" in done.stderr, (tmp_path / "out").read_text()) == (2, True, "mine")
