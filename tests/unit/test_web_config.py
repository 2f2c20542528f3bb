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
from exporter.outputs.web.rate_limit import read_rate
from exporter.outputs.web.webconfig import WebConfigFile
from exporter.token_bucket import TokenBucket
from tests.support.certificates import Authority
from tests.support.exporter import eventually
from tests.support.listener import LARGE_PATH, get, hashed, listening, listening_apart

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


def test_tls_refuses_plain_http_and_outlasts_silent_handshakes(listen, authority, write):
    with listen(write(TLS)) as port, contextlib.ExitStack() as silent:
        with pytest.raises(ConnectionError):
            get(port)
        for _ in range(80):
            silent.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert get(port, tls=authority.client()).body == b"/metrics"
        assert len(get(port, LARGE_PATH, tls=authority.client()).body) == 16 << 20


def test_pem_in_the_file_itself(listen, authority, write, tmp_path):
    inline = {"cert": (tmp_path / "server.crt").read_text(), "key": (tmp_path / "server.key").read_text()}
    with listen(write(json.dumps({"tls_server_config": inline}))) as port:
        assert served_name(port, authority) == "server"


def test_versions_and_cipher_suites(listen, authority, write):
    old = authority.client()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with listen(write(TLS + "  cipher_suites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256]")) as port:
        with handshake(port, old) as connection:
            assert connection.cipher()[0] == "ECDHE-ECDSA-CHACHA20-POLY1305"
        write(TLS + "  min_version: tls13")
        with pytest.raises(ssl.SSLError):
            get(port, tls=old)


def test_client_certificates_guard_all_but_the_probes(listen, authority, write, tmp_path):
    stranger = Authority(tmp_path, "other").issue("stranger", "DNS:prometheus")
    with listen(write(MUTUAL + "  client_allowed_sans: [prometheus]")) as port:
        assert get(port, tls=authority.client(authority.issue("good", "DNS:prometheus"))).status == 200
        assert get(port, tls=authority.client(authority.issue("unlisted", "DNS:grafana"))).status == 403
        with pytest.raises((ssl.SSLError, ConnectionError)):
            get(port, tls=authority.client(stranger))
        paths = ("/metrics", "/", "/healthz/../metrics", "/healthz", "/readyz")
        assert [get(port, path, tls=authority.client()).status for path in paths] == [403, 403, 403, 200, 200]


def test_an_optional_certificate_is_needed_once_names_are_listed(listen, authority, write):
    optional = MUTUAL.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven")
    with listen(write(optional)) as port:
        assert get(port, tls=authority.client()).status == 200
        write(optional + "  client_allowed_sans: [prometheus]")
        assert get(port, tls=authority.client()).status == 403


def test_a_renewed_certificate_is_served_once_its_key_is_there_too(listen, authority, write, tmp_path):
    renewed = authority.issue("renewed")
    with listen(write(TLS)) as port:
        shutil.move(renewed.certificate, tmp_path / "server.crt")
        assert served_name(port, authority) == "server"
        assert get(port, "/healthz", tls=authority.client()).status == 200
        shutil.move(renewed.key, tmp_path / "server.key")
        assert served_name(port, authority) == "renewed"


def test_a_secret_volume_that_swaps_its_link(listen, authority, write, tmp_path):
    def mount(name):
        (tmp_path / name).mkdir()
        for source, target in zip(authority.issue(name), ("server.crt", "server.key"), strict=True):
            source.rename(tmp_path / name / target)
        (tmp_path / "link").symlink_to(name)
        (tmp_path / "link").replace(tmp_path / "..data")

    mount("first")
    with listen(write(TLS.replace(": server", ": ..data/server"))) as port:
        assert served_name(port, authority) == "first"
        mount("second")
        assert served_name(port, authority) == "second"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_basic_auth_guards_all_but_the_probes(listen, write, encoding):
    text = USERS + "http_server_config:\n  headers: {X-Frame-Options: deny}\n"
    with listen(write(text.replace("\n", "\r\n"), encoding)) as port:
        users = (USER, None, "prometheus:wrong", "nobody:pass:wörd", "prometheus", "\0:" + "x" * 200, USER)
        assert [get(port, user=user).status for user in users] == [200, 401, 401, 401, 401, 401, 200]
        assert get(port).headers["WWW-Authenticate"].startswith("Basic")
        assert get(port, user=USER).headers["X-Frame-Options"] == "deny"
        assert [get(port, path).status for path in ("/", "/healthz", "/readyz")] == [401, 200, 200]


