"""exporter-toolkit's web configuration file, read again whenever it or a certificate changes."""

import contextlib
import logging
import os
import re
import ssl
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from exporter.config import yamlfile
from exporter.config.values import UsageError, quoted, words
from exporter.outputs.basicauth import Users

log = logging.getLogger(__name__)

_TLS_KEYS = (
    *("cert_file", "key_file", "client_ca_file", "cert", "key", "client_ca", "client_auth_type", "client_allowed_sans"),
    *("min_version", "max_version", "cipher_suites", "prefer_server_cipher_suites", "curve_preferences"),
)
_TOP_KEYS = ("tls_server_config", "http_server_config", "basic_auth_users", "rate_limit")
_UNSUPPORTED = {"curve_preferences", "rate_limit"}  # refused, since ignoring them would be less safe than was asked for
_OUR_HEADERS = ("content-length", "content-type", "content-encoding", "transfer-encoding", "connection")
_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
# Whether a certificate is verified, and whether it is required. Python can't take one without verifying it.
_CLIENT_AUTH = {
    "NoClientCert": (False, False),
    "RequestClientCert": (False, False),
    "VerifyClientCertIfGiven": (True, False),
    "RequireAndVerifyClientCert": (True, True),
}


class WebConfig(NamedTuple):
    tls: ssl.SSLContext | None = None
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
            users, headers = _mapping(top, "basic_auth_users"), _mapping(http, "headers")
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
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = _one_of(tls, "min_version", _VERSIONS, "TLS12")
        context.maximum_version = _one_of(tls, "max_version", _VERSIONS, "TLS13")
        if context.minimum_version > context.maximum_version:
            raise ValueError("min_version is above max_version")
        verified, required = _one_of(tls, "client_auth_type", _CLIENT_AUTH, "NoClientCert")
        if not verified and tls.keys() & {"client_ca", "client_ca_file", "client_allowed_sans"}:
            raise ValueError("a client CA or allowed names need client_auth_type: RequireAndVerifyClientCert")
        with self._pem(tls, "cert") as certificate, self._pem(tls, "key") as key:
            try:
                context.load_cert_chain(certificate, key, password="")
            except ssl.SSLError as error:
                raise ValueError(
                    f"the certificate and key are not a pair in PEM ({error.reason or 'unreadable or encrypted'})"
                ) from None
            with open(certificate, encoding="ascii", errors="ignore") as file:
                own = "\n".join(re.findall(r"-+BEGIN CERTIFICATE-+[^-]+-+END CERTIFICATE-+", file.read()))
        if verified:
            context.verify_mode = ssl.CERT_OPTIONAL
            with self._pem(tls, "client_ca") as authority:
                try:
                    context.load_verify_locations(authority)
                except ssl.SSLError:
                    raise ValueError("the client CA is not a certificate in PEM") from None
        if suites := tls.get("cipher_suites"):
            _limit_ciphers(context, words(suites))
        return WebConfig(context, required, frozenset(words(tls.get("client_allowed_sans", ""))), certificate=own)

    @contextlib.contextmanager
    def _pem(self, tls: dict[str, str], key: str) -> Iterator[str]:
        """A path to what is given under `key`, or in a file under `key_file`, which is relative to this file."""
        if name := tls.get(f"{key}_file", "").strip():
            path = self._watched(os.path.join(os.path.dirname(self._path), name))
            if not (os.path.isfile(path) and os.access(path, os.R_OK)):
                shown = "give a path here, and PEM without _file" if "-----" in name else f"{path} can't be read"
                raise ValueError(f"{key}_file: {shown}")
            yield path
        elif text := tls.get(key):
            with open(os.memfd_create(key), "w") as file:
                print(text, file=file, flush=True)
                yield f"/proc/self/fd/{file.fileno()}"
        else:
            raise ValueError(f"tls_server_config needs {key}_file")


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


def _one_of(tls: dict[str, str], key: str, known: dict[str, Any], default: str) -> Any:
    name = tls.get(key, "").strip() or default
    for each, value in known.items():
        if each.lower() == name.lower():
            return value
    raise ValueError(f"{key}: {quoted(name)} is not supported; choose from {', '.join(known)}")


def _limit_ciphers(context: ssl.SSLContext, suites: tuple[str, ...]) -> None:
    """Go's names for the TLS 1.2 suites differ from OpenSSL's only in spelling. Those of TLS 1.3 can't be limited."""
    offered = {cipher["name"] for cipher in context.get_ciphers()}
    names = []
    for suite in filter(lambda suite: "_WITH_" in suite or suite not in offered, suites):
        name = re.sub("^TLS_|_WITH|_CBC|(?<=POLY1305)_SHA256", "", suite).replace("AES_", "AES").replace("_", "-")
        if name not in offered:
            raise ValueError(f"cipher_suites: {quoted(suite)} is not supported")
        names.append(name)
    if names:
        context.set_ciphers(":".join(names))
