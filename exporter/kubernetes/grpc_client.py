"""
Simple gRPC calls on a Unix socket, over the HTTP/2 library h2.

grpcio would do the same with 15 MiB more, and with threads that wake over a hundred times after each call.
"""

import socket
import time

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings

MOST_BYTES = 32 << 20
_WINDOW = 2 * MOST_BYTES  # room for more than the longest answer, so that the server never waits for us
_MOST_CALLS = 100  # on one connection, since h2 remembers each
_PREFIX = 5  # before a message: whether it is compressed, and its length
_STATUSES = {"8": "it limits the rate of calls", "12": "it does not have that call", "14": "it is unavailable"}
_CONFIGURATION = H2Configuration(
    header_encoding="latin-1",
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
)


class CallError(Exception):
    """A call failed. Its text says what the server did."""


class Connection:
    """One HTTP/2 connection to the server."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.calls = 0
        self._http = H2Connection(_CONFIGURATION)
        self._http.local_settings = Settings(initial_values={SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW})
        self._http.initiate_connection()

    def exchange(self, method: str, deadline: float) -> tuple[bytearray, str]:
        """The answer's bytes and its status."""
        http = self._http
        stream = self._http.get_next_available_stream_id()
        if (used := _WINDOW - http.inbound_flow_control_window) > 1 << 20:
            http.increment_flow_control_window(used)
        request = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
        http.send_headers(stream, [*request.items(), ("content-type", "application/grpc"), ("te", "trailers")])
        http.send_data(stream, bytes(_PREFIX), end_stream=True)
        body = bytearray()
        status = ""
        ended = False
        while True:
            if outgoing := http.data_to_send():
                self.socket.sendall(outgoing)
            if ended:
                return body, status
            self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
            if time.monotonic() > deadline:
                raise TimeoutError
            if not (received := self.socket.recv(65536)):
                raise ConnectionResetError
            for event in http.receive_data(received):
                if isinstance(event, events.DataReceived):
                    body += event.data
                elif isinstance(event, events.ResponseReceived | events.TrailersReceived):
                    status = next((str(value) for name, value in event.headers if str(name) == "grpc-status"), status)
                elif isinstance(event, events.StreamEnded):
                    ended = True
                elif isinstance(event, events.StreamReset | events.ConnectionTerminated) and not ended:
                    raise ConnectionResetError
            if len(body) > MOST_BYTES:
                raise CallError(f"its answer is larger than {MOST_BYTES >> 20} MiB")


class Client:
    """Makes calls to one server. For one thread."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._connection: Connection | None = None

    def call(self, method: str, seconds: float) -> bytes:
        """The answer to an empty request. Raises CallError."""
        try:
            body, status = self._exchange(method, time.monotonic() + seconds)
        except ConnectionRefusedError:
            raise CallError("nothing listens on its socket") from None
        except (ConnectionError, H2Error):
            raise CallError("it broke off the call") from None
        except TimeoutError:
            raise CallError(f"it gave no answer in {seconds:g} s") from None
        except OSError as error:
            raise CallError(f"{self._path}: {error.strerror or error}") from None
        if status != "0":
            raise CallError(_STATUSES.get(status, f"its answer has the gRPC status {status[:10]!r}"))
        if body[:_PREFIX] != max(len(body) - _PREFIX, 0).to_bytes(_PREFIX):
            raise CallError("its answer is not one whole message")
        return bytes(memoryview(body)[_PREFIX:])

    def _exchange(self, method: str, deadline: float) -> tuple[bytearray, str]:
        kept = self._connection
        self._connection = None
        connection = kept or Connection()
        try:
            if not kept:
                connection.socket.settimeout(max(deadline - time.monotonic(), 0.001))
                connection.socket.connect(self._path)
            answer = connection.exchange(method, deadline)
        except Exception as error:
            connection.socket.close()
            if kept and isinstance(error, ConnectionError | H2Error):  # the server has restarted since the last call
                return self._exchange(method, deadline)
            raise
        connection.calls += 1
        if connection.calls < _MOST_CALLS:
            self._connection = connection
        else:
            connection.socket.close()
        return answer
