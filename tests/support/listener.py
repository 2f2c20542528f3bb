"""The exporter's listener in this process, with a stand-in for its routes."""

import base64
import contextlib
import http.client

import bcrypt

from exporter.outputs.web.listener import Listener
from exporter.outputs.web.routes import Response
from exporter.outputs.web.webconfig import WebConfigFile

LARGE = bytes(16 << 20)  # more than the kernel buffers


def _answer(path, _header):
    return Response(200, {}, LARGE if path == "/large" else path.encode())


@contextlib.contextmanager
def listening(web_config="", host="127.0.0.1", answer=_answer):
    """Yields the port. A path answers with itself, and /large with `LARGE`."""
    with Listener((host, 0), WebConfigFile(str(web_config)), answer) as listener:
        listener.start()
        try:
            yield listener.server_address[1]
        finally:
            listener.socket.shutdown(2)  # wakes its thread
            listener.shutdown()


def get(port, path="/metrics", *, tls=None, user=None, host="127.0.0.1"):
    """The response, with its `body` read. `user` is NAME:PASSWORD."""
    if tls:
        connection = http.client.HTTPSConnection(host, port, timeout=20, context=tls)
    else:
        connection = http.client.HTTPConnection(host, port, timeout=20)
    headers = {"Authorization": f"Basic {base64.b64encode(user.encode()).decode()}"} if user else {}
    with contextlib.closing(connection):
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def hashed(password):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
