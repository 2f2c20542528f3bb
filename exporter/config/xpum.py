"""XPU Manager's variables, as the settings that they stand for."""

from collections.abc import Collection, Mapping

from exporter.config import values
from exporter.config.values import UsageError, quoted
from exporter.families import FAMILIES

METRICS = "XPUM_METRICS"
_PLAIN = {"gpus": "XPUM_ENABLED_GPU_IDS", "on-demand": "XPUM_DISABLE_PERIODIC_METRIC_MONITOR"}

_LAST_INDEX = 39
# The indexes that need each family. 19 is an engine group that no driver creates.
_INDEXES = {
    "engines": {0, *range(15, 19)},
    "eu": {1, 2, 3},
    "power": {4, 5},
    "frequency": {6, 29, 39},
    "temperature": {7, 30},
    "memory": {8, 9},
    "bandwidth": {*range(10, 15)},
    "errors": {*range(20, 29)},
    "throttle": {31, 38},
    "pcie": {*range(32, 36)},
    "each_engine": {36},
    "fabric": {37},
    "performance": {39},
}
_ALWAYS = {"device", "health", "clients"}  # they say which GPUs there are, how they are, and who uses them


def _families(text: str) -> set[str]:
    try:
        if not (items := values.ranges(text)):
            raise ValueError("expected indexes such as 0,4-31")
        indexes = {index for item in items for index in values.index_range(item, _LAST_INDEX)}
    except ValueError as error:
        raise UsageError(f"{METRICS}: bad value {quoted(text)}: {error}") from None
    return _ALWAYS | {family for family, needing in _INDEXES.items() if indexes & needing}


def settings_from(environment: Mapping[str, str], already_set: Collection[str]) -> dict[str, tuple[str, str]]:
    """By setting, its text and the variable that it came from, for those that are not set already."""
    found = {
        setting: (environment[variable], variable)
        for setting, variable in _PLAIN.items()
        if environment.get(variable, "").strip() and setting not in already_set
    }
    if environment.get(METRICS, "").strip() and {"families.enable", "families.disable"}.isdisjoint(already_set):
        chosen = _families(environment[METRICS])
        found["families.enable"] = ",".join(sorted(chosen)), METRICS
        found["families.disable"] = ",".join(sorted(FAMILIES.keys() - chosen)), METRICS
    return found
