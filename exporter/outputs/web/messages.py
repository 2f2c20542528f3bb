"""What passes between the listener and the routes."""

from collections.abc import Callable
from typing import NamedTuple

PROBES = ("/healthz", "/readyz")  # open to all, because the kubelet has no credentials
SNAPSHOTS = ("/metrics", "/", "/api/v1/gpus")
LISTS = ("/api/v1/events", "/api/v1/jobs")  # only these take a query
QUERY = ":query"  # the name under which a route gets the URL's query, as if that were a header


class Response(NamedTuple):
    """An HTTP response."""

    status: int
    headers: dict[str, str]
    body: bytes


Answer = Callable[[str, Callable[[str], str]], Response]  # takes the path, and a function that gives each header


def plain(status: int, text: str, **headers: str) -> Response:
    return Response(status, {"Content-Type": "text/plain; charset=utf-8", **headers}, f"{text}\n".encode())


NOT_FOUND = plain(404, "not found; the metrics are at /metrics")
INTERNAL_ERROR = plain(500, "internal error; see the exporter's log")
