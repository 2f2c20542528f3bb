"""
One gRPC call on a Unix socket, over the HTTP/2 library h2.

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
_PREFIX = 5  # before a message: whether it is compressed, and its length
_STATUSES = {"8": "it limits the rate of calls", "12": "it does not have that call", "14": "it is unavailable"}
_CONFIGURATION = H2Configuration(
    header_encoding="latin-1", validate_outbound_headers=False, normalize_outbound_headers=False
)


class CallError(Exception):
    """Its text says what the server did."""


def call(path: str, method: str, seconds: float) -> bytes:
    """The answer to an empty request. Each call connects anew, so a server that has restarted needs no care."""
    deadline = time.monotonic() + seconds
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(seconds)
            connection.connect(path)
            body, status = _exchange(connection, method, deadline)
    except ConnectionRefusedError:
        raise CallError("nothing listens on its socket") from None
    except TimeoutError:
        raise CallError(f"it gave no answer in {seconds:g} s") from None
    except OSError as error:
        raise CallError(f"{path}: {error.strerror or error}") from None
    except H2Error:
        raise CallError("it does not speak gRPC") from None
    if status != "0":
        raise CallError(_STATUSES.get(status, f"its answer has the gRPC status {status[:10]!r}"))
    if body[:_PREFIX] != max(len(body) - _PREFIX, 0).to_bytes(_PREFIX):
        raise CallError("its answer is not one whole message")
    return bytes(memoryview(body)[_PREFIX:])


def _exchange(connection: socket.socket, method: str, deadline: float) -> tuple[bytearray, str]:
    http = H2Connection(_CONFIGURATION)
    # Room for more than the longest answer, so that the server never waits for us.
    http.local_settings = Settings(initial_values={SettingCodes.INITIAL_WINDOW_SIZE: 2 * MOST_BYTES})
    http.initiate_connection()
    http.increment_flow_control_window(2 * MOST_BYTES)
    request = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
    http.send_headers(1, [*request.items(), ("content-type", "application/grpc"), ("te", "trailers")])
    http.send_data(1, bytes(_PREFIX), end_stream=True)
    body, status = bytearray(), ""
    while True:
        if outgoing := http.data_to_send():
            connection.sendall(outgoing)
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        connection.settimeout(left)
        if not (received := connection.recv(65536)):
            raise CallError("it closed the connection")
        for event in http.receive_data(received):
            if isinstance(event, events.DataReceived):
                body += event.data
            elif isinstance(event, events.ResponseReceived | events.TrailersReceived):
                status = next((str(value) for name, value in event.headers if str(name) == "grpc-status"), status)
            elif isinstance(event, events.StreamEnded):
                return body, status
            elif isinstance(event, events.StreamReset | events.ConnectionTerminated):
                raise CallError("it broke off the call")
        if len(body) > MOST_BYTES:
            raise CallError(f"its answer is larger than {MOST_BYTES >> 20} MiB")
