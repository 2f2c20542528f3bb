"""
The part tls_server_config of the web configuration. It is imported only if there is one.

Where Python can't do as the toolkit does, it lets fewer clients in, or refuses the file.
"""

import contextlib
import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from exporter.config.values import quoted, words
from exporter.kernel import memory_file

Warn = Callable[[str], None]

_MOST_PEM_BYTES = 4 << 20
_TLS12, _TLS13 = 0x303, 0x304
_VERSIONS = {"TLS10": 0x301, "TLS11": 0x302, "TLS12": _TLS12, "TLS13": _TLS13}
_CURVES = {"CurveP256": "prime256v1", "X25519": "X25519", "CurveP384": "secp384r1", "CurveP521": "secp521r1"}
_SHA1_SUITES = {f"ECDHE-{key}-AES{bits}-SHA" for key in ("ECDSA", "RSA") for bits in (128, 256)}  # off unless named
# Whether the toolkit asks for a client's certificate, demands one, and verifies it.
_CLIENT_AUTH = {
    "NoClientCert": (False, False, False),
    "RequestClientCert": (True, False, False),
    "RequireAnyClientCert": (True, True, False),
    "RequireClientCert": (True, True, False),
    "VerifyClientCertIfGiven": (True, False, True),
    "RequireAndVerifyClientCert": (True, True, True),
}


