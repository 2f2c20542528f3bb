"""Each signal reads what the fake kernel was given, through Intel's driver."""

import operator
import time
from functools import reduce
from statistics import fmean

import pytest

from tests.real.geopm.shell import shell
from tests.rig import running
from tests.support.exporter import eventually, run

CHIPS = range(4)
WINDOW = 0.2
# The kernel's events, by the signal that counts them.
ERRORS = {
    "RESET_COUNT_UNCORRECTABLE": "engine-reset",
    "PROGRAMMING_ERRCOUNT_UNCORRECTABLE": "eu-attention",
    "DRIVER_ERRCOUNT_UNCORRECTABLE": "driver-ggtt",
    "COMPUTE_ERRCOUNT_CORRECTABLE": "correctable-eu-grf",
    "COMPUTE_ERRCOUNT_UNCORRECTABLE": "fatal-fpu",
    "NONCOMPUTE_ERRCOUNT_CORRECTABLE": "sgunit-correctable",
    "NONCOMPUTE_ERRCOUNT_UNCORRECTABLE": "sgunit-nonfatal",
    "CACHE_ERRCOUNT_CORRECTABLE": "correctable-l3-sng",
    "CACHE_ERRCOUNT_UNCORRECTABLE": "fatal-l3-double",
}
COUNTS = {name: [100 * number + chip for chip in CHIPS] for number, name in enumerate(ERRORS, 1)}
BUSY = {"GPU": [0.9, 0.8, 0.7, 0.6], "GPU_CORE": [0.5, 0.45, 0.4, 0.35], "GPU_UNCORE": [0.1, 0.15, 0.2, 0.25]}


def same(values):
    return values[0] if len(set(values)) == 1 else None


def either(values):
    return reduce(operator.or_, values)


def both_types(stem):
    return [sum(counts[chip] for name, counts in COUNTS.items() if name.startswith(stem)) for chip in CHIPS]


# By signal: GEOPM's aggregation, and the value of each chip, or of each GPU.
STEADY = {
    "GPU_CORE_FREQUENCY_STATUS": (fmean, [1000e6, 1100e6, 1200e6, 1300e6]),
    "GPU_CORE_FREQUENCY_EFFICIENT": (fmean, [600e6, 650e6, 700e6, 750e6]),
    "GPU_CORE_FREQUENCY_MIN_AVAIL": (same, [200e6] * 4),
    "GPU_CORE_FREQUENCY_MAX_AVAIL": (same, [1600e6] * 4),
    "GPU_CORE_FREQUENCY_STEP": (same, [50e6] * 4),
    "GPU_CORE_FREQUENCY_MIN_CONTROL": (same, [300e6] * 4),
    "GPU_CORE_FREQUENCY_MAX_CONTROL": (same, [1500e6, 1500e6, 1400e6, 1450e6]),
    "GPU_CORE_THROTTLE_REASONS": (either, [1, 2, 4, 8]),
    "GPU_CORE_TEMPERATURE_MAXIMUM": (max, [61, 60, 70, 73]),
    "GPU_MEMORY_TEMPERATURE_MAXIMUM": (max, [51, 52, 44, 43]),
    "GPU_CORE_PERFORMANCE_FACTOR": (fmean, [0.25, 0.5, 0.75, 1]),
    "GPU_CORE_PERFORMANCE_FACTOR_CONTROL": (fmean, [0.25, 0.5, 0.75, 1]),
    "GPU_CORE_ENERGY": (sum, [2000, 2100, 2200, 2300]),
    "GPU_ENERGY": (sum, [5000, 6000]),
    "GPU_POWER_LIMIT_DEFAULT": (sum, [600, 600]),
    "GPU_POWER_LIMIT_MAX_AVAIL": (sum, [600, 600]),
    **{f"GPU_RAS_{name}": (sum, counts) for name, counts in COUNTS.items()},
    **{f"GPU_RAS_{stem}": (sum, both_types(stem)) for stem in (name.rpartition("_")[0] for name in ERRORS)},
}
RATES = {
    "GPU_POWER": (sum, [400, 250]),
    "GPU_CORE_POWER": (sum, [170, 150, 110, 90]),
    **{f"{name}_UTILIZATION": (fmean, shares) for name, shares in BUSY.items()},
    "GPU_CORE_ACTIVITY": (fmean, BUSY["GPU_CORE"]),
    "GPU_UNCORE_ACTIVITY": (fmean, BUSY["GPU_UNCORE"]),
}
TIMES = {
    **{f"{name}_ACTIVE_TIME": (sum, [share * WINDOW for share in shares]) for name, shares in BUSY.items()},
    **{f"{name}_ACTIVE_TIME_TIMESTAMP": (sum, [WINDOW] * 4) for name in BUSY},
}
CLOCKS = {"GPU_ENERGY_TIMESTAMP": 2, "GPU_CORE_ENERGY_TIMESTAMP": 4}
LACKING = [
    *(f"GPU_UNCORE_FREQUENCY_{ending}" for ending in ("STATUS", "MIN_AVAIL", "MAX_AVAIL")),
    *(f"GPU_RAS_DISPLAY_ERRCOUNT{ending}" for ending in ("", "_CORRECTABLE", "_UNCORRECTABLE")),
    *(f"GPU_RAS_{stem}_CORRECTABLE" for stem in ("RESET_COUNT", "PROGRAMMING_ERRCOUNT", "DRIVER_ERRCOUNT")),
    "GPU_POWER_LIMIT_MIN_AVAIL",
]


