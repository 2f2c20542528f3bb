"""What another pod gets from the chart's exporter, without and with Prometheus Operator, and when there is a token."""

import json

import pytest
import yaml

from tests.lab.cluster import CHART, IMAGE, IMAGE_VALUES, CommandError, Namespace, helm, ready_pod
from tests.lab.objects import monitor_prometheus, prometheus_of
from tests.support.exporter import eventually

PATHS = ["/healthz", "/readyz", "/metrics", "/api/v1/gpus", "/", "/api/v1/events", "/api/v1/jobs"]
ASK = """
import http.client, sys
for path in sys.argv[2:]:
    connection = http.client.HTTPConnection(sys.argv[1], 9401, timeout=20)
    token = open("/var/run/secrets/kubernetes.io/serviceaccount/token").read()  # its own, which is of no use
    connection.request("GET", path, headers={"Authorization": "Bearer " + token})
    print(connection.getresponse().status)
"""


@pytest.fixture(scope="module")
def another_pod(cluster):
    """A function that gives the statuses with which an exporter answers a tenant's pod."""
    with Namespace("stranger") as namespace:
        container = {"name": "main", "image": IMAGE, "imagePullPolicy": "Never", "command": ["sleep", "3600"]}
        metadata = {"name": "tenant", "labels": {"app": "tenant"}}
        namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
        ready_pod(namespace.name, "app=tenant")

        def statuses(release):
            answers = namespace.kubectl("exec", "tenant", "--", "python3", "-c", ASK, release.address, *PATHS)
            return list(map(int, answers.split()))

        yield statuses


def test_with_the_defaults_another_pod_gets_no_history_and_the_commands_do(another_pod):
    with Namespace("defaults") as namespace:
        release = namespace.install({})
        assert another_pod(release) == [200] * 5 + [403] * 2
        for command, key in (("history", "events"), ("jobs", "jobs")):
            assert json.loads(release.run("sysman-exporter", command, "--format=json"))[key] == []
        assert "ANY POD CAN READ /metrics" in release.helm("get notes")


@pytest.mark.usefixtures("operator_kinds")
class TestWithTheOperator:
    def test_only_the_monitor_gets_the_metrics(self, another_pod):
        def token():
            return namespace.get("secret", "sysman-exporter-scrape")["data"]["token"]

        with Namespace("monitored", "restricted") as namespace:
            release = namespace.install({"simulate": {"node": "b60x2"}})
            assert another_pod(release) == [200] * 2 + [401] * 3 + [403] * 2
            with monitor_prometheus(namespace.name) as ours, prometheus_of(namespace.name, []) as without_token:
                eventually(lambda: ours.value('sum(hw_gpu_up{job="sysman-exporter"})') == 2, timeout=60, pause=0.5)
                eventually(lambda: without_token.value("up") == 0, timeout=60, pause=0.5)
            assert "reads 2 GPUs" in release.helm("test", "--logs")
            assert "2 of 2 GPUs healthy" in release.run("sysman-exporter", "check")
            assert "/main" in release.run("sysman-exporter", "jobs")
            assert "ANY POD" not in release.helm("get notes")

            before = token()
            release.upgrade({"simulate": {"node": "b60x3"}})
            assert (token(), release.restarts) == (before, 0)
            account = f"--as=system:serviceaccount:{namespace.name}:sysman-exporter-scrape"
            with pytest.raises(CommandError, match="forbidden"):
                namespace.kubectl("get", "pods", account)


def template(*settings):
    flags = "--api-versions=monitoring.coreos.com/v1/ServiceMonitor", *(f"--set={each}" for each in settings)
    return helm("template", "ours", CHART, "--namespace=gpu", *IMAGE_VALUES, *flags)


def secrets_named(manifest):
    """The Secret of the pods' token, that of each monitor, and those that are made."""
    made = [each for each in yaml.safe_load_all(manifest) if each]
    [pods] = [each["spec"]["template"]["spec"] for each in made if each["kind"] == "DaemonSet"]
    mounted = [each["secret"]["secretName"] for each in pods["volumes"] if each["name"] == "scrape-token"]
    monitors = [each["spec"] for each in made if each["kind"].endswith("Monitor")]
    endpoints = [(spec.get("endpoints") or spec["podMetricsEndpoints"])[0] for spec in monitors]
    assert not any({"authorization", "basicAuth"} <= each.keys() for each in endpoints)  # the Operator refuses that
    sent = [each["authorization"]["credentials"]["name"] for each in endpoints if "authorization" in each]
    return mounted, sent, [each["metadata"]["name"] for each in made if "service-account-token" in each.get("type", "")]


OURS = ["ours-sysman-exporter-scrape"]
NONE = ([], [], [])
PASSWORD = ("basicAuth.users.a=$2y$10$" + "a" * 53, "prometheus.monitor.basicAuth.username.name=scraper")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ((), (OURS, OURS, OURS)),
        (("prometheus.podMonitor.enabled=true",), (OURS, OURS, OURS)),
        (("prometheus.monitor.namespace=gpu",), (OURS, OURS, OURS)),
        (("prometheus.monitor.enabled=false", "scrapeToken.enabled=true"), (OURS, [], OURS)),
        (("prometheus.monitor.namespace=elsewhere", "scrapeToken.secretName=own"), (["own"], ["own"], [])),
        ((*PASSWORD, "scrapeToken.enabled=true"), (OURS, [], OURS)),
        (("prometheus.monitor.enabled=false",), NONE),
        (("prometheus.monitor.namespace=elsewhere",), NONE),
        (("prometheusScrape=true",), NONE),
        (("scrapeToken.enabled=false",), NONE),
        (PASSWORD, NONE),
    ],
    ids=str,
)
def test_there_is_a_token_only_where_every_scraper_can_have_it(cluster, settings, expected):
    assert secrets_named(template(*settings)) == expected


def test_each_rendering_is_the_same_and_a_token_that_no_monitor_could_read_is_refused(cluster):
    assert template() == template()
    with pytest.raises(CommandError, match=r"set scrapeToken\.secretName"):
        template("prometheus.monitor.namespace=elsewhere", "scrapeToken.enabled=true")
