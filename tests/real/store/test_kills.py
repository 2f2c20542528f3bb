"""SIGKILL at 200 random moments. `make test` does a few."""

import pytest

from tests.support.kills import kill_repeatedly


@pytest.mark.parametrize("seed", range(8))
def test_the_store_opens_and_has_every_event_that_was_published(seed, tmp_path):
    kill_repeatedly(tmp_path, 25, seed)
