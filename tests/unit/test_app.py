"""How the services are put together, started and stopped."""

import threading
import time

import pytest

from exporter import app, cli
from exporter.config.settings import DECLARATIONS, Settings
from exporter.simulator.scenario import load
from tests.support.apiserver import ApiServer


class Recorder:
    def __init__(self, name, calls):
        self.name, self.calls = name, calls

    def start(self):
        if self.name == "broken":
            raise OSError
        self.calls.append(("start", self.name))

    def stop(self, deadline):
        self.calls.append(("stop", self.name, deadline))


def test_services_start_in_order_and_stop_in_reverse_within_one_deadline():
    calls = []
    with pytest.raises(OSError), app.running([Recorder(name, calls) for name in ("a", "b", "broken", "c")]):  # noqa: PT011
        pass
    deadline = calls[-1][2]
    assert calls == [("start", "a"), ("start", "b"), ("stop", "b", deadline), ("stop", "a", deadline)]
    assert deadline < time.monotonic() + 5


def test_putting_everything_together_starts_no_thread(tmp_path, monkeypatch):
    with ApiServer(tmp_path, []) as server:
        monkeypatch.setenv("KUBECONFIG", server.env["KUBECONFIG"])
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
        monkeypatch.setenv("OTEL_LOGS_EXPORTER", "otlp")
        settings = Settings(
            state_directory=str(tmp_path),
            scenario=load("b60"),
            web_listen_address=("127.0.0.1", 0),
            kubelet_socket=str(tmp_path / "kubelet.sock"),
            kubernetes_watch_pods=True,
            kubernetes_report_health=True,
        )
        before = set(threading.enumerate())
        services = app.Exporter(settings, on_failure=lambda: None).services
        assert set(threading.enumerate()) <= before
    assert [type(service).__name__ for service in services] == [
        "PodWatcher",
        "LogWatch",
        "UeventWatch",
        "Listener",
        "NodeHealth",
        "MetricPusher",
        "EventPusher",
        "StoredJournal",
        "Loop",
    ]
    services[3].server_close()


@pytest.mark.parametrize(
    ("command", "shown", "hidden"),
    [
        ("check", "web.listen-address", "interval"),
        ("write", "gpus", "web.config.file"),
        ("once", "families.enable", "kubernetes.report-health"),
        ("version", "ze-loader", "sidecar"),
    ],
)
def test_a_command_s_help_has_only_its_own_settings(command, shown, hidden):
    text = cli.build_parser(command).format_help()
    assert (f"  --{shown} " in text, f"--{hidden}" in text) == (True, False)


def test_the_help_of_serve_has_every_setting():
    text = cli.build_parser("serve").format_help()
    assert [name for name in DECLARATIONS if f"  --{name}" not in text] == []
