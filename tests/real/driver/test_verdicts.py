"""A slow GPU is never failed, a hung one blinds no other, and nothing is ok without evidence. On Intel's driver."""

import json
import shutil
import time

import pytest

from tests.real.driver.support import (
    NOBODY,
    STAMP,
    bdf,
    command,
    expect,
    later,
    measuring,
    restarts,
    serve,
    status,
    value,
    verdict,
    workers,
)
from tests.real.driver.watch import Watch
from tests.rig import running
from tests.support.exporter import Series, eventually, run

HANG = 600_000
EIGHT = range(8)
OK = ("ok",)
UNRESPONSIVE = ("failed", "unresponsive")


def verdicts(series, cards=EIGHT):
    return [verdict(series, card) for card in cards]


def through_driver(series, cards):
    return all(
        status(series, card, "power") == ("ok", "sysman")
        and value(series, "hw_power_watts", card)
        and series.find("hw_gpu_utilization_ratio", pci_bdf=bdf(card), hw_gpu_task="general")
        and series.find("hw_gpu_memory_usage_bytes", pci_bdf=bdf(card))
        for card in cards
    )


def assert_up_and_read_again(watch, cards):
    for card in cards:
        assert set(watch.values("hw_status", card, hw_state="ok")) == {1}, card
        assert set(watch.values("hw_gpu_up", card)) == {1}, card
        assert None not in watch.values("hw_power_watts", card), card
        assert len(set(watch.values(STAMP, card))) > 2, f"card {card} was starved"


@pytest.mark.parametrize(
    ("profile", "operation", "pattern", "delay_ms", "who"),
    [
        ("max1550", "read", "*act_freq*", 70, {}),
        ("max1550", "ioctl", "*", 500, {}),
        ("b60", "ioctl", "*", 1000, {}),
        ("b60", "read", "*/gt0/freq0/act_freq", 2000, {"user": NOBODY}),
    ],
)
def test_slow_is_not_dead(profile, operation, pattern, delay_ms, who):
    with running(profile, 8) as rig, serve(rig, **who) as exporter:
        measuring(exporter, *EIGHT)
        with Watch(exporter) as watch:
            rig.fault(operation, pattern, delay_ms=delay_ms)
            for _ in range(2):
                since = time.time()
                exporter.until(lambda series: all(value(series, STAMP, card) > since for card in EIGHT), 90)  # noqa: B023
            time.sleep(2)
    assert_up_and_read_again(watch, EIGHT)


def test_a_start_that_is_slow_but_moving_is_not_killed():
    with running("max1550", 8) as rig:
        rig.fault("ioctl", "*", delay_ms=150)
        with serve(rig) as exporter:
            measuring(exporter, *EIGHT)
            with Watch(exporter) as watch:
                series = exporter.until(lambda series: through_driver(series, EIGHT), timeout=150)
    assert restarts(series) == 0
    assert not any(series.find("hw_gpu_fault") for _, series in watch.scrapes)


def test_one_of_eight_that_hangs_from_before_the_start_at_the_default_interval():
    others = [card for card in EIGHT if card != 3]
    with running("flex170", 8) as rig:
        rig.fault("ioctl", "*", delay_ms=HANG, card=3)
        began = time.monotonic()
        with serve(rig, "--interval=5s") as exporter:
            series = measuring(exporter, *others)
            assert time.monotonic() - began < 10
            assert verdicts(series, others) == [OK] * 7
            assert verdict(series, 3) != OK
            exporter.until(lambda series: through_driver(series, others) and verdict(series, 3) == UNRESPONSIVE, 40)
            assert time.monotonic() - began < 30
            assert f"{bdf(3)} is kept from the driver" in exporter.log


@pytest.mark.parametrize("how", ["hang", "crash", "no by-path", "nobody"])
def test_a_card_that_spoils_the_start_is_kept_from_the_driver_until_it_is_well(how):
    with running("b60", 3) as rig:
        rig.fault("ioctl", "query*", "abort" if how == "crash" else None, 0 if how == "crash" else HANG, card=1)
        if how == "no by-path":  # as in a pod that has the device plugin's monitoring resource
            shutil.rmtree(rig.card(0).dri / "by-path")
        with serve(rig, **({"user": NOBODY} if how == "nobody" else {})) as exporter:

            def listed(series):
                return [status(series, card, "device")[0] for card in range(3)]

            expect(exporter, listed, ["ok", "failing", "ok"], timeout=40)
            expect(
                exporter, lambda series: verdicts(series, range(3)), [OK, OK if how == "crash" else UNRESPONSIVE, OK]
            )
            assert b"the driver&#x27;s start" in exporter.get("/")[2] or how != "crash"
            rig.clear()
            expect(exporter, lambda series: (listed(series), verdict(series, 1)), (["ok"] * 3, OK), timeout=40)
            eventually(lambda: len(workers(rig)) == 1)


