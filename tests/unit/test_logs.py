import json
import logging

import pytest

from exporter import logs


def record(message, *arguments, name="exporter.test", level=logging.WARNING):
    return logging.LogRecord(name, level, "", 0, message, arguments, None)


def test_a_repeated_fault_is_logged_once_and_summarised_after_ten_minutes():
    now, passed = 0, []
    repeats = logs.Repeats(lambda: now)
    for now in range(0, 1205, 5):
        if repeats.filter(line := record("the kubelet is %s", "away")):
            passed.append((now, json.loads(logs.Formatter("json").format(line)).get("repeats")))
    assert passed == [(0, None), (600, 119), (1200, 119)]


def test_another_cause_is_another_fault_but_a_librarys_delay_is_not():
    repeats = logs.Repeats()
    assert [repeats.filter(record("it is %s", cause)) for cause in ("away", "slow", "away")] == [True, True, False]
    assert [repeats.filter(record("retry in %s", delay, name="library")) for delay in (1.1, 0.9)] == [True, False]
    assert all(repeats.filter(record("status %d", status, name="library")) for status in (503, 401))
    assert all(repeats.filter(record("fine", level=logging.INFO)) for _ in range(2))


def test_odd_text_stays_on_one_line():
    text = 'a "pod"\nlevel=error \x1b[2J \udcff'
    line = logs.Formatter("logfmt").format(record("%s", text))
    assert line.isprintable()
    assert json.loads(line.partition(" level=warning msg=")[2]) == text
    assert json.loads(logs.Formatter("json").format(record("%s", text)))["msg"] == text


@pytest.mark.parametrize(
    "text",
    [
        "bad token hunter2",
        "refused 'Bearer hunter2'",
        "refused Bearer%20hunter2",
        "no answer from https://user:pass@swordfish@collector/v1",
        "Max retries exceeded with url: /v1/metrics?key=swordfish (Caused by",
    ],
)
def test_secrets_are_taken_out(monkeypatch, text):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "a=1,Authorization=Bearer%20hunter2")
    line = logs.Formatter("logfmt").format(record("%s", text))
    assert "<secret>" in line
    assert "hunter2" not in line
    assert "swordfish" not in line
