"""Asks a Prometheus, or a server with its query API, for the bill."""

import argparse
import contextlib
import http.client
import json
import re
from urllib.parse import urlencode

from exporter.bills.fleet import Point
from exporter.commands.remote import Remote, RemoteError
from exporter.config.values import UsageError
from exporter.http_client import one_line
from exporter.top.view import printable

_TIMEOUT = 130.0  # longer than Prometheus's own
_MOST_ERROR_BYTES = 4000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prometheus", default="", metavar="URL", help="ask this Prometheus for the whole fleet")
    parser.add_argument("--cluster", default="", metavar="NAME", help="only its series with this label cluster")
    parser.add_argument("--token-file", default="", metavar="FILE", help="a bearer token for it")
    parser.add_argument(
        "--header", action="append", default=[], metavar="NAME:VALUE", help="a header for it, such as X-Scope-OrgID"
    )


class Prometheus(Remote):
    """All of its queries are evaluated at one time."""

    flag, example, token_flag = "--prometheus", "http://127.0.0.1:9090", "--token-file"
    credentials = "give --token-file, --credentials-file, --header, or --cert-file and --key-file"

    def __init__(self, arguments: argparse.Namespace, time: float) -> None:
        """Raises UsageError. The exporter's own token is not for this server."""
        super().__init__(
            re.sub(r"/(api/v1(/query)?|graph|query)?/?$", "", arguments.prometheus), arguments.token_file, arguments
        )
        self._time = time
        self.warnings: set[str] = set()
        for header in arguments.header:
            if not (found := re.fullmatch(r"([\w-]+) *[:=] *([ -~]*)", header.strip(), re.ASCII)):
                raise UsageError("--header: expected NAME:VALUE in ASCII")
            self._headers[found[1]] = found[2]

    def _refusal(self, response: http.client.HTTPResponse) -> RemoteError:
        if response.status not in (401, 403) and response.headers.get_content_type() == "application/json":
            with contextlib.suppress(ValueError, KeyError, TypeError):
                reason = printable(one_line(json.loads(response.read(_MOST_ERROR_BYTES))["error"]))
                return RemoteError(f"{self.name} refused a query: {reason}", response.status)
        return super()._refusal(response)

    def ask(self, query: str) -> list[Point]:
        """Raises RemoteError."""
        body = self.get(f"/api/v1/query?{urlencode({'query': query, 'time': f'{self._time:.3f}'})}", _TIMEOUT)
        try:
            answer = json.loads(body)
            self.warnings.update(printable(one_line(each)) for each in answer.get("warnings", ()))
            self.warnings.update(["the answer is partial"] if answer.get("isPartial") else ())
            return [(dict(each["metric"]), float(each["value"][1])) for each in answer["data"]["result"]]
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise RemoteError(f"{self.name} does not answer as Prometheus does") from None
