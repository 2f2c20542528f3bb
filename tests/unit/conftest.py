import pytest

from tests.support.billed_node import BilledNode
from tests.support.listener import listen, log  # noqa: F401 - fixtures


@pytest.fixture
def billed_node(tmp_path):
    """Makes a `BilledNode` from the wall clock's time and the pods' stays."""
    made = []

    def make(*arguments, **keywords):
        made.append(BilledNode(tmp_path, *arguments, **keywords))
        return made[-1]

    yield make
    for node in made:
        node.kill_all()