@pytest.mark.parametrize("profile", ["b60", "max1550"])
def test_a_card_whose_calls_all_fail_is_still_failed_after_a_restart(profile):
    with running(profile, 2) as rig:
        for restarted in (False, True):
            with serve(rig) as exporter:
                if not restarted:
                    measuring(exporter, 0, 1)
                    for operation in ("read", "ioctl", "perf_read"):
                        rig.fault(operation, "*", "EIO", card=1)
                with Watch(exporter) as watch:
                    expect(exporter, lambda series: (verdict(series, 0), verdict(series, 1)[0]), (OK, "failed"))
                assert run("check", "--url", exporter.url).returncode == 1
    assert 1 not in watch.values("hw_status", 1, hw_state="ok")


def test_a_hung_card_that_is_unplugged_during_a_start_leaves_no_figment():
    with running("b60", 3) as rig:
        rig.fault("ioctl", "*", delay_ms=HANG, card=2)
        with serve(rig, "--gpus=0-1") as exporter:
            measuring(exporter, 0, 1)
            rig.unplug(2)
            rig.clear()
            exporter.until(lambda series: through_driver(series, (0, 1)))
            series = later(exporter, 6)
    assert [sample.labels["pci_bdf"] for sample in series.find("hw_gpu_up")] == [bdf(0), bdf(1)]


def test_a_fault_outlasts_the_silence_of_its_source_and_a_new_worker():
    with running("b60") as rig, serve(rig) as exporter:
        rig.set(0, {"temp.gpu": 110})
        expect(exporter, lambda series: verdict(series, 0), ("degraded", "overheated"))
        with Watch(exporter) as watch:
            rig.set(0, {"temp.gpu": 98})
            later(exporter, 2)
            rig.fault("read", "*/telem", "EIO")
            rig.fault("read", "*/temp*_input", "EIO")
            expect(exporter, lambda series: series.find("hw_temperature_celsius"), [])
            rig.clear()
            rig.plug(0, {"temp.gpu": 98})
            exporter.until(lambda series: restarts(series) > 0 and through_driver(series, [0]))
        assert not {1} & set(watch.values("hw_status", 0, hw_state="ok"))
        rig.set(0, {"temp.gpu": 96})
        expect(exporter, lambda series: verdict(series, 0), OK)


def test_a_shortage_of_descriptors_in_the_worker_is_no_gpu_s_fault():
    with running("b60") as rig, serve(rig) as exporter:
        measuring(exporter)
        with Watch(exporter) as watch:
            for operation in ("open", "read", "ioctl", "perf_read"):
                rig.fault(operation, "*", "EMFILE")
            expect(exporter, lambda series: verdict(series, 0), ("unknown",))
            time.sleep(4)
            (gpu,) = json.loads(exporter.get("/api/v1/gpus")[2])["gpus"]
    assert "the exporter itself" in gpu["why"]
    assert not any(series.find("hw_gpu_fault") for _, series in watch.scrapes)


def test_once_waits_for_a_slow_node():
    with running("max1550", 8) as rig:
        rig.fault("ioctl", "*", delay_ms=50)
        done = command(rig, "once")
        hurried = command(rig, "once", "--timeout=1s")
    assert (done.returncode, len(Series(done.stdout).find("hw_power_watts"))) == (0, 8)
    assert (hurried.returncode, "--timeout" in hurried.stderr) == (1, True)


@pytest.mark.parametrize("arguments", [("stalls",), ("read", "GPU_POWER", "gpu", "0"), ("once",), ("doctor",)])
def test_no_command_waits_for_ever_on_a_hung_gpu(arguments):
    with running("b60") as rig:
        rig.fault("ioctl", "*", delay_ms=HANG)
        done = command(rig, *arguments, "--timeout=2s")
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "driver" in done.stdout + done.stderr


@pytest.mark.parametrize("profile", ["b60", "max1550", "flex170"])
def test_doctor_exits_0_on_a_healthy_node_without_the_host_s_processes(profile):
    with running(profile, 2) as rig:
        assert command(rig, "doctor", "--no-all-processes").returncode == 0
        with serve(rig, "--no-all-processes") as exporter:
            measuring(exporter, 0, 1)
            done = command(rig, "doctor", f"--web.listen-address=:{exporter.port}")
    assert (done.returncode, exporter.url in done.stdout) == (0, True)
    assert done.stdout.count("only the processes of this PID namespace") == 1
