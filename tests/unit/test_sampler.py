"""Whole samples, from fake workers to a real store, through one exporter after another on a fake clock."""

import contextlib
import json

import pytest

from exporter.config.settings import Settings
from exporter.events import EventKind, new_event
from exporter.evidence.gatherer import Gatherer
from exporter.evidence.tenants import Tenants
from exporter.families import device, errors, health, memory
from exporter.history.node_events import Happenings
from exporter.history.state_saver import StateSaver
from exporter.model import Workload
from exporter.sampling.sampler import NodeSampler
from exporter.store.database import Store
from exporter.store.saved_state import Baseline, LogPlace
from tests.support.readings import INTERVAL, FakeClock, node_evidence, select
from tests.support.store import ManualThread, manual_journal, stored_events
from tests.support.workers import OPTIONS, Crew, FakeSysfs, card

FIRST, SECOND, THIRD = (card(bus).address for bus in (3, 4, 5))
CACHE = (errors.ERRORS, *zip(errors.ERRORS.labels, ("gpu", "uncorrected", "cache"), strict=True))
CORRECTED = (*CACHE[:2], (errors.TYPE, "corrected"), CACHE[3])
BAD_MEMORY = (health.FAULT, (health.FAULT.labels[0], "memory"))


class Node:
    def __init__(self, folder):
        self.folder, self.clock, self.sysfs = folder, FakeClock(1000.0), FakeSysfs(card(3), card(4))
        self.crew, self.journal = Crew(self.sysfs, self.clock), None

    def start(self, *, boot="a", **settings):
        """The last exporter is killed."""
        if self.journal:
            self.journal._folder.close()
        self.journal = manual_journal(self.folder, self.clock, boot)
        settings = Settings(idle_interval=0, health_error_hold=float("inf"), **settings)
        tenants = Tenants(None, None, (), Workload(), "")
        gatherer = Gatherer(settings, OPTIONS, self.sysfs, tenants, self.journal, None, self.crew, self.clock)
        self.sampler = NodeSampler(settings, OPTIONS, gatherer, self.journal, self.clock)
        return self.sample()

    def sample(self, seconds=INTERVAL):
        """Each GPU's faults by its bus, or else its state."""
        self.clock.now += seconds
        self.journal.published.clear()
        self.snapshot = self.sampler.sample()
        self.has_saved = self.journal.thread.is_due and not self.journal.thread.is_stuck
        self.journal.thread.await_first_round()
        return {int(gpu.address[6]): " ".join(gpu.verdict.faults) or gpu.verdict.state for gpu in self.snapshot.gpus}

    def shows(self, address, readings, serial=None):
        slow = serial and {(device.INFO, ("hw.serial_number", serial)): 1}
        self.crew.reports[address] = {"readings": readings, "slow": slow}

    def told(self):
        return [event.message for event in self.journal.published if event.kind != "verdict"]

    def store(self):
        return contextlib.closing(Store(self.folder))

    def ack(self, address):
        with self.store() as store:
            store.add_ack(new_event(self.clock.time(), address, EventKind.ACKNOWLEDGED, "acknowledged"), "a")

    def saved(self):
        with self.store() as store:
            return store.load("a").gpus


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    yield node
    node.journal._folder.close()


def test_an_ack_ends_one_error_and_is_not_replayed_on_the_next(node):
    node.shows(FIRST, {CACHE: 5})
    assert node.start() == {3: "ok", 4: "ok"}
    node.shows(FIRST, {CACHE: 6})
    assert (node.sample()[3], node.told()) == ("uncorrected_error", [f"{FIRST} had 1 uncorrected cache error"])
    assert (node.start()[3], node.journal.published) == ("uncorrected_error", [])
    node.ack(FIRST)
    assert (node.sample()[3], node.told()) == ("ok", ["acknowledged"])
    node.shows(FIRST, {CACHE: 7})
    assert [node.sample()[3], node.start()[3], node.start(boot="b")[3]] == ["uncorrected_error"] * 3
    with node.store() as store:
        kinds = [event.kind for event in stored_events(store)]
    assert kinds == ["uncorrected_error", "verdict", "acknowledged", "verdict", "uncorrected_error", "verdict"]


