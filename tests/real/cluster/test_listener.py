"""TLS, client certificates and basic auth from the chart, with probes that still pass; and OTLP with its Secret."""

import base64
import contextlib
import http.client
import http.server
import json
import queue
import ssl
import sys
import threading

import bcrypt
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.lab.cluster import NODE_ADDRESS, Namespace, command, kubectl, network, request, shell
from tests.lab.objects import secret
from tests.support.exporter import eventually

pytestmark = pytest.mark.usefixtures("cluster")


def certificate(folder, name, alternative_name):
    """Self-signed, so it is its own authority. Returns the paths of the certificate and its key."""
    paths = folder / f"{name}.crt", folder / f"{name}.key"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", paths[1]]
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={alternative_name}"]
    command("openssl", "req", "-x509", *key, *names, "-out", paths[0])
    return paths


def test_probes_pass_while_metrics_need_a_certificate_and_a_password(tmp_path):
    server, client = certificate(tmp_path, "server", "DNS:exporter"), certificate(tmp_path, "client", "DNS:scraper")
    anonymous, certified = (ssl.create_default_context(cafile=server[0]) for _ in range(2))
    anonymous.check_hostname = certified.check_hostname = False
    certified.load_cert_chain(*client)
    password = {"Authorization": f"Basic {base64.b64encode(b'prometheus:swordfish').decode()}"}

    with Namespace("listener", "restricted") as namespace:
        namespace.apply(
            secret("server", {"tls.crt": server[0].read_text(), "tls.key": server[1].read_text()}),
            secret("scrapers", {"ca.crt": client[0].read_text()}),
        )
        release = namespace.install(
            {
                "simulate": {"node": "b60"},
                "tls": {"secretName": "server", "clientCASecretName": "scrapers"},
                "basicAuth": {"users": {"prometheus": bcrypt.hashpw(b"swordfish", bcrypt.gensalt(4)).decode()}},
                "service": {"port": 9443},
                "livenessProbe": {"periodSeconds": 1, "failureThreshold": 1000},
            }
        )

        def status(path, tls, headers=None):
            return request(release.address, path, port=9443, tls=tls, headers=headers)[0]

        assert "hw_gpu_up{" in request(release.address, "/metrics", port=9443, tls=certified, headers=password)[1]
        assert status("/metrics", certified) == 401
        assert status("/metrics", anonymous, password) in (401, 403)
        assert status("/healthz", anonymous) == 200
        assert "/readyz answers" in release.helm("test", "--logs")

        def fleet(flags):
            asking = f"in-net {sys.executable} -m exporter fleet history --kubeconfig {tmp_path}/config"
            return shell(f"{asking} --exporter-namespace {namespace.name} {flags} || true")

        (tmp_path / "config").write_text(kubectl("config", "view", "--raw", "--flatten"))
        (tmp_path / "login").write_text("prometheus:swordfish\n")
        login = f"--credentials-file {tmp_path}/login --cert-file {client[0]} --key-file {client[1]}"
        assert "1 of 1 node answered" in fleet(login)
        assert "1 of 1 node answered" in fleet(f"{login} --ca-file {server[0]}")
        assert "certificate verify failed" in fleet(f"{login} --ca-file {client[0]}")
        assert "its web file asks for --credentials-file" in fleet("")

        # Until the exporter listens, a probe may be refused. None may have been answered with an error.
        failures = [event["message"] for event in namespace.get("events") if event["reason"] == "Unhealthy"]
        assert [each for each in failures if "Liveness" in each and "connection refused" not in each] == []
        assert release.restarts == 0
        assert "swordfish" not in release.log


