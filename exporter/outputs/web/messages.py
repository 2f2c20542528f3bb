"""What passes between the listener and the routes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

PROBES = ("/healthz", "/readyz")  # open to all, because the kubelet has no credentials
SNAPSHOTS = ("/metrics", "/", "/api/v1/gpus")
LISTS = ("/api/v1/events", "/api/v1/jobs", "/api/v1/bill")  # only these take a query, and need a trusted client
HOW_TO_BE_TRUSTED = (
    "Events, jobs and bills are not public. Run `sysman-exporter history`, `jobs` or `bill` where the exporter runs,"
    " ask through `kubectl port-forward`, or send the token of --web.token-file, or the web file's password or"
    " certificate."
)


class Request(NamedTuple):
    """What the routes learn of an HTTP request."""

    path: str
    accept: str = ""
    query: str = ""
    is_trusted: bool = False  # see `access`
    reader: int = 0  # the same for each of one program's requests from one address; 0 if it gives no name
    is_scraper: bool = False


class Response(NamedTuple):
    """
    An HTTP response. The listener unpacks a gzipped body for a client that does not take it so.

    A list's body comes in pieces, which have to be read to their end before the next list.
    """

    status: int
    headers: dict[str, str]
    body: bytes | Iterator[bytes]


Answer = Callable[[Request], Response]


class BrokenOff(Exception):
    """The rest of a body can't be had. The cause has been logged."""


def plain(status: int, text: str, **headers: str) -> Response:
    return Response(status, {"Content-Type": "text/plain; charset=utf-8", **headers}, f"{text}\n".encode())


NOT_FOUND = plain(404, "not found; the metrics are at /metrics")
INTERNAL_ERROR = plain(500, "internal error; see the exporter's log")