def test_errors_that_came_while_no_exporter_ran_count_once(node):
    node.shows(FIRST, {CORRECTED: 5})
    node.start()
    node.shows(FIRST, {CORRECTED: 6})
    node.sample()
    node.shows(FIRST, {CORRECTED: 9})
    for expected in (3, 0):
        node.start()
        node.sample()
        assert select(node.snapshot.values, errors.ERRORS) == [expected]


def test_a_gpu_that_went_while_no_exporter_ran_is_gone_until_acknowledged(node):
    node.shows(SECOND, {(memory.LIMIT,): 1 << 30}, "S4")
    node.start()
    node.sysfs.present.pop()
    assert node.start() == node.start() == {3: "ok", 4: "gone"}
    gone = node.snapshot.gpus[1]
    assert (gone.info["hw.serial_number"], gone.memory_bytes) == ("S4", 1 << 30)
    node.ack(SECOND)
    assert (node.start(), node.told(), node.start()) == ({3: "ok"}, ["acknowledged"], {3: "ok"})


def test_faults_and_a_waiting_ack_follow_a_card_to_its_new_address(node):
    for address in (FIRST, SECOND):
        node.shows(address, {BAD_MEMORY: True})
    node.start()
    node.ack(FIRST)
    node.crew.reports.clear()
    node.sysfs.present = [card(4), card(5)]
    assert node.start(boot="b") == {4: "ok", 5: "memory"}
    assert node.told() == [f"{SECOND} was {FIRST}", "acknowledged", f"{THIRD} was {SECOND}"]
    assert [(event.gpu, event.kind) for event in node.journal.published][:2] == [
        (SECOND, "moved"),
        (SECOND, "acknowledged"),
    ]
    node.ack(SECOND)
    assert node.sample() == {4: "ok", 5: "memory"}


def test_a_gpu_that_is_gone_takes_the_address_that_its_successor_has_left(node):
    node.shows(FIRST, {}, "A")
    node.shows(SECOND, {}, "B")
    node.start()
    node.sysfs.present.pop()
    node.shows(FIRST, {}, "B")
    assert node.start(boot="b") == {3: "ok", 4: "gone"}
    assert [gpu.serial for gpu in node.saved()] == ["B", "A"]


@pytest.mark.parametrize("restarts", [False, True])
def test_another_card_at_an_address_has_a_clean_record(node, restarts):
    for count in (0, 1):
        node.shows(FIRST, {CACHE: count}, "A")
        verdicts = node.sample() if count else node.start()
    assert verdicts[3] == "uncorrected_error"
    node.shows(FIRST, {CACHE: 1}, "B")
    assert (node.start() if restarts else node.sample())[3] == "ok"
    assert node.told() == [f"{FIRST} is another card now, with a clean record"]
    assert (node.journal.published[0].gpu, node.journal.published[0].time) == (FIRST, node.clock.time())


def test_the_past_of_a_gpu_that_is_not_read_is_kept(node):
    node.shows(SECOND, {BAD_MEMORY: True})
    node.start()
    node.crew.reports.clear()
    assert (node.start(gpus={0}), node.start()) == ({3: "ok"}, {3: "ok", 4: "memory"})


def test_nothing_is_ok_or_saved_until_the_past_has_been_placed(node):
    node.shows(FIRST, {BAD_MEMORY: True})
    node.start()
    node.crew.reports.clear()
    node.sysfs.trouble = "it can't be listed"
    node.start()
    assert (node.has_saved, node.saved()[0].faults) == (False, ("memory",))
    node.sysfs.trouble = ""
    assert node.sample() == {3: "memory", 4: "ok"}


def test_a_quiet_node_is_saved_once_a_day_and_when_the_clock_steps_or_it_stops(node):
    node.start()
    assert [seconds for seconds in range(3600, 30 * 3600, 3600) if node.sample(3600) and node.has_saved] == [25 * 3600]
    node.clock.offset += 5
    assert not (node.sample(60) and node.has_saved)
    node.clock.offset -= 11
    assert [node.sample(seconds) and node.has_saved for seconds in (59, 1, 60)] == [False, True, False]
    node.sampler.close()
    assert node.journal.thread.is_due