# Finds the process that holds the connection from the port argv[1], and tries what its user could do.
EXAMINE = """
import glob, json, os, socket, sys
rows = [line.split() for name in ("tcp", "tcp6") for line in open(f"/proc/net/{name}")]
[inode] = [row[9] for row in rows if row[2].endswith(f":{int(sys.argv[1]):04X}")]
def links(pid):
    return [os.path.realpath(each).rpartition("/fd/")[2] for each in glob.glob(f"/proc/{pid}/fd/*")]
[pid] = [pid for pid in os.listdir("/proc") if pid.isdigit() and f"socket:[{inode}]" in links(pid)]
status = {line.split(":")[0]: line.split()[1:] for line in open(f"/proc/{pid}/status")}
held = links(pid)
attempts = {
    "kubelet": lambda: socket.socket(socket.AF_UNIX).connect("/var/lib/kubelet/pod-resources/kubelet.sock"),
    "store": lambda: [open(each) for each in glob.glob("/var/lib/sysman-exporter/*.db")][0],
    "token": lambda: open("/var/run/secrets/kubernetes.io/serviceaccount/token"),
}
def succeeding():
    for name, attempt in attempts.items():
        try:
            attempt()
            yield name
        except PermissionError:
            pass
as_root = list(succeeding())
os.setgroups([])
os.setgid(int(status["Gid"][1]))
os.setuid(int(status["Uid"][1]))
print(json.dumps([status, held, as_root, list(succeeding())]))
"""


def holder_of_a_scrape(release):
    with network(), contextlib.closing(http.client.HTTPConnection(release.address, 9401, timeout=20)) as connection:
        connection.request("GET", "/metrics")
        assert b"sysman_exporter_build_info" in connection.getresponse().read()
        return json.loads(release.run("python3", "-c", EXAMINE, connection.sock.getsockname()[1]))


def test_by_default_the_process_that_holds_a_scrape_has_no_privilege():
    with Namespace("unprivileged") as namespace:
        release = namespace.install({"watchPods": {"enabled": True}})  # or there would be no token
        status, held, as_root, as_its_user = holder_of_a_scrape(release)
        assert (status["Uid"], status["Gid"], status["Groups"]) == (["65533"] * 4, ["65533"] * 4, [])
        assert {int(*status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
        assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
        assert {name.partition(":")[0] for name in held} == {"socket", "pipe", "/dev/null"}
        assert (as_root, as_its_user) == (["kubelet", "store", "token"], [])

        release.upgrade({"gpuAccess": "plugin", "privileges": "root", "listener": {"addCapabilities": True}})
        eventually(lambda: "the listener runs as user 65533 with no capability" in release.log)


def test_otlp_goes_to_the_node_with_the_secrets_headers(tmp_path):
    received = queue.SimpleQueue()

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.put((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    paths = certificate(tmp_path, "collector", f"IP:{NODE_ADDRESS}")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*paths)
    with network():
        server = http.server.ThreadingHTTPServer((NODE_ADDRESS, 0), Receiver)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    with server, Namespace("otlp", "restricted") as namespace:
        namespace.apply(secret("otlp", {"headers": "x-api-key=swordfish", "ca.crt": paths[0].read_text()}))
        otlp = {
            "endpoint": f"https://$(HOST_IP):{server.server_port}",
            "intervalSeconds": 1,
            "headersSecret": {"name": "otlp"},
            "caSecretName": "otlp",
            "resourceAttributes": {"k8s.cluster.name": "east, a=b"},
        }
        namespace.install({"simulate": {"node": "b60"}, "otlp": otlp})
        path, headers, body = received.get(timeout=30)
        server.shutdown()

    assert (path, headers["x-api-key"]) == ("/v1/metrics", "swordfish")
    [sent] = ExportMetricsServiceRequest.FromString(body).resource_metrics
    resource = {attribute.key: attribute.value.string_value for attribute in sent.resource.attributes}
    assert resource["k8s.cluster.name"] == "east, a=b"
    assert not {"k8s.pod.name", "k8s.namespace.name"} & set(resource)
    assert "hw.gpu.up" in {metric.name for scope in sent.scope_metrics for metric in scope.metrics}