class TlsTerms(NamedTuple):
    """How to serve TLS, as plain data that names no file."""

    certificate: bytes
    key: bytes
    client_ca: bytes | None  # None if no client is asked for a certificate
    needs_certificate: bool
    allowed_names: frozenset[str]
    lowest_version: int
    highest_version: int
    ciphers: str  # OpenSSL's names for those of TLS 1.2; empty for its default
    curve: str

    @property
    def public_part(self) -> str:
        """Our certificates in PEM, without a key that may stand in the same file."""
        return b"\n".join(re.findall(rb"-+BEGIN CERTIFICATE-+[\w\s+/=]+-+END CERTIFICATE-+", self.certificate)).decode()

    def context(self) -> ssl.SSLContext:
        """Raises ValueError."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion(self.lowest_version)
        context.maximum_version = ssl.TLSVersion(self.highest_version)
        if self.ciphers:
            context.set_ciphers(self.ciphers)
        if self.curve:
            context.set_ecdh_curve(self.curve)
        with _path_to(self.certificate) as certificate, _path_to(self.key) as key:
            try:
                context.load_cert_chain(certificate, key, password="")
            except ssl.SSLError as error:
                reason = error.reason or "unreadable or encrypted"
                raise ValueError(f"the certificate and key are not a pair in PEM ({reason})") from None
        if self.client_ca is not None:
            context.verify_mode = ssl.CERT_OPTIONAL
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, the CA need not be a root
            with _path_to(self.client_ca) as authority:
                try:
                    context.load_verify_locations(authority)
                except ssl.SSLError:
                    raise ValueError("the client CA is not a certificate in PEM") from None
        return context


@contextlib.contextmanager
def _path_to(content: bytes) -> Iterator[str]:
    """Python takes a key only from a file."""
    with open(memory_file.create(), "wb") as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"


def read_terms(
    tls: Mapping[str, str], allowed_names: frozenset[str], locate: Callable[[str], str], warn: Warn
) -> TlsTerms:
    """`locate` gives the path of a file that the configuration names. Raises ValueError and OSError."""
    certificate, key = _pem(tls, locate, "cert"), _pem(tls, locate, "key")
    if certificate is None or key is None:
        raise ValueError(f"tls_server_config needs {'cert' if certificate is None else 'key'}_file")
    lowest, highest = _versions(tls, warn)
    suites = words(tls.get("cipher_suites", ""))
    ciphers = _ciphers(suites)
    if suites and not ciphers:
        if highest < _TLS13:
            raise ValueError("cipher_suites has none for TLS 1.2, and max_version rules out TLS 1.3")
        lowest = _TLS13
    clients = _clients(tls, _pem(tls, locate, "client_ca"), allowed_names, warn)
    return TlsTerms(certificate, key, *clients, lowest, highest, ciphers, _curve(tls, warn))


def _pem(tls: Mapping[str, str], locate: Callable[[str], str], key: str) -> bytes | None:
    """What is in the file under `key_file`, or else is given under `key`."""
    if not (name := tls.get(f"{key}_file", "").strip()):
        return f"{tls[key]}\n".encode() if tls.get(key) else None
    path = locate(name)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        shown = "give a path here, and PEM without _file" if "-----" in name else f"{path} can't be read"
        raise ValueError(f"{key}_file: {shown}")
    return _content(path)


def _content(path: str) -> bytes:
    with open(path, "rb") as file:
        if len(content := file.read(_MOST_PEM_BYTES + 1)) > _MOST_PEM_BYTES:
            raise ValueError(f"{path} is larger than 4 MiB")
    return content


def _one_of(key: str, name: str, known: Mapping[str, Any]) -> Any:
    for each, value in known.items():
        if each.lower() == name.lower():
            return value
    raise ValueError(f"{key}: {quoted(name)} is not supported; choose from {', '.join(known)}")


def _versions(tls: Mapping[str, str], warn: Warn) -> tuple[int, int]:
    lowest = _one_of("min_version", tls.get("min_version", "").strip() or "TLS12", _VERSIONS)
    highest = _one_of("max_version", tls.get("max_version", "").strip() or "TLS13", _VERSIONS)
    if lowest > highest:
        raise ValueError("min_version is above max_version")
    if highest < _TLS12:
        raise ValueError("max_version: TLS before 1.2 is not served")
    if lowest < _TLS12:
        warn("TLS before 1.2 is not served")
    return max(lowest, _TLS12), highest


def _ciphers(suites: tuple[str, ...]) -> str:
    """Go's names for the TLS 1.2 suites differ from OpenSSL's only in spelling. Neither can limit those of TLS 1.3."""
    offered = {cipher["name"] for cipher in ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).get_ciphers()} | _SHA1_SUITES
    names = []
    for suite in filter(lambda suite: "_WITH_" in suite or suite not in offered, suites):
        name = re.sub("^TLS_|_WITH|_CBC|(?<=POLY1305)_SHA256", "", suite).replace("AES_", "AES").replace("_", "-")
        if name not in offered:
            raise ValueError(f"cipher_suites: {quoted(suite)} is not supported")
        names.append(name)
    return ":".join(names)


def _curve(tls: Mapping[str, str], warn: Warn) -> str:
    """Python offers all curves or one. Of several, that is the one that most clients have."""
    listed = {_one_of("curve_preferences", name, _CURVES) for name in words(tls.get("curve_preferences", ""))}
    if len(listed) in (0, len(_CURVES)):
        return ""
    name = next(name for name, curve in _CURVES.items() if curve in listed)
    if len(listed) > 1:
        warn(f"of curve_preferences only {name} is offered")
    return _CURVES[name]


def _clients(
    tls: Mapping[str, str], authority: bytes | None, names: frozenset[str], warn: Warn
) -> tuple[bytes | None, bool, frozenset[str]]:
    """The CA, whether a certificate is needed, and the allowed names. Python can't take one without verifying it."""
    policy = tls.get("client_auth_type", "").strip() or "NoClientCert"
    asked, demanded, verified = _one_of("client_auth_type", policy, _CLIENT_AUTH)
    if not asked:
        if authority is not None or names:
            given = "client_allowed_sans" if names else "a client CA"
            raise ValueError(f"{given} has no effect without client_auth_type: RequireAndVerifyClientCert")
        return None, False, names
    if not (verified or demanded or names):
        return None, False, names
    if not verified:
        if authority is None:
            raise ValueError(f"{policy} needs client_ca_file here, since a certificate can't be taken unverified")
        warn(f"{policy} can't be done unverified, so the client CA has to have signed each client's certificate")
    if authority is None:
        warn("there is no client_ca_file, so client certificates are checked against the system's authorities")
        if not (system := ssl.get_default_verify_paths().cafile):
            raise ValueError(f"{policy} needs client_ca_file, since this system has no authorities of its own")
        authority = _content(system)
    return authority, demanded, names
