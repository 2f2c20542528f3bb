"""The pictures of the manual. With PICTURES set, as by `make pictures`, they are written to that directory."""

import os
import re
from pathlib import Path

import pytest

from tests.preview.browser import SCREEN_HEIGHT
from tests.support.exporter import ROOT

QUERIES = {"fleet": "", "node": "var-node=gpu-a", "workloads": ""}
HEIGHTS = {"fleet": 698, "node": SCREEN_HEIGHT + 2, "workloads": 964}  # each ends between two panels


@pytest.mark.parametrize("name", QUERIES)
def test_a_picture_shows_trouble_and_is_small(name, draw, tmp_path):
    picture = Path(os.environ.get("PICTURES", tmp_path)).resolve() / f"{name}.png"
    assert draw(name, "faults", QUERIES[name], picture=picture, crop=HEIGHTS[name]).red()
    assert picture.stat().st_size < 300_000


def test_the_manual_has_these_pictures_and_no_others():
    shown = set(re.findall(r"\(images/(.*?)\)", (ROOT / "docs/dashboards.md").read_text()))
    assert shown == {path.name for path in (ROOT / "docs/images").glob("*.png")} == {f"{name}.png" for name in QUERIES}
