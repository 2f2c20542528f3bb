"""Paging through the events and the jobs, and what becomes of them when room is short or the store fails."""

import contextlib
import math
import sqlite3
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.backlog import Backlog
from exporter.commands import listing
from exporter.events import EventKind, new_event
from exporter.jobs import Job
from exporter.model import Workload
from exporter.store import database, stored_journal
from exporter.store.books import Books
from exporter.store.database import Store
from exporter.store.errors import StoreError
from exporter.store.folder import StoreFolder
from exporter.store.journal import Journal
from exporter.store.pages import StaleCursor, event_page, job_page
from exporter.store.query import JobQuery, Query, parse_job_query, parse_query
from tests.support.exporter import eventually
from tests.support.store import ALL_EVENTS, listed, opener, stored_events
from tests.unit.test_store import NODE, OWNER, event, running, store  # noqa: F401 - a fixture

HARDWARE = (EventKind.UNCORRECTED_ERROR, EventKind.VERDICT, EventKind.HARDWARE_ERROR, EventKind.WEDGED)


def job(number, end, *, has_ended=True):
    return Job(f"{number:x}", Workload("ml", f"pod-{number}", "main"), 1.0, 1.8e9 + end / 7, has_ended)


def fresh_store(factory):
    return contextlib.closing(Store(factory.mktemp("store"), create=True))


@settings(max_examples=25)
@given(st.integers(0, 12), st.integers(0, 5), st.integers(1, 6), st.integers(0, 4))
def test_pages_give_each_event_once_though_it_is_stored_meanwhile(
    tmp_path_factory, stored, waiting, limit, saved_after
):
    events = [event(str(number)) for number in range(stored + waiting)]
    with fresh_store(tmp_path_factory) as db:
        db.save(OWNER, "a", NODE, events[:stored])
        found, cursor, unsaved = [], "", events[stored:]
        for number in range(len(events) + 1):
            if number == saved_after:
                db.save(OWNER, "a", NODE, [*unsaved, *([event("later")] if number else [])])
                unsaved = []
            page = event_page(parse_query({"limit": str(limit), "cursor": cursor}), unsaved, opener(db))
            found[:0] = listed(page)
            if not (cursor := str(page.next or "")):
                break
    assert found == events


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("sur")), max_size=14), st.integers(1, 5))
def test_pages_give_each_job_once_though_many_end_together(tmp_path_factory, kinds, limit):
    """Each is stored, unsaved or running."""
    jobs = [job(number, end, has_ended=kind != "r") for number, (end, kind) in enumerate(kinds)]
    stored = [each for each, (_, kind) in zip(jobs, kinds, strict=True) if kind == "s"]
    with fresh_store(tmp_path_factory) as db:
        db.save_books("a", stored, Books())
        found, cursor = [], ""
        for _ in range(len(jobs) + 1):
            query = parse_job_query({"limit": str(limit), "cursor": cursor})
            page = job_page(query, [each for each in jobs if each not in stored], opener(db))
            found[:0] = page.jobs
            if not (cursor := str(page.next or "")):
                break
    assert sorted(each.id for each in found) == sorted(each.id for each in jobs)
    ends = [each.seen if each.has_ended else math.inf for each in found]
    assert ends == pytest.approx(sorted(ends), rel=0, abs=0.002)


def test_a_cursor_whose_event_has_gone_from_memory_is_refused():
    events = [event(), event()]
    cursor = event_page(Query(limit=1), events, None).next
    assert listed(event_page(Query(cursor=cursor), events, None)) == events[:1]
    with pytest.raises(StaleCursor):
        event_page(Query(cursor=cursor), events[:1], None)


def test_a_command_lists_a_job_once_though_it_ends_between_two_pages():
    pages = [[{"id": "b", "end": None}], [{"id": "a", "end": "then"}, {"id": "b", "end": "now"}]]
    answers = iter({"node": "n", "jobs": page, "next": cursor} for page, cursor in zip(pages, ["x", None], strict=True))
    assert [each["id"] for each in listing.Listing(listing.JOBS, lambda _: next(answers), {}, math.inf)] == ["a", "b"]


def hardware_events():
    return [new_event(1_800_000_000, "0000:04:00.0", kind, "the hardware's") for kind in HARDWARE]


def test_8600_hangs_of_a_tenant_push_no_hardware_error_out_of_the_store(store):  # noqa: F811
    errors = hardware_events()
    store.save(OWNER, "a", NODE, errors)
    store.save(OWNER, "a", NODE, [event(str(number), lines=("x" * 3400,)) for number in range(8600)])
    kept = stored_events(store)
    assert (kept[:4], kept[-1].message) == (errors, "8599")
    assert 5000 < len(kept) < 8600


