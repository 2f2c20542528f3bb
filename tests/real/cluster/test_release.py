"""One whole release to a registry on the node's loopback, and what its users do with it."""

import base64
import json
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest
import yaml

from exporter import __version__
from tests.lab.cluster import NODE_HOME, Namespace, command, ready_pod, scrape
from tests.lab.release import CHART, HOST, IMAGE, REGISTRY, commands_in, releasing
from tests.lab.servers import LAB_DIR, tool
from tests.real.cluster.test_docker import START_DOCKER, docker
from tests.support.checkout import commit, git
from tests.support.exporter import ROOT, eventually

GUIDE = (ROOT / "docs/releasing.md").read_text()


@pytest.fixture(scope="module")
def releaser(cluster, tmp_path_factory):
    with releasing(tmp_path_factory.mktemp("release"), [tool("in-net")]) as releaser:
        yield releaser


@pytest.fixture(scope="module")
def printed(releaser):
    done = releaser.release()
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def digests(releaser, printed):
    """What the registry has under the version's tags."""
    return {name: releaser.shell(f"crane digest {name}:{__version__}") for name in (IMAGE, CHART)}


def from_the_guide(heading):
    block = re.search(rf"(?s)# {heading}\n.*?```sh\n(.*?)```", GUIDE)[1]
    return f"REGISTRY={REGISTRY} VERSION={__version__}\n{block}"


def images_in(manifests):
    return set(re.findall(r'(?m)^ +(?:- )?image: "?([^"\s]+)', manifests))


def test_it_pushes_the_image_and_the_chart_and_prints_their_digests(releaser, printed, digests):
    assert releaser.tags() >= {f"{IMAGE}:{__version__}", f"{CHART}:{__version__}"}
    for name, digest in digests.items():
        assert f"{name}:{__version__}@{digest}" in printed
    labels = json.loads(releaser.shell(f"crane config {IMAGE}:{__version__}"))["config"]["Labels"]
    assert labels["org.opencontainers.image.revision"] == git(releaser.checkout, "rev-parse", "HEAD").strip()


def test_it_builds_the_wheel_and_changes_nothing_in_the_checkout(releaser, printed):
    assert git(releaser.checkout, "status", "--porcelain") == ""
    with zipfile.ZipFile(releaser.checkout / f"dist/sysman_exporter-{__version__}-py3-none-any.whl") as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("exporter/")}
    assert packed == set(git(releaser.checkout, "ls-files", "exporter").split())


def test_the_printed_commands_verify_with_the_key_and_with_no_other(releaser, printed, digests):
    checks = [line for line in commands_in(printed) if line.startswith("cosign")]
    subjects = [re.search(rf"{HOST}\S+", line)[0] for line in checks]
    assert subjects == [f"{name}@{digests[name]}" for name in (CHART, IMAGE, IMAGE)]
    releaser.shell("cd ~; cosign generate-key-pair --output-key-prefix=other; ln -s checkout/dist .")
    for line in checks:
        releaser.shell(f"cd ~; {line}")
        other = releaser.run("bash", "-c", f"cd ~; {line.replace('dist/cosign.pub', 'other.pub')}")
        assert other.returncode != 0
        assert re.search("no matching (signatures|attestations)", other.stderr)


def test_the_signed_bill_of_materials_lists_python_s_packages_debian_s_and_the_driver(releaser, digests, root):
    releaser.shell(f"cd ~; cp checkout/dist/cosign.pub .; {from_the_guide('Verify it')}")
    home = releaser.checkout.parent
    statement = json.loads(base64.b64decode(json.loads((home / "attestation.json").read_text())["payload"]))
    assert [f"sha256:{each['digest']['sha256']}" for each in statement["subject"]] == [digests[IMAGE]]
    bill = json.loads((home / "sbom.spdx.json").read_text())
    assert bill == statement["predicate"]
    listed = {(re.sub("[_.]", "-", each["name"].lower()), each.get("versionInfo")) for each in bill["packages"]}

    python = re.findall(r"(?m)^([\w-]+)==(\S+)", (ROOT / "requirements/runtime.txt").read_text())
    driver = re.findall(r"(?m)^\w+ \S+/([^_/]+)_([^_]+)_amd64.deb", (ROOT / "deploy/image/driver.lock").read_text())
    debian = command("chroot", root, "/usr/bin/dpkg-query", "--show", "--showformat=${Package}\n").split()
    assert "grpcio" in dict(python)
    assert "libze-intel-gpu1" in dict(driver)
    assert "libc6" in debian
    assert {*python, *driver, ("sysman-exporter", __version__)} - listed == set()
    assert {name.replace(".", "-") for name in debian} - {name for name, _ in listed} == set()


