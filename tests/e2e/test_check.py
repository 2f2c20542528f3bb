"""`check` answers as node-problem-detector expects: 0 healthy, 1 faulty, 2 unknown."""

import json

import pytest

from exporter.outputs.web.routes import Response
from tests.support.certificates import Authority
from tests.support.exporter import Exporter, eventually, free_port, run
from tests.support.listener import get, hashed, listening

STARTING = {"node": "n", "versions": {}, "families": [], "missing": 0, "gpus": []}
EMPTY = STARTING | {"versions": {"version": "0.2.0"}, "families": ["health"]}
UNREAD = EMPTY | {"gpus": [{"address": "a", "state": "unknown", "faults": []}]}


def check(*arguments, env=None):
    result = run("check", *arguments, env=env)
    return result.returncode, (result.stdout + result.stderr).strip()


def test_a_fault_is_1_and_names_the_gpu(tmp_path):
    (tmp_path / "node.yaml").write_text("node: max1550x2\nevents: [{gpu: 1, fault: memory_health}]")
    with Exporter(f"--simulate={tmp_path}/node.yaml", "--interval=500ms") as exporter:
        exporter.until(lambda series: bool(series.find("hw_gpu_fault")))
        assert check(f"--web.listen-address=:{exporter.port}") == (1, "0000:04:00.0: memory")


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (200, json.dumps(UNREAD).encode(), "no readings from a"),
        (200, json.dumps(UNREAD | {"families": []}).encode(), "the family health is off"),
        (200, json.dumps(EMPTY).encode(), "has found no GPU"),
        (200, json.dumps(STARTING).encode(), "has not taken a sample"),
        (200, b"node_load1 1\n", "is not a sysman-exporter"),
        (200, b"<html>\xff", "is not a sysman-exporter"),
        (503, b"", "status 503"),
    ],
    ids=["unread", "health off", "no GPU", "starting", "another exporter", "junk", "refusal"],
)
def test_what_is_not_known_is_2(status, body, message):
    with listening(answer=lambda *_: Response(status, {}, body)) as port:
        code, printed = check("--url", f"127.0.0.1:{port}/metrics")
    assert code == 2
    assert message in printed


def test_no_answer_and_a_bad_url_are_2():
    url = f"http://127.0.0.1:{free_port()}"
    assert check("--url", url.replace("//", "//me:hunter2@")) == (2, f"{url} does not answer: Connection refused")
    assert check("--url", "http://two words")[0] == 2


def test_healthy_is_0_through_tls_and_basic_auth_and_no_secret_is_logged(tmp_path):
    authority, password = Authority(tmp_path), hashed("hunter2")
    server, client = authority.issue("server"), authority.issue("client")
    (tmp_path / "web.yaml").write_text(
        "tls_server_config: {cert_file: server.crt, key_file: server.key, client_ca_file: authority.crt,\n"
        f"  client_auth_type: RequireAndVerifyClientCert}}\nbasic_auth_users: {{me: {password}}}"
    )
    (tmp_path / "credentials").write_text("me:hunter2\r\n", "utf-8-sig")
    shared = {"SYSMAN_EXPORTER_WEB_CONFIG_FILE": str(tmp_path / "web.yaml")}
    certificate = (f"--cert-file={client.certificate}", f"--key-file={client.key}")
    credentials = f"--credentials-file={tmp_path}/credentials"
    with Exporter("--simulate=b60x2", "--log.level=debug", env=shared) as exporter:
        eventually(lambda: get(exporter.port, "/readyz", tls=authority.client()).status == 200)
        address = f"127.0.0.1:{exporter.port}"
        healthy = (0, "2 of 2 GPUs healthy")
        assert check(f"--url={address}", f"--ca-file={authority.certificate}", *certificate, credentials) == healthy
        assert "certificate verify failed" in check(f"--url=https://{address}")[1]

        in_its_pod = shared | {"SYSMAN_EXPORTER_WEB_LISTEN_ADDRESS": f":{exporter.port}"}
        assert check(*certificate, credentials, env=in_its_pod) == healthy
        refused = f"https://{address} answered with status 401; ask where it runs, or give --web.token-file, "
        refused += "--credentials-file, or --cert-file and --key-file"
        assert check(*certificate, env=in_its_pod) == (2, refused)

        (tmp_path / "web.yaml").write_text("basic_auth_users: {me:hunter2}")
        assert get(exporter.port, tls=authority.client(client), user="me:hunter3").status == 500
        assert "web.yaml" in exporter.log
        secrets = ("hunter", "bWU6aHVudGVy", password, server.key.read_text().splitlines()[1])
        assert [secret for secret in secrets if secret in exporter.log] == []
