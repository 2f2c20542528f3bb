"""
The standard OTEL_* variables, read as the specification has them. No message quotes one that may hold a secret.

A value that can't be used gets a warning, and counts as not set. Where that would send the data to another place or
under another trust, nothing is sent instead. No value ends the exporter.
"""

import logging
import os
import re
import socket
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from exporter.config.values import nearest, quoted

log = logging.getLogger(__name__)

_PREFIX = "OTEL_EXPORTER_OTLP_"
_PROTOCOLS = ("http/protobuf", "grpc")
_EXPORTERS = {"METRICS": ("otlp", "prometheus", "none"), "LOGS": ("otlp", "none")}
_FILES = ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")
_MOST_MILLISECONDS = 2**31 - 1  # which the specification lets stand for no limit
_LEAST_MILLISECONDS = 100  # less was probably meant as seconds

T = TypeVar("T")


class OtlpSettings(NamedTuple):
    """Where, how and how often to export one signal."""

    signal: str  # METRICS or LOGS
    protocol: str
    endpoint: str  # over HTTP, with the signal's path
    is_insecure: bool
    headers: dict[str, str]
    timeout: float
    gzip: bool
    interval: float
    certificate: str  # of the authority. These three are paths, and may be empty
    client_certificate: str
    client_key: str
    problem: str  # why nothing can be sent


class _Variables:
    """Those that are set, as one signal sees them."""

    def __init__(self, environment: Mapping[str, str], signal: str) -> None:
        ours = ((name, text.strip()) for name, text in environment.items() if name.startswith("OTEL_"))
        self.given = {name: text for name, text in ours if text}
        self.own = f"{_PREFIX}{signal}_"

    def names(self, suffix: str) -> tuple[str, str]:
        """The signal's own variable, which wins, and the common one."""
        return self.own + suffix, _PREFIX + suffix

    def text(self, suffix: str) -> tuple[str, str]:
        """The variable that counts, and its value."""
        return next(((name, self.given[name]) for name in self.names(suffix) if name in self.given), ("", ""))

    def parsed(self, names: tuple[str, ...], parse: Callable[[str], T], default: T) -> T:
        """The first value for which `parse` raises no ValueError."""
        for name in filter(self.given.__contains__, names):
            try:
                return parse(self.given[name])
            except ValueError as error:
                _ignore(name, quoted(self.given[name]), str(error))
        return default


def _ignore(name: str, what: str, why: str) -> None:
    log.warning("%s: %s is ignored: %s", name, what, why)


def otlp_settings(environment: Mapping[str, str], signal: str) -> OtlpSettings | None:
    """None if OTLP is off for that signal, as it is for LOGS unless asked for."""
    variables = _Variables(environment, signal)
    if variables.parsed(("OTEL_SDK_DISABLED",), _boolean, False) or not _is_wanted(variables, signal):
        return None
    name, endpoint = variables.text("ENDPOINT")
    if not endpoint:
        if signal == "LOGS":
            log.warning("no events are sent: OTEL_LOGS_EXPORTER=otlp needs %sENDPOINT", _PREFIX)
        return None
    protocol = variables.parsed(variables.names("PROTOCOL"), _one_of(*_PROTOCOLS), _PROTOCOLS[0])
    endpoint = _bracket_ipv6(endpoint, environment.get("HOST_IP", ""))
    is_insecure = variables.parsed(variables.names("INSECURE"), _boolean, False)
    if scheme := re.match("(https?)://", endpoint.lower()):
        if is_insecure and protocol != "grpc":
            _ignore(variables.text("INSECURE")[0], "'true'", "it is only for gRPC")
        is_insecure = scheme[1] == "http"
    files = _files(variables, is_insecure=is_insecure)
    compression = variables.parsed(variables.names("COMPRESSION"), _one_of("gzip", "none"), "none")
    interval = 60.0
    if signal == "METRICS":
        interval = variables.parsed(("OTEL_METRIC_EXPORT_INTERVAL",), _interval, interval)
        preference = variables.text("TEMPORALITY_PREFERENCE")
        if preference[1].lower() not in ("", "cumulative"):
            log.warning("sums are always cumulative, although %s is %s", *preference)
    problem = _endpoint_problem(name, endpoint, protocol) or _file_problem(files)
    if protocol != "grpc" and not name.startswith(variables.own):
        endpoint = f"{endpoint.removesuffix('/')}/v1/{signal.lower()}"
    certificate, client_certificate, client_key = (files[suffix][1] if suffix in files else "" for suffix in _FILES)
    return OtlpSettings(
        signal=signal,
        protocol=protocol,
        endpoint=endpoint,
        is_insecure=is_insecure,
        headers=_headers(variables),
        timeout=_timeout(variables),
        gzip=compression == "gzip",
        interval=interval,
        certificate=certificate,
        client_certificate=client_certificate,
        client_key=client_key,
        problem=problem,
    )