def test_the_packaged_values_differ_from_the_checkout_s_only_in_the_image(releaser, digests):
    releaser.shell(f"helm pull oci://{CHART}@{digests[CHART]} --plain-http --destination ~")
    with tarfile.open(next(releaser.checkout.parent.glob("*.tgz"))) as package:
        packaged = package.extractfile("sysman-exporter/values.yaml").read().decode()
    original = (releaser.checkout / "charts/sysman-exporter/values.yaml").read_text()
    lines = zip(packaged.splitlines(), original.splitlines(), strict=True)
    changed = yaml.safe_load("\n".join(new for new, old in lines if new != old))
    assert changed == {"repository": IMAGE, "tag": f"{__version__}@{digests[IMAGE]}"}


@pytest.mark.parametrize(
    ("flags", "image"),
    [
        ("", "{image}:{version}@{digest}"),
        ("--set image.repository=mirror.example.com/copy", "mirror.example.com/copy:{version}@{digest}"),
        ("--set image.tag=patched", "{image}:patched"),
        (f"--set image.digest=sha256:{'0' * 64}", "{image}:{version}@sha256:" + "0" * 64),
    ],
)
def test_the_chart_needs_no_value_and_its_pin_follows_a_mirror_but_not_another_tag(releaser, digests, flags, image):
    manifests = releaser.shell(f"helm template sysman-exporter oci://{CHART} --plain-http {flags}")
    assert images_in(manifests) == {image.format(image=IMAGE, version=__version__, digest=digests[IMAGE])}


def test_the_guide_s_mirror_has_the_same_digest(releaser, digests):
    copy, _ = from_the_guide("Use a mirror or another image").split("helm install")
    releaser.shell(f"MIRROR={HOST}/mirror; {copy}")
    assert releaser.shell(f"crane digest {HOST}/mirror/sysman-exporter:{__version__}") == digests[IMAGE]


def test_the_printed_command_installs_the_chart_by_digest_and_the_node_pulls_the_image(releaser, printed, digests):
    [install] = [line for line in commands_in(printed) if line.startswith("helm")]
    assert f" oci://{CHART}@{digests[CHART]} " in install
    with Namespace("released") as namespace:
        releaser.shell(f"{install} --namespace {namespace.name} --set simulate.node=max1550x4")
        pod = ready_pod(namespace.name, "app.kubernetes.io/name=sysman-exporter")
        assert {each["imageID"] for each in pod["status"]["containerStatuses"]} == {f"{IMAGE}@{digests[IMAGE]}"}
        assert namespace.get("events", "--field-selector=reason=Pulling")
        eventually(lambda: scrape(pod["status"]["podIP"]).sum("hw_gpu_up") == 4)
        assert scrape(pod["status"]["podIP"]).value("sysman_exporter_build_info", version=__version__) == 1

        wheel = f"dist/sysman_exporter-{__version__}-py3-none-any.whl"
        uv = [sys.executable, "-m", "uv", "--quiet"]
        venv = releaser.checkout.parent / "venv"
        command(*uv, "venv", f"--python={sys.executable}", venv)
        locked = f"--constraint={ROOT}/requirements/runtime.txt"
        command(*uv, "pip", "install", f"--python={venv}", locked, releaser.checkout / wheel)
        plugin = f"{tool('kubectl')} sysman status --exporter-namespace {namespace.name}"
        assert "No trouble on the 4 GPUs" in releaser.shell(f"cd /; PATH={venv}/bin:$PATH {plugin}")


def test_docker_builds_a_release_too(cluster, tmp_path):
    """The node's Docker reaches no mirror of packages, so this image has one file."""
    socket = f"/proc/{(NODE_HOME / 'init.pid').read_text().strip()}/root/run/docker.sock"
    daemon = [tool("on-node"), "sh", "-c", START_DOCKER]
    with subprocess.Popen(daemon, stdin=subprocess.PIPE), releasing(tmp_path) as releaser:
        eventually(lambda: docker("version"), timeout=60)
        releaser.write_program("docker", f'exec {LAB_DIR}/tools/deb/usr/bin/docker --host=unix://{socket} "$@"')
        (releaser.checkout / "Dockerfile").write_text("FROM scratch\nCOPY LICENSE /\n")
        commit(releaser.checkout)
        done = releaser.release(BUILDER="", BUILD_FLAGS="")
        assert done.returncode == 0, done.stderr[-4000:]
        assert "+ docker build" in done.stderr
        licence = releaser.shell(f"crane export {IMAGE}:{__version__} - | tar -xO LICENSE")
        assert licence == (ROOT / "LICENSE").read_text().strip()
