"""Containers get their names from the kubelet's links to their logs."""

import shutil

import pytest

from exporter.evidence.tenants import Tenants
from exporter.kernel import cgroup
from exporter.kubernetes.log_links import LogLinks
from exporter.kubernetes.pods import Directory, Pod
from exporter.model import Workload
from tests.support.kubelet import link_log

ID, OTHER_ID = "c0ffee00" * 8, "0123abcd" * 8
TRAIN = Workload("ml", "train-0", "main")


def read(folder):
    links = LogLinks(str(folder))
    links.refresh()
    return links


@pytest.mark.parametrize(
    "name",
    [
        TRAIN,
        Workload("a-b", "c.d-e", "f-g"),
        Workload("ml", "p", "0123456789abcdef"),
        Workload("n" * 63, "p" * 58, "c" * 63),  # the longest whose link has the whole id
        Workload("n" * 63, "p" * 110, "c" * 63),  # the longest that leaves 12 digits
    ],
)
def test_a_link_gives_the_whole_name(tmp_path, name):
    link_log(tmp_path, *name[:3], ID, restarts=12)
    links = read(tmp_path)
    assert (links.container(ID), links.container(OTHER_ID), links.has_container(name)) == (name, None, True)


@pytest.mark.parametrize("length", [111, 122, 154])
def test_a_link_that_has_lost_its_id_names_nobody(tmp_path, length):
    """Its holder then counts as unknown, so that it is not called idle while a container without a name works."""
    name = Workload("n" * 63, "p" * length, "c" * 63)
    link_log(tmp_path, *name[:3], ID)
    assert (read(tmp_path).container(ID), read(tmp_path).has_container(name)) == (None, False)


def test_what_the_kubelet_did_not_make_is_passed_over(tmp_path):
    (tmp_path / f"train-0_ml_main-{OTHER_ID}.log").write_text("a file")
    (tmp_path / f"other_ml_main-{OTHER_ID}.log").symlink_to("/var/log/pods/ml_train-0_1/main/0.log")
    (tmp_path / "folder").mkdir()
    (tmp_path / "\udcff").symlink_to("\udcff")
    link_log(tmp_path, *TRAIN[:3], ID)
    assert (read(tmp_path).container(ID), read(tmp_path).container(OTHER_ID)) == (TRAIN, None)


def test_names_follow_the_folder_and_outlast_it(tmp_path):
    first = link_log(tmp_path, *TRAIN[:3], ID)
    links = read(tmp_path)
    first.unlink()
    link_log(tmp_path, *TRAIN[:3], OTHER_ID, restarts=1)
    links.refresh()
    assert (links.container(ID), links.container(OTHER_ID), links.up) == (None, TRAIN, True)
    shutil.rmtree(tmp_path)
    links.refresh()
    assert (links.container(OTHER_ID), links.up) == (TRAIN, False)


def test_a_container_that_a_pod_has_started_itself_is_that_pods(tmp_path):
    link_log(tmp_path, *TRAIN[:3], ID)
    tenants = Tenants(None, None, (), Workload(), "", links=read(tmp_path))
    assert tenants.named(cgroup.owner(f"0::/kubepods/pod0f3c1b9e/{ID}/docker/{OTHER_ID}")) == TRAIN


def test_the_links_and_the_watch_each_fill_in_for_the_other(tmp_path):
    link_log(tmp_path, *TRAIN[:3], ID)
    watch, late = Directory(), Workload("ml", "late", "main")
    watch.put(late[:2], Pod("uid", False, (), {OTHER_ID: "main"}))
    tenants = Tenants(None, watch, (), Workload(), "", links=read(tmp_path))
    assert [tenants.named(cgroup.CONTAINER + each) for each in (ID, OTHER_ID)] == [TRAIN, late]
    assert (tenants.knows_containers([TRAIN]), tenants.knows_containers([TRAIN, late])) == (True, False)
    watch.up = True
    assert tenants.knows_containers([TRAIN, late])
