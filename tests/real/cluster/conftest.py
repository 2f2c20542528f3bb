"""One image and one cluster serve all these tests. Each test has namespaces of its own."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.lab.cluster import BASE_IMAGE, IMAGE, buildah, kubectl, lab
from tests.support.exporter import ROOT

OPERATOR_GROUP = "monitoring.coreos.com"
OPERATOR_KINDS = ["ServiceMonitor", "PodMonitor", "PrometheusRule", "Prometheus"]


@pytest.fixture(scope="package")
def image():
    # Without a snapshot time, the build asks only the machine's own mirror.
    buildah("build", "--pull=never", f"--build-arg=BASE={BASE_IMAGE}", "--build-arg=SNAPSHOT=", "--tag", IMAGE, ROOT)
    yield IMAGE
    buildah("rmi", IMAGE)


@pytest.fixture(scope="package")
def root(image, tmp_path_factory):
    """The image's files."""
    folder = tmp_path_factory.mktemp("image")
    (folder / "Dockerfile").write_text(f"FROM {image}\n")
    buildah("build", "--pull=never", "--layers=false", f"--output=type=local,dest={folder}/root", folder)
    yield folder / "root"
    shutil.rmtree(folder)


@pytest.fixture(scope="package")
def cluster(request):
    try:
        with ThreadPoolExecutor() as background:
            up = background.submit(lab, "up")
            image = request.getfixturevalue("image")
            up.result()
        lab("load-image", image)
        yield
    finally:
        lab("down")


def _definition(kind):
    """The Operator's CRD from the folder $OPERATOR_CRDS. Without that, one that has its names but takes any `spec`."""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    if folder := os.environ.get("OPERATOR_CRDS"):
        return Path(folder, f"{OPERATOR_GROUP}_{plural}.yaml").read_text()
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": OPERATOR_GROUP, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return json.dumps(header | {"metadata": {"name": f"{plural}.{OPERATOR_GROUP}"}, "spec": spec})


@pytest.fixture(scope="class")
def operator_kinds(cluster):
    """The cluster has Prometheus Operator's kinds of object."""
    definitions = "".join(f"\n---\n{_definition(kind)}" for kind in OPERATOR_KINDS)
    kubectl("create", "--filename=-", text=definitions)
    kubectl("wait", "--for=condition=Established", "--filename=-", text=definitions)
    yield
    kubectl("delete", "--filename=-", text=definitions)
