"""exporter-toolkit's web configuration file, read again whenever it or a certificate changes."""

import logging
import os
import re
import threading
from typing import Any

from exporter.config import yamlfile
from exporter.config.values import UsageError, quoted, words
from exporter.outputs.web.guards import Terms, WebConfig
from exporter.outputs.web.rate_limit import read_rate

log = logging.getLogger(__name__)

_TURN_ON_TLS = ("cert_file", "key_file", "client_ca_file", "cert", "key", "client_ca", "client_auth_type")
_TLS_KEYS = (
    *_TURN_ON_TLS,
    *("client_allowed_sans", "min_version", "max_version", "cipher_suites", "curve_preferences"),
    "prefer_server_cipher_suites",
)
_TOP_KEYS = ("tls_server_config", "http_server_config", "basic_auth_users", "rate_limit")
_OUR_HEADERS = ("content-length", "content-type", "content-encoding", "transfer-encoding", "connection")
# The headers that the toolkit allows, with the values that browsers know.
_TOOLKIT_HEADERS = {
    "Strict-Transport-Security": (),
    "X-Content-Type-Options": ("nosniff",),
    "X-Frame-Options": ("deny", "sameorigin"),
    "X-XSS-Protection": (),
    "Content-Security-Policy": (),
}


class WebConfigFile:
    """The file, and the last good configuration that it gave."""

    def __init__(self, path: str) -> None:
        """An empty path is plain HTTP for everybody. Raises UsageError."""
        self.path = path
        self._stamps: dict[str, object] = {}
        self._lock = threading.Lock()
        self._terms, self._config = self._read() if path else (Terms(), WebConfig())
        if path and not any(self._config.guards):
            log.warning("%s turns on neither TLS nor basic auth", path)

    def current(self) -> WebConfig:
        """A change that can't be read leaves the last good configuration in force."""
        with self._lock:
            if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
                try:
                    terms, config = self._read()
                    # A file that is being written is empty or cut short for a moment.
                    if any(old and not new for old, new in zip(self._config.guards, config.guards, strict=True)):
                        raise UsageError("turning off TLS, client certificates or basic auth needs a restart")
                    self._terms, self._config = terms, config
                    log.info("the web configuration has been read again")
                except UsageError as error:
                    log.warning("the web configuration stays as it was: %s", str(error))
            return self._config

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
        top = yamlfile.fields(yamlfile.load(where), _TOP_KEYS, where)
        http = yamlfile.fields(top.get("http_server_config"), ("http2", "headers"), f"{where}: http_server_config")
        tls = yamlfile.fields(top.get("tls_server_config"), _TLS_KEYS, f"{where}: tls_server_config")
        rate = yamlfile.fields(top.get("rate_limit"), ("interval", "burst"), f"{where}: rate_limit")
        try:
            terms = Terms(
                self._tls(tls),
                _mapping(top, "basic_auth_users"),
                self._headers(_mapping(http, "headers")),
                read_rate(yamlfile.as_text(rate.get("interval")), yamlfile.as_text(rate.get("burst"))),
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
        texts = {key: yamlfile.as_text(value) for key, value in tls.items()}
        if not any(map(texts.get, _TURN_ON_TLS)):
            if any(texts.values()):
                self._warn("tls_server_config has no effect without cert_file and key_file")
            return None
        from exporter.outputs.web.tls import read_terms

        listed = tls.get("client_allowed_sans", "")
        names = frozenset(filter(None, listed if isinstance(listed, list) else words(listed)))
        if isinstance(listed, list) and not names:
            self._warn("client_allowed_sans is an empty list, which allows no client")
            names = frozenset([""])
        folder = os.path.dirname(self.path)
        return tuple(read_terms(texts, names, lambda name: self._watched(os.path.join(folder, name)), self._warn))

    def _headers(self, given: dict[str, Any]) -> dict[str, str]:
        headers = {}
        for name, value in given.items():
            if name in _TOOLKIT_HEADERS and isinstance(value, str | None):
                if not (text := " ".join((value or "").split())):  # a long policy is typed over several lines
                    continue
                if (known := _TOOLKIT_HEADERS[name]) and text.lower() not in known:
                    self._warn(f"browsers ignore {name} unless it is {' or '.join(known)}")
                value = text.encode().decode("latin-1")  # which http.server turns into those bytes again
            elif not (isinstance(value, str) and re.fullmatch(r"[\w-]+\n[ -~]*", f"{name}\n{value}", re.ASCII)):
                raise ValueError(f"the header {quoted(name)} is not one line of ASCII")
            elif name.lower() in _OUR_HEADERS:
                raise ValueError(f"the header {name} can't be set")
            headers[name] = value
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
