"""The supervisor's phases, with fake workers on a fake clock. A sample is taken every 5 s."""

import itertools

import pytest

from exporter.supervision.inventory import Inventory
from exporter.supervision.sleep_planner import SleepPlanner
from exporter.supervision.supervisor import Supervisor
from exporter.supervision.workers import TRANSITIONS, Change, Phase, Workers
from tests.support.readings import INTERVAL, FakeClock
from tests.support.workers import OPTIONS, Crew, FakeSysfs, card


class Bench:
    def __init__(self, *cards):
        self.clock, self.sysfs = FakeClock(1000.0), FakeSysfs(*cards or [card(3)])
        self.crew, self.inventory = Crew(self.sysfs, self.clock), Inventory(self.sysfs, None)
        self.planner = SleepPlanner(self.sysfs, INTERVAL, 0)
        self.supervisor = Supervisor(OPTIONS, self.inventory, self.planner, self.crew, self.clock)
        self.workers = self.supervisor.workers

    def sample(self, times=1):
        """The phase after the last, and how many GPUs were read in it."""
        for _ in range(times):
            self.clock.now += INTERVAL
            self.inventory.refresh()
            reports = self.supervisor.sample(1)
        return self.workers.phase, len({report.address for report in reports})

    def restarts(self):
        return {reason: count for reason, count in self.supervisor.restarts.items() if count}

    def pauses(self):
        times = [worker.started for worker in self.crew.started]
        return [later - earlier for earlier, later in itertools.pairwise(times)]


def test_every_phase_can_be_reached_and_left_and_no_other_change_is_taken():
    assert {phase for phase, _ in TRANSITIONS} == set(TRANSITIONS.values()) == set(Phase)
    assert {change for _, change in TRANSITIONS} == set(Change)
    with pytest.raises(KeyError):
        Workers().promote()


def test_the_first_worker_serves_in_the_first_sample_and_is_kept():
    bench = Bench()
    assert (bench.workers.phase, bench.supervisor.problem.cause) == (Phase.NO_WORKER, "the driver is starting")
    assert bench.sample() == bench.sample(1000) == (Phase.SERVING, 1)
    assert (len(bench.crew.started), bench.supervisor.problem) == (1, None)


def test_a_worker_that_never_greets_is_given_30_seconds():
    bench = Bench()
    bench.crew.mood = "is mute"
    assert bench.sample(7) == (Phase.STARTING, 0)
    bench.crew.mood = "answers"
    assert (bench.sample(), bench.restarts(), bench.crew.started[0].is_killed) == (
        (Phase.SERVING, 1),
        {"hang": 1},
        True,
    )


def test_a_crash_is_made_good_within_the_sample_and_its_cpu_time_stays_counted():
    bench = Bench()
    bench.sample()
    bench.workers.current.mood = "crashes"
    assert (bench.sample(), bench.restarts(), bench.workers.cpu_seconds) == ((Phase.SERVING, 1), {"crash": 1}, 2)


def test_a_worker_that_stops_answering_is_replaced_at_its_third_miss():
    bench = Bench()
    bench.sample()
    bench.workers.current.mood = "is mute"
    assert (bench.sample(2), bench.supervisor.answered) == ((Phase.SERVING, 0), False)
    assert (bench.sample(), bench.restarts()) == ((Phase.SERVING, 1), {"hang": 1})


def test_workers_that_keep_crashing_are_started_less_often_down_to_once_a_minute():
    bench = Bench()
    bench.crew.mood = "crashes"
    assert (bench.sample(50), bench.supervisor.problem.cause) == ((Phase.NO_WORKER, 0), "the worker ended (Aborted)")
    assert bench.pauses()[:8] == [0, 5, 5, 10, 20, 40, 60, 60]


@pytest.mark.parametrize(
    ("old", "new", "phase", "read", "serves"),
    [
        ("answers", "is mute", Phase.REPLACING, 2, 0),
        ("answers", "answers", Phase.SERVING, 2, 1),
        ("answers", "crashes", Phase.SERVING, 2, 0),
        ("crashes", "is mute", Phase.STARTING, 0, None),
        ("crashes", "answers", Phase.SERVING, 2, 1),
    ],
)
def test_a_new_card_gets_a_successor_and_the_old_worker_serves_meanwhile(old, new, phase, read, serves):
    bench = Bench()
    bench.sample()
    bench.sysfs.present.append(card(4))
    bench.crew.mood = "is mute"
    assert bench.sample() == (Phase.REPLACING, 2)
    bench.workers.current.mood, bench.workers.successor.mood = old, new
    assert bench.sample() == (phase, read)
    assert bench.workers.current is (None if serves is None else bench.crew.started[serves])
    alive = [worker for worker in bench.crew.started if not worker.is_killed]
    assert alive == list(filter(None, (bench.workers.current, bench.workers.successor)))


def test_a_card_that_the_driver_does_not_list_is_tried_again_less_and_less_often():
    bench = Bench(card(3), card(4))
    bench.crew.unlisted = {card(4).address}
    bench.sample(700)
    assert (bench.pauses(), bench.restarts()) == ([20, 25, 50, 100, 200, 400, 800, 900, 900], {})
    bench.crew.unlisted = set()
    bench.sample(1000)
    assert (len(bench.crew.started), bench.restarts()) == (11, {"rediscovery": 1})


def test_a_successor_that_closes_idle_counters_takes_over_though_it_reads_no_more():
    bench = Bench()
    bench.sample()
    answers = iter([True])
    bench.planner.wants_counters_closed = lambda now: next(answers, False)
    assert (bench.sample(9), bench.restarts()) == ((Phase.SERVING, 1), {"idle": 1})


def test_workers_that_cannot_be_killed_do_not_pile_up_or_block_a_stop(caplog):
    bench = Bench()
    bench.crew.mood, bench.crew.can_end = "is mute", False
    assert (bench.sample(200), len(bench.crew.started)) == ((Phase.NO_WORKER, 0), 3)
    assert "stuck in the kernel" in bench.supervisor.problem.cause
    bench.crew.started[0].can_end = True
    assert (bench.sample(), len(bench.crew.started)) == ((Phase.STARTING, 0), 4)
    caplog.clear()
    bench.supervisor.close()
    assert (bench.workers.phase, caplog.text.count("is stuck in the kernel")) == (Phase.NO_WORKER, 3)
