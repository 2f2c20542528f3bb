"""The OTEL_* variables, by the rules of the specification."""

import pytest

from exporter.outputs.otlp import settings as reader

OTLP = "OTEL_EXPORTER_OTLP_"
ENDPOINT = {OTLP + "ENDPOINT": "https://127.0.0.1:4318"}


def otlp_settings(variables, signal="METRICS"):
    return reader.otlp_settings(variables, signal)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {OTLP + "ENDPOINT": " "},
        ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"},
        ENDPOINT | {"OTEL_METRICS_EXPORTER": "none"},
        ENDPOINT | {"OTEL_METRICS_EXPORTER": "prometheus"},
    ],
)
def test_off(variables):
    assert otlp_settings(variables) is None


def test_the_standard_defaults():
    settings = otlp_settings(ENDPOINT)
    assert (settings.protocol, settings.interval, settings.timeout) == ("http/protobuf", 60, 10)


@pytest.mark.parametrize(
    ("name", "given", "used"),
    [
        ("ENDPOINT", "http://collector:4318", "http://collector:4318/v1/metrics"),
        ("ENDPOINT", "http://collector:4318/mycollector/", "http://collector:4318/mycollector/v1/metrics"),
        ("METRICS_ENDPOINT", "http://collector:4318/", "http://collector:4318/"),
    ],
)
def test_only_the_common_endpoint_gets_the_signal_s_path(name, given, used):
    assert otlp_settings({OTLP + name: given}).endpoint == used


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (OTLP + "PROTOCOL", "http", "did you mean http/protobuf?"),
        (OTLP + "METRICS_PROTOCOL", "http/json", "not supported"),
        (OTLP + "COMPRESSION", "zstd", "'zstd' is ignored"),
        (OTLP + "HEADERS", "Authorization: Bearer hunter2==", "header 1 is ignored"),
        (OTLP + "HEADERS", "key=hunter2%0Amore", "header 1 is ignored"),
        (OTLP + "TIMEOUT", "-1", "milliseconds"),
        (OTLP + "TIMEOUT", "2.5", "milliseconds"),
        (OTLP + "INSECURE", "1", "true or false"),
        (OTLP + "INSECURE", "true", "only for gRPC"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "30s", "milliseconds"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0", "100 milliseconds or more"),
        ("OTEL_METRICS_EXPORTER", "otpl", "did you mean otlp?"),
        ("OTEL_SDK_DISABLED", "yes", "true or false"),
    ],
)
def test_a_bad_value_gets_a_warning_without_secrets_and_the_default(name, text, message, caplog):
    assert otlp_settings(ENDPOINT | {name: text}) == otlp_settings(ENDPOINT)
    (warning,) = caplog.messages
    assert warning.startswith(f"{name}: ")
    assert message in warning
    assert "hunter2" not in warning


def test_what_is_beside_a_bad_value_still_counts():
    variables = {OTLP + "METRICS_COMPRESSION": "zstd", OTLP + "COMPRESSION": "gzip", OTLP + "HEADERS": "a=b,c,d=e"}
    settings = otlp_settings(ENDPOINT | variables)
    assert (settings.gzip, settings.headers) == (True, {"a": "b", "d": "e"})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (OTLP + "METRICS_ENDPOINT", "collector:4318", "expected a URL"),
        (OTLP + "ENDPOINT", "http://user:hunter2@collector:port", "expected a URL"),
        (OTLP + "CLIENT_KEY", "-----BEGIN hunter2", "a file that can be read"),
        (OTLP + "CERTIFICATE", "/missing", "a file that can be read"),
    ],
)
def test_no_default_stands_in_for_a_place_or_for_trust(name, text, message):
    problem = otlp_settings(ENDPOINT | {name: text}).problem
    assert problem.startswith(f"{name}: ")
    assert message in problem
    assert "hunter2" not in problem


def test_a_certificate_does_not_matter_without_tls(caplog):
    assert not otlp_settings({OTLP + "ENDPOINT": "http://collector", OTLP + "CERTIFICATE": "/missing"}).problem
    assert "the endpoint has no TLS" in caplog.text


@pytest.mark.parametrize("signal", ["METRICS", "LOGS"])
def test_a_time_out_of_0_is_the_longest_that_there_is(signal):
    settings = otlp_settings(ENDPOINT | {OTLP + "TIMEOUT": "0", "OTEL_LOGS_EXPORTER": "otlp"}, signal)
    assert settings.timeout == (2**31 - 1) / 1000


@pytest.mark.parametrize(
    ("given", "host_ip", "used"),
    [
        ("http://fd00::2:4317", "fd00::2", "http://[fd00::2]:4317"),
        ("https://2001:db8:0:1:2:3:4:5:4318/otlp", "", "https://[2001:db8:0:1:2:3:4:5]:4318/otlp"),
        ("http://fd00:::4317", "fd00::", "http://[fd00::]:4317"),
        ("fd00::2:4317", "fd00::2", "[fd00::2]:4317"),
        ("https://fd00::1:2/otlp", "fd00::1:2", "https://[fd00::1:2]/otlp"),
        ("https://fd00::2", "", "https://[fd00::2]"),
        ("http://[fd00::2]:4317", "fd00::2", "http://[fd00::2]:4317"),
        ("http://10.0.0.2:4317", "10.0.0.2", "http://10.0.0.2:4317"),
        ("cafe:4317", "", "cafe:4317"),
        ("dns:///collector:4317", "", "dns:///collector:4317"),
    ],
)
def test_a_bare_ipv6_address_gets_its_brackets(given, host_ip, used):
    settings = otlp_settings({OTLP + "ENDPOINT": given, OTLP + "PROTOCOL": "grpc", "HOST_IP": host_ip})
    assert (settings.endpoint, settings.problem) == (used, "")
