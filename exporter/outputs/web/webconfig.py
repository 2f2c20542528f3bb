"""exporter-toolkit's web configuration file, read again whenever it or a certificate changes."""

import logging
import os
import re
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from exporter.config import yamlfile
from exporter.config.values import UsageError, quoted, words
from exporter.outputs.web.basicauth import Users

if TYPE_CHECKING:
    import ssl

log = logging.getLogger(__name__)

_TLS_KEYS = (
    *("cert_file", "key_file", "client_ca_file", "cert", "key", "client_ca", "client_auth_type", "client_allowed_sans"),
    *("min_version", "max_version", "cipher_suites", "prefer_server_cipher_suites", "curve_preferences"),
)
_TOP_KEYS = ("tls_server_config", "http_server_config", "basic_auth_users", "rate_limit")
_UNSUPPORTED = {"curve_preferences", "rate_limit"}  # refused, since ignoring them would be less safe than was asked for
_OUR_HEADERS = ("content-length", "content-type", "content-encoding", "transfer-encoding", "connection")


class WebConfig(NamedTuple):
    """Who may connect, and how."""

    tls: "ssl.SSLContext | None" = None
    needs_certificate: bool = False
    allowed_names: frozenset[str] = frozenset()
    users: Users = Users({})
    headers: dict[str, str] = {}  # noqa: RUF012 - a named tuple's default
    certificate: str = ""  # ours, in PEM

    @property
    def guards(self) -> tuple[object, ...]:
        return self.tls, self.needs_certificate, self.allowed_names, self.users

    def admits(self, certificate: Any) -> bool:
        """The handshake has verified it. Its absence is refused here and not there, so that probes get through."""
        if not certificate:
            return not (self.needs_certificate or self.allowed_names)
        names = {name for _, name in certificate.get("subjectAltName", ())}
        return not self.allowed_names or not self.allowed_names.isdisjoint(names)


class WebConfigFile:
    """The file, and the last good configuration that it gave."""

    def __init__(self, path: str) -> None:
        """An empty path is plain HTTP for everybody. Raises UsageError."""
        self._path = path
        self._stamps: dict[str, object] = {}
        self._lock = threading.Lock()
        self._config = self._read() if path else WebConfig()
        if path and not any(self._config.guards):
            log.warning("%s turns on neither TLS nor basic auth", path)

    def current(self) -> WebConfig:
        """A change that can't be read leaves the last good configuration in force."""
        with self._lock:
            if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
                try:
                    config = self._read()
                    # A file that is being written is empty or cut short for a moment.
                    if any(old and not new for old, new in zip(self._config.guards, config.guards, strict=True)):
                        raise UsageError("turning off TLS, client certificates or basic auth needs a restart")
                    self._config = config
                    log.info("the web configuration has been read again")
                except UsageError as error:
                    log.warning("the web configuration stays as it was: %s", str(error))
            return self._config

    def _watched(self, path: str) -> str:
        self._stamps[path] = _stamp(path)
        return path

    def _read(self) -> WebConfig:
        self._stamps = {}
        where = self._watched(self._path)
        top = yamlfile.fields(yamlfile.load(where), _TOP_KEYS, where)
        http = yamlfile.fields(top.get("http_server_config"), ("http2", "headers"), f"{where}: http_server_config")
        tls = yamlfile.fields(top.get("tls_server_config"), _TLS_KEYS, f"{where}: tls_server_config")
        try:
            if unsupported := _UNSUPPORTED & {*top, *tls}:
                raise ValueError(f"{min(unsupported)} is not supported")
            users = _mapping(top, "basic_auth_users")
            headers = _mapping(http, "headers")
            for name, value in headers.items():
                if not (isinstance(value, str) and re.fullmatch(r"[\w-]+\n[ -~]*", f"{name}\n{value}", re.ASCII)):
                    raise ValueError(f"the header {quoted(name)} is not one line of ASCII")
                if name.lower() in _OUR_HEADERS:
                    raise ValueError(f"the header {name} can't be set")
            config = (
                self._with_tls({key: yamlfile.as_text(value) for key, value in tls.items()}) if tls else WebConfig()
            )
            return config._replace(users=Users(users), headers=headers)
        except ValueError as error:
            raise UsageError(f"{where}: {error}") from None
        except OSError as error:  # a renewal took a file away under us
            raise UsageError(f"{where}: a certificate or key can't be read: {error.strerror}") from None

    def _with_tls(self, tls: dict[str, str]) -> WebConfig:
        from exporter.outputs.web.tls import serve_with

        folder = os.path.dirname(self._path)
        context, required, own = serve_with(tls, lambda name: self._watched(os.path.join(folder, name)))
        return WebConfig(context, required, frozenset(words(tls.get("client_allowed_sans", ""))), certificate=own)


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
