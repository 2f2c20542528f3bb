"""The files that `make lock` writes."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.exporter import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
RUNTIME, EXTRAS = PROJECT["project"]["dependencies"], PROJECT["project"]["optional-dependencies"]
DECLARED = {
    "build": PROJECT["build-system"]["requires"],
    "runtime": RUNTIME,
    "dev": RUNTIME + EXTRAS["dev"],
    "mutate": RUNTIME + EXTRAS["mutate"],
}
PIN = r"([\w-]+)==(\S+)(?: ; [^\\]+)?(?: \\\n    --hash=sha256:[0-9a-f]{64})+\n"


@pytest.mark.parametrize("name", DECLARED)
def test_a_lock_has_only_pins_with_hashes_and_meets_what_is_declared(name):
    text = (ROOT / f"requirements/{name}.txt").read_text()
    assert re.sub(PIN, "", text) == ""
    versions = dict(re.findall(PIN, text))
    for requirement in map(Requirement, DECLARED[name]):
        assert requirement.specifier.contains(versions[requirement.name], prereleases=True)
