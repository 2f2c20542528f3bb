"""When a month is whole, and how `bill` asks a Prometheus."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from exporter import cli
from exporter.bills.coverage import Span, coverage
from exporter.months import month_at, month_named

HOUR, DAY = 3600, 86400
NOVEMBER = month_named("2026-11", 0, "UTC")
START, END = NOVEMBER.start, NOVEMBER.end


def span(node="a", start=START, end=END, missed=0, zone="UTC"):
    return Span(node, zone, start, end, missed)


@pytest.mark.parametrize(
    ("spans", "lacks"),
    [
        ([span()], []),
        ([span(missed=0.7 * HOUR)], []),
        ([span(), span("joined", START + 9 * DAY)], []),
        ([span(end=START + DAY), span(start=START + DAY + 60)], []),
        ([span(start=START - HOUR, end=END - HOUR, zone="Europe/Berlin")], []),
        ([], ["No ledger has 2026-11."]),
        ([span(start=START + DAY)], ["No ledger covers the time before 2026-11-02T00:00Z."]),
        ([span(end=END - 60)], ["No ledger covers the time after 2026-11-30T23:59Z."]),
        ([span(), span("b", end=START + 2 * DAY)], ["These nodes fell silent: b (2026-11-03T00:00Z)."]),
        ([span(missed=0.8 * HOUR)], ["These nodes were not watched for a while: a (0.8 h)."]),
        (
            [span(end=START + DAY), span(start=START + 2 * DAY)],
            ["These nodes were not watched for a while: a (24.0 h)."],
        ),
        ([span(), span(start=END - DAY)], ["Two exporters billed these nodes at once: a (24.0 h)."]),
        (
            [span(), span("b", zone="Europe/London")],
            ["The nodes' months begin in different time zones: Europe/London, UTC."],
        ),
    ],
)
def test_what_a_month_lacks(spans, lacks):
    assert coverage(NOVEMBER, spans, END + DAY).lacks == lacks


def test_a_node_is_not_silent_for_a_month_that_is_not_over():
    assert coverage(NOVEMBER, [span(end=START + DAY)], START + DAY + 600).lacks == ["The month is not over."]


@pytest.mark.parametrize(
    ("name", "zone", "hours"), [("2028/2", "UTC", 29 * 24), ("2026-03", "Europe/Berlin", 31 * 24 - 1)]
)
def test_a_month_s_length(name, zone, hours):
    month = month_named(name, 0, zone)
    assert ((month.end - month.start) / HOUR, month_at(month.end, zone).previous) == (hours, month)


@pytest.fixture
def server():
    """It answers each query with its `reply`, and keeps the `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            made.requests.append((self.path.partition("?")[0], self.headers))
            status, body = made.reply
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.requests, made.reply = [], (200, {"data": {"result": []}})
        made.address = f"127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


@pytest.fixture
def bill(monkeypatch, capsys):
    def bill(*arguments):
        monkeypatch.setattr("sys.argv", ["sysman-exporter", "bill", *arguments])
        monkeypatch.setattr(cli.logs, "configure", lambda *_: None)
        return cli.main(), "".join(capsys.readouterr())

    return bill


@pytest.mark.parametrize(
    ("user", "flags", "header", "value"),
    [
        ("me:p%40ss@", [], "Authorization", "Basic bWU6cEBzcw=="),
        ("", ["--credentials-file={}"], "Authorization", "Basic bWU6cEBzcw=="),
        ("", ["--token-file={}"], "Authorization", "Bearer me:p@ss"),
        ("", ["--header", "X-Scope-OrgID: gpus"], "X-Scope-OrgID", "gpus"),
        ("", ["--web.token-file={}"], "Authorization", None),  # that one is the exporters'
    ],
)
def test_the_ways_to_log_in(server, bill, tmp_path, user, flags, header, value):
    (secret := tmp_path / "secret").write_text("me:p@ss\r\n")
    status, said = bill(f"--prometheus=http://{user}{server.address}/mimir/", *(each.format(secret) for each in flags))
    assert {(path, headers[header]) for path, headers in server.requests} == {("/mimir/api/v1/query", value)}
    assert (status, "No ledger has" in said) == (1, True)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((401, {}), "status 401; give --token-file"),
        ((422, {"error": "too many samples\x1b[2J"}), "refused a query: too many samples\\x1b[2J"),
        ((200, {"hello": 1}), "does not answer as Prometheus does"),
        ((200, {"data": {"result": []}, "warnings": ["a store is down"]}), "Prometheus warns: a store is down"),
    ],
)
def test_a_server_s_trouble_is_told(server, bill, reply, words):
    server.reply = reply
    status, said = bill(f"--prometheus={server.address}")
    assert (status, words in said) == (1, True), said
