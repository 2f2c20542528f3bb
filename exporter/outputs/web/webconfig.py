"""
exporter-toolkit's web configuration file and the token's file, each read again whenever it changes.

Whom the toolkit would keep out is kept out. Where that can't be done, or is in doubt, the file is refused.
"""

import logging
import os
import threading
import time
from typing import Any

from exporter.config import yamlfile
from exporter.config.values import UsageError, quoted, words
from exporter.outputs.web.guards import Terms, WebConfig
from exporter.outputs.web.rate_limit import read_rate
from exporter.outputs.web.token_file import read_token

log = logging.getLogger(__name__)

_TURN_ON_TLS = ("cert_file", "key_file", "client_ca_file", "cert", "key", "client_ca", "client_auth_type")
_LISTS = ("client_allowed_sans", "cipher_suites", "curve_preferences")
_TLS_KEYS = (*_TURN_ON_TLS, *_LISTS, "min_version", "max_version", "prefer_server_cipher_suites")
_TOP_KEYS = ("tls_server_config", "http_server_config", "basic_auth_users", "rate_limit")
_RETRY_SECONDS = 1.0  # a file that has not changed may have been unreadable for a passing reason
# The headers that the toolkit allows, with the values that browsers know.
_TOOLKIT_HEADERS = {
    "Strict-Transport-Security": (),
    "X-Content-Type-Options": ("nosniff",),
    "X-Frame-Options": ("deny", "sameorigin"),
    "X-XSS-Protection": (),
    "Content-Security-Policy": (),
}