def _is_wanted(variables: _Variables, signal: str) -> bool:
    name = f"OTEL_{signal}_EXPORTER"
    exporters = []
    for word in variables.given.get(name, "").replace(",", " ").split():
        try:
            exporters.append(_one_of(*_EXPORTERS[signal])(word))
        except ValueError as error:
            _ignore(name, quoted(word), str(error))
    return "otlp" in exporters if exporters else signal == "METRICS"


def _one_of(*known: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (word := text.lower()) not in known:
            close = next((f"; did you mean {each}?" for each in known if each.startswith(word)), nearest(word, known))
            raise ValueError(f"it is not supported{close}")
        return word

    return parse


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("expected true or false")
    return text.lower() == "true"


def _milliseconds(text: str) -> int:
    if not re.fullmatch("[0-9]{1,20}", text):
        raise ValueError("expected a whole number of milliseconds")
    return min(int(text), _MOST_MILLISECONDS)


def _interval(text: str) -> float:
    if (milliseconds := _milliseconds(text)) < _LEAST_MILLISECONDS:
        raise ValueError(f"expected {_LEAST_MILLISECONDS} milliseconds or more")
    return milliseconds / 1000


def _timeout(variables: _Variables) -> float:
    milliseconds = variables.parsed(variables.names("TIMEOUT"), _milliseconds, 10000) or _MOST_MILLISECONDS
    if milliseconds < _LEAST_MILLISECONDS:
        log.warning("an OTLP request may take only %d ms: its time-out is in milliseconds", milliseconds)
    return milliseconds / 1000


def _bracket_ipv6(endpoint: str, host_ip: str) -> str:
    """
    The kubelet puts a bare address in the place of `$(HOST_IP)`.

    What follows its last colon is the port, unless the whole is the node's address, or the rest is no address.
    """
    if match := re.fullmatch(r"((?:https?://)?(?:[^/@]*@)?)([0-9a-f:.]+)(/.*)?", endpoint, re.IGNORECASE):
        before, place, path = match.groups("")
        address, _, port = place.rpartition(":")
        if place != host_ip and port.isdigit() and _is_ipv6(address):
            return f"{before}[{address}]:{port}{path}"
        if _is_ipv6(place):
            return f"{before}[{place}]{path}"
    return endpoint


def _is_ipv6(text: str) -> bool:
    try:
        socket.inet_pton(socket.AF_INET6, text)
    except OSError:
        return False
    return True


def _endpoint_problem(name: str, text: str, protocol: str) -> str:
    try:
        if protocol == "grpc" and not text.lower().startswith(("http:", "https:")):
            has_user = "@" in text  # host:port, or one of gRPC's own forms
        else:
            parts = urlsplit(text)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in text:
                raise ValueError
            has_user = "@" in parts.netloc
    except ValueError:
        return f"{name}: expected a URL such as http://collector:4318"
    if has_user and protocol == "grpc":
        return f"{name}: gRPC takes no user or password here; use {_PREFIX}HEADERS"
    return ""


def _files(variables: _Variables, *, is_insecure: bool) -> dict[str, tuple[str, str]]:
    """Those for TLS, by suffix: each with its variable and its path."""
    files = {suffix: found for suffix in _FILES if (found := variables.text(suffix))[1]}
    if not is_insecure:
        return files
    for name, _ in files.values():
        _ignore(name, "the file", "the endpoint has no TLS")
    return {}


def _file_problem(files: dict[str, tuple[str, str]]) -> str:
    for name, path in files.values():
        if not os.access(path, os.R_OK):
            return f"{name}: expected the path of a file that can be read"
    return ""


def _headers(variables: _Variables) -> dict[str, str]:
    name, text = variables.text("HEADERS")
    headers = {}
    for number, header in enumerate(filter(str.strip, text.split(",")), 1):
        key, _, value = (unquote(part).strip() for part in header.partition("="))
        if re.fullmatch(r"[\w.-]+", key, re.ASCII) and re.fullmatch("[ -~]+", value):
            headers[key.lower()] = value
        else:
            _ignore(name, f"header {number}", "expected name=value in ASCII")
    return headers
