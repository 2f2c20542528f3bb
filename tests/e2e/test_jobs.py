"""Bills and job records of a running exporter, as its users read them."""

import csv
import io
import json

import pytest

from tests.support.apiserver import ApiServer
from tests.support.exporter import Exporter, eventually, run

GIB = 1 << 30
TRAIN = {"namespace": "ml", "name": "train-0", "gpus": [0], "load": 0.5, "memory": "4GiB", "labels": {"team": "=1+1"}}
POWER = {"gpu": 0, "set": {"power": 100}}
DEFAULT_PRIVILEGES = ("--no-all-processes", "--no-kubernetes.watch-pods")


@pytest.fixture
def serve(tmp_path):
    def serve(node, pods, *events, flags=(), env=None):
        path = tmp_path / "node.yaml"
        path.write_text(json.dumps({"node": node, "pods": pods, "events": [POWER, *events]}))
        return Exporter(f"--simulate={path}", "--interval=250ms", *flags, env=env)

    return serve


def jobs(exporter):
    return exporter.document("/api/v1/jobs")["jobs"]


@pytest.mark.parametrize("model", ["b60", "max1550", "flex170"])
def test_the_default_privileges_show_a_sole_holder_s_use_and_no_more(model, serve):
    sharers = [{"name": name, "gpus": [1], "owner": "Job/shared"} for name in "ab"]
    with serve(f"{model}x2", [TRAIN, *sharers], flags=DEFAULT_PRIVILEGES) as exporter:
        series = exporter.until(lambda series: series.sum("hw_gpu_namespace_idle_time_seconds_total") > 1)
    [use] = series.find("hw_gpu_workload_utilization_ratio", hw_gpu_task="general")
    assert (use.labels["k8s_pod_name"], use.value) == ("train-0", pytest.approx(0.5, abs=0.03))
    assert series.value("hw_gpu_workload_memory_usage_bytes") == pytest.approx(4 * GIB, rel=0.1)
    busy, idle = (series.value(f"hw_gpu_namespace_{kind}_time_seconds_total") for kind in ("busy", "idle"))
    assert busy == pytest.approx(idle, rel=0.3)
    assert not series.find("hw_gpu_allocation", k8s_job_name="shared")
    assert [name for name in series.names() if "cost" in name or "host_memory" in name] == []


def test_an_ended_job_is_told_once_everywhere_and_listed_in_each_format(serve, tmp_path):
    pods = [TRAIN | {"at": 3, "until": 7, "owner": "PyTorchJob/llm"}, {"name": "sim", "job": 42, "gpus": [1]}]
    events = {"at": 5, "gpu": 0, "incident": "hang", "pod": "train-0"}, {"at": 6.5, "gpu": 0, "fault": "wedged"}
    flags = ["--billing.gpu-hour=B60=3600", "--billing.team-label=team", "--kubernetes.report-health"]
    flags.append(state := f"--state.directory={tmp_path}/state")
    with ApiServer(tmp_path, []) as api, serve("b60x2", pods, *events, flags=flags, env=api.env) as exporter:
        exporter.until(lambda series: bool(series.find("hw_gpu_allocation", hw_gpu_team="=1+1")))
        assert "Slurm job" not in (top := run("top", "--url", exporter.url, "--namespace=ml").stdout), top
        eventually(lambda: any(event["reason"] == "GPUJobReport" for event in api.events))
        ended, running = jobs(exporter)
        assert exporter.get("/api/v1/jobs?pod=a%20b")[0] == 400
        assert json.loads(run("jobs", "--url", exporter.url, "--pod=train-*", "--format=json").stdout)["jobs"] == [
            ended
        ]
        assert exporter.log.count("ml/train-0/main has ended") == 1
    assert (running["slurm_job"], running["end"], running["partial"]) == ("42", None, True)
    assert (ended["owner"], ended["team"], ended["partial"], ended["hangs"]) == ("PyTorchJob/llm", "=1+1", False, 1)
    assert (ended["gpu_seconds"], ended["faults_at_end"]) == (pytest.approx(4, abs=0.8), ["wedged"])
    assert ended["cost"] == pytest.approx(ended["gpu_seconds"] - ended["failed_seconds"], abs=0.01)
    assert [each["kind"] for each in ended["findings"]] == ["gpu_failed", "hung_gpu"]
    [told] = [event for event in api.events if event["reason"] == "GPUJobReport"]
    assert (told["involvedObject"]["uid"], told["type"]) == (ended["uid"], "Warning")

    row, slurm = csv.DictReader(io.StringIO(run("jobs", state, "--format=csv").stdout))
    assert (row["team"], float(row["gpu_seconds"]), row["slurm_job"]) == ("'=1+1", ended["gpu_seconds"], "")
    assert (slurm["slurm_job"], slurm["end"]) == ("42", "")
    table = run("jobs", state, "--since=1h", "-n", "ml").stdout.splitlines()
    assert (table[1].split()[0], table[3].strip()) == ("ml/train-0/main", "it hung the GPU 0000:03:00.0")


def test_a_job_has_one_record_through_a_stop_and_a_kill(serve, tmp_path):
    def has_run(seconds):
        return lambda: sum(job["busy_seconds"] or 0 for job in jobs(exporter)) > seconds

    flags = [f"--state.directory={tmp_path}/state"]
    with serve("b60", [TRAIN], flags=flags) as exporter:
        eventually(has_run(1))
        [first] = jobs(exporter)
    with serve("b60", [TRAIN], flags=flags) as exporter:
        eventually(has_run(2))
        exporter.process.kill()
    with serve("b60", [TRAIN | {"until": 4}], flags=flags) as exporter:
        eventually(lambda: all(job["end"] for job in jobs(exporter)) and has_run(3)())
        [last] = jobs(exporter)
    assert (last["id"], last["start"], last["partial"]) == (first["id"], first["start"], True)
    assert last["missed_seconds"] > 1
    assert last["energy_joules"] / last["gpu_seconds"] == pytest.approx(100, rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["jobs", "--since=yesterday"], "--since: bad value"),
        (["top", "--pod=ml/train"], "--pod: bad value"),
        (["serve", "--billing.kwh=0,25"], "decimal point"),
        (["serve", "--billing.team-label=team"], "needs kubernetes.watch-pods"),
    ],
)
def test_a_mistake_is_named(arguments, words):
    done = run(*arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
