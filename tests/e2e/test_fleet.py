"""The fleet's commands against simulated nodes on loopback, and against servers that are dead, slow or no exporter."""

import contextlib
import csv
import io
import json
import socket
import subprocess
import sys
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.support.exporter import ROOT, Exporter, eventually, free_port, run

FIRST, SECOND = "0000:03:00.0", "0000:04:00.0"
PRICE = 3600  # for an hour, so 1 for a second
EVENTS = {
    "n0": [{"at": 6, "gpu": 1, "fault": "wedged"}],
    "n1": [{"at": 3, "gpu": 0, "error": {"type": "uncorrected", "category": "pcie"}}],
    "n2": [{"gpu": gpu, "set": {"frequency": 900}} for gpu in (0, 1)],
    "n3": [{"at": 4, "gpu": 0, "incident": "hang", "pod": "train-3"}],
}
OLD_GUC = "70.36.0"


def scenario(node):
    pod = {"namespace": "ml", "name": f"train-{node[1]}", "gpus": [0, 1], "load": 0.9, "owner": "Job/train"}
    pods = [pod | {"at": 1, "until": 9, "labels": {"team": "vision"}}]
    pods.append({"namespace": "web", "name": "chat", "gpus": [2], "load": 0.5, "owner": "Deployment/chat"})
    odd = {"guc": OLD_GUC, "power_profile": "power_saving"} if node == "n3" else {}
    return {"node": "b60x3", "pods": pods, "events": EVENTS[node]} | odd


def fleet(urls, *arguments):
    return run("fleet", *arguments, *(f"--url={url}" for url in urls))


def as_json(urls, *arguments):
    return json.loads(fleet(urls, *arguments, "--format=json").stdout)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fleet")


@pytest.fixture(scope="module")
def urls(folder):
    """Of four nodes, on which the job has ended."""
    with contextlib.ExitStack() as stack:
        exporters = []
        for node in EVENTS:
            (folder / f"{node}.yaml").write_text(yaml.safe_dump(scenario(node)))
            flags = [f"--simulate={folder}/{node}.yaml", f"--node-name={node}", f"--state.directory={folder}/{node}"]
            flags += ["--interval=250ms", f"--billing.gpu-hour={PRICE}", "--billing.team-label=team"]
            exporters.append(stack.enter_context(Exporter(*flags)))
            eventually(lambda: exporters[-1].get("/readyz")[0] == 200, timeout=30)
        for exporter in exporters:
            eventually(
                lambda each=exporter: json.loads(each.get("/api/v1/jobs?until=0s")[2])["jobs"] or False, timeout=40
            )
        yield [exporter.url for exporter in exporters]


@contextlib.contextmanager
def answering(body=b"", status=200, *, trickles=False):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body) + 1000 * trickles))
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(body)
                for _ in range(1000 * trickles):
                    self.wfile.write(b" ")
                    time.sleep(0.2)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_one_command_names_the_wedge_the_error_and_the_slow_node_of_a_job_and_costs_what_the_ledger_does(urls):
    naming = ("job", "-n", "ml", "--owner", "job/train")
    job = as_json(urls, *naming)["job"]
    assert {(each["node"], each["address"], each["fault"]) for each in job["failures"]} == {
        ("n1", FIRST, "uncorrected_error"),
        ("n0", SECOND, "wedged"),
    }
    for listed in (job["failures"], job["events"]):
        assert [each["time"] for each in listed] == sorted(each["time"] for each in listed)
    assert [(each["node"], each["mean_frequency_hertz"]) for each in job["slow_gpus"]] == [("n2", 900e6)] * 2
    assert {(each["node"], each["kind"]) for each in job["findings"]} >= {
        ("n1", "uncorrected_error"),
        ("n0", "gpu_failed"),
    }
    assert len(job["gpus"]) == 8
    bills = [json.loads(run("bill", "--month=this", "--format=json", f"--url={url}").stdout) for url in urls]
    ledger = sum(row["cost"] for bill in bills for row in bill["rows"] if row["namespace"] == "ml")
    assert job["cost"] == pytest.approx(ledger, abs=1e-3)
    assert 8 * 8 - 3 - 8 < job["cost"] < 8 * 8  # 8 GPUs for 8 s, less the wedge's 3 s and the nodes' start

    done = fleet(urls, *naming)
    first, second = job["failures"]
    assert f"Failed first: {first['node']} {first['address']}, {first['fault']}" in done.stdout
    assert f"Then: {second['node']} {second['address']}, {second['fault']}" in done.stdout
    assert f"Slowest: n2 {FIRST} ran at 900 MHz" in done.stdout
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "4 of 4 nodes answered.")
    assert as_json(urls, "job", "-n", "ml", "--pod", "train-*")["job"]["cost"] == job["cost"]


