"""What `make release` refuses, and what it leaves when a step fails. An image of one file keeps these quick."""

import pytest

from exporter import __version__
from tests.lab.release import CHART, HOST, IMAGE, commands_in, releasing
from tests.support.checkout import commit

BOTH_TAGS = {f"{IMAGE}:{__version__}", f"{CHART}:{__version__}"}


@pytest.fixture
def releaser(tmp_path):
    with releasing(tmp_path) as releaser:
        (releaser.checkout / "Dockerfile").write_text("FROM scratch\nCOPY LICENSE /\n")
        commit(releaser.checkout)
        yield releaser


def refusal(releaser, **variables):
    """The message of a run that built and pushed nothing."""
    done = releaser.release(**variables)
    assert done.returncode != 0
    assert done.stderr.startswith("release: ")
    assert releaser.shell(f"crane catalog {HOST}") == ""
    assert not (releaser.checkout / "dist").exists()
    return done.stderr


def failure_of_cosign(releaser, arguments):
    """The message of a run in which cosign fails if its arguments match this shell pattern."""
    working = (releaser.bin / "cosign").read_text()
    releaser.write_program("cosign", f'case "$*" in {arguments}) exit 1;; esac\n{working}')
    done = releaser.release()
    (releaser.bin / "cosign").write_text(working)
    assert done.returncode != 0
    return done.stderr.rpartition("release: ")[2]


def test_a_bad_variable_is_named(releaser):
    malformed = ("team", "https://localhost:5000", "oci://localhost:5000", f"{HOST}/Team", f"{HOST}/", f"{HOST}/a b")
    for variables, message in [
        ({"REGISTRY": ""}, "REGISTRY is not set"),
        *(({"REGISTRY": each}, f"REGISTRY is {each!r}") for each in malformed),
        ({"REGISTRY": "localhost:5001"}, "the registry can't be reached"),
        ({"SIGN_WITH": ""}, "SIGN_WITH is not set"),
        ({"SIGN_WITH": "absent.key"}, "absent.key, which is not a file"),
        ({"SIGN_WITH": "cosign.pub"}, "`cosign public-key --key=cosign.pub` failed"),
        ({"SIGN_WITH": "keyless"}, "only in a GitHub workflow"),
        ({"COSIGN_PASSWORD": "another"}, "decryption failed"),
        ({"BUILDER": "make"}, "It must be docker or buildah"),
        ({"BUILD_FLAGS": "'"}, "BUILD_FLAGS can't be split"),
        ({"GITHUB_REF_TYPE": "tag", "GITHUB_REF_NAME": "v99.0.0"}, "the git tag has 99.0.0"),
    ]:
        assert message in refusal(releaser, **variables)


def test_a_missing_password_or_tool_is_named(releaser):
    del releaser.environment["COSIGN_PASSWORD"]
    assert "set COSIGN_PASSWORD" in refusal(releaser)
    (releaser.bin / "syft").unlink()
    assert "not on the PATH: syft" in refusal(releaser)


@pytest.mark.parametrize("key", ["version", "appVersion"])
def test_versions_that_disagree_are_refused(releaser, key):
    chart = releaser.checkout / "charts/sysman-exporter/Chart.yaml"
    chart.write_text(chart.read_text().replace(f"\n{key}: {__version__}", f"\n{key}: 99.0.0"))
    commit(releaser.checkout)
    assert f"Chart.yaml's {key} has 99.0.0" in refusal(releaser)


def test_uncommitted_changes_are_refused(releaser):
    (releaser.checkout / "exporter/new.py").touch()
    (releaser.checkout / "README.md").write_text("changed")
    assert "not committed:\n M README.md\n?? exporter/new.py" in refusal(releaser)


def test_a_failure_to_sign_the_image_leaves_no_version_and_a_finished_release_is_never_replaced(releaser):
    assert "`cosign attest` exited" in failure_of_cosign(releaser, "attest*")
    assert releaser.tags() == set()
    assert releaser.release().returncode == 0
    assert releaser.tags() == BOTH_TAGS

    assert f"{CHART}:{__version__} exists already" in releaser.release().stderr
    releaser.shell(f"crane delete {CHART}:{__version__}")
    assert f"{IMAGE}:{__version__} exists already" in releaser.release().stderr


def test_a_failure_to_sign_the_chart_says_so_and_how_to_finish(releaser):
    message = failure_of_cosign(releaser, "sign*/charts/*")
    assert "may be unsigned" in message
    releaser.shell("\n".join(commands_in(message)))
    assert releaser.tags() == BOTH_TAGS
    releaser.shell(f"cosign verify --key=cosign.pub --insecure-ignore-tlog {CHART}:{__version__}")
