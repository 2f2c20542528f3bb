"""`bill` and the ledger of running exporters, as their users read them."""

import csv
import io
import json
import time
from contextlib import ExitStack

import pytest

from tests.support import kubelet
from tests.support.exporter import Exporter, eventually, run
from tests.support.otlp import Receiver

PRICES = ("--billing.gpu-hour=3600", "--billing.team-label=team")
HELD = "hw_gpu_bill_allocation_time_seconds"
COLUMNS = ["gpu_hours", "busy_hours", "idle_hours", "failed_hours", "kwh", "cost", "idle_cost"]


def scenario(tmp_path, node, pods, *events):
    path = tmp_path / "node.yaml"
    path.write_text(json.dumps({"node": node, "pods": pods, "events": events}))
    return f"--simulate={path}"


def far_from_a_month_s_end():
    """A time zone in which this month does not end during the test."""
    return f"--billing.time-zone={'Etc/GMT+12' if time.gmtime().tm_hour in (0, 23) else 'UTC'}"


def test_a_node_s_bill_in_each_format_from_its_exporter_and_its_store(tmp_path):
    full = {"namespace": "ml", "name": "train", "gpus": [0], "load": 1, "slots": 9, "labels": {"team": "=1+1"}}
    pods = [full, {"namespace": "web", "name": "idle", "gpus": [0], "load": 0}, {"name": "s", "job": 7, "gpus": [1]}]
    state, zone = f"--state.directory={tmp_path}/state", far_from_a_month_s_end()
    with Exporter(scenario(tmp_path, "flex170,max1550x2", pods), "--interval=200ms", state, zone, *PRICES) as exporter:
        exporter.until(lambda series: series.sum(HELD, k8s_namespace_name="ml") > 4)
        asked = run("bill", "--url", exporter.url, "--month=this", "--by=namespace", "--by=team", "--format=json", zone)
        last = run("bill", "--url", exporter.url, zone)
        assert exporter.get("/api/v1/bill?month=November")[0] == 400
    bill = json.loads(asked.stdout)
    assert (asked.returncode, bill["whole"], bill["remarks"][-1]) == (1, False, "The month is not over.")
    rows = {row["namespace"]: row for row in bill["rows"]}
    assert (list(rows), list(rows["ml"])[2:]) == (["(slurm)", "ml", "web", "(unallocated)"], COLUMNS)
    ml, web = rows["ml"], rows["web"]
    assert (ml["team"], ml["cost"], ml["gpu_hours"]) == (
        "=1+1",
        *map(pytest.approx, (9 * web["cost"], ml["cost"] / 3600)),
    )
    assert (ml["busy_hours"], ml["idle_cost"]) == (
        pytest.approx(ml["gpu_hours"] / 0.9, rel=0.2),
        pytest.approx(0, abs=0.1),
    )
    assert bill["total"]["cost"] == pytest.approx(sum(row["cost"] or 0 for row in rows.values()))
    assert (last.returncode, "No ledger has" in last.stdout) == (1, True)

    done = run("bill", state, zone, "--month=this", "--by=team,account", "--format=csv")
    teams = [(row["team"], row["account"]) for row in csv.DictReader(io.StringIO(done.stdout))]
    assert teams == [("", "(unknown)"), ("'=1+1", ""), ("", ""), ("(unallocated)", "")]
    assert " is not whole: 1 node, from " in done.stderr
    table = run("bill", state, zone, "--month=this", "--by=model").stdout.splitlines()
    assert [line.split("  ")[0].removeprefix("Intel(R) Data Center GPU ") for line in table[:5]] in (
        ["MODEL", *models, "TOTAL", "Max 1550 (unallocated)"]
        for models in (["Flex 170", "Max 1550"], ["Max 1550", "Flex 170"])
    )


@pytest.mark.parametrize("flags", [(), ("--no-all-processes",)], ids=["clients", "sole holder"])
def test_a_full_card_is_1_on_every_driver(tmp_path, flags):
    models = ["flex170", "max1550", "flex140", "b60"]
    pods = [{"name": model, "gpus": [gpu], "load": 1} for gpu, model in enumerate(models)]

    def is_full(series):
        for name in ("hw_gpu_workload_utilization_ratio", "hw_gpu_utilization_ratio"):
            for task in ("general", "compute"):
                shares = {one.labels["k8s_pod_name"]: one.value for one in series.find(name, hw_gpu_task=task)}
                assert shares == dict.fromkeys(models, pytest.approx(1, abs=0.03))

    with Exporter(scenario(tmp_path, ",".join(models), pods), "--interval=500ms", *flags) as exporter:
        exporter.until(is_full)


