"""The store's file, its clock and its bounds, and the journal that keeps it."""

import contextlib
import shutil
import sqlite3
import threading
import time

import pytest

from exporter.events import EventKind, new_event
from exporter.model import Card, Workload
from exporter.store import clock, disk_thread
from exporter.store.database import Owner, Store
from exporter.store.disk_thread import DiskThread
from exporter.store.errors import StoreError
from exporter.store.query import MOST_IN_A_PAGE, Query, parse_query
from exporter.store.saved_state import SavedGpu, SavedNode, SavedVerdict
from exporter.store.stored_journal import StoredJournal
from exporter.workloads.job_report import document
from tests.support.exporter import ROOT, eventually
from tests.support.store import OWNER, listed, stored_events, stored_jobs

GPU, DAY = "0000:03:00.0", 86400
NODE = SavedNode((SavedGpu(Card(GPU, 0xE211)),))
ALL = Query(limit=MOST_IN_A_PAGE)


def event(message="x", **fields):
    return new_event(1_800_000_000, GPU, EventKind.HANG, message)._replace(**fields)


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path, create=True)) as store:
        yield store


@pytest.fixture
def clocks(monkeypatch):
    """The machine's uptime and wall clock, to be set."""
    now = {"uptime": 1000.0, "wall": 1.8e9}

    class Time:
        CLOCK_BOOTTIME = None
        clock_gettime, time = (lambda _: now["uptime"]), (lambda: now["wall"])

    monkeypatch.setattr(clock, "time", Time)
    return now


def test_the_jobs_of_a_store_of_format_1_open_whole(tmp_path):
    """An exporter wrote the file, from the scenario beside it. Later releases have to pass this unchanged."""
    shutil.copy(ROOT / "tests/released/store-1-jobs.db", tmp_path / "state.db")
    with contextlib.closing(Store(tmp_path, create=True)) as store:
        ended, running = map(document, stored_jobs(store))
    assert (running["slurm_job"], running["end"], running["partial"]) == ("42", None, True)
    assert (ended["pod"], ended["owner"], ended["team"], ended["partial"]) == ("train-0", "Job/train", "vision", False)
    assert [gpu["model"] for gpu in ended["gpus"]] == ["Intel(R) Data Center GPU Max 1100"] * 2
    figures = [ended[key] for key in ("gpu_seconds", "busy_seconds", "energy_joules", "cost")]
    assert figures == pytest.approx([20, 10, 2000, 20], rel=0.1)
    assert (ended["peak_memory_bytes"], ended["peak_host_memory_bytes"]) == (8 << 30, None)
    assert (ended["errors"], ended["hangs"], ended["gpu_hangs"]) == (
        {"uncorrected cache": 1, "uncorrected reset": 1},
        1,
        1,
    )
    assert (ended["faults"], ended["faults_at_end"]) == (["uncorrected_error"], ["uncorrected_error"])
    assert (ended["mean_frequency_hertz"], ended["throttled_seconds"]["thermal"]) == (1e9, pytest.approx(10, rel=0.1))


