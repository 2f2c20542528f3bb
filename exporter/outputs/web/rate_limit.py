"""Reads the part rate_limit of the web configuration."""

import re

from exporter.config.values import quoted

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = rf"([0-9]{{1,19}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})"


def read_rate(interval: str, burst: str) -> tuple[float, int] | None:
    """The seconds between requests, and the burst; None for no limit. The interval is Go's. Raises ValueError."""
    sign, duration = re.findall(r"(?s)([+-]?)(.*)", interval.strip() or "0")[0]
    if re.fullmatch("[0-9]+", duration):
        duration += "ns"
    if not re.fullmatch(f"(?:{_PART})+", duration):
        raise ValueError(f"rate_limit: the interval {quoted(interval)} is no duration such as 500ms or 1m30s")
    if not re.fullmatch("[+-]?[0-9]{1,18}", burst.strip() or "0"):
        raise ValueError(f"rate_limit: the burst {quoted(burst)} is no whole number")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, duration))
    return (seconds, max(int(burst.strip() or 0), 0)) if seconds and sign != "-" else None