def knobs(chip):
    def given(name):
        return STEADY[f"GPU_{name}"][1][chip]

    tile = f"tile{chip % 2}"
    return {
        f"freq.{tile}.actual": int(given("CORE_FREQUENCY_STATUS") / 1e6),
        f"freq.{tile}.min": int(given("CORE_FREQUENCY_MIN_CONTROL") / 1e6),
        f"freq.{tile}.max": int(given("CORE_FREQUENCY_MAX_CONTROL") / 1e6),
        f"{{card}}/gt/gt{chip % 2}/rps_RP1_freq_mhz": int(given("CORE_FREQUENCY_EFFICIENT") / 1e6),
        f"throttle.{tile}.status": 1,
        f"throttle.{tile}.{('pl1', 'pl2', 'pl4', 'thermal')[chip]}": 1,
        f"temp.{tile}.gpu": given("CORE_TEMPERATURE_MAXIMUM"),
        f"temp.{tile}.memory": given("MEMORY_TEMPERATURE_MAXIMUM"),
        # The kernel's multiplier, in 256ths, runs from 2 at a factor of 0 through 1 at 0.5 to 0.5 at 1.
        f"perf.{tile}.compute": (384, 256, 192, 128)[chip],
        f"busy.{tile}.all/s": BUSY["GPU"][chip],
        f"busy.{tile}.compute/s": BUSY["GPU_CORE"][chip],
        f"busy.{tile}.copy/s": BUSY["GPU_UNCORE"][chip],
        **{f"ras.{tile}.{event}": COUNTS[name][chip] for name, event in ERRORS.items()},
    }


def set_energy(rig, package, tiles, suffix):
    for card in (0, 1):
        rig.set(card, {f"energy.package{suffix}": package[card]})
        rig.set(card, {f"energy.tile{tile}{suffix}": tiles[2 * card + tile] for tile in (0, 1)})


