"""What `serve` answers, on a schedule and on demand."""

import ctypes
import gzip
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tests.support.exporter import Exporter, Series, eventually
from tests.support.kubelet import Kubelet
from tests.support.otlp import Receiver

SAMPLED = "sysman_exporter_sample_timestamp_seconds"
FIRST, SECOND = "0000:03:00.0", "0000:04:00.0"


def wait_until_ready(exporter):
    eventually(lambda: exporter.get("/readyz")[0] == 200)


@pytest.mark.parametrize("user", ["", "65533"], ids=["within", "apart"])
def test_routes_formats_and_a_clean_stop(user):
    with Exporter("--simulate=max1550x2", "--interval=2m", "--log.format=json", f"--web.user={user}") as exporter:
        wait_until_ready(exporter)
        _, headers, text = exporter.get("/metrics")
        assert headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
        assert Series(text.decode()).sum("hw_gpu_up") == 2

        _, headers, packed = exporter.get("/metrics?any=query", {"Accept-Encoding": "gzip"})
        assert (headers["Content-Encoding"], gzip.decompress(packed)) == ("gzip", text)

        _, headers, body = exporter.get("/metrics", {"Accept": "application/openmetrics-text;version=1.0.0"})
        assert headers["Content-Type"].startswith("application/openmetrics-text; version=1.0.0")
        samples = [one[:3] for family in text_string_to_metric_families(body.decode()) for one in family.samples]
        assert samples == [one[:3] for one in Series(text.decode()).samples]

        status, headers, page = exporter.get("/")
        assert (status, headers.get_content_type()) == (200, "text/html")
        assert all(word in page.decode() for word in (FIRST, SECOND, "Max 1550 (simulated)", "serving/chat"))
        assert [exporter.get(path)[0] for path in ("/healthz", "/metric", "/../etc/passwd")] == [200, 404, 404]

        maps = Path(f"/proc/{exporter.process.pid}/maps").read_text()
        assert [library for library in ("grpc", "_upb", "_bcrypt", "yaml") if library in maps] == []

        exporter.process.send_signal(signal.SIGINT)
        assert exporter.process.wait(15) == 0
        lines = [json.loads(line) for line in exporter.log.splitlines()]
        assert [line["level"] for line in lines] == ["warning", "info", "info", *["info"] * bool(user)]
        assert "simulated" in lines[0]["msg"]
        assert f"{exporter.url}/metrics" in lines[1]["msg"]


def test_sigterm_is_heard_whichever_thread_gets_it():
    with Exporter("--simulate=b60") as exporter:
        wait_until_ready(exporter)
        pid = exporter.process.pid
        listener = min({int(thread.name) for thread in Path(f"/proc/{pid}/task").iterdir()} - {pid})
        assert ctypes.CDLL(None).tgkill(pid, listener, signal.SIGTERM) == 0
        assert exporter.process.wait(15) == 0


def test_on_demand_samples_only_when_scraped():
    with Kubelet() as kubelet:  # each sample asks it once
        flags = ("--simulate=b60", "--on-demand", "--interval=100ms", f"--kubelet.socket={kubelet.socket}")
        with Exporter(*flags) as exporter:
            wait_until_ready(exporter)
            eventually(lambda: kubelet.calls > 0)
            for _ in range(10):
                assert [exporter.get(path)[0] for path in ("/healthz", "/readyz", "/")] == [200] * 3
                time.sleep(0.1)
            assert kubelet.calls <= 2  # the two samples of the start
            asked = time.time()
            series = exporter.scrape()
            assert series.value(SAMPLED) >= asked
            assert series.value("hw_power_watts") > 0


@pytest.mark.parametrize("user", ["", "65533"], ids=["within", "apart"])
def test_on_demand_scrapes_share_a_sample_and_a_hung_gpu_does_not_hold_them(tmp_path, user):
    scenario = tmp_path / "hang.yaml"
    scenario.write_text("node: b60x2\nevents: [{gpu: 1, at: 3s, fault: hang}]")
    with (
        Exporter(f"--simulate={scenario}", "--on-demand", "--interval=1s", f"--web.user={user}") as exporter,
        ThreadPoolExecutor(8) as pool,
    ):
        wait_until_ready(exporter)
        time.sleep(3)  # the hang has begun, so the next sample lasts long enough for all to join it
        asked = time.time()
        scrapes = list(pool.map(lambda _: exporter.scrape(), range(8)))
        (sampled,) = {series.value(SAMPLED, pci_bdf=FIRST) for series in scrapes}
        assert sampled >= asked
        series = exporter.until(lambda series: series.value("hw_gpu_up", pci_bdf=SECOND) == 0)
        assert series.value("hw_gpu_up", pci_bdf=FIRST) == 1


def test_on_demand_an_export_asks_too():
    with Receiver("http/protobuf") as receiver, Exporter("--simulate=b60", "--on-demand", env=receiver.env):
        eventually(lambda: len({point.value for point in receiver.points("hw.energy")}) >= 3)
        assert receiver.points("hw.power")[-1].value == pytest.approx(200, rel=0.2)  # its trainer is power-capped