def test_a_changed_password_replaces_the_remembered_one(listen, write):
    with listen(write(USERS)) as port:
        assert get(port, user=USER).status == 200
        write(f"basic_auth_users: {{prometheus: {hashed('new')}}}")
        assert [get(port, user=user).status for user in (USER, "prometheus:new")] == [401, 200]


UNUSABLE_CHANGES = {
    "empty": "",
    "broken": "{broken",
    "no users": MUTUAL,
    "no CA": TLS + USERS,
    "a user dropped with a typing error": MUTUAL + f"basic_auth_user: {{other: {hashed('x')}}}",
}


@pytest.mark.parametrize("text", UNUSABLE_CHANGES.values(), ids=UNUSABLE_CHANGES)
def test_a_change_that_cannot_be_used_keeps_everybody_out_until_it_is_mended(listen, authority, write, caplog, text):
    client = authority.client(authority.issue("client"))
    with listen(write(MUTUAL + USERS)) as port:
        write(text)
        assert [get(port, tls=each, user=USER).status for each in (authority.client(), client)] == [500, 500]
        assert get(port, "/readyz", tls=authority.client()).status == 200
        write(MUTUAL + USERS)
        assert [get(port, tls=client, user=user).status for user in (None, USER)] == [401, 200]
    assert caplog.text.count("only the probes are answered") == 1


def test_a_name_without_a_colon_is_no_user_with_an_empty_password(write):
    with listening(write(f"basic_auth_users: {{guest: {hashed('')}}}")) as port:
        assert [get(port, user=user).status for user in ("guest", "guest:")] == [401, 200]


@pytest.mark.parametrize("policy", ["RequireAnyClientCert", "RequireClientCert"])
def test_a_policy_that_demands_any_certificate_lets_nobody_in_without_one(listen, authority, write, policy):
    with listen(write(MUTUAL.replace("RequireAndVerifyClientCert", policy))) as port:
        clients = authority.client(), authority.client(authority.issue("client"))
        assert [get(port, tls=client).status for client in clients] == [403, 200]


@pytest.mark.parametrize("names", ["[]", "['']", "[' ']", "[~]", "[' client']", "['client,other']"])
def test_a_list_of_blank_names_allows_nobody(authority, write, names):
    with listening(write(MUTUAL + f"  client_allowed_sans: {names}")) as port:
        assert get(port, tls=authority.client(authority.issue("client", "DNS:client"))).status == 403


def test_a_merge_that_overrides_nothing_guards_like_plain_keys(authority, write):
    merge = "  <<: {client_ca_file: authority.crt, client_auth_type: RequireAndVerifyClientCert}\n"
    with listening(write(TLS + merge)) as port:
        assert get(port, tls=authority.client()).status == 403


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


def test_nor_do_they_in_a_listener_of_its_own(write):
    never = (
        "import bcrypt, time; check = bcrypt.checkpw; bcrypt.checkpw = lambda *given: check(*given) or time.sleep(99)"
    )
    with ThreadPoolExecutor(20) as pool, listening_apart(write(USERS), first=never) as port:
        assert get(port, user=USER).status == 200
        wrong = [pool.submit(get, port, user=f"prometheus:{number}") for number in range(20)]
        assert next(as_completed(wrong)).result().status == 429
        assert (get(port, user=USER).status, get(port, "/healthz").status) == (200, 200)


