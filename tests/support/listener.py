"""The exporter's listener, in this process or in one of its own, with a stand-in for its routes."""

import base64
import contextlib
import http.client
import threading
import time
from pathlib import Path
from unittest import mock

import bcrypt
import pytest

from exporter.config.settings import Settings
from exporter.outputs.web import listener, separate
from exporter.outputs.web.messages import Response
from exporter.outputs.web.webconfig import WebConfigFile
from tests.support.exporter import eventually

LARGE = bytes(16 << 20)  # more than the kernel buffers
LARGE_PATH = "/api/v1/gpus"
USER = 65533


def _answer(request):
    return Response(200, {}, LARGE if request.path == LARGE_PATH else request.path.encode())


@contextlib.contextmanager
def listening(web_config="", host="127.0.0.1", answer=_answer, token_file="", **limits):
    """Yields the port. A path answers with itself, but for `LARGE_PATH`. `limits` replace the listener's constants."""
    with (
        mock.patch.dict(vars(listener), limits),
        listener.Listener((host, 0), WebConfigFile(str(web_config), str(token_file)), answer) as server,
    ):
        server.start()
        try:
            yield server.server_address[1]
        finally:
            server.stop(time.monotonic() + 20)


@contextlib.contextmanager
def listening_apart(web_config="", host="127.0.0.1", answer=_answer, token_file="", first="", **limits):
    """The same in a process of its own, which runs the code `first` before it starts."""
    lines = "from exporter.outputs.web import __main__, listener", f"vars(listener).update({limits})", first
    code = "\n".join((*lines, "__main__.main()"))
    settings = Settings(web_listen_address=(host, 0), web_user=(USER, USER))
    server = separate.SeparateListener(settings, WebConfigFile(str(web_config), str(token_file)), answer)
    spawn, spawned = server._spawn, threading.Event()
    server._spawn = lambda lanes: (spawn(lanes), spawned.set())[0]
    with mock.patch.object(separate, "ARGUMENTS", ("-c", code)):
        server.start()
        assert spawned.wait(20)  # so that it has this test's standard error
        try:
            yield server.socket.getsockname()[1]
        finally:
            server.stop(time.monotonic() + 20)


@pytest.fixture(params=[listening, listening_apart], ids=["within", "apart"])
def listen(request):
    return request.param


class Log:
    """What has been logged so far, by either process."""

    def __init__(self, caplog, capfd):
        self._caplog, self._capfd, self._written = caplog, capfd, ""

    @property
    def text(self):
        self._written += self._capfd.readouterr().err
        return self._caplog.text + self._written

    def wait_for(self, words):
        eventually(lambda: words in self.text)


@pytest.fixture
def log(caplog, capfd):
    return Log(caplog, capfd)


def get(port, path="/metrics", *, tls=None, user=None, host="127.0.0.1", source=None, headers=()):
    """The response, with its `body` read. `user` is NAME:PASSWORD, and `source` the address to ask from."""
    options = {"timeout": 20, "source_address": source and (source, 0)}
    if tls:
        connection = http.client.HTTPSConnection(host, port, context=tls, **options)
    else:
        connection = http.client.HTTPConnection(host, port, **options)
    headers = dict(headers) | ({"Authorization": f"Basic {base64.b64encode(user.encode()).decode()}"} if user else {})
    with contextlib.closing(connection):
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def hashed(password):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()


def listener_of(exporter):
    children = [
        int(child)
        for task in Path(f"/proc/{exporter.process.pid}/task").iterdir()
        for child in (task / "children").read_text().split()
    ]
    [found] = [pid for pid in children if "exporter.outputs.web" in Path(f"/proc/{pid}/cmdline").read_text()]
    return found


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
