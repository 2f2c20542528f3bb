import pytest

from tests.real.monitoring.notifications import paging
from tests.real.monitoring.short_pods import running


@pytest.fixture(scope="session")
def short_pods(tmp_path_factory):
    with running(tmp_path_factory.mktemp("short-pods")) as run:
        yield run


@pytest.fixture(scope="session")
def faulty_node(tmp_path_factory):
    with paging(tmp_path_factory.mktemp("faulty-node")) as run:
        yield run


@pytest.fixture(scope="session", autouse=True)
def _start_long_runs_early(request):
    """They take minutes, mostly of waiting, so they run beside this folder's other tests."""
    for run in ("short_pods", "faulty_node"):
        if any(run in item.fixturenames for item in request.session.items):
            request.getfixturevalue(run)
