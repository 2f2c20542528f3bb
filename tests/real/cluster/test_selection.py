"""The chart gives its monitor and rules the labels that the cluster's Prometheus selects, or says what to set.

What each selector means is from the Operator's API reference: none selects nothing, and an empty one everything.
"""

import json

import pytest
import yaml

from tests.lab.cluster import CHART, IMAGE_VALUES, Namespace, Release
from tests.lab.objects import prometheus_object, stack_prometheus

IGNORED = "PROMETHEUS MAY IGNORE THE"
KINDS = ("ServiceMonitor", "PodMonitor", "PrometheusRule")


def more_labels(each):
    labels = each["metadata"]["labels"].items()
    return {key: value for key, value in labels if not key.startswith(("app.kubernetes.io/", "helm.sh/"))}


def outcome(namespace, *flags):
    """By kind the labels beyond the usual ones, and the notes."""
    options = "--install", "--dry-run=server", "--output=json", "--set=dashboards.enabled=false"
    release = json.loads(Release(namespace).helm("upgrade", CHART, *options, *IMAGE_VALUES, *flags))
    made = (each for each in yaml.load_all(release["manifest"], yaml.CSafeLoader) if each and each["kind"] in KINDS)
    return {each["kind"]: more_labels(each) for each in made}, release["info"]["notes"]


def monitoring(selector, namespaces, name="main"):
    selectors = {"serviceMonitorSelector": selector, "serviceMonitorNamespaceSelector": namespaces}
    return prometheus_object(name, **{field: each for field, each in selectors.items() if each is not None})


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator} | ({"values": values} if values else {})]}


def team(name):
    return {"matchLabels": {"team": name}}


NOBODY = "no Prometheus takes one from the namespace gpu (see prometheus.monitor.namespace)"
CASES = {
    "none": ([], NOBODY),
    "everything": ([monitoring({}, {})], {}),
    "no selector": ([monitoring(None, {})], NOBODY),
    "only its own namespace": ([monitoring(team("a"), None)], NOBODY),
    "this namespace": ([monitoring(team("a"), {"matchLabels": {"watched": "yes"}})], {"team": "a"}),
    "other namespaces": ([monitoring(team("a"), expression("watched", "NotIn", "yes"))], NOBODY),
    "one of some": ([monitoring(expression("tier", "In", "1", "2"), {})], {"tier": "1"}),
    "any value": ([monitoring(expression("scraped", "Exists"), {})], {"scraped": "true"}),
    "all but some": ([monitoring(expression("skip", "DoesNotExist"), {})], {}),
    "another application": ([monitoring({"matchLabels": {"app.kubernetes.io/name": "db"}}, {})], NOBODY),
    "two alike": ([monitoring(team("a"), {}), monitoring(team("a"), {}, "twin")], {"team": "a"}),
    "two that differ": (
        [monitoring(team("a"), {}), monitoring(team("b"), {}, "other")],
        'watchers/main selects {"team":"a"}, and watchers/other selects {"team":"b"}',
    ),
}


@pytest.fixture(scope="class")
def namespaces(operator_kinds):
    with Namespace("gpu", labels={"watched": "yes"}) as ours, Namespace("watchers") as theirs:
        yield ours, theirs


@pytest.fixture
def ours(namespaces):
    return namespaces[0]


@pytest.fixture
def theirs(namespaces):
    yield namespaces[1]
    namespaces[1].kubectl("delete", "prometheuses", "--all")


class TestBesideTheOperator:
    @pytest.mark.parametrize(("prometheuses", "expected"), CASES.values(), ids=CASES)
    def test_a_monitor_gets_its_labels_or_the_notes_say_why_not(self, ours, theirs, prometheuses, expected):
        if prometheuses:
            theirs.apply(*prometheuses)
        labels, notes = outcome(ours, "--set=prometheusRule.enabled=false")
        if isinstance(expected, dict):
            assert (labels, IGNORED in notes) == ({"ServiceMonitor": expected}, False)
        else:
            assert labels == {"ServiceMonitor": {}}
            assert f"{IGNORED} ServiceMonitor: {expected}.\nSet prometheus.monitor.additionalLabels" in notes

    def test_labels_that_are_given_win(self, ours, theirs):
        theirs.apply(stack_prometheus("stack"))
        labels, notes = outcome(ours, "--set=prometheus.podMonitor.enabled=true,prometheusRule.additionalLabels.a=b")
        assert labels == {"PodMonitor": {"release": "stack"}, "PrometheusRule": {"a": "b"}}
        assert IGNORED not in notes

    def test_the_rules_follow_the_monitor_to_a_prometheus_that_looks_only_in_its_own_namespace(self, ours, theirs):
        theirs.apply(prometheus_object("main", serviceMonitorSelector=team("a"), ruleSelector=team("b")))
        labels, notes = outcome(ours, f"--set=prometheus.monitor.namespace={theirs.name}")
        assert (labels, IGNORED in notes) == ({"ServiceMonitor": {"team": "a"}, "PrometheusRule": {"team": "b"}}, False)

    def test_whoever_may_use_only_one_namespace_is_told_what_to_set(self, ours, theirs):
        theirs.apply(stack_prometheus("stack"))
        ours.kubectl("create", "role", "all", "--verb=*", "--resource=*.*")
        ours.kubectl("create", "rolebinding", "all", "--role=all", "--user=tenant")
        for values in ("checkNodes=false", "gpuAccess=none,privileges=nonroot"):
            labels, notes = outcome(ours, "--kube-as-user=tenant", f"--set={values}")
            assert (labels, notes.count(IGNORED)) == ({"ServiceMonitor": {}, "PrometheusRule": {}}, 2)

    def test_an_upgrade_that_cannot_tell_keeps_the_labels(self, ours, theirs):
        def both(release):
            return {"ServiceMonitor": {"release": release}, "PrometheusRule": {"release": release}}

        theirs.apply(stack_prometheus("stack"))
        Release(ours).helm("install", CHART, *IMAGE_VALUES, "--set=gpuNodeLabel=example.com/none")
        assert outcome(ours, "--set=prometheus.findLabels=false")[0] == both("stack")
        theirs.apply(stack_prometheus("next"))
        assert outcome(ours)[0] == both("stack")
        theirs.kubectl("delete", "prometheus", "stack")
        assert outcome(ours)[0] == both("next")
