"""Certificates for tests, made with the openssl command."""

import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple


class Pair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder, name="authority", *, plain=False, parent=None):
        """A `plain` one has only what `openssl req -x509` adds by itself. One with a `parent` is an intermediate."""
        self._folder = Path(folder)
        options = () if plain else ("-addext", "keyUsage=critical,keyCertSign")
        options += ("-CA", parent.certificate, "-CAkey", parent._key) if parent else ()
        self.certificate, self._key = self._make(name, *options)

    def _make(self, name, *options):
        pair = Pair(self._folder / f"{name}.crt", self._folder / f"{name}.key")
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-days", "2", "-subj", f"/CN={name}", "-out", pair.certificate, "-keyout", pair.key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return pair

    def issue(self, name, names="IP:127.0.0.1"):
        extensions = ("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE")
        return self._make(name, "-CA", self.certificate, "-CAkey", self._key, *extensions)

    def client(self, pair=None):
        """A client's context that trusts this authority, and shows `pair`."""
        context = ssl.create_default_context(cafile=self.certificate)
        if pair:
            context.load_cert_chain(*pair)
        return context
