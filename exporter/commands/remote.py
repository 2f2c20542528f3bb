"""For the commands that ask a running exporter."""

import argparse
import base64
import contextlib
import http.client
import json
import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from prometheus_client.parser import text_string_to_metric_families

from exporter.config.values import UsageError
from exporter.outputs.prometheus import Sample

_TIMEOUT = 8.0
_MOST_BYTES = 256 << 20
_HINTS = {401: "; give --credentials-file", 403: "; give --cert-file and --key-file"}


class RemoteError(Exception):
    """The exporter did not give a usable answer. Its text says why."""

    def __init__(self, message: str = "", status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # of HTTP; 0 if that was not the trouble


def add_arguments(parser: argparse.ArgumentParser, url_help: str) -> None:
    parser.add_argument("--url", help=url_help)
    parser.add_argument("--ca-file", metavar="FILE", help="the authority that signed the exporter's certificate")
    parser.add_argument("--cert-file", metavar="FILE", help="a client certificate")
    parser.add_argument("--key-file", metavar="FILE", help="its key")
    parser.add_argument("--credentials-file", metavar="FILE", help="a file that holds USER:PASSWORD for basic auth")


class Remote:
    """A client of one running exporter."""

    def __init__(self, url: str, arguments: argparse.Namespace, pinned: str = "") -> None:
        """`pinned` is the server's own certificate, to be trusted under any name. Raises UsageError."""
        scheme = "https" if arguments.ca_file or arguments.cert_file else "http"
        try:
            parts = urlsplit(url if "://" in url else f"{scheme}://{url}")
            if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", parts.hostname or ""):
                raise ValueError
            self._host = str(parts.hostname)
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            raise UsageError("--url: expected an address such as http://127.0.0.1:9401") from None
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"  # without a password
        self._prefix = parts.path.rstrip("/").removesuffix("/metrics")
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode() if parts.username else b""
        self._tls = None
        try:
            if arguments.credentials_file:
                credentials = Path(arguments.credentials_file).read_text("utf-8-sig").strip().encode()
            if parts.scheme == "https":
                self._tls = ssl.create_default_context(cafile=arguments.ca_file, cadata=pinned or None)
                self._tls.check_hostname = not pinned
                # Like Prometheus, and unlike Python 3.13, it takes a CA that names no key usage, or is no root.
                self._tls.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
                if arguments.cert_file:
                    self._tls.load_cert_chain(arguments.cert_file, arguments.key_file, password="")
        except UnicodeError:
            raise UsageError("--credentials-file: expected USER:PASSWORD in UTF-8") from None
        except OSError as error:
            raise UsageError(f"a certificate, key or credentials file can't be used: {error}") from None
        self._headers = {"Authorization": f"Basic {base64.b64encode(credentials).decode()}"} if credentials else {}

    def get(self, path: str) -> bytes:
        """Raises RemoteError."""
        if self._tls:
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                self._host, self._port, timeout=_TIMEOUT, context=self._tls
            )
        else:
            connection = http.client.HTTPConnection(self._host, self._port, timeout=_TIMEOUT)
        try:
            connection.request("GET", self._prefix + path, headers=self._headers)
            response = connection.getresponse()
            if response.status != 200:
                hint = _HINTS.get(response.status, "")
                raise RemoteError(f"{self.name} answered with status {response.status}{hint}", response.status)
            return response.read(_MOST_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise RemoteError(
                f"{self.name} does not answer: {getattr(error, 'strerror', None) or repr(error)}"
            ) from None
        finally:
            connection.close()

    def document(self, path: str) -> dict[str, Any]:
        """What one of the API's routes gives. Raises RemoteError."""
        with contextlib.suppress(ValueError):
            if isinstance(found := json.loads(self.get(path)), dict) and "node" in found:
                return found
        raise RemoteError(f"{self.name} is not a sysman-exporter")

    def scrape(self) -> list[Sample]:
        """Raises RemoteError."""
        try:
            families = list(text_string_to_metric_families(self.get("/metrics").decode()))
        except (ValueError, IndexError):
            families = []
        samples = [Sample(one.name, one.labels, one.value) for family in families for one in family.samples]
        if not any(sample.name == "sysman_exporter_build_info" for sample in samples):
            raise RemoteError(f"{self.name} is not a sysman-exporter that has taken a sample")
        return samples
