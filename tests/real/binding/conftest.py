import pytest

from tests.real.binding import headers
from tests.real.binding.support import Driver, build
from tests.rig import running


@pytest.fixture(scope="package")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "topology.h").write_text(headers.missing_topology())
    return build("driver/driver.c", folder / "libze_test.so", headers.INCLUDE, folder)


@pytest.fixture(scope="package")
def loader():
    with running(cards=0) as rig:
        yield rig


@pytest.fixture
def driver(loader, library, tmp_path):
    (tmp_path / "state").mkdir()
    return Driver(loader, library, tmp_path / "state")