def test_a_job_that_nobody_knows_or_that_is_not_named_is_an_error(urls):
    for flags, status, words in ((["--slurm-job=7"], 1, "no node that answered"), (["-n", "ml"], 2, "name the job")):
        done = fleet(urls, "job", *flags)
        assert (done.returncode, words in done.stderr) == (status, True)


def test_status_the_api_the_metrics_the_page_top_and_doctor_have_the_same_troubles(urls):
    expected = [
        ("n0", SECOND, "failed", "Wedged", "reset"),
        ("n1", FIRST, "critical", "Uncorrected error", "reset"),
        ("n3", FIRST, "warning", "Hangs in 30 min: 1", "see history"),
    ]
    keys = ("node", "gpu", "level", "text", "action")
    assert [tuple(map(each.get, keys)) for each in as_json(urls, "status")["troubles"]] == expected
    rows = csv.DictReader(io.StringIO(fleet(urls, "status", "-o", "csv").stdout))
    assert [tuple(map(each.get, keys)) for each in rows] == expected
    assert [fleet([url], "status").returncode for url in urls] == [1, 1, 0, 0]
    assert "No trouble on the 3 GPUs" in fleet(urls[2:3], "status").stdout
    for node, gpu, level, text, action in expected:
        url = urls[int(node[1])]
        heading, first, end, *_ = run("doctor", f"--url={url}").stdout.splitlines()
        assert (heading, first.split()[:2], text in first, end) == ("What is wrong", [level, gpu], True, "")
        assert f"  {text}; action: {action}\n" in run("top", f"--url={url}").stdout


def test_no_node_that_is_dead_slow_or_strange_passes_for_healthy_or_empty(urls):
    old = json.dumps({"node": "old", "gpus": [], "versions": {"version": "0.2.0"}}).encode()
    stuck = json.dumps(
        {"node": "a", "troubles": [], "versions": {"a": "b"}, "sampling": False, "time": "then"}
    ).encode()
    with contextlib.ExitStack() as stack:
        mute = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        causes = {
            f"http://127.0.0.1:{free_port()}": "does not answer",
            f"http://127.0.0.1:{mute.getsockname()[1]}": "has not answered in 2 s",
            stack.enter_context(answering(trickles=True)): "has not answered in 2 s",
            stack.enter_context(answering(status=401)): "status 401",
            stack.enter_context(answering(b"<html>")): "is not a sysman-exporter",
            stack.enter_context(answering(b'{"node": "x", "troubles": 1}')): "does not answer as",
            stack.enter_context(answering(old)): "too old",
            stack.enter_context(answering(stuck)): "has taken no sample since then",
        }
        found = as_json([urls[2], *causes], "status", "--timeout=2s")
        assert (found["answered"], found["nodes"]) == (1, 9)
        assert [each["node"] for each in found["silent"] if causes[each["node"]] in each["why"]] == list(causes)
        for command in (["status"], ["jobs"], ["history"], ["inventory"], ["job", "-n", "ml", "--pod", "*"]):
            done = fleet([urls[2], *list(causes)[3:]], *command)
            assert (done.returncode, "1 of 6 nodes answered." in done.stdout, "Traceback" in done.stderr) == (
                1,
                True,
                False,
            )


