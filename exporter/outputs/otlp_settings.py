"""The standard OTEL_* variables, read as the specification has them. No message quotes one that may hold a secret."""

import logging
import os
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from exporter.config.values import UsageError, nearest, quoted

log = logging.getLogger(__name__)

_PREFIX = "OTEL_EXPORTER_OTLP_"
_PROTOCOLS = ("http/protobuf", "grpc")


class OtlpSettings(NamedTuple):
    """How and how often to export."""

    protocol: str
    interval: float
    for_sdk: dict[str, str]  # the variables, as the SDK's exporters understand them
    signal: str = "METRICS"  # or LOGS

    def hand_to_sdk(self) -> None:
        """They read the environment, and take a time-out for seconds, and `none` or an empty value for an error."""
        other = "LOGS" if self.signal == "METRICS" else "METRICS"
        for name in list(os.environ):
            if name.startswith(_PREFIX) and not name.startswith((_PREFIX + other, f"{_PREFIX}ENDPOINT")):
                del os.environ[name]
        if f"{_PREFIX}{self.signal}_CERTIFICATE" in self.for_sdk:  # or a machine's own authorities would win
            for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
                os.environ.pop(name, None)
        os.environ.update(self.for_sdk)


def otlp_settings(environment: Mapping[str, str], signal: str = "METRICS") -> OtlpSettings | None:
    """None if OTLP is off for that signal, as it is for LOGS unless asked for. Raises UsageError."""
    given = {name: text.strip() for name, text in environment.items() if name.startswith("OTEL_") and text.strip()}

    own = f"{_PREFIX}{signal}_"  # the SDK gets only these, so that neither signal has the other's headers

    def variable(suffix: str, default: str = "") -> tuple[str, str]:
        name = name if (name := own + suffix) in given else _PREFIX + suffix
        return name, given.get(name, default)

    name, endpoint = variable("ENDPOINT")
    exporters = given.get(f"OTEL_{signal}_EXPORTER", "").lower().replace(",", " ").split()
    is_wanted = "otlp" in exporters if signal == "LOGS" else exporters != ["none"]
    if not is_wanted or given.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    if not endpoint:
        if signal == "LOGS":
            log.warning("no events are sent: OTEL_LOGS_EXPORTER=otlp needs %sENDPOINT", _PREFIX)
        return None
    protocol = _one_of(*variable("PROTOCOL", _PROTOCOLS[0]), _PROTOCOLS)
    for_sdk = {
        name: _endpoint(name, endpoint, protocol),
        f"{own}HEADERS": _headers(*variable("HEADERS")),
        f"{own}TIMEOUT": str(_seconds(*variable("TIMEOUT", "10000"))),
        f"{own}COMPRESSION": _one_of(*variable("COMPRESSION", "none"), ("gzip", "none")).replace("none", ""),
        f"{own}INSECURE": variable("INSECURE")[1],
    }
    for suffix in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"):
        name, path = variable(suffix)
        for_sdk[own + suffix] = path
        if path and not os.access(path, os.R_OK):
            raise UsageError(f"{name}: expected the path of a file that can be read")
    preference = variable("TEMPORALITY_PREFERENCE", "cumulative")
    if signal == "METRICS" and preference[1].lower() != "cumulative":
        log.warning("sums are always cumulative, although %s is %s", *preference)
    interval = _seconds("OTEL_METRIC_EXPORT_INTERVAL", given.get("OTEL_METRIC_EXPORT_INTERVAL", "60000"))
    return OtlpSettings(protocol, interval, {name: text for name, text in for_sdk.items() if text}, signal)


def _one_of(name: str, text: str, known: tuple[str, ...]) -> str:
    if (word := text.lower()) not in known:
        close = next((f"; did you mean {each}?" for each in known if each.startswith(word)), nearest(word, known))
        raise UsageError(f"{name}: {quoted(text)} is not supported{close}")
    return word


def _seconds(name: str, milliseconds: str) -> float:
    if not (re.fullmatch("[0-9]{1,9}", milliseconds) and int(milliseconds) >= 100):
        raise UsageError(f"{name}: bad value {quoted(milliseconds)}: expected a number of milliseconds, 100 or more")
    return int(milliseconds) / 1000


def _endpoint(name: str, text: str, protocol: str) -> str:
    try:
        if protocol == "grpc" and not text.lower().startswith(("http:", "https:")):
            has_user = "@" in text  # host:port, or one of gRPC's own forms
        else:
            parts = urlsplit(text)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in text:
                raise ValueError
            has_user = "@" in parts.netloc
    except ValueError:
        raise UsageError(f"{name}: expected a URL such as http://collector:4318") from None
    if has_user and protocol == "grpc":
        raise UsageError(f"{name}: gRPC takes no user or password here; use {_PREFIX}HEADERS")
    return text


def _headers(name: str, text: str) -> str:
    """Checked and encoded here, because the SDK drops a header that it can't parse, and logs it."""
    headers = []
    for number, header in enumerate(filter(str.strip, text.split(",")), 1):
        key, _, value = (unquote(part).strip() for part in header.partition("="))
        if not (re.fullmatch(r"[\w.-]+", key, re.ASCII) and re.fullmatch("[ -~]+", value)):
            raise UsageError(f"{name}: header {number} is not name=value in ASCII")
        headers.append(f"{key}={quote(value, safe='')}")
    return ",".join(headers)
