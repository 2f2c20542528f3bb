"""GitHub's workflows can't run here, so they are linted."""

import re

from tests.lab.cluster import command
from tests.lab.release import TOOLS
from tests.support.exporter import ROOT

WORKFLOWS = [ROOT / ".github/workflows" / name for name in ("ci.yaml", "release.yaml")]


def test_actionlint_passes():
    assert sorted(WORKFLOWS[0].parent.iterdir()) == WORKFLOWS
    assert command(TOOLS / "actionlint", f"-shellcheck={TOOLS}/shellcheck", *WORKFLOWS) == ""


def test_each_action_is_pinned_to_a_commit():
    actions = [action for file in WORKFLOWS for action in re.findall(r"uses: (\w\S+)", file.read_text())]
    assert actions
    assert [action for action in actions if not re.search("@[0-9a-f]{40}$", action)] == []
