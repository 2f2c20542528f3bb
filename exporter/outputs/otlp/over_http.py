"""The session through which the SDK's exporters speak OTLP over HTTP. It reads the answers, and keeps the deadline."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Any

import requests
from google.protobuf.message import DecodeError, Message
from requests.adapters import HTTPAdapter

from exporter.http_client import cause, retry_after, tls_context
from exporter.outputs.otlp.delivery import Answer, Delivery, answer_of
from exporter.outputs.otlp.settings import OtlpSettings

_MOST_BYTES = 4 << 20  # of an answer, as the specification recommends
_SDK_HEADERS = ("content-type", "content-encoding", "user-agent")
_RETRYABLE = (429, 502, 503, 504)


class _Adapter(HTTPAdapter):
    """Makes connections that trust what `tls_context` does, and tells of each one's socket."""

    def __init__(self, on_connect: Callable[[Any], None]) -> None:
        super().__init__()
        self._on_connect = on_connect

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        on_connect = self._on_connect
        if pool.ConnectionCls is type(pool).ConnectionCls:

            class Connection(pool.ConnectionCls):  # type: ignore[misc]
                def connect(self) -> None:
                    if pool.scheme == "https":
                        self.ssl_context = tls_context()
                    super().connect()
                    on_connect(self.sock)

            pool.ConnectionCls = Connection
        return pool


class Session(requests.Session):
    """
    Tells a delivery of each try. For one thread and one endpoint, so it has one connection at a time.

    The library's time-out starts anew with each byte, so a timer cuts the connection at the deadline.
    """

    def __init__(self, settings: OtlpSettings, delivery: Delivery, response_type: type[Message]) -> None:
        super().__init__()
        self._settings = settings
        self._delivery = delivery
        self._response_type = response_type
        self._socket: socket.socket | None = None
        self._is_late = False
        for scheme in ("http://", "https://"):
            self.mount(scheme, _Adapter(self._note_socket))

    def _note_socket(self, connected: Any) -> None:
        self._socket = getattr(connected, "socket", connected)  # through an HTTPS proxy, it is wrapped
        if self._is_late:
            self._cut()

    def _cut(self) -> None:
        self._is_late = True
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # below TLS, which another thread is using

    def get_redirect_target(self, resp: requests.Response) -> None:
        """None is followed, since the headers may hold a key. The library would also read its body without a limit."""

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        settings = self._settings
        kept = {name: text for name, text in options["headers"].items() if name.lower() in _SDK_HEADERS}
        chain = settings.client_certificate
        self.cert = (chain, settings.client_key or chain) if chain else None
        # Only as an argument does an authority win over the machine's REQUESTS_CA_BUNDLE.
        self.verify = settings.certificate or True
        options.update(headers=kept | settings.headers, verify=self.verify)
        return super().request(*arguments, **options)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        left = self._delivery.begin_try()
        self._is_late = False
        timer = threading.Timer(left, self._cut)
        timer.start()
        try:
            with super().send(request, **options | {"stream": True, "timeout": left}) as response:
                answer = _answer(response, self._response_type)
        except Exception as error:
            self._end_try(timer, Answer(False, cause(error), can_retry=True))
            raise requests.ConnectionError from None
        self._end_try(timer, answer)
        response.headers.pop("Retry-After", None)  # the delivery keeps the pause, and the SDK its own backoff
        return response

    def _end_try(self, timer: threading.Timer, answer: Answer) -> None:
        timer.cancel()
        timer.join()
        self._delivery.end_try(self._delivery.timed_out() if self._is_late else answer)  # a cut answer can look whole


def _answer(response: requests.Response, response_type: type[Message]) -> Answer:
    status = response.status_code
    heading = f"it answered {status} {response.reason}".strip()
    body = bytearray()
    for chunk in response.iter_content(65536):
        body += chunk
        if len(body) > _MOST_BYTES:
            return Answer(False, f"{heading}, with more than {_MOST_BYTES >> 20} MiB")
    kind = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if 200 <= status < 300:  # Loki answers 204
        if parsed := _parse(bytes(body), kind, response_type):
            return answer_of(parsed)
        return Answer(False, f"{heading}, but not in OTLP ({kind or 'no content type'})")
    if 300 <= status < 400:
        target = response.headers.get("Location", "").partition("?")[0]
        return Answer(False, f"{heading}, and redirects are not followed: {target or 'it names no place'}")
    reason = ": ".join(filter(None, (heading, _reason(bytes(body), kind))))
    if status not in _RETRYABLE:
        return Answer(False, reason)
    return Answer(False, reason, can_retry=True, pause=retry_after(response.headers.get("Retry-After")) or 0.0)


def _parse(body: bytes, kind: str, message_type: type[Message]) -> Any:
    """None if it is no such message. A server must answer in the request's encoding, but JSON is as clear."""
    if body and kind == "application/json":
        from google.protobuf import json_format

        with contextlib.suppress(json_format.ParseError, ValueError):
            return json_format.Parse(body, message_type(), ignore_unknown_fields=True)
    elif not (body and kind == "text/html"):
        with contextlib.suppress(DecodeError):
            return message_type.FromString(body)
    return None


def _reason(body: bytes, kind: str) -> str:
    """The message of a Status, as the specification has it, or else the text that proxies and some servers send."""
    from google.rpc.status_pb2 import Status

    if (status := _parse(body, kind, Status)) and status.message:
        return str(status.message)
    return body.decode(errors="replace") if kind in ("text/plain", "application/json", "") else ""