def test_jobs_are_chosen_by_owner_and_team_and_events_by_kind(urls):
    def pods(*flags):
        return sorted(job["pod"] for job in as_json(urls, "jobs", *flags)["jobs"])

    training = [f"train-{number}" for number in range(4)]
    assert pods("--owner=train") == pods("--team=vis*") == pods("--until=0s") == training
    assert pods("--owner=Deployment/chat") == pods("--limit=4") == ["chat"] * 4
    assert pods("--owner=Deployment/train") == pods("--slurm-job=7") == []
    assert fleet(urls, "jobs").stdout.split()[:2] == ["NODE", "JOB"]
    events = as_json(urls, "history", "--kind=hang,uncorrected_error")["events"]
    assert sorted((each["node"], each["kind"]) for each in events) == [("n1", "uncorrected_error"), ("n3", "hang")]
    times = [line.split()[0] for line in fleet(urls, "history").stdout.splitlines() if line.startswith("20")]
    assert len(times) > 3
    assert times == sorted(times)


def test_inventory_has_strikes_odd_ones_out_and_hangs_by_version(urls):
    found = as_json(urls, "inventory")
    struck = [(card["node"], card["address"], card["strikes"]) for card in found["cards"][:3]]
    assert struck == [("n0", SECOND, {"wedged": 1}), ("n1", FIRST, {"uncorrected_error": 1}), ("n0", FIRST, {})]
    assert [
        (each["trait"], each["value"], {card["node"] for card in each["cards"]}) for each in found["differences"]
    ] == [
        ("guc", OLD_GUC, {"n3"}),
        ("power_profile", "power_saving", {"n3"}),
    ]
    by_guc = {each["version"]: each for each in found["hangs"] if each["component"] == "guc"}
    assert {version: (each["cards"], each["hangs"]) for version, each in by_guc.items()} == {
        OLD_GUC: (3, 1),
        "70.44.1": (9, 0),
    }
    assert by_guc[OLD_GUC]["busy_hours"] * 3600 > 2 * 0.9 * 6
    assert "What differs among like cards:" in fleet(urls, "inventory").stdout
    assert [row["guc"] for row in csv.DictReader(io.StringIO(fleet(urls[3:], "inventory", "-o", "csv").stdout))] == [
        OLD_GUC
    ] * 3


def test_a_bundle_opens_with_one_page_about_the_card_that_failed(urls, tmp_path):
    run("bundle", f"--url={urls[0]}", "--simulate=b60x3", f"--output={tmp_path}/b.tar.gz")
    with tarfile.open(tmp_path / "b.tar.gz") as archive:
        first = archive.next()
        lines = archive.extractfile(first).read().decode().splitlines()
    assert (first.name, len(lines) < 50) == ("sysman-exporter-bundle/summary.txt", True)
    assert lines[2].startswith(f"GPU {SECOND} Intel(R) Arc(TM) Pro B60")
    assert {"  Strikes: 1 wedged. Repairs: 0"} <= set(lines)
    assert all(words in "\n".join(lines) for words in ("guc 70.44.1", "Now: Wedged", "as wedged"))


