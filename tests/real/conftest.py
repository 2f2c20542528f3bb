"""With `--dist loadgroup`, the cluster's tests, which mostly wait, run beside those of the other servers."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group("cluster" if item.path.parent.name == "cluster" else "servers"))
