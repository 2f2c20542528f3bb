"""The lab's Prometheus, Alertmanager, VictoriaMetrics and OpenTelemetry Collector, each on free loopback ports.

They need only `$LAB_DIR/bin`, not a running cluster:

    with Prometheus(targets=[exporter.port], rules=[path]) as prometheus:
        eventually(lambda: prometheus.value("sum(hw_gpu_up)") == 4)

`prefix=[tool("in-net")]` runs a server, and every request to it, in the cluster's network.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml

LAB_DIR = Path(os.environ.get("LAB_DIR", "/opt/sysman-lab"))


class QueryError(AssertionError):
    """The server refused a query."""


class Point(NamedTuple):
    labels: dict[str, str]
    value: float


class Curve(NamedTuple):
    labels: dict[str, str]
    values: list[tuple[float, float]]


def tool(name: str) -> Path:
    path = LAB_DIR / "bin" / name
    if not path.exists():
        raise RuntimeError(f"{path} is missing: `make test-real` installs it")
    return path


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def fetch(url: str) -> str:
    """The body of the answer, whatever its status."""
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=180)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return str(response.read().decode())


class Server:
    """One process with a directory of its own, as a context manager. A failing block prints its log."""

    ready_timeout = 60.0

    def __init__(self, prefix: Sequence[str | Path] = ()) -> None:
        self.prefix = list(prefix)
        self.address = free_address()
        self.url = f"http://{self.address}"
        self._directory = tempfile.TemporaryDirectory(prefix="lab-server-")
        self.directory = Path(self._directory.name)

    def command(self) -> list[str | Path]:
        raise NotImplementedError

    def ready(self) -> bool:
        raise NotImplementedError

    def __enter__(self) -> Self:
        with (self.directory / "log").open("wb") as log:
            self.process = subprocess.Popen([*self.prefix, *self.command()], stdout=log, stderr=log, cwd=self.directory)
        try:
            self._wait()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def _wait(self) -> None:
        deadline = time.monotonic() + self.ready_timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.ready():
                    return
            except OSError:
                pass
            time.sleep(0.1)
        raise RuntimeError(f"{type(self).__name__} did not start")

    def __exit__(self, failure: object, *_: object) -> None:
        self.process.kill()  # Its data is thrown away, so an orderly shutdown would only take time.
        self.process.wait()
        if failure:
            print(self.log[-8000:])
        self._directory.cleanup()

    @property
    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def get(self, path: str, parameters: Mapping[str, object] | None = None) -> str:
        url = f"{self.url}{path}?{urllib.parse.urlencode(parameters or {})}"
        if not self.prefix:
            return fetch(url)
        done = subprocess.run([*self.prefix, sys.executable, __file__, url], capture_output=True, text=True)
        if done.returncode:
            raise ConnectionError(done.stderr)
        return done.stdout


class Database(Server):
    """A server with Prometheus's query API."""

    def api(self, path: str, parameters: Mapping[str, object] | None = None) -> Any:
        answer = json.loads(self.get(f"/api/v1/{path}", parameters))
        if answer["status"] != "success":
            raise QueryError(f"{answer['error']}: {parameters}")
        return answer["data"]

    def query(self, expression: str, at: float | None = None) -> list[Point]:
        result = self.api("query", {"query": expression, "time": at or time.time()})["result"]
        return [Point(series["metric"], float(series["value"][1])) for series in result]

    def query_range(self, expression: str, start: float, end: float, step: float) -> list[Curve]:
        result = self.api("query_range", {"query": expression, "start": start, "end": end, "step": step})["result"]
        return [Curve(series["metric"], [(at, float(value)) for at, value in series["values"]]) for series in result]

    def value(self, expression: str, at: float | None = None) -> float | None:
        """The value of the one series in the result, or None if there is none."""
        found = self.query(expression, at)
        assert len(found) <= 1, f"several series match: {found}"
        return found[0].value if found else None