@pytest.mark.parametrize(
    ("readings", "serial"),
    [({CORRECTED: 6}, None), ({CORRECTED: 5, CACHE: 0}, None), ({(memory.LIMIT,): 1}, None), ({}, "A")],
    ids=["an error", "a counter", "its size", "its serial number"],
)
def test_what_the_next_exporter_needs_is_saved_at_once(node, readings, serial):
    node.shows(FIRST, {CORRECTED: 5})
    node.start()
    assert not (node.sample() and node.has_saved)
    node.shows(FIRST, readings, serial)
    assert [node.sample() and node.has_saved for _ in range(2)] == [True, False]


def test_all_that_is_known_of_a_hung_gpu_is_saved_and_virtual_functions_are_not(node):
    node.sysfs.present += [card(3, address="0000:03:00.1", parent=FIRST), card(6, device_id=0)]
    node.shows(FIRST, {CORRECTED: 5, (memory.LIMIT,): 1 << 30}, "A")
    node.start()
    worker = node.crew.started[-1]
    worker.reply = worker.reply._replace(stuck=[FIRST])
    node.crew.mood = "is mute"
    node.sample()
    since = node.clock.time()
    node.sample(120)
    hung, _ = node.saved()
    assert hung._replace(verdict=None) == (
        *(card(3), (("hw.serial_number", "A"),), "A", ("unresponsive",), since, "a call has not returned for 10 s"),
        *(True, None, (Baseline("hw.errors", CORRECTED[1:], 5),), True, 1 << 30),
    )


def test_a_sample_leaves_the_snapshot_before_it_as_it_was(node):
    def outline(snapshot):
        return json.dumps([snapshot._replace(values=list(snapshot.values.values()))], default=repr)

    node.shows(FIRST, {CACHE: 0})
    node.start()
    earlier = node.snapshot
    before = outline(earlier)
    node.shows(FIRST, {CACHE: 1, BAD_MEMORY: True}, "A")
    node.sysfs.present.pop()
    assert (node.sample(), outline(earlier)) == ({3: "uncorrected_error memory", 4: "gone"}, before)


def test_no_gpu_is_ok_and_no_ack_is_taken_before_the_store_has_been_read(node, monkeypatch):
    node.shows(FIRST, {BAD_MEMORY: True})
    node.start()
    node.crew.reports.clear()
    node.ack(FIRST)
    with monkeypatch.context() as patch:
        patch.setattr(ManualThread, "is_stuck", True)
        assert node.start() == {3: "unknown", 4: "unknown"}
    assert (node.sample(), node.told()) == ({3: "ok", 4: "ok"}, ["acknowledged"])


@pytest.mark.parametrize(("boot", "verdict"), [("a", "wedged"), ("b", "ok")])
def test_a_reboot_ends_a_wedge(node, boot, verdict):
    node.shows(FIRST, {(health.FAULT, (health.FAULT.labels[0], "wedged")): True})
    node.start()
    node.crew.reports.clear()
    assert node.start(boot=boot)[3] == verdict


def test_a_card_that_was_replaced_takes_nothing_from_the_next_one_s_past(node):
    node.shows(SECOND, {BAD_MEMORY: True})
    node.start()
    node.crew.reports.clear()
    node.sysfs.present[0] = card(3, device_id=0x56C0)
    assert (node.start(), node.journal.published[0].kind) == ({3: "ok", 4: "memory"}, "replaced")


def test_the_place_in_the_kernel_s_log_is_saved_when_there_first_is_one_and_then_each_minute():
    saver, quiet = StateSaver(), Happenings([], {}, {})
    steps = [(0, None), (5, LogPlace("log", 1)), (10, LogPlace("log", 2)), (65, LogPlace("log", 3))]
    saved = [saver.due(node_evidence(now, [], log_place=place), {}, quiet) for now, place in steps]
    assert [each and each.log_place for each in saved] == [None, ("log", 1), None, ("log", 3)]