class WebConfigFile:
    """The two files, and the configuration that they give."""

    def __init__(self, path: str, token_path: str = "") -> None:
        """With neither path it is plain HTTP, without any credential. Raises UsageError."""
        self.path = path
        self.token_path = token_path
        self._stamps: dict[str, object] = {}
        self._lock = threading.Lock()
        self._problem = ""
        self._retry_at = 0.0
        self._terms, self._config = self._read() if path else (Terms(), WebConfig())
        if token_path:
            self._token_stamp = _stamp(token_path)
            self._change(token=read_token(token_path))
        if path and not any(self._config.guards):
            log.warning("%s turns on neither TLS nor basic auth", path)

    def current(self) -> WebConfig:
        with self._lock:
            is_due = self._config.is_closed and time.monotonic() >= self._retry_at
            if is_due or any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
                self._read_again()
            if self.token_path and (not self._config.token or _stamp(self.token_path) != self._token_stamp):
                self._read_token_again()
            return self._config

    def _change(self, **fields: Any) -> None:
        if any(getattr(self._terms, name) != value for name, value in fields.items()):
            self._terms = self._terms._replace(**fields)
            self._config = self._config._replace(**fields)

    def _read_again(self) -> None:
        """A change that can't be used may have been meant to keep somebody out, so then everybody is."""
        try:
            terms, config = self._read()
            # A file that is being written is empty or cut short for a moment.
            if any(old and not new for old, new in zip(self._config.guards, config.guards, strict=True)):
                raise UsageError("turning off TLS, client certificates or basic auth needs a restart")
        except UsageError as error:
            if str(error) != self._problem:
                log.error("only the probes are answered until the web configuration is mended: %s", str(error))
            self._problem = str(error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._change(is_closed=True)
            return
        token = self._terms.token
        self._terms, self._config = terms._replace(token=token), config._replace(token=token)
        self._problem = ""
        log.info("the web configuration has been read again")

    def _read_token_again(self) -> None:
        self._token_stamp = _stamp(self.token_path)
        try:
            self._change(token=read_token(self.token_path))
        except UsageError as error:
            log.error("no token is accepted: %s", str(error))
            self._change(token="")

    def current_terms(self) -> Terms:
        self.current()
        return self._terms

    def _watched(self, path: str) -> str:
        self._stamps[path] = _stamp(path)
        return path

    def _warn(self, text: str) -> None:
        log.warning("%s: %s", self.path, text)

    def _read(self) -> tuple[Terms, WebConfig]:
        self._stamps = {}
        where = self._watched(self.path)
        top = yamlfile.fields(yamlfile.load(where, may_override_merged=False), _TOP_KEYS, where)
        http = yamlfile.fields(top.get("http_server_config"), ("http2", "headers"), f"{where}: http_server_config")
        tls = yamlfile.fields(top.get("tls_server_config"), _TLS_KEYS, f"{where}: tls_server_config")
        rate = yamlfile.fields(top.get("rate_limit"), ("interval", "burst"), f"{where}: rate_limit")
        try:
            terms = Terms(
                self._tls(tls),
                _mapping(top, "basic_auth_users"),
                _headers(_mapping(http, "headers")),
                read_rate(*(_text(key, rate[key]) if key in rate else "" for key in ("interval", "burst"))),
            )
            config = terms.config()
        except ValueError as error:
            raise UsageError(f"{where}: {error}") from None
        except OSError as error:  # a renewal took a file away under us
            raise UsageError(f"{where}: a certificate or key can't be read: {error.strerror}") from None
        if terms.rate and not terms.rate[1]:
            self._warn("rate_limit has no burst, so every request but a probe is refused")
        if config.users.are_slow:
            self._warn("a password's bcrypt cost is above 16, so each check of it holds up new passwords for long")
        return terms, config

    def _tls(self, tls: dict[str, Any]) -> tuple[Any, ...] | None:
        listed = tls.pop("client_allowed_sans", None)
        texts = {key: _text(key, value) for key, value in tls.items()}
        if listed is None and not any(map(texts.get, _TURN_ON_TLS)):
            if any(texts.values()):
                self._warn("tls_server_config has no effect without cert_file and key_file")
            return None
        from exporter.outputs.web.tls import read_terms

        folder = os.path.dirname(self.path)
        names = frozenset() if listed is None else self._allowed_names(listed)
        return tuple(read_terms(texts, names, lambda name: self._watched(os.path.join(folder, name)), self._warn))

    def _allowed_names(self, listed: object) -> frozenset[str]:
        """Never empty, which would stand for any name."""
        if not isinstance(listed, list):
            return frozenset(words(_text("client_allowed_sans", listed)))
        if not yamlfile.as_text(listed):
            self._warn("client_allowed_sans is an empty list, which allows no client")
        return frozenset(filter(None, listed)) or frozenset([""])


def _text(key: str, value: object) -> str:
    """The toolkit takes an empty file name or policy for none, and refuses any other value that says nothing."""
    if not isinstance(value, (str, list) if key in _LISTS else str):
        raise ValueError(f"{key}: expected {'a list' if key in _LISTS else 'one value'}")
    text = yamlfile.as_text(value)
    is_unset = value == [] or (value == "" and key in _TURN_ON_TLS)
    if not (is_unset or words(text)):
        raise ValueError(f"{key} is blank; give it a value, or take the line out")
    return text


def _headers(given: dict[str, Any]) -> dict[str, str]:
    headers = {}
    for name, value in given.items():
        if name not in _TOOLKIT_HEADERS:
            raise ValueError(f"the header {quoted(name)} can't be set; choose from {', '.join(_TOOLKIT_HEADERS)}")
        if not isinstance(value, str | None):
            raise ValueError(f"the header {name}: expected one value")
        text = " ".join((value or "").split())  # a long policy is typed over several lines
        if (known := _TOOLKIT_HEADERS[name]) and text.lower() not in known:
            raise ValueError(f"the header {name} has to be {' or '.join(known)}")
        if text:
            headers[name] = text.encode().decode("latin-1")  # which http.server turns into those bytes again
    return headers


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _mapping(parent: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(value := parent.get(key, {}), dict):
        raise ValueError(f"{key}: expected 'name: value' lines")
    return value
