"""An OTLP receiver on loopback, over HTTP or gRPC.

with Receiver("grpc") as receiver, Exporter(env=receiver.env):
    receiver.points("hw.power")
"""

import gzip
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import grpc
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


def _attributes(pairs):
    return {pair.key: pair.value.string_value for pair in pairs}


class Request:
    def __init__(self, body, headers, path=""):
        self.size, self.path = len(body), path
        self.headers = {name.lower(): value for name, value in headers}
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

    `requests` are those that were accepted, and `calls` counts all. gRPC has its default limit of 4 MiB. With `tls`,
    a certificate and key, it demands a client certificate from `authority`.
    """

    def __init__(self, protocol, tls=None, authority=None):
        self.protocol, self.port, self._tls, self._authority = protocol, free_port(), tls, authority
        self.requests, self.calls, self.refusal, self.hanging = [], 0, "", False
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{'https' if tls else 'http'}://127.0.0.1:{self.port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_METRIC_EXPORT_INTERVAL": "200",
            "no_proxy": "127.0.0.1",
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
        """Why it is refused, if it is."""
        self.calls += 1
        refusal = "too late" if self.hanging else self.refusal
        while self.hanging and not self._stopped.wait(0.05):
            pass
        if not refusal:
            self.requests.append(request)
        return refusal

    def _start_grpc(self):
        def export(body, context):
            if refusal := self._take(Request(body, context.invocation_metadata())):
                context.abort(grpc.StatusCode.PERMISSION_DENIED, refusal)
            return b""

        server = grpc.server(ThreadPoolExecutor(32))
        service = "opentelemetry.proto.collector.metrics.v1.MetricsService"
        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        if self._tls:
            chain = [(self._tls.key.read_bytes(), self._tls.certificate.read_bytes())]
            credentials = grpc.ssl_server_credentials(chain, self._authority.read_bytes(), require_client_auth=True)
            server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        else:
            server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        return server

    def _start_http(self):
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                refusal = take(Request(body, self.headers.items(), self.path))
                self.send_response(403 if refusal else 200, refusal or None)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if self._tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self._authority)
            context.load_cert_chain(*self._tls)
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server
