"""One image and one cluster serve all these tests. Each test has namespaces of its own."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.cluster import BASE_IMAGE, IMAGE, buildah, lab
from tests.support.exporter import ROOT


@pytest.fixture(scope="package")
def image():
    # Without a snapshot time, the build asks only the machine's own mirror.
    buildah("build", "--pull=never", f"--build-arg=BASE={BASE_IMAGE}", "--build-arg=SNAPSHOT=", "--tag", IMAGE, ROOT)
    yield IMAGE
    buildah("rmi", IMAGE)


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
