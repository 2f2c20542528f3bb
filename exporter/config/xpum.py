"""XPU Manager's variables, as the settings that they stand for."""

from collections.abc import Collection, Mapping


def settings_from(environment: Mapping[str, str], already_set: Collection[str]) -> dict[str, tuple[str, str]]:
    """By setting, its text and the variable that it came from, for those that are not set already."""
    name = "XPUM_DISABLE_PERIODIC_METRIC_MONITOR"
    return {"on-demand": (environment[name], name)} if environment.get(name) and "on-demand" not in already_set else {}
