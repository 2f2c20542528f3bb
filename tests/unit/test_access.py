"""Who may read what: loopback, the token, the web file's credentials, and anyone else."""

import pytest

from exporter.config.values import UsageError
from exporter.outputs.web.messages import plain
from exporter.outputs.web.token_file import read_token
from tests.support.certificates import Authority
from tests.support.listener import get, hashed, listening

PATHS = ("/healthz", "/readyz", "/metrics", "/api/v1/gpus", "/", "/api/v1/events", "/api/v1/jobs")
ALL, NO_HISTORY, ONLY_PROBES = [200] * 7, [200] * 5 + [403] * 2, [200] * 2 + [401] * 3 + [403] * 2
ELSEWHERE = "127.0.0.6"  # from which Istio's sidecar passes on another pod's connection
BEARER = {"Authorization": "Bearer s3cret"}
TLS = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n  client_ca_file: authority.crt\n"


def answer(request):
    return plain(200, str(request.is_trusted))


def statuses(port, **how):
    return [get(port, path, **how).status for path in PATHS]


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("s3cret\n")
    return tmp_path / "token"


def test_without_any_credential_only_loopback_gets_the_history(listen):
    with listen(answer=answer) as port:
        assert (statuses(port), statuses(port, source=ELSEWHERE)) == (ALL, NO_HISTORY)
        assert statuses(port, source=ELSEWHERE, headers=BEARER, user="any:body") == NO_HISTORY
        assert [get(port, "/", source=source).body for source in (None, ELSEWHERE)] == [b"True\n", b"False\n"]
        assert b"kubectl port-forward" in get(port, "/api/v1/jobs?limit=1", source=ELSEWHERE).body


def test_loopback_is_known_in_both_ip_versions_on_one_socket(listen):
    with listen(host="", answer=answer) as port:
        assert [statuses(port, host=host) for host in ("127.0.0.1", "::1")] == [ALL, ALL]
        assert statuses(port, source=ELSEWHERE) == NO_HISTORY


@pytest.mark.parametrize("header", ["X-Forwarded-For", "forwarded", "X-Real-IP"])
def test_a_proxy_on_the_same_host_does_not_make_its_clients_local(header):
    with listening(answer=answer) as port:
        assert statuses(port, headers={header: "127.0.0.1"}) == NO_HISTORY


def test_with_a_token_others_get_nothing_without_it(listen, token):
    with listen(answer=answer, token_file=token) as port:
        assert statuses(port) == statuses(port, source=ELSEWHERE, headers=BEARER) == ALL
        assert get(port, source=ELSEWHERE, headers={"Authorization": "bearer s3cret"}).status == 200
        for wrong in ("", "Bearer", "Bearer s3cre", "Bearer s3cret2", "Basic s3cret", "s3cret", "Bearer s3crét"):
            assert statuses(port, source=ELSEWHERE, headers={"Authorization": wrong}) == ONLY_PROBES
        assert get(port, source=ELSEWHERE).headers["WWW-Authenticate"] == "Bearer"


def test_a_changed_token_replaces_the_old_one_and_a_lost_file_opens_nothing(log, listen, token):
    def accepted():
        given = ({"Authorization": f"Bearer {each}"} for each in ("s3cret", "newer-one", ""))
        return [get(port, source=ELSEWHERE, headers=each).status == 200 for each in given]

    with listen(answer=answer, token_file=token) as port:
        token.write_text("newer-one")
        assert accepted() == [False, True, False]
        token.write_text("")
        assert accepted() == [False, False, False]
        token.unlink()
        assert (accepted(), statuses(port)) == ([False, False, False], ALL)
        token.write_text("s3cret")
        assert accepted() == [True, False, False]
    assert ("no token is accepted" in log.text, "s3cret" in log.text) == (True, False)


def test_a_password_gives_the_history_and_is_needed_on_loopback_too(listen, token, tmp_path):
    (web := tmp_path / "web.yaml").write_text(f"basic_auth_users: {{ops: {hashed('word')}}}")
    with listen(web, answer=answer, token_file=token) as port:
        assert statuses(port) == statuses(port, source=ELSEWHERE) == [200] * 2 + [401] * 5
        assert statuses(port, source=ELSEWHERE, user="ops:word") == ALL
        assert statuses(port, source=ELSEWHERE, headers=BEARER) == ALL


def test_a_certificate_gives_the_history_and_no_token_stands_in_for_one(listen, token, tmp_path):
    authority = Authority(tmp_path)
    authority.issue("server")
    known, nameless = authority.client(authority.issue("client")), authority.client()
    (web := tmp_path / "web.yaml").write_text(TLS + "  client_auth_type: VerifyClientCertIfGiven")
    with listen(web, answer=answer) as port:
        assert [statuses(port, source=ELSEWHERE, tls=each) for each in (known, nameless)] == [ALL, NO_HISTORY]
    web.write_text(TLS + "  client_auth_type: RequireAndVerifyClientCert")
    with listen(web, answer=answer, token_file=token) as port:
        assert statuses(port, source=ELSEWHERE, tls=known) == ALL
        assert statuses(port, tls=nameless, headers=BEARER) == [200] * 2 + [403] * 5


@pytest.mark.parametrize("content", [b"abc.DEF-1_=", b"\xef\xbb\xbfabc.DEF-1_=\r\n", b"\n  abc.DEF-1_= \n\n"])
def test_a_token_is_read_however_an_editor_has_saved_it(content, token):
    token.write_bytes(content)
    assert read_token(str(token)) == "abc.DEF-1_="


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b" \n", "is empty"),
        (b"Bearer hunter2", "one word"),
        (b"hunter2\nhunter3", "one word"),
        ("hunter2".encode("utf-16"), "in UTF-8"),
        (b"hunter2" * 2000, "up to 8192"),
    ],
    ids=["blank", "with its scheme", "two lines", "utf-16", "long"],
)
def test_a_bad_token_is_refused_and_not_quoted(content, words, token):
    token.write_bytes(content)
    with pytest.raises(UsageError, match=words) as refusal:
        read_token(str(token))
    assert "hunter" not in str(refusal.value)