class Prometheus(Database):
    """Scrapes the loopback ports in `targets`, and whatever `scrape_configs` says.

    With `speed`, every group of the `rules` files is evaluated each `interval`, and the rules' windows, offsets and
    waits are that many times shorter: at 60, a minute lasts a second. With None, the files are loaded as they are.
    """

    def __init__(
        self,
        targets: Sequence[int] = (),
        *,
        scrape_configs: Sequence[Mapping[str, Any]] = (),
        rules: Sequence[Path] = (),
        interval: str = "1s",
        speed: int | None = 1,
        flags: Sequence[str] = (),
        prefix: Sequence[str | Path] = (),
        alertmanagers: Sequence[Server] = (),
    ) -> None:
        super().__init__(prefix)
        self.flags = flags
        self.storage = self.directory / "data"
        self._configure(targets, scrape_configs, rules, interval, speed, alertmanagers)

    def reconfigure(self, scrape_configs: Sequence[Mapping[str, Any]], rules: Sequence[Path], interval: str) -> None:
        """Have the running server scrape these, and load the files as they are."""
        self._configure((), scrape_configs, rules, interval, None, ())
        self.process.send_signal(signal.SIGHUP)

    def _configure(
        self,
        targets: Sequence[int],
        scrape_configs: Sequence[Mapping[str, Any]],
        rules: Sequence[Path],
        interval: str,
        speed: int | None,
        alertmanagers: Sequence[Server],
    ) -> None:
        jobs = list(scrape_configs)
        if targets:
            addresses = [f"127.0.0.1:{port}" for port in targets]
            jobs.append({"job_name": "sysman-exporter", "static_configs": [{"targets": addresses}]})
        config = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [str(path) for path in (_hurried(rules, speed, self.directory) if speed else rules)],
            "scrape_configs": jobs,
            "alerting": {
                "alertmanagers": [{"static_configs": [{"targets": [each.address]}]} for each in alertmanagers]
            },
        }
        (self.directory / "prometheus.yaml").write_text(yaml.safe_dump(config))

    def command(self) -> list[str | Path]:
        return [
            tool("prometheus"),
            "--config.file=prometheus.yaml",
            f"--storage.tsdb.path={self.storage}",
            f"--web.listen-address={self.address}",
            # Targets are picked up at this pace, 5 s by default.
            "--scrape.discovery-reload-interval=200ms",
            *self.flags,
        ]

    def ready(self) -> bool:
        return "is Ready" in self.get("/-/ready")