def test_a_file_that_guards_nothing_gets_a_warning(write, caplog):
    WebConfigFile(str(write("")))
    assert "neither TLS nor basic auth" in caplog.text


def test_a_client_ca_need_not_be_a_root(listen, authority, write, tmp_path):
    def intermediate(name):
        pair = authority._make(name, "-CA", authority.certificate, "-CAkey", tmp_path / "authority.key")
        signing = ("-CA", pair.certificate, "-CAkey", pair.key, "-addext", "basicConstraints=CA:FALSE")
        return authority.client(authority._make(f"of-{name}", *signing))

    ours, other = intermediate("scrapers"), intermediate("others")
    with listen(write(MUTUAL.replace("authority.crt", "scrapers.crt"))) as port:
        assert get(port, tls=ours).status == 200
        with pytest.raises((ssl.SSLError, ConnectionError)):
            get(port, tls=other)


def test_names_of_each_kind_are_matched_as_go_writes_them(authority, write):
    names = {"IP:fd00::1": "fd00::1", "URI:spiffe://a/b;c": "spiffe://a/b;c", "email:a@b.example": "a@b.example"}
    with listening(write(MUTUAL + f"  client_allowed_sans: {json.dumps([*names.values()])}")) as port:
        for name in names:
            assert get(port, tls=authority.client(authority.issue("client", name))).status == 200
        write(MUTUAL + "  client_allowed_sans: []")
        assert get(port, tls=authority.client(authority.issue("client"))).status == 403


def test_refused_clients_are_logged_with_the_cause_and_within_bounds(log, listen, authority, write, tmp_path):
    stranger = authority.client(Authority(tmp_path, "other").issue("stranger"))
    with listen(write(MUTUAL + "  client_allowed_sans: [prometheus]")) as port:
        socket.create_connection(("127.0.0.1", port)).close()
        for tls, cause in ((stranger, "unable to get local issuer certificate"), (None, "http request")):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                get(port, tls=tls)
            log.wait_for(f"a TLS client at 127.0.0.1 was refused: {cause}")
        get(port, tls=authority.client(authority.issue("unlisted", "DNS:grafana")))
        log.wait_for("none of its names 'grafana' is allowed")
        assert log.text.count("was refused") == 3
        for number in range(2, 40):
            with socket.create_connection(("127.0.0.1", port), 20, (f"127.0.0.{number}", 0)) as connection:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                with contextlib.suppress(ConnectionError):
                    connection.recv(100)
        eventually(lambda: log.text.count("was refused") >= 10)
    assert log.text.count("was refused") <= 11


def test_the_rate_limit_spares_the_probes(listen, write):
    with listen(write("rate_limit: {interval: 1h, burst: 2}")) as port:
        assert [get(port, path).status for path in ("/", "/readyz", "/", "/", "/readyz")] == [200, 200, 200, 429, 200]
        assert get(port).headers["Retry-After"] == "3600"


def test_a_bucket_fills_at_its_rate_up_to_its_burst():
    bucket = TokenBucket(2.0, 3)
    taken = [sum(bucket.take(now) for _ in range(9)) for now in (0, 1.9, 2.1, 100)]
    assert taken == [3, 0, 1, 3]


@pytest.mark.parametrize(
    ("interval", "seconds"),
    [("1s", 1), ("1m30s", 90), ("1.5h", 5400), ("250us", 0.00025), ("1000000", 0.001), ("0", 0), ("-1s", 0), ("", 0)],
)
def test_an_interval_is_read_as_in_go(interval, seconds):
    assert read_rate(interval, "5") == (pytest.approx((seconds, 5)) if seconds else None)


