"""Which format a scraper gets, by its Accept headers (RFC 9110, and Prometheus's content negotiation)."""

import re
from collections.abc import Iterator

_TEXT = "text/plain"
_OPENMETRICS = "application/openmetrics-text"
_ESCAPINGS = ("underscores", "allow-utf-8", "dots", "values")
_WEIGHT = re.compile(r"[01](\.[0-9]*)?|\.[0-9]+")

# Each is the Accept header that asks for that format alone. The first is the last resort.
FORMATS = (
    f"{_TEXT};version=0.0.4",
    _OPENMETRICS,
    *(f"{kind};version=1.0.0;escaping={escaping}" for kind in (_TEXT, _OPENMETRICS) for escaping in _ESCAPINGS),
)


def _weighted(header: str) -> Iterator[tuple[float, str, dict[str, str]]]:
    """The weight, name and parameters of each member."""
    for member in header.lower().split(","):
        name, *pairs = member.split(";")
        parameters = {key.strip(): value.strip(' "') for key, _, value in (pair.partition("=") for pair in pairs)}
        weight = parameters.get("q", "1")
        yield float(weight) if _WEIGHT.fullmatch(weight) else 0.0, name.strip(), parameters


def _format(kind: str, parameters: dict[str, str]) -> str | None:
    version = parameters.get("version")
    if kind in (_TEXT, _OPENMETRICS) and version == "1.0.0":
        escaping = parameters.get("escaping")
        return f"{kind};version=1.0.0;escaping={escaping if escaping in _ESCAPINGS else _ESCAPINGS[0]}"
    if kind == _OPENMETRICS and version is None:
        return _OPENMETRICS
    return FORMATS[0] if kind in (_TEXT, "text/*", "*/*") and version in (None, "0.0.4") else None


def choose_format(accept: str) -> str:
    """One of `FORMATS`: the weightiest, and of equals the first that is named outright."""
    offers = [
        (weight, "*" not in kind, found)
        for weight, kind, parameters in _weighted(accept)
        if weight and (found := _format(kind, parameters))
    ]
    return max(offers, key=lambda offer: offer[:2])[2] if offers else FORMATS[0]


def wants_gzip(accept_encoding: str) -> bool:
    weights = {name: weight for weight, name, _ in _weighted(accept_encoding)}
    return 0 < weights.get("gzip", 0) >= weights.get("identity", 0)
