"""The client of the API server: its pauses, its connections, its trust and its errors."""

import os
import socket
import time
from pathlib import Path
from unittest import mock

import pytest

from exporter.commands import cleanup
from exporter.config.settings import Settings
from exporter.config.values import Failure
from exporter.events import EventKind, new_event
from exporter.kubernetes.api import ApiError, KubernetesApi
from exporter.kubernetes.watch import PodWatcher
from exporter.model import Snapshot
from exporter.outputs import node_health
from tests.support.apiserver import ApiServer, pod
from tests.support.certificates import Authority
from tests.support.exporter import environment, eventually

PODS = "/api/v1/pods"


@pytest.fixture(autouse=True)
def own_environment(tmp_path):
    with mock.patch.dict(os.environ, environment({"KUBECONFIG": str(tmp_path / "kubeconfig")}), clear=True):
        yield


@pytest.fixture
def api(tmp_path):
    with ApiServer(tmp_path) as server:
        yield server


@pytest.fixture
def watch(api):
    watch = PodWatcher(KubernetesApi(), "node-1", [])
    watch.start()
    eventually(lambda: bool(api.watchers), pause=0.01)
    yield watch
    watch.close()


def failure(client=None):
    with pytest.raises(ApiError) as raised:
        (client or KubernetesApi()).request("GET", PODS)
    return str(raised.value)


def test_no_request_is_sent_for_as_long_as_retry_after_says(api, monkeypatch):
    api.pauses = ["30"]
    client, clock = KubernetesApi(), time.monotonic
    assert failure(client) == "the API server answered 429: Too many requests, please try again later."
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 20)
    assert "429" in failure(client)
    assert len(api.requests) == 1
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 30)
    assert client.request("GET", PODS)["items"] == []


def test_the_watch_waits_after_429_and_goes_on_without_listing(api, watch):
    api.pauses = ["2"]  # longer than its own backoff
    api.end_watches()
    eventually(lambda: bool(api.watchers))
    assert [query.get("watch") for _, _, query in api.requests] == [None, "true", "true", "true"]
    assert api.times[3] - api.times[2] >= 2


def test_events_and_conditions_wait_after_429_and_are_not_lost(api, monkeypatch):
    monkeypatch.setattr(node_health, "_RETRY_SECONDS", 0.05)
    api.pauses = ["1"]
    health = node_health.NodeHealth(KubernetesApi(), "node-1", None, "")
    health.observe(Snapshot(1000, "node-1", {}))
    health.tell(new_event(1000, "0000:03:00.0", EventKind.HANG, "a hang"))
    health.start()
    eventually(lambda: health.up is True)
    health.stop(0)
    assert api.times[1] - api.times[0] >= 1
    assert ([event["reason"] for event in api.events], len(api.conditions)) == (["GPUHang"], 1)


def test_cleanup_waits_after_429_but_not_for_ever(api, capsys):
    api.conditions, api.pauses = [{"type": "IntelGPUHealthy"}], ["1"]
    assert cleanup.run(Settings(), None) == 0
    assert api.times[1] - api.times[0] >= 1
    assert api.conditions[-1] == {"type": "IntelGPUHealthy", "$patch": "delete"}
    api.pauses = ["0"] * 20
    with pytest.raises(Failure, match="429"):
        cleanup.run(Settings(), None)
    assert len(api.pauses) == 9
    assert "Too many requests" in capsys.readouterr().err


def test_one_connection_serves_the_list_and_one_watch_after_another(api, watch):
    api.end_watches()
    eventually(lambda: bool(api.watchers))
    assert (len(api.requests), len(api.peers)) == (3, 1)


def test_the_kernel_gives_up_on_a_peer_that_has_vanished_within_a_minute(api, watch):
    def is_the_client(descriptor):
        try:
            with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
                return copy.getsockname() in api.peers
        except OSError:
            return False

    (descriptor,) = filter(is_the_client, [int(path.name) for path in Path("/proc/self/fd").iterdir()])
    with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
        assert copy.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        options = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        idle, interval, count = (copy.getsockopt(socket.IPPROTO_TCP, option) for option in options)
    assert idle + interval * count < 60


def test_a_watch_that_stays_open_and_silent_is_replaced_within_a_minute(api, monkeypatch, caplog):
    waits, settimeout = [], socket.socket.settimeout

    def hurried(self, seconds):
        """The first watch's wait for its next byte is a hundredth as long."""
        if seconds and seconds > 30 and not waits:
            waits.append(seconds)
            seconds /= 100
        settimeout(self, seconds)

    monkeypatch.setattr(socket.socket, "settimeout", hurried)
    monkeypatch.setattr("random.randint", max)
    watch = PodWatcher(KubernetesApi(), "node-1", [])
    watch.start()
    eventually(lambda: len(api.watchers) == 2)
    watch.close()
    assert int(api.requests[1][2]["timeoutSeconds"]) < waits[0] < 60
    assert "pods can't be watched: the API server can't be asked: it timed out" in caplog.messages


@pytest.mark.parametrize("kind", ["plain", "intermediate", "the server's own"])
def test_an_authority_that_kubectl_accepts_is_trusted(kind, tmp_path):
    parent = Authority(tmp_path, "root") if kind == "intermediate" else None
    authority = Authority(tmp_path, plain=kind == "plain", parent=parent)
    pair = authority.issue("server")
    trusted = pair.certificate if kind == "the server's own" else authority.certificate
    with ApiServer(tmp_path, [pod("ml", "a")], pair, {"certificate-authority": str(trusted)}):
        assert len(KubernetesApi().request("GET", PODS)["items"]) == 1


@pytest.mark.parametrize(
    ("names", "trusts", "why"),
    [
        ("DNS:other", "authority", "IP address mismatch"),
        ("IP:127.0.0.1", "stranger", "unable to get local issuer certificate"),
        ("IP:127.0.0.1", "the machine's", "unable to get local issuer certificate"),
        ("IP:127.0.0.1", "anyone", "unable to get local issuer certificate"),
    ],
)
def test_a_server_is_always_verified_and_the_error_says_what_is_wrong(names, trusts, why, tmp_path):
    Authority(tmp_path, "stranger")
    others = {"the machine's": {}, "anyone": {"insecure-skip-tls-verify": True}}
    cluster = others.get(trusts, {"certificate-authority": str(tmp_path / f"{trusts}.crt")})
    with ApiServer(tmp_path, (), Authority(tmp_path, plain=True).issue("server", names), cluster) as api:
        assert f"its certificate is not trusted: {why}" in failure()
    assert api.requests == []


def test_an_error_names_its_cause_and_no_secret(tmp_path):
    assert "No configuration found" in failure()
    with ApiServer(tmp_path) as api:
        api.rotate_token("hunter2\nmore")
        assert "hunter2" not in failure()
        api.rotate_token("first")
    assert failure() == "the API server can't be asked: Connection refused"
    (tmp_path / "kubeconfig").write_text("token: [hunter2")
    assert failure() == "the kubeconfig can't be read: ParserError"
