"""Many nodes made from two running simulators: a healthy one, and one with troubles."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from benchmarks.fleet import ledgers
from tests.lab.servers import Server

GPUS = 8
TROUBLED = 50  # one node in so many
TEAMS = 20  # each has its own copy of the simulator's namespaces

_LEDGER = re.compile(r"^hw_gpu_bill_.*\n", re.MULTILINE)
_TROUBLES = [
    {"gpu": 0, "set": {"temperature": 103, "throttle": ["thermal"]}},
    {"gpu": 1, "set": {"memory_used": 0.97, "pcie_lanes": 8}},
    *(
        {"at": f"{minute}m", "gpu": 2, "error": {"type": "uncorrected", "category": "cache", "count": 1}}
        for minute in range(1, 30)
    ),
]


class Simulator(Server):
    def __init__(self, card: str, *, troubled: bool) -> None:
        super().__init__()
        scenario = {"node": f"{card}x{GPUS}", "seed": 1, "events": _TROUBLES if troubled else []}
        (self.directory / "scenario.yaml").write_text(yaml.safe_dump(scenario))
        self._lock, self._body, self._fetched = threading.Lock(), b"", 0.0

    def command(self) -> list[str | Path]:
        settings = ["--simulate=scenario.yaml", "--node-name=template", f"--web.listen-address={self.address}"]
        return [sys.executable, "-m", "exporter", "serve", *settings]

    def ready(self) -> bool:
        return "\nhw_gpu_utilization_ratio{" in self.get("/metrics")

    def latest(self) -> bytes:
        with self._lock:
            if time.monotonic() > self._fetched + 1:
                self._body, self._fetched = _LEDGER.sub("", self.get("/metrics")).encode(), time.monotonic()
            return self._body


class Fleet:
    def __init__(self, size: int, healthy: Simulator, troubled: Simulator) -> None:
        self.size, self._healthy, self._troubled = size, healthy, troubled

    def name(self, number: int) -> str:
        return f"gpu-node-{number:05}"

    def exposition(self, number: int) -> bytes:
        """A simulator's latest scrape, with names that are this node's own."""
        body = (self._healthy if number % TROUBLED else self._troubled).latest()
        for label, old, new in (
            ("k8s_node_name", "template", self.name(number)),
            ("k8s_pod_name", "", f"n{number}-"),
            ("k8s_pod_uid", "", f"{number}-"),
            ("k8s_namespace_name", "", f"team{number % TEAMS}-"),
        ):
            body = body.replace(f'{label}="{old}'.encode(), f'{label}="{new}'.encode())
        return body + ledgers.published(number, self.name(number)).encode()

    def target_labels(self, number: int) -> dict[str, str]:
        return {"job": "sysman-exporter", "instance": self.name(number)}

    @contextmanager
    def serving(self) -> Iterator[dict[str, object]]:
        """Serve every node on one loopback port, and give the scrape config for them."""
        fleet = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = fleet.exposition(int(self.path[1:]))
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 1024

        with Listener(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            address = f"127.0.0.1:{server.server_port}"
            targets = [
                {"targets": [address], "labels": {"__metrics_path__": f"/{number}", **self.target_labels(number)}}
                for number in range(self.size)
            ]
            try:
                yield {"job_name": "sysman-exporter", "static_configs": targets}
            finally:
                server.shutdown()
