"""The health socket against grpc-go, which asks again the moment that a stream ends, as Intel's clients do."""

import subprocess

from tests.lab.servers import tool
from tests.support.exporter import Exporter
from tests.support.health_socket import HEALTH, SocketFolder

CLIENTS, RESTARTS = 8, 5


def test_no_stream_breaks_when_exporters_take_over_from_each_other():
    def heard(series):
        return series.value("sysman_exporter_health_socket_clients") == CLIENTS

    with SocketFolder() as path:
        command = [tool("health-client"), path, HEALTH, "1s"]
        clients = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(CLIENTS)]
        try:
            for _ in range(RESTARTS):
                with Exporter("--simulate=b60", "--interval=250ms", f"--health.socket={path}") as exporter:
                    exporter.until(heard, timeout=30)
        finally:
            for client in clients:
                client.kill()
        for client in clients:
            lines = [line for line in client.communicate()[0].splitlines() if not line.startswith("message")]
            assert lines == ["open", "end"] * RESTARTS
