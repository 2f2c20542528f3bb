"""The disk's thread never holds up the sampler or the exporter's end."""

import threading

from exporter.store import disk_thread
from exporter.store.disk_thread import DiskThread
from tests.support.readings import FakeClock


def test_a_round_that_hangs_is_slow_after_2_seconds_and_is_not_waited_for(monkeypatch):
    clock, began, may_end, rounds = FakeClock(100.0), threading.Event(), threading.Event(), []

    def work(is_last):
        rounds.append((is_last, threading.current_thread().name, threading.current_thread().daemon))
        began.set()
        may_end.wait()

    thread = DiskThread(work, clock)
    assert not thread.is_slow
    thread.start()
    began.wait()
    clock.now += 2
    assert not thread.is_slow
    clock.now += 0.1
    assert thread.is_slow
    monkeypatch.setattr(disk_thread, "SLOW_SECONDS", 0)
    thread.await_first_round()
    thread.await_round(0)
    assert not thread.stop(0)
    may_end.set()
    assert (thread.stop(200), thread.is_slow) == (True, False)
    assert rounds == [(False, "store", True), (True, "store", True)]
