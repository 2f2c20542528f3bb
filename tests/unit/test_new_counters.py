"""A new counter is seen at 0 once by each reader, and no counter ever seems to fall."""

from exporter.model import Series, Snapshot
from exporter.outputs.new_counters import Readers, with_zeros
from exporter.workloads.metrics import ALLOCATION, COST, ERRORS


def snapshots():
    """The second has one more counter, and a gauge."""
    old = {Series(COST, (), 0): 7}
    return Snapshot(0, "node", old), Snapshot(0, "node", old | {Series(COST, (), 0): 3, Series(ALLOCATION, (), 0): 1})


def shown(readers, reader, snapshot, now, *, is_scraper=True):
    return list(readers.shown_to(reader, snapshot, now, is_scraper=is_scraper).values.values())


def test_each_scraper_gets_its_own_zero():
    readers, (before, after) = Readers(0), snapshots()
    for reader in (1, 2):
        assert [shown(readers, reader, before, now) for now in (20, 50)] == [[0], [7]]
    for reader in (1, 2):
        assert [shown(readers, reader, after, now) for now in (80, 110)] == [[7, 0, 1], [7, 3, 1]]


def test_whoever_may_have_seen_the_values_under_another_name_gets_no_zero():
    readers, (before, after) = Readers(0), snapshots()
    assert shown(readers, 1, before, 10, is_scraper=False) == shown(readers, 2, before, 300) == [7]
    assert shown(readers, 1, after, 310) == shown(readers, 0, after, 310) == [7, 3, 1]


def test_a_scraper_that_a_crowd_has_pushed_out_is_not_taken_for_new():
    readers, (before, _) = Readers(0), snapshots()
    for reader in (1, *range(1, 100)):
        shown(readers, reader, before, 10)
    assert shown(readers, 1, before, 20) == [7]


def test_a_late_reader_misses_no_error_and_sees_no_hour_of_cost_in_one_step():
    values = {Series(COST, (), 0): 7, Series(ERRORS, (), 0): 1, Series(COST, (), 3540): 3}
    assert list(with_zeros(Snapshot(3600, "node", values), 0).values.values()) == [7, 0, 0]
