"""An OTLP receiver on loopback, over HTTP or gRPC.

with Receiver("grpc") as receiver, Exporter(env=receiver.env):
    receiver.points("hw.power")
"""

import gzip
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.support.exporter import free_port

PROTOCOLS = ("http/protobuf", "grpc")


class Point(NamedTuple):
    name: str
    labels: dict
    value: float
    start: int  # nanoseconds
    time: int
    ended: bool  # it has the flag NO_RECORDED_VALUE

    @property
    def key(self):
        return self.name, tuple(sorted(self.labels.items()))


class Reply(NamedTuple):
    """What to answer. Over gRPC, `status` is a code's name, `headers` are trailers, and a failure's body is text."""

    status: int | str
    body: bytes = b""
    headers: dict = {}  # noqa: RUF012 - never changed
    slow_from: int | None = None  # over HTTP, the bytes from this index on come one at a time


def _attributes(pairs):
    return {pair.key: pair.value.string_value for pair in pairs}


class Request:
    def __init__(self, body, headers, path=""):
        self.size, self.path = len(body), path
        self.headers = {name.lower(): value for name, value in headers}
        self.metrics, self.logs = {}, []
        if path.endswith("logs"):
            (sent,) = ExportLogsServiceRequest.FromString(body).resource_logs
            self.logs = [record.body.string_value for scope in sent.scope_logs for record in scope.log_records]
            return
        (sent,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
        self.resource = _attributes(sent.resource.attributes)
        self.metrics = {metric.name: metric for scope in sent.scope_metrics for metric in scope.metrics}

    def points(self, name=None):
        return [
            Point(
                metric.name,
                _attributes(point.attributes),
                point.as_double,
                point.start_time_unix_nano,
                point.time_unix_nano,
                point.flags == 1,
            )
            for metric in self.metrics.values()
            if name in (None, metric.name)
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]


class Receiver:
    """A context manager. Assign to these at any time:

    refusal  a text with which to refuse each request for good
    hanging  answer nothing until this is false again, and then drop the request
    replies  a list of `Reply`, one for each of the next requests, which are not accepted

    `requests` are those that were accepted, `calls` counts all, and `times` has when each came. gRPC has its default
    limit of 4 MiB. `tls` is a certificate and key. With `authority` too, it demands a client certificate.
    """

    def __init__(self, protocol, tls=None, authority=None, host="127.0.0.1"):
        self.protocol, self.port, self._tls, self._authority = protocol, free_port(), tls, authority
        self.requests, self.calls, self.refusal, self.hanging = [], 0, "", False
        self.replies, self.times, self._host = [], [], host
        self.played = []  # the HTTP replies that were sent to their last byte
        self._address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{'https' if tls else 'http'}://{self._address}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_METRIC_EXPORT_INTERVAL": "200",
            "no_proxy": host,
        }
        self._stopped = threading.Event()
        self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def points(self, name=None):
        return [point for request in list(self.requests) for point in request.points(name)]

    def start(self):
        self._stopped.clear()
        self._server = self._start_grpc() if self.protocol == "grpc" else self._start_http()

    def stop(self):
        self._stopped.set()
        if isinstance(self._server, ThreadingHTTPServer):
            self._server.shutdown()
            self._server.server_close()
        elif self._server:
            self._server.stop(None).wait()
        self._server = None

    def _take(self, request):
        """A `Reply`, or why it is refused, if it is."""
        self.times.append(time.monotonic())
        self.calls += 1
        if self.replies:
            return self.replies.pop(0)
        refusal = "too late" if self.hanging else self.refusal
        while self.hanging and not self._stopped.wait(0.05):
            pass
        if not refusal:
            self.requests.append(request)
        return refusal

    def _start_grpc(self):
        def export(signal, body, context):
            reply = self._take(Request(body, context.invocation_metadata(), signal))
            if not isinstance(reply, Reply):
                reply = Reply("PERMISSION_DENIED" if reply else "OK", reply.encode())
            context.set_trailing_metadata(tuple(reply.headers.items()))
            if reply.status != "OK":
                context.abort(grpc.StatusCode[reply.status], reply.body.decode())
            return reply.body

        server = grpc.server(ThreadPoolExecutor(32))
        for signal in ("metrics", "logs"):
            service = f"opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service"
            methods = {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        if self._tls:
            chain = [(self._tls.key.read_bytes(), self._tls.certificate.read_bytes())]
            authority = self._authority and self._authority.read_bytes()
            server.add_secure_port(self._address, grpc.ssl_server_credentials(chain, authority, bool(authority)))
        else:
            server.add_insecure_port(self._address)
        server.start()
        return server

    def _start_http(self):
        take, stopped, played = self._take, self._stopped, self.played

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                refusal = take(Request(body, self.headers.items(), self.path))
                if isinstance(refusal, Reply):
                    self.play(refusal)
                    return
                self.send_response(403 if refusal else 200, refusal or None)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def play(self, reply):
                headers = {"Content-Type": "application/x-protobuf", "Content-Length": len(reply.body)} | reply.headers
                lines = [f"HTTP/1.0 {reply.status} {self.responses[reply.status][0]}"]
                lines += [f"{name}: {value}" for name, value in headers.items() if value is not None]
                whole = "\r\n".join([*lines, "", ""]).encode() + reply.body
                fast = whole[: reply.slow_from]
                self.wfile.write(fast)
                for byte in whole[len(fast) :]:
                    stopped.wait(0.1)
                    self.wfile.write(bytes([byte]))
                played.append(reply)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in self._host else socket.AF_INET

        server = Server((self._host, self.port), Handler)
        if self._tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self._authority)
            context.load_cert_chain(*self._tls)
            context.verify_mode = ssl.CERT_REQUIRED if self._authority else ssl.CERT_NONE
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server
