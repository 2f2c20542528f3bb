"""Every signal and control: where its value comes from, and how the values of several chips or GPUs become one."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, reduce
from statistics import fmean
from typing import NamedTuple

from exporter.config.values import UsageError, nearest, quoted
from exporter.families import errors, frequency, performance, power, temperature
from exporter.families.base import Device, Unavailable
from exporter.geopm.meters import BusyMeter, ErrorMeter, Key, Meter, SeriesMeter, ThrottleMeter
from exporter.levelzero.constants import EngineGroup
from exporter.model import State

PREFIX = "LEVELZERO::"
CHIP, GPU, BOARD = DOMAINS = ("gpu_chip", "gpu", "board")


def number(value: float) -> str:
    """In decimal, to the 15 digits that a double always holds."""
    return f"{value:.15g}"


def _same(values: Sequence[float]) -> float:
    if len(set(values)) > 1:
        raise Unavailable(State.FAILING, f"its chips differ ({', '.join(map(number, values))}); read each {CHIP}")
    return values[0]


AGGREGATIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": sum,
    "average": fmean,
    "max": max,
    "expect_same": _same,
    "bitwise_or": lambda values: reduce(operator.or_, map(int, values)),
}


class Signal(NamedTuple):
    """One of GEOPM's signals: its name, its meaning and where its value comes from."""

    name: str
    unit: str
    aggregation: str
    description: str
    meter: Callable[[Device], Meter]
    key: Key
    domain: str = CHIP  # the smallest that it has a value for
    timed: bool = False  # it needs two readings


_CLOCKS = partial(SeriesMeter, frequency.Frequency)
_CLOCK_LIMITS = partial(SeriesMeter, frequency.Frequency, slow=True)
_ENERGY = partial(SeriesMeter, power.Power)
_POWER_LIMITS = partial(SeriesMeter, power.Power, slow=True)
_TEMPERATURES = partial(SeriesMeter, temperature.Temperature)
_FACTORS = partial(SeriesMeter, performance.Performance, slow=True)


def _frequencies() -> Iterator[Signal]:
    for part, domain, what in (("CORE", "gpu", "compute"), ("UNCORE", "memory", "memory")):
        name = f"GPU_{part}_FREQUENCY"
        actual = (frequency.FREQUENCY.name, domain)
        yield Signal(f"{name}_STATUS", "hertz", "average", f"The actual {what} clock.", _CLOCKS, actual)
        for end, word in (("min", "lowest"), ("max", "highest")):
            about = f"The hardware's {word} {what} clock."
            key = (frequency.LIMIT.name, domain, end)
            yield Signal(f"{name}_{end.upper()}_AVAIL", "hertz", "expect_same", about, _CLOCK_LIMITS, key)
    name = "GPU_CORE_FREQUENCY"
    limit = (frequency.LIMIT.name, "gpu")
    for end, word in (("min", "lowest"), ("max", "highest")):
        about = f"The {word} compute clock that is allowed."
        key = (*limit, f"control_{end}")
        yield Signal(f"{name}_{end.upper()}_CONTROL", "hertz", "expect_same", about, _CLOCK_LIMITS, key)
    about = "The most efficient compute clock."
    yield Signal(f"{name}_EFFICIENT", "hertz", "average", about, _CLOCKS, (*limit, "efficient"))
    about = "The mean distance between available compute clocks."
    yield Signal(f"{name}_STEP", "hertz", "expect_same", about, _CLOCK_LIMITS, (frequency.STEP.name, "gpu"))
    about = "Level Zero's throttle flags: 1 sustained power, 2 burst power, 4 current, 8 thermal."
    yield Signal("GPU_CORE_THROTTLE_REASONS", "none", "bitwise_or", about, ThrottleMeter, ThrottleMeter.KEY)


def _energies() -> Iterator[Signal]:
    for name, what, key, domain in (
        ("GPU", "the whole GPU", (power.ENERGY.name, "gpu"), GPU),
        ("GPU_CORE", "a tile", (power.DOMAIN_ENERGY.name, "tile"), CHIP),
    ):
        for ending, unit, about, part in (
            ("ENERGY", "joules", f"The energy counter of {what}.", "total"),
            ("ENERGY_TIMESTAMP", "seconds", f"The driver's clock for the energy counter of {what}.", "clock"),
            ("POWER", "watts", f"The mean power of {what} over the interval.", "rate"),
        ):
            yield Signal(f"{name}_{ending}", unit, "sum", about, _ENERGY, (*key, part), domain, timed=part == "rate")
    for ending, kind, word in (
        ("DEFAULT", "default", "default"),
        ("MIN_AVAIL", "min", "lowest"),
        ("MAX_AVAIL", "max", "highest"),
    ):
        about = f"The GPU's {word} power limit."
        key = (power.LIMIT.name, kind)
        yield Signal(f"GPU_POWER_LIMIT_{ending}", "watts", "sum", about, _POWER_LIMITS, key, GPU)