def test_hangs_by_three_owners_blame_the_card_and_hangs_outlast_a_restart_but_not_an_ack(tmp_path):
    def troubles(exporter):
        return [(each["gpu"], each["name"]) for each in json.loads(exporter.get("/api/v1/gpus")[2])["troubles"]]

    def serving(**scenario):
        (tmp_path / "node.yaml").write_text(yaml.safe_dump({"node": "b60x2", "pods": pods, **scenario}))
        return Exporter(*flags, "--interval=200ms", "--health.expected-versions=guc=70.44")

    flags = [f"--simulate={tmp_path}/node.yaml", f"--state.directory={tmp_path}"]
    owners = {"a": (0, "a"), "b": (0, "b"), "c": (0, "c"), "d": (1, "d"), "e": (1, "d"), "f": (1, "d")}
    pods = [
        {"name": name, "gpus": [gpu], "load": 0.2, "owner": f"Job/{owner}"} for name, (gpu, owner) in owners.items()
    ]
    hangs = [
        {"at": 4 + "abcdef".index(name) % 3, "gpu": gpu, "incident": "hang", "pod": name}
        for name, (gpu, _) in owners.items()
    ]
    with serving(events=hangs) as exporter:
        exporter.until(lambda series: series.sum("hw_gpu_workload_hangs_total") == 6)
        assert troubles(exporter) == [(FIRST, "several_jobs_hung"), (SECOND, "hangs")]
    pods.append({"name": "simulation", "job": 4711, "gpus": [1], "load": 0.2})
    with serving(guc=OLD_GUC) as exporter:
        unexpected = [(FIRST, "unexpected_version"), (SECOND, "unexpected_version")]
        eventually(lambda: troubles(exporter) == [(FIRST, "hangs"), (SECOND, "hangs"), *unexpected])
        run("ack", FIRST, *flags, f"--url={exporter.url}")
        eventually(lambda: troubles(exporter) == [(SECOND, "hangs"), *unexpected])
        changes = as_json([exporter.url], "history", "--kind=version")["events"]
        assert [each["message"] for each in changes] == [
            f"{gpu} has guc {OLD_GUC} in place of 70.44.1" for gpu in (FIRST, SECOND)
        ]
        assert [gpu["address"] for gpu in as_json([exporter.url], "job", "--slurm-job=4711")["job"]["gpus"]] == [SECOND]
        assert all(words in exporter.get("/")[2] for words in (b"Unexpected version", b"Slurm job 4711", b" MHz</td>"))


def test_a_file_of_urls_as_people_type_it(urls, tmp_path):
    text = f"\ufeff# the nodes\r\n{urls[2]}/metrics  # one\r\n\r\n\t{urls[3].removeprefix('http://')},{urls[2]}"
    (tmp_path / "urls").write_text(text)
    assert as_json([], "status", f"--urls-file={tmp_path}/urls")["nodes"] == 2
    (tmp_path / "urls").write_text("# a\nftp://x\n")
    assert "urls: line 2: expected an address" in fleet([], "status", f"--urls-file={tmp_path}/urls").stderr


def test_a_flag_that_is_given_twice_is_never_silently_dropped():
    done = run("jobs", "--pod=a", "--pod=b")
    assert (done.returncode, done.stderr) == (2, "sysman-exporter: --pod is given twice, and takes one value\n")
    assert "--node-name is given more than once" in run("version", "--node-name=a", "--node-name=b").stderr


WITHOUT_LINUX = """
import ctypes, os, select, signal, socket, sys, time
for name in ("fcntl", "termios", "resource", "grp", "pwd"):
    sys.modules[name] = None
for module, names in (
    (os, "uname O_PATH O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK sysconf geteuid getuid memfd_create pread"),
    (select, "epoll poll"), (socket, "AF_NETLINK AF_UNIX SO_PEERCRED"), (time, "CLOCK_BOOTTIME"), (signal, "SIGKILL"),
):
    for name in names.split():
        vars(module).pop(name, None)
ctypes.CDLL = None
from exporter.cli import kubectl_plugin
sys.exit(kubectl_plugin())
"""


@pytest.mark.parametrize(
    "command", ["status", "jobs", "history", "inventory", "job -n ml --pod=*", "bill -h", "run -h"]
)
def test_the_plugin_needs_nothing_that_only_linux_has(urls, command):
    words = [sys.executable, "-c", WITHOUT_LINUX, *command.split(), f"--url={urls[2]}"]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
