"""Finding DRM clients in procfs, and counting each once."""

import os
import random
from types import SimpleNamespace

import pytest

from exporter.families import clients
from exporter.families.base import Device, Node
from exporter.kernel import client_folders, files, privileges, processes
from exporter.kernel.processes import Processes
from exporter.levelzero.api import LevelZero
from exporter.model import Card
from tests.support.procfs import ADDRESS, Procfs, i915_fdinfo, xe_fdinfo

A, B = "a" * 64, "b" * 64
TICKS = 19_200_000


class Bench(Procfs):
    """Each `sample` is five seconds after the last."""

    def __init__(self, root, monkeypatch):
        super().__init__(root)
        self.now = 1000.0
        monkeypatch.setattr(clients, "time", SimpleNamespace(monotonic=lambda: self.now, sleep=lambda _: None))
        self.node = Node(LevelZero(None), None, Processes(str(root), lambda _: ""), privileges.EVERYTHING)
        self.node.all_processes = True
        self.device = Device(self.node, Card(ADDRESS))
        self.reader = clients.Clients(self.device)

    def sample(self):
        self.now += 5
        self.node.processes.scan(self.now)
        self.status = self.reader.read({})
        return {owner[-1:]: use for owner, use in self.device.usage[3].items()}

    def compute(self, pid, client, seconds, owner=A):
        """On the four compute engines that i915 lists, together."""
        self.process(pid, f"0::/{owner}", {5: i915_fdinfo(client, nanoseconds=int(seconds * 1e9))})


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def test_three_descriptors_in_two_processes_are_one_client(bench):
    for seconds in (0, 5):
        text = xe_fdinfo(7, cycles=seconds * TICKS // 2, clock=seconds * TICKS, memory="1024 MiB")
        bench.process(10, f"0::/{A}", {5: text, 6: text})
        bench.process(11, f"0::/{A}", {5: text})
        uses = bench.sample()
    assert uses == {"a": ({"compute": 2.5}, 2**30)}


@pytest.mark.parametrize(("engines", "share"), [(1, 1), (1, 0.3), (2, 1), (4, 1), (4, 0.6)])
def test_i915_s_busy_time_is_out_of_the_compute_engines_that_have_the_eus(bench, engines, share):
    for step in range(6):
        bench.compute(10, 1, 5 * step * engines * share)
        uses = bench.sample()
    assert (uses["a"].busy, bench.device.usage.lumpy) == ({"compute": pytest.approx(5 * share)}, False)
    bench.end(10)
    bench.compute(11, 2, 5, B)
    assert bench.sample()["b"].busy == {"compute": 5}


def test_four_clients_on_an_engine_each_have_a_quarter(bench):
    for step in range(5):
        for client, owner in enumerate("abcd", 10):
            bench.compute(client, client, 5 * step, owner * 64)
        uses = bench.sample()
    assert [use.busy for use in uses.values()] == [{"compute": 1.25}] * 4


@pytest.mark.parametrize("engines", [1, 2, 4])
@pytest.mark.parametrize(("is_new", "lumps_to_tell"), [(True, 0), (False, 3)], ids=["a new job", "an older one"])
def test_lumps_of_a_full_card_are_its_time_on_any_number_of_engines(bench, engines, is_new, lumps_to_tell):
    if is_new:
        bench.sample()
    lumps = []
    for step in range(1, 80):
        bench.compute(10, 1, engines * 50 * (step // 10))
        lumps += filter(None, bench.sample()["a"].busy.values())
    assert lumps[lumps_to_tell:] == pytest.approx([50] * (7 - lumps_to_tell))


def test_work_from_before_the_exporter_that_comes_in_one_lump_is_not_taken_for_more_engines(bench):
    for seconds in (0, 0, 3600, 3600, 3610):
        bench.compute(10, 1, seconds)
        uses = bench.sample()
    assert uses["a"].busy == {"compute": 10}


def test_busy_time_that_comes_late_is_not_taken_for_more_engines(bench):
    total = 0
    for seconds in (0, 0, 0, 0, 19.9, 24.9, 25, 25, 39.9):
        bench.compute(10, 1, seconds)
        total += bench.sample()["a"].busy["compute"]
    assert total == pytest.approx(39.9)


def test_clients_of_another_gpu_are_not_counted(bench):
    bench.process(10, descriptors={5: xe_fdinfo(7, memory="1 MiB", address="0000:04:00.0")})
    assert bench.sample() == {}


def test_work_from_before_the_start_is_not_counted_but_a_new_process_s_is(bench):
    bench.compute(10, 1, 500)
    assert bench.sample() == {"a": ({"compute": 0}, None)}
    bench.compute(10, 1, 501)
    bench.compute(11, 2, 3, B)
    assert bench.sample() == {"a": ({"compute": 1}, None), "b": ({"compute": 3}, None)}


def test_a_counter_that_steps_back_is_held_at_its_highest(bench):
    gains = []
    for seconds in (10, 12, 11, 13):
        bench.compute(10, 1, seconds)
        gains.append(bench.sample()["a"][0]["compute"])
    assert gains == [0, 2, 0, 1]


def test_a_reused_client_id_invents_nothing_and_counts_on(bench):
    bench.compute(10, 1, 100)
    bench.sample()
    bench.end(10)
    gains = []
    for seconds in (2, 4):
        bench.compute(11, 1, seconds, B)
        gains.append(bench.sample())
    assert gains == [{"b": ({"compute": 0}, None)}, {"b": ({"compute": 2}, None)}]


def test_a_reused_pid_is_a_new_process(bench):
    bench.process(10)
    for _ in range(6):
        bench.sample()
    (bench.root / "10").rename(bench.root / "ended")  # so that the new folder gets another inode, as in procfs
    bench.compute(10, 1, 2, B)
    assert bench.sample() == {"b": ({"compute": 2}, None)}


def test_a_client_that_is_unreadable_once_does_not_come_back_as_new(bench):
    bench.compute(10, 1, 100)
    bench.process(10, f"0::/{A}", {6: i915_fdinfo(2)})
    bench.sample()
    (bench.root / "10/fdinfo/5").write_text(f"drm-pdev:\t{ADDRESS}")
    bench.sample()
    bench.compute(10, 1, 101)
    assert bench.sample()["a"][0] == {"compute": 1}


def test_an_old_process_that_opens_the_gpu_is_seen_within_30_seconds(tmp_path):
    """On the real procfs, where the size of the fd folder gives the change away."""
    node = tmp_path / "dev/dri/renderD128"
    node.parent.mkdir(parents=True)
    node.touch()
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/77").symlink_to(f"/proc/{os.getpid()}")
    processes = Processes(str(tmp_path / "proc"), lambda _: ADDRESS)
    for now in range(0, 60, 5):
        processes.scan(now)
    assert processes.addresses() == []
    with open(node), open(node), open(node):
        for now in range(60, 90, 5):
            processes.scan(now)
        assert len(list(processes.holdings(ADDRESS))) == 3


def test_a_kernel_without_busy_time_says_so(bench):
    bench.process(10, descriptors={5: xe_fdinfo(7, memory="1 MiB").split("drm-cycles")[0]})
    assert bench.sample() == {"": ({}, 2**20)}
    assert (bench.status.state, bench.device.usage[2]) == ("unsupported", False)


def test_without_every_process_the_sum_is_not_complete(bench):
    bench.node.all_processes = False
    bench.sample()
    assert (bench.status.state, bench.status.need, bench.device.usage[1]) == ("forbidden", "processes", False)


@pytest.mark.parametrize("seed", range(5))
def test_processes_that_vanish_in_the_middle_of_a_read(bench, monkeypatch, seed):
    dice = random.Random(seed)

    def treacherous(call):
        def wrapped(*arguments, **keywords):
            if dice.random() < 0.1 and not ending:
                ending.append(True)
                bench.end(dice.randrange(10, 20))
                ending.clear()
            return call(*arguments, **keywords)

        return wrapped

    ending = []
    for step in range(20):
        for pid in range(10, 20):
            bench.compute(pid, pid, step / 10)
        with monkeypatch.context() as patch:
            for module, name in ((files, "read"), (os, "readlink"), (os, "listdir"), (os, "stat")):
                patch.setattr(module, name, treacherous(getattr(module, name)))
            uses = bench.sample()
        assert all(0 <= busy["compute"] <= 5 for busy, _ in uses.values())


def test_a_client_that_is_found_late_leaves_one_sample_incomplete(bench):
    bench.process(10)
    for _ in range(6):
        bench.sample()
    bench.compute(10, 1, 100)
    bench.now += 600
    assert (bench.sample(), bench.device.usage[1]) == ({"a": ({"compute": 0}, None)}, False)
    bench.compute(10, 1, 102)
    assert (bench.sample(), bench.device.usage[1]) == ({"a": ({"compute": 2}, None)}, True)


def test_a_tenant_that_opens_the_gpu_without_end_is_followed_only_so_far_and_the_sum_is_withheld(bench, monkeypatch):
    monkeypatch.setattr(processes, "MOST_OF_ONE_PROCESS", 4)
    monkeypatch.setattr(processes, "MOST_DESCRIPTORS", 6)
    for pid in (10, 11, 12):
        bench.process(pid, f"0::/{A}", {n: xe_fdinfo(100 * pid + n, memory="1 MiB") for n in range(3, 40)})
    assert bench.sample()["a"].memory == 6 << 20
    assert ("too many" in bench.status.cause, bench.device.usage.complete, bench.device.client_load) == (
        True,
        False,
        None,
    )
    for pid in (10, 11, 12):
        bench.end(pid)
    bench.sample()
    assert (bench.status.cause, bench.device.usage.complete) == ("", True)


def test_nor_are_the_out_of_tree_drivers_clients_listed_without_end(tmp_path):
    for number in range(client_folders.MOST_CLIENTS + 1):
        (tmp_path / f"drm/card0/clients/{number}").mkdir(parents=True)
    folders = client_folders.ClientFolders(files.Folder(str(tmp_path)), Card(ADDRESS, 0, "i915", "card0"))
    with pytest.raises(OSError, match="more than 2048 clients"):
        list(folders.clients())
