import pytest

from tests.real.monitoring.short_pods import running


@pytest.fixture(scope="session")
def short_pods(tmp_path_factory):
    with running(tmp_path_factory.mktemp("short-pods")) as run:
        yield run


@pytest.fixture(scope="session", autouse=True)
def _start_short_pods_early(request):
    """They take nearly four minutes, mostly of waiting, so they run beside this folder's other tests."""
    if any("short_pods" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("short_pods")