def test_nor_do_they_in_a_store_that_is_full_of_those_and_their_text_does_not_change_their_kind(store):  # noqa: F811
    lines = ('"kind": "hang"' + "x" * 50_000,)
    store.save(OWNER, "a", NODE, [event(kind=EventKind.VERDICT, lines=lines) for _ in range(700)])
    before = stored_events(store)
    store.save(OWNER, "a", NODE, [event(str(number), lines=lines) for number in range(60)])
    after = stored_events(store)
    assert (len(before) < 700, after[: len(before)], after[-1].message) == (True, before, "59")


def test_hardware_errors_make_room_by_the_tenants_events_and_leave_them_some(store):  # noqa: F811
    lines = ("x" * 50_000,)
    for kind in (EventKind.HANG, EventKind.HARDWARE_ERROR):
        store.save(OWNER, "a", NODE, [event(kind=kind, lines=lines) for _ in range(700)])
    hangs = sum(each.kind is EventKind.HANG for each in stored_events(store))
    assert 3 << 20 < hangs * 50_000 <= 4 << 20


def test_nor_do_they_without_a_store():
    journal, errors = Journal(), hardware_events()
    journal.subscribers = []
    journal.record([*errors, *(event(str(number)) for number in range(1000))], None)
    kept = listed(journal.events(ALL_EVENTS))
    assert (kept[:4], [each.message for each in kept[4:]]) == (errors, list(map(str, range(800, 1000))))


def test_a_backlog_keeps_its_order_and_says_what_it_drops(caplog):
    backlog = Backlog(2, "letters wait")
    for letter in "aBcDeFg":
        backlog.add(letter, by_tenant=letter.islower())
    assert ("".join(backlog.items()), backlog.dropped) == ("DeFg", 3)
    backlog.remove(backlog.items(2))
    assert ("".join(backlog.items()), "more than 2 letters wait" in caplog.text) == ("Fg", True)


def test_what_could_not_wait_for_the_store_is_told_and_is_no_hardware_error(tmp_path, monkeypatch):
    may_write, save = threading.Event(), Store.save
    monkeypatch.setattr(Store, "save", lambda *arguments: may_write.wait() and save(*arguments))
    errors = hardware_events()
    with running(tmp_path) as journal:
        journal.record([*errors, *(event() for _ in range(1005))], NODE)
        may_write.set()
        eventually(lambda: journal.ask() or (journal.published[-1:] != [] and journal.published[-1].kind == "omitted"))
        kept = listed(journal.events(ALL_EVENTS))
    assert (kept[:4], len(kept), kept[-1].message.startswith("5 events and 0 jobs were lost")) == (errors, 1005, True)


def test_a_store_that_is_set_aside_leaves_word_in_the_new_one(tmp_path):
    (tmp_path / "state.db").write_bytes(b"not a database" * 100)
    with running(tmp_path) as journal:
        journal.record([], NODE)
        eventually(lambda: journal.published != [])
        [told] = listed(journal.events(ALL_EVENTS))
    [aside] = tmp_path.glob("state.db.damaged-*")
    assert (told.kind, told.message.endswith(aside.name)) == ("omitted", True)


def test_a_locked_store_is_an_error_and_no_empty_list(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_LOCK_SECONDS", 0.05)
    with running(tmp_path) as journal, contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreError, match="locked"):
            journal.jobs(JobQuery())
        with pytest.raises(StoreError, match="locked"):
            journal.events(Query())


def test_a_store_that_was_never_opened_is_an_error_unless_there_is_none(tmp_path, monkeypatch):
    def refuse(*_):
        raise StoreError("it is out of reach")

    monkeypatch.setattr(StoreFolder, "store", refuse)
    with running(tmp_path) as journal:
        journal.record([hang := event()], None)
        assert listed(journal.events(Query())) == [hang]
        (tmp_path / "state.db").touch()
        with pytest.raises(StoreError, match="out of reach"):
            journal.events(Query())


def test_a_stop_waits_for_a_slow_disk_and_says_what_it_could_not_save(tmp_path, monkeypatch, caplog):
    may_write, save = threading.Event(), Store.save
    monkeypatch.setattr(Store, "save", lambda *arguments: may_write.wait() and save(*arguments))
    monkeypatch.setattr(stored_journal, "_STOP_SECONDS", 0)
    with running(tmp_path) as journal:
        journal.record([hang := event()], NODE)
    journal.finish(0)
    assert caplog.text.count("could not be saved") == 1
    threading.Timer(0.1, may_write.set).start()
    journal.finish(time.monotonic() + 20)
    with contextlib.closing(Store(tmp_path)) as db:
        assert (stored_events(db), caplog.text.count("could not be saved")) == ([hang], 1)
