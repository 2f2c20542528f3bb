"""The catalogue of metrics, and what is generated from the declarations."""

from docs import generate
from exporter.catalogue import GROUPS, METRICS
from tools import stubs


def test_no_name_is_declared_twice():
    names = [metric.prometheus for group in GROUPS.values() for metric in group]
    assert len(names) == len(set(names)) == len(METRICS)


def test_no_counter_carries_holder_labels():
    assert [name for name, metric in METRICS.items() if metric.holder and metric.counter] == []


def test_the_reference_pages_and_type_stubs_are_up_to_date():
    for path, text in (generate.pages() | stubs.stubs()).items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make docs`"