def _activities() -> Iterator[Signal]:
    for name, what, group in (
        ("GPU", "all engines", EngineGroup.ALL),
        ("GPU_CORE", "the compute engines", EngineGroup.COMPUTE_ALL),
        ("GPU_UNCORE", "the copy engines", EngineGroup.COPY_ALL),
    ):
        for ending, unit, aggregation, about, part in (
            ("ACTIVE_TIME", "seconds", "sum", f"The busy time of {what} since the command began.", "total"),
            ("ACTIVE_TIME_TIMESTAMP", "seconds", "sum", f"The time that the busy time of {what} covers.", "clock"),
            ("UTILIZATION", "none", "average", f"The busy share of {what} over the interval, from 0 to 1.", "rate"),
        ):
            yield Signal(f"{name}_{ending}", unit, aggregation, about, BusyMeter, (group.name, part), timed=True)


def _errors() -> Iterator[Signal]:
    for name, category, what in (
        ("RESET_COUNT", "reset", "engine resets"),
        ("PROGRAMMING_ERRCOUNT", "programming", "exceptions that workloads caused"),
        ("DRIVER_ERRCOUNT", "driver", "errors between driver and hardware"),
        ("COMPUTE_ERRCOUNT", "compute", "errors in compute units"),
        ("NONCOMPUTE_ERRCOUNT", "non_compute", "errors in memory and fixed-function units"),
        ("CACHE_ERRCOUNT", "cache", "errors in caches"),
        ("DISPLAY_ERRCOUNT", "display", "display errors"),
    ):
        for ending, kind in (("", "both"), ("_CORRECTABLE", "corrected"), ("_UNCORRECTABLE", "uncorrected")):
            about = f"The driver's count of {kind if ending else 'all'} {what}."
            key = (errors.ERRORS.name, "gpu", kind, category)
            yield Signal(f"GPU_RAS_{name}{ending}", "none", "sum", about, ErrorMeter, key)


def _others() -> Iterator[Signal]:
    for part, location, what in (("CORE", "gpu", "compute"), ("MEMORY", "memory", "memory")):
        about = f"The hottest {what} sensor."
        key = (temperature.TEMPERATURE.name, location)
        yield Signal(f"GPU_{part}_TEMPERATURE_MAXIMUM", "celsius", "max", about, _TEMPERATURES, key)
    about = "How the firmware shares power between compute units and the rest, from 0 to 1; 0.5 is balanced."
    for name in ("GPU_CORE_PERFORMANCE_FACTOR", "GPU_CORE_PERFORMANCE_FACTOR_CONTROL"):
        yield Signal(name, "none", "average", about, _FACTORS, (performance.FACTOR.name, "compute"))


SIGNALS = {
    signal.name: signal for group in (_frequencies, _energies, _activities, _errors, _others) for signal in group()
}
CONTROLS = {name: signal for name, signal in SIGNALS.items() if name.endswith("_CONTROL")}
ALIASES = {"GPU_CORE_ACTIVITY": "GPU_CORE_UTILIZATION", "GPU_UNCORE_ACTIVITY": "GPU_UNCORE_UTILIZATION"}


def plain_name(text: str) -> str:
    return text.strip().upper().replace("-", "_").removeprefix(PREFIX)


def _find(text: str, known: Collection[str], kind: str) -> Signal:
    if (name := plain_name(text)) not in known:
        raise UsageError(f"unknown {kind} {quoted(text)}{nearest(name, known) or '; `read` alone lists them'}")
    return SIGNALS[ALIASES.get(name, name)]


def find_signal(text: str) -> Signal:
    return _find(text, [*SIGNALS, *ALIASES], "signal")


def find_control(text: str) -> Signal:
    if (name := plain_name(text)) in {*SIGNALS, *ALIASES} - CONTROLS.keys():
        raise UsageError(f"{name} can only be read; the controls are {', '.join(CONTROLS)}")
    return _find(text, CONTROLS, "control")


def describe(signal: Signal) -> str:
    facts = {
        "description": signal.description,
        "units": signal.unit,
        "aggregation": signal.aggregation,
        "domain": signal.domain,
        "alias": next((alias for alias, name in ALIASES.items() if name == signal.name), ""),
    }
    return "\n".join((f"{PREFIX}{signal.name}:", *(f"    {key}: {text}" for key, text in facts.items() if text)))