@pytest.fixture(scope="module")
def rig():
    with running("max1550", 2) as rig:
        for chip in CHIPS:
            rig.set(chip // 2, knobs(chip))
        yield rig


@pytest.fixture(scope="module")
def command(rig):
    with shell(rig) as run_there:
        yield run_there


def places(values):
    """Each domain and index, with the values that make it up."""
    half = len(values) // 2
    chips = [("gpu_chip", chip, [values[chip]]) for chip in CHIPS if len(values) == 4]
    return [*chips, ("gpu", 0, values[:half]), ("gpu", 1, values[half:]), ("board", 0, values)]


def read(command, *arguments):
    status, output, errors = command("read", f"--interval={WINDOW}", *arguments)
    assert status == 0, errors
    return float(output)


def test_the_tables_here_have_every_signal(command):
    listed = {name.removeprefix("LEVELZERO::") for name in command("read")[1].split()}
    assert listed == {*STEADY, *RATES, *TIMES, *CLOCKS, *LACKING}


@pytest.mark.parametrize("name", STEADY)
def test_a_steady_signal_on_each_domain(rig, command, name):
    set_energy(rig, [0, 0], [0] * 4, "/s")
    set_energy(rig, STEADY["GPU_ENERGY"][1], STEADY["GPU_CORE_ENERGY"][1], "")
    aggregate, values = STEADY[name]
    for domain, index, parts in places(values):
        if (expected := aggregate(parts)) is None:
            status, output, errors = command("read", name, domain, index)
            assert (status, output) == (1, "")
            assert "its chips differ" in errors
        else:
            assert read(command, f"LEVELZERO::{name}", domain, index) == pytest.approx(expected), (domain, index)


@pytest.mark.parametrize("name", RATES | TIMES)
def test_a_measured_signal_on_each_domain(rig, command, name):
    set_energy(rig, RATES["GPU_POWER"][1], RATES["GPU_CORE_POWER"][1], "/s")
    aggregate, values = (RATES | TIMES)[name]
    for domain, index, parts in places(values)[-4:]:

        def check(domain=domain, index=index, parts=parts):
            assert read(command, name, domain, index) == pytest.approx(aggregate(parts), rel=0.03), (domain, index)

        eventually(check, timeout=10, pause=0)  # a busy machine stretches so short a window


@pytest.mark.parametrize("name", CLOCKS)
def test_an_energy_timestamp_is_the_drivers_clock(command, name):
    for domain, index, parts in places([1] * CLOCKS[name]):
        before = time.monotonic()
        mean = read(command, name, domain, index) / len(parts)
        assert before - 0.001 <= mean <= time.monotonic()


@pytest.mark.parametrize("name", LACKING)
def test_a_signal_that_the_card_lacks(command, name):
    status, output, errors = command("read", name, "gpu", 1)
    assert (status, output) == (1, "")
    assert f"{name}: 0000:23:00.0" in errors
    assert "the driver gives no such value" in errors


def test_a_refusal_names_the_privilege(rig):
    result = run("read", "GPU_UTILIZATION", "gpu", 0, prefix=rig.prefix(capabilities=[]))
    assert (result.returncode, result.stdout) == (1, "")
    assert "CAP_SYS_ADMIN" in result.stderr


def test_a_stream_of_energy_rises_through_a_wrap():
    with running("b60") as rig, shell(rig) as command:
        command("read", "--domain")
        rig.set(0, {"energy.card": 262_144 - 200, "energy.card/s": 200})
        status, output, _ = command("read", "GPU_ENERGY", "gpu", 0, "--every=500ms", "--count=4")
    joules = [float(line) for line in output.split()]
    assert status == 0
    assert joules == sorted(joules)
    assert joules[0] < 262_144 < joules[-1] < joules[0] + 1000


def test_mainline_i915_has_utilization_without_groups():
    with running("flex170") as rig, shell(rig) as command:
        rig.set(0, {f"busy.{engine}/s": 0 for engine in ("rcs0", "vcs0", "vcs1", "vecs0", "vecs1", "ccs2", "ccs3")})
        rig.set(0, {"busy.ccs0/s": 0.8, "busy.ccs1/s": 0.4, "busy.bcs0/s": 0.1})
        for name, share in (("GPU_UTILIZATION", 0.8), ("GPU_CORE_ACTIVITY", 0.3), ("GPU_UNCORE_ACTIVITY", 0.1)):
            eventually(lambda n=name, s=share: read(command, n, "gpu_chip", 0) == pytest.approx(s, rel=0.03))


def test_a_card_that_hangs_ends_the_command():
    with running("b60") as rig:
        rig.fault("read", "*act_freq", delay_ms=60_000)
        result = run("read", "GPU_CORE_FREQUENCY_STATUS", "gpu", 0, "--timeout=1s", prefix=rig.prefix(), timeout=30)
    assert (result.returncode, result.stdout) == (1, "")
    assert "the driver has not answered for 1 s" in result.stderr