def test_only_listed_curves_and_suites_are_offered(listen, authority, write):
    def client(curve="prime256v1", highest=ssl.TLSVersion.TLSv1_3):
        context = authority.client()
        context.set_ecdh_curve(curve)
        context.set_ciphers("ALL")
        context.maximum_version = highest
        return context

    old = client(highest=ssl.TLSVersion.TLSv1_2)
    with listen(write(TLS + "  curve_preferences: [CurveP521]")) as port:
        assert get(port, tls=client("secp521r1")).status == 200
        with pytest.raises(ssl.SSLError):
            get(port, tls=client())
        write(TLS + "  curve_preferences: [CurveP256, CurveP384, CurveP521, X25519]")
        assert [get(port, tls=client(curve)).status for curve in ("prime256v1", "secp384r1", "X25519")] == [200] * 3
        write(TLS + "  cipher_suites: [TLS_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA]")
        with handshake(port, old) as connection:
            assert connection.cipher()[0] == "ECDHE-ECDSA-AES256-SHA"
        write(TLS + "  cipher_suites: [TLS_AES_128_GCM_SHA256]")
        assert get(port, tls=client()).status == 200
        with pytest.raises(ssl.SSLError):
            get(port, tls=old)


def test_tls_and_a_password_can_be_turned_on_later(listen, authority, write):
    with listen(write("")) as port:
        assert get(port).status == 200
        write(TLS + USERS)
        assert [get(port, tls=authority.client(), user=user).status for user in (None, USER)] == [401, 200]


def test_a_header_typed_over_several_lines_is_one_and_a_blank_one_is_none(write):
    text = "http_server_config:\n  headers:\n    X-XSS-Protection:\n    Content-Security-Policy: |\n      a;\n      b\n"
    with listening(write(text)) as port:
        headers = get(port).headers
    assert (headers["Content-Security-Policy"], headers["X-XSS-Protection"]) == ("a; b", None)


def test_without_a_client_ca_the_systems_authorities_count(listen, authority, write, monkeypatch, caplog):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    with listen(write(TLS + "  client_auth_type: RequireAndVerifyClientCert")) as port:
        clients = authority.client(authority.issue("client")), authority.client()
        assert [get(port, tls=client).status for client in clients] == [200, 403]
    assert "the system's authorities" in caplog.text


# What the toolkit takes and Python can't do alike: the warning, and the status for a client with no certificate.
WARNED = {
    MUTUAL.replace("AndVerify", "Any") + "  client_allowed_sans: [a]": ("has to have signed", 403),
    TLS + "  min_version: TLS10": ("TLS before 1.2 is not served", 200),
    TLS + "  curve_preferences: [CurveP384, CurveP256]": ("only CurveP256 is offered", 200),
    TLS + "rate_limit: {interval: 1s}": ("has no burst", 429),
    TLS + f"basic_auth_users: {{a: $2y$18${'a' * 53}}}": ("cost is above 16", 401),
    "tls_server_config: {min_version: TLS13}": ("has no effect without cert_file", 200),
}


@pytest.mark.parametrize(("text", "outcome"), WARNED.items(), ids=[words for words, _ in WARNED.values()])
def test_what_is_no_less_safe_is_warned_of(authority, write, caplog, text, outcome):
    with listening(write(text)) as port:
        status = get(port, tls=authority.client() if "cert_file" in text else None).status
    assert (outcome[0] in caplog.text, status) == (True, outcome[1])


