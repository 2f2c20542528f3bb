"""What each path answers."""

import json
from collections.abc import Callable
from typing import NamedTuple

from exporter.outputs.prometheus import Renderer
from exporter.sampling.loop import Loop

PROBES = ("/healthz", "/readyz")  # open to all, because the kubelet has no credentials


class Response(NamedTuple):
    """An HTTP response."""

    status: int
    headers: dict[str, str]
    body: bytes


def plain(status: int, text: str, **headers: str) -> Response:
    return Response(status, {"Content-Type": "text/plain; charset=utf-8", **headers}, f"{text}\n".encode())


class Routes:
    """Answers each path from a loop's snapshots."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._renderer = Renderer()

    def answer(self, path: str, header: Callable[[str], str]) -> Response:
        loop = self._loop
        if path == "/metrics":
            return Response(200, *self._renderer.render(loop.latest(), header("Accept"), header("Accept-Encoding")))
        if path == "/healthz":
            return plain(200, "ok") if loop.healthy else plain(503, "sampling has stopped")
        if path == "/readyz":
            return plain(200, "ok") if loop.ready.is_set() else plain(503, "starting")
        if path == "/":
            from exporter.outputs.web import page

            return Response(200, {"Content-Type": "text/html; charset=utf-8"}, page.render(loop.snapshot))
        if path == "/api/v1/gpus":
            from exporter.outputs.web import api

            return Response(200, {"Content-Type": "application/json"}, json.dumps(api.gpus(loop.latest())).encode())
        return plain(404, "not found; the metrics are at /metrics")
