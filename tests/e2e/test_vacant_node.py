"""Samples are left out while every GPU sleeps and has no holder. These tests stand in for the sampling loop."""

import contextlib
import json
import time
from typing import NamedTuple

import pytest

from exporter import app
from exporter.config.settings import Settings
from exporter.outputs.prometheus import as_text
from exporter.simulator import scenario
from tests.support.exporter import Series

INTERVAL = 0.2
LATE = 6  # seconds, by which the node has come to rest
ASLEEP = {"gpu": 0, "fault": "suspended"}
HELD = "hw_gpu_workload_allocation_time_seconds_total"


class Step(NamedTuple):
    began: float
    ended: float
    series: Series | None  # None if the sample was left out


@pytest.fixture
def run_until(tmp_path):
    def run(is_last, *, pods=(), events=(), seconds=30, idle_interval=3600):
        """The steps up to the first sample that `is_last` accepts, or of that many seconds."""
        path = tmp_path / "node.yaml"
        path.write_text(json.dumps({"node": "b60", "pods": pods, "events": [ASLEEP, *events]}))
        parts = app.Parts(Settings(scenario=scenario.load(str(path)), interval=INTERVAL, idle_interval=idle_interval))
        kernel_log, steps = parts.kernel_log(), []
        with contextlib.closing(parts.sampler(None, kernel_log)) as sampler, app.running([kernel_log]):
            sampler.sample(patient=True)
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                time.sleep(INTERVAL)
                began = time.monotonic()
                series = None if sampler.skips() else Series(as_text(sampler.sample()).decode())
                steps.append(Step(began, time.monotonic(), series))
                if series and is_last(series):
                    break
        return steps

    return run


def pattern(steps):
    return "".join("S" if step.series else "." for step in steps)


def test_up_to_five_samples_are_left_out_and_no_series_goes(run_until):
    steps = run_until(lambda series: False, seconds=LATE + 2)
    assert ".S." in pattern(steps)
    assert "......" not in pattern(steps)
    for step in steps[pattern(steps).index(".") :]:
        if series := step.series:
            assert series.value("hw_status", hw_state="ok") == series.value("hw_gpu_up") == 1
            assert series.find("hw_power_watts")
            assert series.find("hw_gpu_io_bytes_total")


def test_a_pod_does_not_pay_for_the_samples_that_were_left_out(run_until):
    pods = [{"name": "late", "gpus": 0, "load": 0, "at": LATE}]
    *_, before, last = steps = run_until(lambda series: series.find(HELD), pods=pods)
    assert "." in pattern(steps)
    assert last.series.value(HELD) <= last.ended - before.began


@pytest.mark.parametrize(
    "node",
    [
        {"pods": [{"name": "holder", "gpus": 0, "load": 0}]},
        {"events": [{"gpu": 0, "set": {"temperature": 120}}]},
        {"idle_interval": 0},
    ],
    ids=["held", "unwell", "turned off"],
)
def test_no_sample_is_left_out(run_until, node):
    steps = run_until(lambda series: False, seconds=LATE - 1, **node)
    assert set(pattern(steps)) == {"S"}


@pytest.mark.parametrize(
    ("node", "shows"),
    [
        ({"pods": [{"name": "late", "gpus": 0, "at": LATE}]}, lambda series: series.value("hw_gpu_suspended") == 0),
        ({"pods": [{"name": "late", "gpus": 0, "load": 0, "at": LATE}]}, lambda series: series.find(HELD)),
        (
            {"events": [{"gpu": 0, "incident": "hang", "at": LATE}]},
            lambda series: series.sum("hw_gpu_kernel_events_total"),
        ),
    ],
    ids=["a card wakes", "a pod comes, and leaves its GPU asleep", "the kernel logs"],
)
def test_news_ends_it(run_until, monkeypatch, node, shows):
    monkeypatch.setattr("exporter.sampling.sampler._MOST_SKIPS", 1000)  # so that nothing else does
    monkeypatch.setattr("exporter.sampling.sampler._LONGEST_SKIPPING", 1000)
    late = time.monotonic() + LATE
    steps = run_until(lambda series: time.monotonic() > late and shows(series), **node)
    assert "." in pattern(steps)
    assert shows(steps[-1].series)
