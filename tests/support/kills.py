"""Kills an exporter again and again while hangs are logged, and holds its store to what it had published."""

import contextlib
import http.client
import itertools
import random
import re
import sqlite3
import threading
import time

from exporter.store.database import Store
from tests.support.exporter import Exporter, eventually
from tests.support.kernel_log import KernelLog


def stored_pids(state):
    with contextlib.closing(Store(state)) as store:
        events = store.latest_events(10_000)
    with contextlib.closing(sqlite3.connect(state / "state.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert [path.name for path in state.iterdir() if not path.name.endswith("-journal")] == ["state.db"]
    return [int(re.search(r"\[(\d+)", event.process)[1]) for event in events if event.kind == "hang"]


def wait_for_the_moment(exporter, state, chance):
    """Any time from the start on, or the middle of a write, or just after an event was published."""
    choice = chance.random()
    if choice < 0.3:
        time.sleep(chance.uniform(0, 1.2))
    elif choice < 0.7:
        deadline = time.monotonic() + 20
        while not (state / "state.db-journal").exists() and time.monotonic() < deadline:
            time.sleep(0.0002)
        time.sleep(chance.uniform(0, 0.002))
    else:
        eventually(lambda: "had a hang" in exporter.log, timeout=60, pause=0.002)
        time.sleep(chance.choice([0, chance.uniform(0, 0.3)]))


def kill_repeatedly(folder, kills, seed):
    log, state, chance = KernelLog(folder), folder / "state", random.Random(seed)
    flags = "--simulate=b60", "--interval=100ms", "--ze-loader=none", f"--state.directory={state}", log.flag
    written, done, published = [], threading.Event(), set()

    def write():
        pids = itertools.count(1000)
        while not done.wait(0.3):
            for pid in itertools.islice(pids, 2):
                log.hang("0000:03:00.0", pid)
                written.append(pid)

    with Exporter(*flags) as exporter:  # before this start, all would be history
        exporter.until(lambda series: series.value("sysman_exporter_source_up", source="kmsg") == 1)
    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(kills):
            exporter = Exporter(*flags)
            try:
                wait_for_the_moment(exporter, state, chance)
                with contextlib.suppress(OSError, http.client.HTTPException):
                    served = exporter.events("hang") if chance.random() < 0.2 else []
                    published.update(int(re.search(r"\[(\d+)", event["process"])[1]) for event in served)
            finally:
                exporter.process.kill()
                exporter.process.wait()
            published.update(map(int, re.findall(r"had a hang.*?python3 \[(\d+)\]", exporter.log)))
            exporter.__exit__(None)
            assert published <= set(stored_pids(state))
    finally:
        done.set()
        writer.join()
    assert published
    with Exporter(*flags):
        eventually(lambda: sorted(stored_pids(state)) == written)  # and none twice
