"""The events and jobs of a running exporter: who gets them, all of them, and what a failing store or a stop does."""

import contextlib
import csv
import io
import json
import sqlite3
import time

import pytest

from exporter.jobs import GpuUse, Job
from exporter.model import Workload
from exporter.store.books import Books
from exporter.store.database import Store
from tests.support.exporter import Exporter, eventually, run
from tests.support.listener import get

ELSEWHERE = "127.0.0.6"
RECORDS = 450  # more than two of a command's pages
HANG = {"node": "b60", "pods": [{"namespace": "ml", "name": "train", "gpus": [0]}]}


@pytest.fixture
def scenario(tmp_path):
    def write(*events):
        (tmp_path / "node.yaml").write_text(json.dumps(HANG | {"events": events}))
        return f"--simulate={tmp_path}/node.yaml"

    return write


@pytest.fixture
def state(tmp_path):
    """The flag of a store in which job N ended N seconds into 2026."""
    (folder := tmp_path / "state").mkdir()
    jobs = [
        Job(f"{n:x}", Workload("old", f"job-{n}", "main"), 0.0, 1767225600.0 + n, True, gpus={"0000:03:00.0": GpuUse()})
        for n in range(RECORDS)
    ]
    with contextlib.closing(Store(folder, create=True)) as store:
        store.save_books("", jobs, Books())
    return f"--state.directory={folder}"


def pods(done):
    assert done.returncode == 0, done.stderr
    return [row["pod"] for row in csv.DictReader(io.StringIO(done.stdout))]


@pytest.mark.parametrize("user", ["", "65533"], ids=["within", "apart"])
def test_another_host_gets_no_history_not_even_on_the_page(scenario, user):
    hang = {"at": 1, "gpu": 0, "incident": "hang", "pod": "train"}
    with Exporter(scenario(hang), "--interval=200ms", f"--web.user={user}") as exporter:
        eventually(lambda: exporter.events("hang") != [])
        paths = ("/api/v1/jobs", "/api/v1/events", "/metrics", "/api/v1/gpus")
        assert [get(exporter.port, path, source=ELSEWHERE).status for path in paths] == [403, 403, 200, 200]
        own, others = (get(exporter.port, "/", source=source).body.decode() for source in (None, ELSEWHERE))
    assert ("had a hang" in own, "had a hang" in others, "not public" in others) == (True, False, True)


def test_the_commands_send_the_token(scenario, tmp_path):
    (tmp_path / "token").write_text("s3cret\n")
    (tmp_path / "web.yaml").write_text(f"basic_auth_users: {{nobody: $2y$04${'a' * 53}}}")  # so that loopback won't do
    token = f"--web.token-file={tmp_path}/token"
    with Exporter(scenario(), "--interval=200ms", token, f"--web.config.file={tmp_path}/web.yaml") as exporter:
        url = f"--url={exporter.url}"
        eventually(lambda: run("check", url, token).returncode == 0)
        assert [run(name, url, token).returncode for name in ("jobs", "history", "top")] == [0, 0, 0]
        refused = run("jobs", url)
    assert (refused.returncode, "--web.token-file" in refused.stderr, refused.stdout) == (1, True, "")


def test_the_commands_count_as_local_when_the_exporter_listens_on_another_address(scenario):
    with Exporter(scenario(), "--interval=200ms") as first:
        address = f"--web.listen-address=127.0.0.9:{first.port}"  # which is free, since the port is ours
        second = Exporter(scenario(), "--interval=200ms", address)
        try:
            eventually(lambda: "ml/train/main" in run("jobs", address).stdout)
        finally:
            second.__exit__(None)


def test_a_client_can_have_every_record(scenario, state):
    old = [f"job-{number}" for number in range(RECORDS)]
    with Exporter(scenario(), "--interval=200ms", "--web.user=65533", state) as exporter:
        eventually(lambda: exporter.document("/api/v1/jobs?limit=1")["jobs"][0]["pod"] == "train")
        found, cursor = [], ""
        while cursor is not None:
            page = exporter.document(f"/api/v1/jobs?limit=170&cursor={cursor}")
            found[:0], cursor = [job["pod"] for job in page["jobs"]], page["next"]
        assert found == [*old, "train"]
        assert pods(run("jobs", f"--url={exporter.url}", "--limit=all", "--format=csv")) == found
    assert pods(run("jobs", state, "--limit=all", "--format=csv")) == found
    assert (
        pods(run("jobs", state, "--since=2026-01-01T00:00:10", "--until=2026-01-01T00:05:00", "--format=csv"))
        == old[10:300]
    )
    last = json.loads(run("jobs", state, "--limit=250", "--format=json").stdout)
    assert [job["pod"] for job in last["jobs"]] == found[-250:]
    assert pods(run("jobs", state, f"--cursor={last['next']}", "--format=csv")) == found[:-250]


def test_a_locked_store_gives_an_error_and_no_rows(scenario, state):
    with Exporter(scenario(), "--interval=200ms", state) as exporter:
        exporter.until(lambda series: series.value("sysman_exporter_source_up", source="state") == 1)
        with contextlib.closing(sqlite3.connect(f"{state.partition('=')[2]}/state.db", timeout=20)) as writer:
            writer.execute("BEGIN EXCLUSIVE")
            done = run("jobs", f"--url={exporter.url}", "--format=csv")
    assert (done.returncode, done.stdout, "the store can't be read" in done.stderr) == (1, "", True)


def test_a_stop_during_a_sample_that_waits_for_a_hung_gpu_saves_the_running_jobs(scenario, tmp_path):
    state = f"--state.directory={tmp_path}/state"
    with Exporter(scenario({"at": 3, "gpu": 0, "fault": "hang"}), "--on-demand", "--interval=1m", state) as exporter:
        eventually(lambda: exporter.get("/readyz")[0] == 200)
        [running] = eventually(lambda: exporter.document("/api/v1/jobs")["jobs"] or False)
        time.sleep(3)
        with pytest.raises(TimeoutError):  # the sample that this begins waits 4 s
            exporter.scrape(timeout=0.5)
        assert exporter.stop() == 0
    [saved] = json.loads(run("jobs", state, "--format=json").stdout)["jobs"]
    assert (saved["id"], saved["end"]) == (running["id"], None)
