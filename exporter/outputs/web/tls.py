"""The part tls_server_config of the web configuration. It is imported only if there is one."""

import contextlib
import os
import re
import ssl
from collections.abc import Callable, Iterator
from typing import Any

from exporter.config.values import quoted, words

_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
# Whether a certificate is verified, and whether it is required. Python can't take one without verifying it.
_CLIENT_AUTH = {
    "NoClientCert": (False, False),
    "RequestClientCert": (False, False),
    "VerifyClientCertIfGiven": (True, False),
    "RequireAndVerifyClientCert": (True, True),
}


def serve_with(tls: dict[str, str], locate: Callable[[str], str]) -> tuple[ssl.SSLContext, bool, str]:
    """
    The context, whether clients need a certificate, and our own in PEM. `locate` gives the path of a file that the
    configuration names. Raises ValueError.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _one_of(tls, "min_version", _VERSIONS, "TLS12")
    context.maximum_version = _one_of(tls, "max_version", _VERSIONS, "TLS13")
    if context.minimum_version > context.maximum_version:
        raise ValueError("min_version is above max_version")
    verified, required = _one_of(tls, "client_auth_type", _CLIENT_AUTH, "NoClientCert")
    if not verified and tls.keys() & {"client_ca", "client_ca_file", "client_allowed_sans"}:
        raise ValueError("a client CA or allowed names need client_auth_type: RequireAndVerifyClientCert")
    with _pem(tls, locate, "cert") as certificate, _pem(tls, locate, "key") as key:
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
        with _pem(tls, locate, "client_ca") as authority:
            try:
                context.load_verify_locations(authority)
            except ssl.SSLError:
                raise ValueError("the client CA is not a certificate in PEM") from None
    if suites := tls.get("cipher_suites"):
        _limit_ciphers(context, words(suites))
    return context, required, own


@contextlib.contextmanager
def _pem(tls: dict[str, str], locate: Callable[[str], str], key: str) -> Iterator[str]:
    """A path to what is given under `key`, or in a file under `key_file`."""
    if name := tls.get(f"{key}_file", "").strip():
        path = locate(name)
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
