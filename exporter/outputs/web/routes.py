"""What each path answers."""

import json
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import parse_qsl

from exporter.outputs.prometheus import Renderer
from exporter.outputs.web.allowance import ALLOWANCE_SECONDS, Allowance
from exporter.outputs.web.messages import NOT_FOUND, QUERY, Response, plain
from exporter.sampling.loop import Loop
from exporter.state.journal import Journal
from exporter.state.query import parse_job_query, parse_query

Q = TypeVar("Q")


class Routes:
    """Answers each path from a loop's snapshots."""

    def __init__(self, loop: Loop, journal: Journal | None = None) -> None:
        self._journal = journal or Journal()
        self._loop = loop
        self._renderer = Renderer()
        self._allowance = Allowance()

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

            return Response(
                200, {"Content-Type": "text/html; charset=utf-8"}, page.render(loop.snapshot, self._journal.recent())
            )
        if path == "/api/v1/gpus":
            from exporter.outputs.web import api

            return Response(200, {"Content-Type": "application/json"}, json.dumps(api.gpus(loop.latest())).encode())
        if path == "/api/v1/events":
            from exporter.outputs.web import api

            return self._list(
                header(QUERY),
                parse_query,
                lambda node, query: api.events(node, self._journal.documents(query).values()),
            )
        if path == "/api/v1/jobs":
            from exporter.outputs.web import api

            return self._list(
                header(QUERY), parse_job_query, lambda node, query: api.jobs(node, self._journal.jobs(query))
            )
        return NOT_FOUND

    def _list(self, query_text: str, parse: Callable[[dict[str, str]], Q], write: Callable[[str, Q], str]) -> Response:
        try:
            query = parse(dict(parse_qsl(query_text)))
        except ValueError as error:
            return plain(400, str(error))
        node = self._loop.latest().node
        body = self._allowance.build(lambda: write(node, query).encode())
        if body is None:
            return plain(429, "too many events or jobs are being fetched", **{"Retry-After": str(ALLOWANCE_SECONDS)})
        return Response(200, {"Content-Type": "application/json"}, body)