def test_a_store_of_format_1_opens_whole(tmp_path):
    """An exporter wrote the file, from the scenario beside it. Later releases have to pass this unchanged."""
    shutil.copy(ROOT / "tests/released/store-1.db", tmp_path / "state.db")
    with contextlib.closing(Store(tmp_path, create=True)) as store:
        store.verify(Owner("node-1", "", True))
        node, events, acks = store.load("first"), stored_events(store), store.waiting_acks()
    sick, hot, hung, gone = node.gpus
    assert [(gpu.card.address[5:7], gpu.serial, gpu.faults) for gpu in node.gpus] == [
        ("03", "SIM00000", ("uncorrected_error", "memory")),
        ("04", "", ("wedged", "overheated")),
        ("05", "", ("unresponsive",)),
        ("06", "", ("gone",)),
    ]
    assert (sick.verdict.errors, sick.verdict.reported) == ("2 uncorrected cache errors on tile 1", ("memory",))
    assert sick.verdict.error_strikes.moments == (sick.verdict.error_at,)
    counts = {tuple(value for _, value in each.labels): each.value for each in sick.baselines if each.value}
    assert counts == {("gpu", "corrected", "cache", "0"): 3, ("gpu", "uncorrected", "cache", "1"): 2}
    assert (hot.verdict.hot[0].limit, len(hot.verdict.wedge_strikes.moments)) == (100, 1)
    assert (hung.has_hung, dict(gone.identity)["hw.model"]) == (True, "Intel(R) Arc(TM) Pro B60 Graphics")
    assert node.log_place.sequence == 4
    (hang,) = (each for each in events if each.kind == "hang")
    assert (hang.gpu, hang.blamed, len(hang.holders)) == ("0000:04:00.0", Workload("ml", "train-0", "main"), 2)
    assert (len(hang.lines), hang.readings[-1]["temperature_celsius"]) == (3, 104)
    assert {each.kind for each in events} == {"verdict", "uncorrected_error", "hang", "wedged", "acknowledged"}
    assert [(ack.gpu, ack.note) for ack in acks] == [("0000:06:00.0", "sent back")]


@pytest.mark.parametrize(
    ("boot", "uptime", "wall", "age"),
    [
        ("a", 1600, 600, 600),
        ("a", 1600, 400 * DAY, 600),
        ("a", 1600, -400 * DAY, 600),
        ("b", 60, 600, 600),
        ("b", 60, -400 * DAY, 0),
        ("b", 60, 4000 * DAY, 30 * DAY),
    ],
)
def test_ages_survive_a_reboot_and_a_stepped_clock(boot, uptime, wall, age, store, clocks):
    gpu = SavedGpu(Card(GPU, 1), verdict=SavedVerdict(error_at=time.monotonic()))
    store.save(OWNER, "a", SavedNode((gpu,)), [event()])
    clocks |= {"uptime": uptime, "wall": clocks["wall"] + wall}
    node = store.load(boot)
    assert time.monotonic() - node.gpus[0].verdict.error_at == pytest.approx(age, abs=30)
    assert node.has_rebooted is (boot == "b")
    store.save(OWNER, boot, node, [])
    assert len(stored_events(store)) == 1


def test_events_go_after_90_days(store, clocks):
    for day in (0, 2, 91):
        clocks["uptime"] = 1000 + day * DAY
        store.save(OWNER, "a", NODE, [event(f"day {day}")])
    assert [each.message for each in stored_events(store)] == ["day 2", "day 91"]


def test_the_oldest_events_go_at_32_mib(store, tmp_path):
    for batch in range(40):
        store.save(OWNER, "a", NODE, [event(f"{batch} {number}", lines=("x" * 50_000,)) for number in range(20)])
    kept = stored_events(store)
    assert 28 << 20 < (tmp_path / "state.db").stat().st_size <= 32 << 20
    assert [each.message for each in kept] == [f"{n // 20} {n % 20}" for n in range(800 - len(kept), 800)]


@pytest.mark.parametrize(
    ("parameters", "messages"),
    [
        ({}, "abc"),
        ({"limit": "2"}, "bc"),
        ({"gpu": "3:0.0", "limit": " 1 "}, "b"),
        ({"since": "2027-01-15T08:00:10Z"}, "bc"),
        ({"since": "2027-01-15t09:00:11 01:00", "gpu": ""}, "c"),
        ({"since": "2027-01-16"}, ""),
        ({"until": "2027-01-15T08:00:20Z"}, "ab"),
        ({"until": "2027-01-15T08:00:20Z", "limit": "1"}, "b"),
    ],
)
def test_a_query(parameters, messages, store):
    start = 1_800_000_000  # 2027-01-15T08:00:00Z
    store.save(OWNER, "a", NODE, [event("a"), event("b", time=start + 10), event("c", time=start + 20, gpu="")])
    assert "".join(each.message for each in stored_events(store, parse_query(parameters))) == messages