def test_bursts_between_which_the_engine_counters_are_closed_are_counted(tmp_path):
    bursts = [{"gpu": 0, "at": at, "until": at + 0.7, "set": {"utilization": 1}} for at in (6.1, 15.1)]
    node = scenario(tmp_path, "b60", [{"name": "bursts", "gpus": [0], "load": 0, "until": 18}], *bursts)
    with Exporter(node, "--interval=1s", "--idle.interval=1s", "--no-all-processes") as exporter:
        eventually(lambda: any(job["end"] for job in exporter.document("/api/v1/jobs")["jobs"]), timeout=40, pause=0.5)
        (job,) = exporter.document("/api/v1/jobs")["jobs"]
    assert job["busy_seconds"] == pytest.approx(1.4, rel=0.25)


@pytest.mark.parametrize("names", [("gpus-x7k2p", "gpus-9bq4z"), ("", "")], ids=["pods", "a host"])
def test_two_exporters_of_an_upgrade_write_different_series_whose_sum_is_the_time_held(tmp_path, names):
    def held(run):
        points = [point for request in run for point in request.points("hw.gpu.workload.allocation.time")]
        assert {point.labels["k8s.pod.name"] for point in points} == {"train"}
        values = [point.value for point in points if not point.ended]
        assert (values[0], values) == (0, sorted(values))
        return values[-1]

    def holding(namespace, name):
        claim = kubelet.claim(namespace, name, "0000-03-00-0-0xe211")
        return kubelet.pod(namespace, name, kubelet.container("main", claims=[claim]))

    def billed(exporter, seconds):
        return exporter.until(lambda series: series.sum(HELD, k8s_namespace_name="ml") > seconds)

    pods = [holding("ml", "train"), *(holding("monitoring", name) for name in names if name)]
    with kubelet.Kubelet(pods) as node, Receiver("http/protobuf") as receiver, ExitStack() as running:
        flags = [scenario(tmp_path, "b60", []), "--interval=200ms", f"--state.directory={tmp_path}/state"]
        flags += [f"--kubelet.socket={node.socket}", "--pod-namespace=monitoring"]
        old = running.enter_context(Exporter(*flags, f"--pod-name={names[0]}", env=receiver.env))
        billed(old, 1)
        new = running.enter_context(Exporter(*flags, f"--pod-name={names[1]}", env=receiver.env))
        eventually(lambda: len({each.resource["service.instance.id"] for each in receiver.requests}) == 2)
        seconds = billed(old, 0).sum(HELD, k8s_namespace_name="ml")
        billed(old, seconds + 1)
        old.stop()
        billed(new, seconds + 3)
    instances = dict.fromkeys(request.resource["service.instance.id"] for request in receiver.requests)
    runs = [[each for each in receiver.requests if each.resource["service.instance.id"] == name] for name in instances]
    (job,) = json.loads(run("jobs", flags[2], "--format=json").stdout)["jobs"]
    assert (sum(map(held, runs)), job["missed_seconds"]) == (pytest.approx(job["gpu_seconds"], abs=0.01), 0)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--month=2026-13"], 2, "--month: bad value"),
        (["--by=owner"], 2, "--by: bad value"),
        (["--billing.time-zone=Europe/Bärlin"], 2, "expected a time zone"),
        (["--prometheus=ftp://x"], 2, "--prometheus: expected an address"),
        (["--prometheus=127.0.0.1:1", "--state.directory=/x"], 2, "--prometheus is for the fleet"),
        (["--prometheus=127.0.0.1:1", "--header=x"], 2, "--header: expected NAME:VALUE"),
        (["--cluster=east"], 2, "need --prometheus"),
        (["--state.directory=/nonexistent"], 1, "No such file"),
    ],
)
def test_a_mistake_is_named(arguments, status, words):
    done = run("bill", *arguments)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
