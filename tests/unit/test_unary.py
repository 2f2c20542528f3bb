"""Our small gRPC client, against grpcio's server."""

import socket
import threading

import pytest

from exporter.kubernetes.grpc_client import CallError, Client
from exporter.kubernetes.podresources import METHOD
from tests.support.kubelet import RECORDED, Kubelet, recorded_pods


def test_one_connection_carries_more_than_its_window():
    with Kubelet(recorded_pods()) as kubelet:
        client, kubelet.size = Client(str(kubelet.socket)), 16 << 20
        assert all(len(client.call(METHOD, 60)) > 15 << 20 for _ in range(6))


def test_a_restart_between_two_calls_goes_unnoticed():
    with Kubelet() as kubelet:
        client = Client(str(kubelet.socket))
        assert client.call(METHOD, 30) == RECORDED
        kubelet.restart()
        assert client.call(METHOD, 30) == RECORDED


def test_an_unknown_method():
    with Kubelet() as kubelet, pytest.raises(CallError, match="does not have that call"):
        Client(str(kubelet.socket)).call("/v1.PodResourcesLister/Nothing", 30)


def test_a_server_that_is_no_grpc_server():
    def answer():
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    kubelet = Kubelet()  # only for its short path
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(kubelet.socket))
        server.listen()
        threading.Thread(target=answer).start()
        with pytest.raises(CallError, match="broke off"):
            Client(str(kubelet.socket)).call(METHOD, 30)