class Alertmanager(Server):
    """Runs alone, with no gossip, on the whole configuration `config`."""

    def __init__(self, config: Mapping[str, Any], prefix: Sequence[str | Path] = ()) -> None:
        super().__init__(prefix)
        (self.directory / "alertmanager.yaml").write_text(yaml.safe_dump(config))

    def command(self) -> list[str | Path]:
        return [
            tool("prometheus-alertmanager"),
            "--config.file=alertmanager.yaml",
            "--storage.path=data",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]

    def ready(self) -> bool:
        return self.get("/-/ready") == "OK"

    def fire(self, *alerts: Mapping[str, str]) -> None:
        """Send alerts with these labels, as Prometheus would."""
        body = json.dumps([{"labels": labels} for labels in alerts]).encode()
        request = urllib.request.Request(f"{self.url}/api/v2/alerts", body, {"Content-Type": "application/json"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).close()

    def alerts(self) -> Any:
        """Those that fire, muted or not."""
        return json.loads(self.get("/api/v2/alerts"))


class VictoriaMetrics(Database):
    """Takes OTLP over HTTP: `otlp_endpoint` is the value for OTEL_EXPORTER_OTLP_ENDPOINT."""

    def __init__(self, *, flags: Sequence[str] = (), prefix: Sequence[str | Path] = ()) -> None:
        super().__init__(prefix)
        self.flags = flags
        self.otlp_endpoint = f"{self.url}/opentelemetry"

    def command(self) -> list[str | Path]:
        return [
            tool("victoria-metrics"),
            f"-httpListenAddr={self.address}",
            "-storageDataPath=data",
            "-opentelemetry.usePrometheusNaming",
            "-search.latencyOffset=0s",
            "-search.disableCache",
            *self.flags,
        ]

    def ready(self) -> bool:
        return self.get("/health") == "OK"

    def flush(self) -> None:
        """Make all that has arrived visible to queries now, instead of within a few seconds."""
        self.get("/internal/force_flush")


class Vmalert(Server):
    """Evaluates every group of `rules` on a VictoriaMetrics each `interval`, and writes the results back."""

    def __init__(self, database: VictoriaMetrics, rules: Sequence[Path], interval: str = "1s") -> None:
        super().__init__(database.prefix)
        self.flags = [
            *(f"-rule={path}" for path in _hurried(rules, 1, self.directory)),
            f"-datasource.url={database.url}",
            f"-remoteWrite.url={database.url}",
            f"-evaluationInterval={interval}",
        ]

    def command(self) -> list[str | Path]:
        return [
            tool("victoria-metrics").resolve().with_name("vmalert"),
            f"-httpListenAddr={self.address}",
            "-notifier.blackhole",
            "-remoteWrite.flushInterval=500ms",
            "-rule.evalDelay=3s",
            *self.flags,
        ]

    def ready(self) -> bool:
        return self.get("/health") == "OK"


class Collector(Server):
    """Takes OTLP at `endpoints[protocol]`, describes it in its log, and may pass the metrics on over HTTP."""

    def __init__(self, forward_to: str | None = None, *, prefix: Sequence[str | Path] = ()) -> None:
        super().__init__(prefix)
        grpc = free_address()
        self.endpoints = {"http/protobuf": self.url, "grpc": f"http://{grpc}"}
        exporters: dict[str, object] = {"debug": {"verbosity": "detailed"}}
        if forward_to:
            exporters["otlp_http"] = {"endpoint": forward_to}
        config = {
            "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": grpc}, "http": {"endpoint": self.address}}}},
            "exporters": exporters,
            "service": {
                "telemetry": {"metrics": {"level": "none"}},
                "pipelines": {
                    "metrics": {"receivers": ["otlp"], "exporters": list(exporters)},
                    "logs": {"receivers": ["otlp"], "exporters": ["debug"]},
                },
            },
        }
        (self.directory / "otelcol.yaml").write_text(yaml.safe_dump(config))

    def command(self) -> list[str | Path]:
        return [tool("otelcol"), "--config", "otelcol.yaml"]

    def ready(self) -> bool:
        return "Everything is ready" in self.log


class ConfiguredCollector(Collector):
    """Runs on a file such as deploy/otel-collector.yaml, which takes its addresses from variables."""

    def __init__(self, config: Path, forward_to: str) -> None:
        super().__init__()
        self._config = config
        grpc = self.endpoints["grpc"].removeprefix("http://")
        self._variables = f"GRPC_ADDRESS={grpc}", f"HTTP_ADDRESS={self.address}", f"METRICS_ENDPOINT={forward_to}"

    def command(self) -> list[str | Path]:
        no_fixed_port = "--set=service.telemetry.metrics.level=none"
        return ["env", *self._variables, tool("otelcol"), "--config", self._config, no_fixed_port]


def _hurried(rules: Sequence[Path], speed: int, directory: Path) -> list[Path]:
    """Copies of rule files with no group intervals, and with each duration divided by `speed`."""

    def shorten(match: re.Match[str]) -> str:
        return f"{match[1]}{int(match[2]) * {'m': 60_000, 'h': 3_600_000}[match[3]] // speed}ms"

    copies = [directory / f"rules-{number}.yaml" for number in range(len(rules))]
    for original, copy in zip(rules, copies, strict=True):
        document = yaml.safe_load(re.sub(r"(\[|offset |for: )(\d+)([mh])\b", shorten, original.read_text()))
        for group in document["groups"]:
            group.pop("interval", None)
        copy.write_text(yaml.safe_dump(document))
    return copies


if __name__ == "__main__":
    print(fetch(sys.argv[1]), end="")
