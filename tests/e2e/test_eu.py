"""The families eu and stalls and the stalls command, on the simulator."""

import json
import subprocess
import sys

import pytest

from tests.support.exporter import ROOT, Exporter, Series, run

BURSTS = "--families.enable=eu,stalls"
BUSY, FREE = "0000:03:00.0", "0000:04:00.0"


@pytest.fixture
def scenario(tmp_path):
    def write(node, *events):
        """GPU 0 has one pod, at half load."""
        pods = [{"namespace": "ml", "name": "train", "gpus": [0], "load": 0.5}]
        (tmp_path / "node.yaml").write_text(json.dumps({"node": node, "pods": pods, "events": events}))
        return f"--simulate={tmp_path / 'node.yaml'}"

    return write


def states(series, family):
    found = series.find("sysman_exporter_family_status", family=family)
    return [sample.labels["state"] for sample in sorted(found, key=lambda sample: sample.labels["pci_bdf"])]


def test_shares_sum_to_one_on_each_tile_and_name_the_holder(scenario):
    with Exporter(scenario("max1550x8"), "--interval=500ms", BURSTS) as exporter:
        series = exporter.until(lambda series: states(series, "eu") + states(series, "stalls") == ["ok"] * 16)
    assert len(series.find("hw_gpu_eu_occupancy_ratio")) == 16
    for tile in "01":
        held = {"pci_bdf": BUSY, "hw_gpu_subdevice": tile, "k8s_pod_name": "train"}
        assert series.sum("hw_gpu_eu_utilization_ratio", **held) == pytest.approx(1)
        assert series.sum("hw_gpu_eu_stalls_ratio", **held) == pytest.approx(1)
        assert 0.5 <= series.value("hw_gpu_eu_utilization_ratio", hw_gpu_eu_state="idle", **held) < 0.6
        free = {"pci_bdf": FREE, "hw_gpu_subdevice": tile, "k8s_pod_name": None}
        assert series.value("hw_gpu_eu_utilization_ratio", hw_gpu_eu_state="idle", **free) == 1
    assert {sample.labels["pci_bdf"] for sample in series.find("hw_gpu_eu_stalls_ratio")} == {BUSY}


def test_what_each_card_supports(scenario):
    cards = ["b60", "max1100", "igpu", "flex140", "flex170", "a770"]
    with Exporter(scenario(cards), "--interval=200ms", BURSTS) as exporter:
        expected = ["ok"] * 9 + ["unsupported"] * 3
        series = exporter.until(lambda series: states(series, "eu") + states(series, "stalls") == expected)
    assert len(series.find("hw_gpu_eu_occupancy_ratio", hw_gpu_subdevice=None)) == 6
    assert series.find("hw_gpu_eu_stalls_ratio", hw_gpu_eu_stall_reason="ps_dependency")


def test_a_profiler_makes_them_wait_and_is_no_fault(scenario):
    node = scenario("b60x2", {"gpu": 0, "fault": "profiler", "until": "6s"})
    with Exporter(node, "--interval=200ms", BURSTS) as exporter:
        series = exporter.until(lambda series: states(series, "eu") == states(series, "stalls") == ["busy", "ok"])
        assert not series.find("hw_gpu_eu_utilization_ratio", pci_bdf=BUSY)
        assert series.sum("hw_status", hw_state="ok") == 2
        series = exporter.until(lambda series: bool(series.find("hw_gpu_eu_stalls_ratio", pci_bdf=BUSY)))
    assert series.sum("sysman_exporter_worker_restarts_total") == 0


def test_they_cost_nothing_while_off():
    series = Series(run("once", "--simulate=max1550", "--interval=100ms").stdout)
    assert series.find("hw_power_watts")
    assert not [name for name in series.names() if name.startswith("hw_gpu_eu")]
    code = "import sys, exporter.worker.worker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "exporter.families.eu" in modules
    assert not {"exporter.families.bursts", "exporter.levelzero.streams", "exporter.levelzero.tools"} & set(modules)


@pytest.mark.parametrize(
    ("node", "requested", "used"),
    [("max1550", 1, 251), ("max1550", 376, 251), ("max1550", 377, 502), ("b60", 1004, 1004), ("b60", 10**6, 1757)],
)
def test_the_command_uses_the_nearest_rate(scenario, node, requested, used):
    profile = json.loads(run("stalls", scenario(node), "--duration=30ms", "--rate", requested, "--format=json").stdout)
    assert (profile["requested_rate"], profile["rate"]) == (requested, used)
    stalled = [row["stalled"] for row in profile["addresses"]]
    assert stalled == sorted(stalled, reverse=True)
    assert sum(stalled) == profile["stalled"] == sum(profile["reasons"].values()) > 0


def test_the_command_prints_a_table(scenario):
    lines = run("stalls", scenario("b60x2"), "--gpu=03:00.0", "--duration=30ms", "--top=2").stdout.splitlines()
    assert lines[0].startswith(f"GPU {BUSY}, tile 0")
    assert [line.split()[0][:2] for line in lines[-3:]] == ["AD", "0x", "0x"]
    assert "no kernel ran" in run("stalls", scenario("b60x2"), "--gpu=1", "--duration=30ms").stdout


@pytest.mark.parametrize(
    ("argument", "status", "words"),
    [
        ("--gpu=1", 1, "does not sample stalls"),
        ("--gpu=2", 1, "profiler"),
        ("--gpu=3", 2, f"0 ({BUSY})"),
        ("--gpu=card0", 2, "--gpu: bad value"),
        ("--tile=1", 2, "no tile 1"),
        ("--rate=0", 2, "--rate: bad value"),
        ("--duration=soon", 2, "--duration: bad value"),
    ],
)
def test_the_command_says_why_it_can_not(scenario, argument, status, words):
    result = run("stalls", scenario(["b60", "flex170", "max1100"], {"gpu": 2, "fault": "profiler"}), argument)
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr
