"""`read` and `write` as their users run them, on the simulator."""

import re
import signal
import subprocess

import pytest

from tests.support.exporter import COMMAND, ROOT, environment, run

MAX = "GPU_CORE_FREQUENCY_MAX_CONTROL"
NODE = "--simulate=max1550x2"


def scenario(tmp_path, events):
    (tmp_path / "node.yaml").write_text(f"node: max1550x2\npods: []\nevents: [{events}]")
    return f"--simulate={tmp_path / 'node.yaml'}"


def test_names_and_descriptions_need_no_gpu_and_match_the_manual():
    names = run("read").stdout.split()
    assert {"LEVELZERO::GPU_POWER", f"LEVELZERO::{MAX}", "GPU_CORE_ACTIVITY"} <= set(names)
    assert len(run("write").stdout.split()) == 3
    info = run("read", "--info", "gpu_core_activity").stdout
    assert info.startswith("LEVELZERO::GPU_CORE_UTILIZATION:\n")
    assert "    aggregation: average\n    domain: gpu_chip\n" in info
    described = re.findall(
        r"::(\w+):\n.*\n +units: (\w+)\n +aggregation: (\w+)\n +domain: (\w+)", run("read", "-i").stdout
    )
    documented = [
        (name + ending, *facts)
        for cell, *facts in re.findall(
            r"^\| (`GPU_.*?) \| (\w+) \| (\w+) \| `(\w+)` \|", (ROOT / "docs/geopm.md").read_text(), re.MULTILINE
        )
        for name in re.findall(r"`(\w+)`", cell)
        for ending in (("", "_CORRECTABLE", "_UNCORRECTABLE") if "_RAS_" in name else ("",))
    ]
    assert len(described) == len(names) - 2
    assert sorted(documented) == sorted(described)


def test_one_number_for_a_gpu_in_pci_order_or_by_address(tmp_path):
    node = scenario(tmp_path, "{gpu: 0, set: {power: 100}}, {gpu: 1, set: {power: 250}}")
    for where, watts in ((("gpu", 1), 250), (("board", 0), 350), (("gpu", 0, "--gpus=04:00.0"), 250)):
        result = run("read", "GPU_POWER", *where, node, "--interval=100ms")
        assert (float(result.stdout), result.stderr) == (pytest.approx(watts, rel=1e-3), "")
    assert run("read", "--domain", node).stdout.splitlines()[-1].split() == ["1", "3", "0000:04:00.0", "tile", "1"]


def test_busy_time_counts_from_the_commands_start(tmp_path):
    node = scenario(tmp_path, "{gpu: 0, set: {utilization: 0.5}}")
    result = run("read", "GPU_CORE_ACTIVE_TIME", "gpu_chip", 0, node, "--every=200ms", "--count=3")
    seconds = [*map(float, result.stdout.split())]
    assert seconds == sorted(set(seconds))
    assert all(0.099 * (turn + 1) <= seconds[turn] < 10 for turn in range(3))


def test_a_stream_prints_as_it_goes_and_ends_with_ctrl_c():
    command = [*COMMAND, "read", "GPU_CORE_FREQUENCY_MAX_AVAIL", "board", "0", NODE, "--every", "100ms"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment(), **pipes) as process:
        lines = [process.stdout.readline() for _ in range(3)]
        process.send_signal(signal.SIGINT)
        assert (lines, process.wait(20), process.stderr.read()) == (["1600000000\n"] * 3, 130, "")


def test_a_stream_ends_when_its_gpu_goes(tmp_path):
    node = scenario(tmp_path, "{gpu: 0, set: {temperature: 70}}, {gpu: 0, at: 2s, fault: unplug}")
    result = run("read", "GPU_CORE_TEMPERATURE_MAXIMUM", "gpu", 0, node, "--every=100ms")
    assert (result.returncode, set(result.stdout.split())) == (1, {"70"})
    assert "a value is left out" in result.stderr


@pytest.mark.parametrize(
    ("call", "arguments", "ending"),
    [
        ("", ("read", "GPU_POWER", "gpu", 0), ""),
        ("", ("write", MAX, "gpu", 0, "1GHz"), "; nothing is changed"),
        (", call: zesFrequencySetRange", ("write", MAX, "board", 0, "1GHz"), "; some controls may be changed"),
    ],
)
def test_a_driver_that_hangs_ends_the_command(tmp_path, call, arguments, ending):
    result = run(*arguments, scenario(tmp_path, f"{{gpu: 1, fault: hang{call}}}"), "--timeout=2s")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"sysman-exporter: the driver has not answered for 2 s{ending}\n"


def test_without_a_driver():
    result = run("read", "GPU_POWER", "gpu", 0, "--ze-loader=/nonexistent/libze_loader.so")
    assert (result.returncode, result.stdout) == (1, "")
    assert "the Level Zero loader can't be loaded" in result.stderr


def test_write_prints_what_was_granted():
    assert run("write", MAX, "board", 0, "1210 MHz", NODE).stdout == "1200000000\n"  # its clocks are 50 MHz apart


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("read GPU_POWR gpu 0", "did you mean GPU_POWER?"),
        ("read GPU_POWER", "expected NAME DOMAIN INDEX"),
        ("read GPU_POWER package 0", "DOMAIN: bad value 'package'"),
        ("read GPU_POWER gpu -1", "INDEX: bad value '-1'"),
        ("read GPU_POWER gpu 2", "there is no gpu 2: the last is gpu 1"),
        ("read GPU_UTILIZATION gpu_chip 4", "the last is gpu_chip 3"),
        ("read GPU_POWER gpu 0 --every 1ms", "--every: bad value '1ms'"),
        ("read GPU_POWER gpu 0 --count 2", "--count needs --every"),
        ("write GPU_POWER gpu 0 100", "GPU_POWER can only be read"),
        (f"write {MAX} gpu 0", "expected NAME DOMAIN INDEX VALUE"),
        (f"write {MAX} gpu 0 1200", "did you mean 1200MHz?"),
        (f"write {MAX} gpu 0 inf", "bad value 'inf'"),
        (f"write {MAX} gpu 0 1e999", "its range is 200 MHz to 1600 MHz"),
        ("write GPU_CORE_PERFORMANCE_FACTOR_CONTROL gpu 0 50", "a factor from 0 to 1"),
        ("write --save a --restore b", "give only one"),
    ],
)
def test_bad_usage(arguments, message):
    result = run(*arguments.split(), NODE)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.fixture(scope="module")
def saved():
    return run("write", "--save", "-", NODE).stdout


@pytest.mark.parametrize(
    ("node", "change", "message"),
    [
        ("max1550", ("", ""), "there is no GPU at 0000:04:00.0"),
        ("max1550,b60", ("", ""), "0000:04:00.0 was a 0x0bd5, and is now a 0xe211"),
        ("max1550x2", ("tile: 1", "tile: 2"), "has no tile 2"),
        ("max1550x2", ("1600000000", "9999MHz"), "its range is"),
    ],
)
def test_a_file_that_does_not_fit_the_node(saved, tmp_path, node, change, message):
    (path := tmp_path / "saved").write_text(saved.replace(*change))
    result = run("write", "--restore", path, f"--simulate={node}")
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_restoring_only_some_gpus(saved, tmp_path):
    (path := tmp_path / "saved").write_text(saved.replace("1600000000", "1GHz"))
    result = run("write", "--restore", path, "--simulate=max1550", "--gpus=0")
    assert result.returncode == 0
    assert f"0000:03:00.0 tile 1 {MAX} 1000000000" in result.stdout.splitlines()
    assert "0000:04:00.0 is not restored" in result.stderr
