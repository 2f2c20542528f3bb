"""TLS, client certificates and basic auth, from exporter-toolkit's file."""

import contextlib
import json
import re
import shutil
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import bcrypt
import pytest

from exporter.config.values import UsageError
from exporter.outputs.web.webconfig import WebConfigFile
from tests.support.certificates import Authority
from tests.support.listener import get, hashed, listening

TLS = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n"
MUTUAL = TLS + "  client_ca_file: authority.crt\n  client_auth_type: RequireAndVerifyClientCert\n"
USERS = f"basic_auth_users:\n  prometheus: {hashed('pass:wörd')}\n"
USER = "prometheus:pass:wörd"


@pytest.fixture
def authority(tmp_path):
    authority = Authority(tmp_path)
    authority.issue("server")
    return authority


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "new.yaml").write_bytes(text.encode(encoding))
        return (tmp_path / "new.yaml").replace(tmp_path / "web.yaml")

    return write


@contextlib.contextmanager
def handshake(port, context):
    with (
        socket.create_connection(("127.0.0.1", port), 20) as raw,
        context.wrap_socket(raw, server_hostname="127.0.0.1") as connection,
    ):
        yield connection


def served_name(port, authority):
    with handshake(port, authority.client()) as connection:
        return connection.getpeercert()["subject"][0][0][1]


def test_tls_refuses_plain_http_and_outlasts_silent_handshakes(authority, write):
    with listening(write(TLS)) as port, contextlib.ExitStack() as silent:
        with pytest.raises(ConnectionError):
            get(port)
        for _ in range(80):
            silent.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert get(port, tls=authority.client()).body == b"/metrics"
        assert len(get(port, "/large", tls=authority.client()).body) == 16 << 20


def test_pem_in_the_file_itself(authority, write, tmp_path):
    inline = {"cert": (tmp_path / "server.crt").read_text(), "key": (tmp_path / "server.key").read_text()}
    with listening(write(json.dumps({"tls_server_config": inline}))) as port:
        assert served_name(port, authority) == "server"


def test_versions_and_cipher_suites(authority, write):
    old = authority.client()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with listening(write(TLS + "  cipher_suites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256]")) as port:
        with handshake(port, old) as connection:
            assert connection.cipher()[0] == "ECDHE-ECDSA-CHACHA20-POLY1305"
        write(TLS + "  min_version: tls13")
        with pytest.raises(ssl.SSLError):
            get(port, tls=old)


def test_client_certificates_guard_all_but_the_probes(authority, write, tmp_path):
    stranger = Authority(tmp_path, "other").issue("stranger", "DNS:prometheus")
    with listening(write(MUTUAL + "  client_allowed_sans: [prometheus]")) as port:
        assert get(port, tls=authority.client(authority.issue("good", "DNS:prometheus"))).status == 200
        assert get(port, tls=authority.client(authority.issue("unlisted", "DNS:grafana"))).status == 403
        with pytest.raises((ssl.SSLError, ConnectionError)):
            get(port, tls=authority.client(stranger))
        paths = ("/metrics", "/", "/healthz/../metrics", "/healthz", "/readyz")
        assert [get(port, path, tls=authority.client()).status for path in paths] == [403, 403, 403, 200, 200]


def test_an_optional_certificate_is_needed_once_names_are_listed(authority, write):
    optional = MUTUAL.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven")
    with listening(write(optional)) as port:
        assert get(port, tls=authority.client()).status == 200
        write(optional + "  client_allowed_sans: [prometheus]")
        assert get(port, tls=authority.client()).status == 403


def test_a_renewed_certificate_is_served_once_its_key_is_there_too(authority, write, tmp_path):
    renewed = authority.issue("renewed")
    with listening(write(TLS)) as port:
        shutil.move(renewed.certificate, tmp_path / "server.crt")
        assert served_name(port, authority) == "server"
        shutil.move(renewed.key, tmp_path / "server.key")
        assert served_name(port, authority) == "renewed"