@pytest.mark.parametrize(
    "bad",
    [
        {"limit": "0"},
        {"limit": "10001"},
        {"gpu": "' OR 1"},
        {"since": "May"},
        {"sinc": "1"},
        {"cursor": "7"},
        {"until": "2h", "since": "1h"},
    ],
)
def test_a_bad_query_is_refused_by_name(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        parse_query(bad)


@contextlib.contextmanager
def running(folder, owner=OWNER):
    journal = StoredJournal(str(folder), owner, "a", time, DiskThread)
    journal.published = []
    journal.subscribers = [journal.published.append]
    journal.start()
    try:
        eventually(lambda: journal.status is not None)
        yield journal
    finally:
        journal.stop(time.monotonic() + 20)


def sql(statement):
    def spoil(path):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)

    return spoil


def overwrite(start, content):
    return lambda path: path.write_bytes(
        path.read_bytes()[:start] + content + path.read_bytes()[start + len(content) :]
    )


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (overwrite(0, b"not a database"), "damaged"),
        (overwrite(8192, b"\xff" * 9000), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (sql("UPDATE gpus SET document = '{}'"), "damaged"),
        (sql("UPDATE events SET document = '['"), "damaged"),
        (sql("DROP TABLE acks"), "damaged"),
        (sql("PRAGMA user_version = 2"), "newer"),
        (sql("UPDATE node SET name = 'node-2'"), "foreign"),
        (sql("UPDATE node SET uuid = 'uuid-2'"), "foreign"),
        (sql("UPDATE node SET simulated = 1"), "foreign"),
    ],
)
def test_a_file_that_will_not_do_is_set_aside_unchanged(spoil, reason, store, tmp_path):
    store.save(OWNER, "a", NODE, [event()])
    spoil(tmp_path / "state.db")
    before = (tmp_path / "state.db").read_bytes()
    with running(tmp_path) as journal:
        assert (journal.take_saved(), journal.status.state) == (SavedNode(), "ok")
    assert [path.read_bytes() for path in tmp_path.glob(f"state.db.{reason}-*")] == [before]


def test_an_event_is_published_after_it_is_stored_unless_the_disk_is_slow(tmp_path, monkeypatch):
    may_write, save = threading.Event(), Store.save
    monkeypatch.setattr(Store, "save", lambda *arguments: may_write.wait() and save(*arguments))
    monkeypatch.setattr(disk_thread, "SLOW_SECONDS", 3600)
    first, second = event("first"), event("second")
    with running(tmp_path) as journal:
        journal.record([first], NODE)
        journal.record([], None)
        assert (journal.published, listed(journal.events(ALL))) == ([], [])
        monkeypatch.setattr(disk_thread, "SLOW_SECONDS", 0)
        eventually(lambda: "has not answered" in journal.status.cause)
        journal.record([second], NODE)
        assert journal.published == [first, second]
        with pytest.raises(StoreError, match="has not answered"):
            journal.events(ALL)
        may_write.set()
    with contextlib.closing(Store(tmp_path)) as store:
        assert (stored_events(store), journal.published) == ([first, second], [first, second])


def test_a_second_exporter_remembers_too_and_writes_once_the_first_has_gone(store, tmp_path):
    store.save(OWNER, "a", NODE, [])
    with contextlib.ExitStack() as first:
        first.enter_context(running(tmp_path))
        with running(tmp_path) as second:
            assert second.take_saved() == NODE
            second.record([event()], NODE)
            eventually(lambda: len(second.published) == 1)
            assert ("another exporter" in second.status.cause, stored_events(store)) == (True, [])
            first.close()
            eventually(lambda: second.ask() or stored_events(store) == second.published)