REFUSED = {
    "tls_config: {}": "did you mean tls_server_config?",
    "tls_server_config: {cert_file: server.crt}": "needs key_file",
    TLS.replace("server.key", "gone.key"): "gone.key can't be read",
    TLS.replace("server.key", "authority.key"): "not a pair",
    TLS.replace("server.key", "'-----BEGIN hunter2'"): "give a path here",
    TLS + "  client_ca_file: authority.crt": "a client CA has no effect without client_auth_type",
    TLS + "  client_allowed_sans: [a]": "client_allowed_sans has no effect without client_auth_type",
    "tls_server_config: {client_allowed_sans: [a]}": "needs cert_file",
    TLS + "  client_auth_type: RequireAnyClientCert": "RequireAnyClientCert needs client_ca_file",
    TLS + "  client_auth_type: RequireClientCert": "RequireClientCert needs client_ca_file",
    TLS + "  min_version: TLS10\n  max_version: TLS11": "max_version: TLS before 1.2",
    MUTUAL + "  client_allowed_sans: ''": "client_allowed_sans is blank",
    MUTUAL + "  client_allowed_sans: ' , '": "client_allowed_sans is blank",
    MUTUAL + "  client_allowed_sans: !!str": "client_allowed_sans is blank",
    MUTUAL + "  client_allowed_sans: {}": "client_allowed_sans: expected a list",
    MUTUAL.replace("authority.crt", "' '"): "client_ca_file is blank",
    TLS + "  client_auth_type: ' '": "client_auth_type is blank",
    TLS + "  client_auth_type: []": "client_auth_type: expected one value",
    TLS + "  min_version: ''": "min_version is blank",
    TLS + "  cipher_suites: ['']": "cipher_suites is blank",
    "tls_server_config: {cert_file: [], key_file: []}": "cert_file: expected one value",
    "rate_limit: {interval: '', burst: 1}": "interval is blank",
    TLS + "  client_auth_type: NoClientCert\n  <<: {client_auth_type: RequireAnyClientCert}": "once through a merge",
    f"<<: {{basic_auth_users: {{a: {hashed('x')}}}}}\nbasic_auth_users: {{}}": "'basic_auth_users' is there twice",
    "<<: {tls_server_config: {client_auth_type: RequireAnyClientCert}}\n" + TLS: "'tls_server_config' is there twice",
    f"<<: [{{basic_auth_users: {{a: {hashed('x')}}}}}]": "unknown key '<<'",
    "http_server_config: {headers: {X-Frame-Options: foo}}": "has to be deny or sameorigin",
    "http_server_config: {headers: {X-Content-Type-Options: ''}}": "has to be nosniff",
    MUTUAL.replace("authority.crt", "authority.key"): "the client CA is not a certificate",
    TLS + "  min_version: TLS111": "choose from TLS10, TLS11, TLS12, TLS13",
    TLS + "  client_auth_type: RequireAnyClientCert\n  client_allowed_sans: [a]": "can't be taken unverified",
    TLS + "  max_version: TLS12\n  cipher_suites: [TLS_AES_128_GCM_SHA256]": "none for TLS 1.2",
    "rate_limit: {interval: 1 second, burst: 1}": "'1 second' is no duration",
    "rate_limit: {interval: 1s, burst: 1.5}": "'1.5' is no whole number",
    TLS + "  min_version: TLS13\n  max_version: TLS12": "above max_version",
    TLS + "  cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]": "cipher_suites: 'TLS_RSA_WITH_RC4_128_SHA' is not",
    TLS + "  curve_preferences: [CurveP257]": "'CurveP257' is not supported",
    "basic_auth_users: {alice: hunter2}": "the password of 'alice' is not a bcrypt hash",
    "basic_auth_users: {bob:hunter2}": "the password of 'bob' is not a bcrypt hash",
    "basic_auth_users:\n  alice:hunter2": "expected 'name: value' lines",
    "basic_auth_users:\n  alice: 'hunter2": "line ",
    "http_server_config: {headers: {X-Own: b}}": "'X-Own' can't be set",
    "http_server_config: {headers: {content-length: 1}}": "can't be set",
}


@pytest.mark.parametrize(("text", "message"), REFUSED.items(), ids=REFUSED.values())
def test_a_bad_file_is_refused_with_the_cause_and_no_secret(authority, write, text, message):
    with pytest.raises(UsageError, match=re.escape(message)) as refusal:
        WebConfigFile(str(write(text)))
    assert "hunter2" not in str(refusal.value)