def test_a_secret_volume_that_swaps_its_link(authority, write, tmp_path):
    def mount(name):
        (tmp_path / name).mkdir()
        for source, target in zip(authority.issue(name), ("server.crt", "server.key"), strict=True):
            source.rename(tmp_path / name / target)
        (tmp_path / "link").symlink_to(name)
        (tmp_path / "link").replace(tmp_path / "..data")

    mount("first")
    with listening(write(TLS.replace(": server", ": ..data/server"))) as port:
        assert served_name(port, authority) == "first"
        mount("second")
        assert served_name(port, authority) == "second"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_basic_auth_guards_all_but_the_probes(write, encoding):
    text = USERS + "http_server_config:\n  headers: {X-Frame-Options: deny}\n"
    with listening(write(text.replace("\n", "\r\n"), encoding)) as port:
        users = (USER, None, "prometheus:wrong", "nobody:pass:wörd", "prometheus", "\0:" + "x" * 200, USER)
        assert [get(port, user=user).status for user in users] == [200, 401, 401, 401, 401, 401, 200]
        assert get(port).headers["WWW-Authenticate"].startswith("Basic")
        assert get(port, user=USER).headers["X-Frame-Options"] == "deny"
        assert [get(port, path).status for path in ("/", "/healthz", "/readyz")] == [401, 200, 200]


def test_a_changed_password_replaces_the_remembered_one(write):
    with listening(write(USERS)) as port:
        assert get(port, user=USER).status == 200
        write(f"basic_auth_users: {{prometheus: {hashed('new')}}}")
        assert [get(port, user=user).status for user in (USER, "prometheus:new")] == [401, 200]


@pytest.mark.parametrize("text", ["", "{broken", MUTUAL, TLS + USERS], ids=["empty", "broken", "no users", "no CA"])
def test_a_file_caught_half_written_opens_nothing(authority, write, caplog, text):
    client = authority.client(authority.issue("client"))
    with listening(write(MUTUAL + USERS)) as port:
        write(text)
        assert get(port, tls=authority.client(), user=USER).status == 403
        assert [get(port, tls=client, user=user).status for user in (None, USER)] == [401, 200]
    assert caplog.text.count("stays as it was") == 1


def test_wrong_passwords_hold_up_neither_a_known_scraper_nor_a_probe(write, monkeypatch):
    checked = threading.Event()
    with listening(write(USERS)) as port, ThreadPoolExecutor(20) as pool:
        assert get(port, user=USER).status == 200
        monkeypatch.setattr(bcrypt, "checkpw", lambda *_: not checked.wait(30))
        wrong = [pool.submit(get, port, user=f"prometheus:{number}") for number in range(20)]
        assert next(as_completed(wrong)).result().status == 429
        assert (get(port, user=USER).status, get(port, "/healthz").status) == (200, 200)
        checked.set()
        assert {one.result().status for one in wrong} == {401, 429}


def test_a_file_that_guards_nothing_gets_a_warning(write, caplog):
    WebConfigFile(str(write("")))
    assert "neither TLS nor basic auth" in caplog.text


REFUSED = {
    "tls_config: {}": "did you mean tls_server_config?",
    "tls_server_config: {cert_file: server.crt}": "needs key_file",
    TLS.replace("server.key", "gone.key"): "gone.key can't be read",
    TLS.replace("server.key", "authority.key"): "not a pair",
    TLS.replace("server.key", "'-----BEGIN hunter2'"): "give a path here",
    TLS + "  client_ca_file: authority.crt": "need client_auth_type",
    TLS + "  client_auth_type: RequireAndVerifyClientCert": "needs client_ca_file",
    TLS + "  client_auth_type: RequireAnyClientCert": "'RequireAnyClientCert' is not supported",
    MUTUAL.replace("authority.crt", "authority.key"): "the client CA is not a certificate",
    TLS + "  min_version: TLS10": "choose from TLS12, TLS13",
    TLS + "  min_version: TLS13\n  max_version: TLS12": "above max_version",
    TLS + "  cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]": "cipher_suites: 'TLS_RSA_WITH_RC4_128_SHA' is not",
    TLS + "  curve_preferences: [X25519]": "curve_preferences is not supported",
    "basic_auth_users: {alice: hunter2}": "the password of 'alice' is not a bcrypt hash",
    "basic_auth_users: {bob:hunter2}": "the password of 'bob' is not a bcrypt hash",
    "basic_auth_users:\n  alice:hunter2": "expected 'name: value' lines",
    "basic_auth_users:\n  alice: 'hunter2": "line ",
    'http_server_config: {headers: {A: "b\\r\\nc: d"}}': "not one line of ASCII",
    "http_server_config: {headers: {content-length: 1}}": "can't be set",
}


@pytest.mark.parametrize(("text", "message"), REFUSED.items(), ids=REFUSED.values())
def test_a_bad_file_is_refused_with_the_cause_and_no_secret(authority, write, text, message):
    with pytest.raises(UsageError, match=re.escape(message)) as refusal:
        WebConfigFile(str(write(text)))
    assert "hunter2" not in str(refusal.value)
