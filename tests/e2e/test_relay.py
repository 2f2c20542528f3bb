"""The health socket behind a relay: what its clients hear while exporters and relays are killed."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.exporter import Exporter, eventually, run
from tests.support.health_socket import FAILED, HEALTH, OK, SocketFolder, Stream, field, relay_flag, relaying
from tests.support.listener import listener_of, status_of

FIRST, SECOND = "0000:03:00.0", "0000:04:00.0"
CLIENT_UP = "sysman_exporter_health_socket_client_up"
_LISTEN = """
import sys, grpc
with grpc.insecure_channel(sys.argv[1]) as channel:
    list(channel.unary_stream(sys.argv[2])(b"", wait_for_ready=True))
"""


@pytest.fixture
def path():
    with SocketFolder() as path:
        yield path


@pytest.fixture
def serve(path, tmp_path):
    def serve(*events):
        scenario = tmp_path / "scenario.yaml"
        scenario.write_text(json.dumps({"node": "b60x2", "events": events}))
        flags = relay_flag(path), f"--state.directory={tmp_path}/state"
        return Exporter(f"--simulate={scenario}", "--interval=250ms", *flags)

    return serve


@contextlib.contextmanager
def program(name, path):
    """A client under that name, which like Intel's device plugin never calls again."""
    arguments = [name, "-c", _LISTEN, f"unix:{path}", HEALTH]
    env = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": ":".join(sys.path)}  # which Python would find by its name
    with subprocess.Popen(arguments, executable=sys.executable, stderr=subprocess.DEVNULL, env=env) as process:
        try:
            yield
        finally:
            process.kill()


def clients(series):
    return {each.labels["client"]: each.value for each in series.find(CLIENT_UP)}


def test_one_stream_hears_the_exporter_after_a_kill_and_a_withdrawn_gpu_is_never_offered(path, serve):
    wedged = {"gpu": 0, "fault": "wedged"}
    with (
        relaying(path) as relay,
        Stream(path) as stream,
        Stream(path, "/deviceinfo.DeviceInfo/WatchDeviceEvents") as told,
    ):
        with serve(wedged) as exporter:
            stream.until([FAILED, OK])
            exporter.process.kill()
        with Stream(path) as newcomer:
            newcomer.until([FAILED, OK])
        with serve(wedged, {"gpu": 1, "fault": "wedged", "at": 2}) as exporter:
            stream.until([FAILED, FAILED])
            eventually(lambda: SECOND.encode() in {field(each, 1, 3, 1) for each in told.replies})
            exporter.until(lambda series: series.value("sysman_exporter_source_up", source="socket") == 1)
        assert stream.severities(FIRST) == [FAILED]
        relay.terminate()
        assert (stream.status(), told.status(), relay.wait()) == ("OK", "OK", 0)


def test_a_gpu_of_which_a_new_exporter_knows_nothing_yet_keeps_its_entry(path, serve):
    slow = {"gpu": 0, "fault": "hang", "call": "zesInit"}
    with relaying(path), Stream(path) as stream:
        with serve() as exporter:
            before = stream.until([OK, OK])
            exporter.process.kill()
        with serve(slow, {"gpu": 1, "fault": "unplug"}):
            assert stream.until([OK, FAILED])[FIRST] == before[FIRST]


def test_each_client_that_a_killed_relay_leaves_deaf_is_named_until_it_is_back(path, serve):
    with serve() as exporter:
        exporter.until(lambda series: series.value("sysman_exporter_source_up", source="socket") == 0)
        assert "sysman-exporter relay" in run("doctor", "--url", exporter.url).stdout
        with relaying(path) as relay, program("plugin", path), program("driver", path):
            with program("passer-by", path):
                exporter.until(lambda series: clients(series) == {"plugin": 1, "driver": 1, "passer-by": 1})
            exporter.until(lambda series: clients(series) == {"plugin": 1, "driver": 1})
            relay.kill()
            relay.wait()
        with relaying(path), program("driver", path):
            exporter.until(lambda series: clients(series) == {"plugin": 0, "driver": 1})
            doctor = run("doctor", "--url", exporter.url, "--format=json")
            lines = [each for each in json.loads(doctor.stdout)["checks"] if each["name"] == "socket client"]
            assert {each["source"]: each["state"] for each in lines} == {"plugin": "failing", "driver": "ok"}
            assert doctor.returncode == 1
            with program("plugin", path):
                exporter.until(lambda series: clients(series) == {"plugin": 1, "driver": 1})


def test_a_relay_needs_both_paths_and_one_of_its_own(path):
    assert run("relay", f"--health.socket={path}").returncode == 2
    with relaying(path), Stream(path):
        eventually(path.exists)
        second = run("relay", f"--health.socket={path}", relay_flag(path))
    assert (second.returncode, "another server" in second.stderr) == (1, True)


def test_the_exporters_own_series_count_each_of_its_processes_and_never_fall(path):
    def cpu(series):
        return {each.labels["process"]: each.value for each in series.find("sysman_exporter_cpu_time_seconds_total")}

    def memory(series, process):
        return series.value("sysman_exporter_memory_usage_bytes", process=process)

    def resident(pid):
        return pytest.approx(1024 * int(status_of(pid)["VmRSS"][0]), rel=0.1)

    with Exporter("--simulate=b60", "--interval=250ms", "--web.user=65533", relay_flag(path)) as exporter:
        with relaying(path) as relay:
            exporter.until(lambda series: memory(series, "relay") == resident(relay.pid))
            exporter.until(lambda series: memory(series, "listener") == resident(listener_of(exporter)))
            before = cpu(exporter.until(lambda series: all(cpu(series).values())))
        assert before.keys() == {"main", "worker", "listener", "relay"}
        exporter.until(lambda series: memory(series, "relay") is None)
        os.kill(listener_of(exporter), signal.SIGKILL)
        with relaying(path):
            exporter.until(lambda series: memory(series, "relay") is not None)
            exporter.until(lambda series: cpu(series)["listener"] > before["listener"])
            assert all(cpu(exporter.scrape())[name] >= seconds for name, seconds in before.items())
