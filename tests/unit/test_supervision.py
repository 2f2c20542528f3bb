"""The parts that keep a hung or crashing driver from costing more than it must."""

import threading

from exporter.supervision.quarantine import Quarantine
from exporter.worker.sweep import StealableLock, Sweeper
from tests.support.exporter import eventually


def test_a_job_that_hangs_holds_up_no_other_and_is_never_entered_twice():
    sweeper, release, calls = Sweeper(), threading.Event(), []
    jobs = [("hung", lambda: (calls.append("hung"), release.wait())), ("well", lambda: calls.append("well"))]
    eventually(lambda: sweeper.run(jobs, 0.3) or calls.count("well") >= 3)
    assert calls.count("hung") == 1
    assert "hung" in sweeper.busy
    release.set()
    eventually(lambda: not sweeper.busy)
    sweeper.run(jobs, 5)
    assert calls.count("hung") == 2


def test_a_repeat_that_hangs_does_not_hold_up_the_next_run():
    sweeper, release, calls = Sweeper(), threading.Event(), []
    well = ("well", lambda: calls.append("well"))
    sweeper.repeat([("hung", release.wait), well], [0, 0])
    eventually(lambda: "hung" in sweeper.busy)
    sweeper.run([("hung", lambda: calls.append("hung")), well], 30)
    release.set()
    eventually(lambda: not sweeper.busy)
    assert calls == ["well"]


def test_the_turnstile_takes_turns_but_passes_one_who_stays():
    patient, hasty, inside = StealableLock(60), StealableLock(0.05), []

    def enter(turnstile):
        turnstile.enter()()
        inside.append(turnstile)

    threads = [threading.Thread(target=enter, args=(turnstile,)) for turnstile in (patient, hasty)]
    leave, _ = patient.enter(), hasty.enter()
    for thread in threads:
        thread.start()
    threads[1].join()
    assert inside == [hasty]
    leave()
    threads[0].join()
    assert inside == [hasty, patient]


def test_a_family_is_set_aside_at_its_second_crash_and_for_longer_each_time():
    quarantine, power = Quarantine(interval=5), ("a", "power")
    assert [quarantine.record_crash([power], now) for now in (0, 1)] == [None, power]
    assert (quarantine.current(60), quarantine.current(62)) == ([power], [])
    assert quarantine.record_crash([power], 70)
    assert (quarantine.current(189), quarantine.current(191)) == ([power], [])
    assert quarantine.record_crash([("b", "power")], 200)
    assert not quarantine.record_crash([("b", "fans")], 200)
    assert not quarantine.record_crash([power], 100_000)


def test_a_gpu_that_was_being_read_beside_the_culprit_is_not_set_aside():
    quarantine, culprit, bystander = Quarantine(interval=5), ("b", "engines"), ("a", "engines")
    quarantine.record_crash([culprit], 0)
    assert quarantine.record_crash([bystander, culprit], 1) == culprit
    assert quarantine.current(2) == [culprit]
