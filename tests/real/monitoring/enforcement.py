"""
What Prometheus Operator makes of the chart's objects under `enforcedNamespaceLabel: namespace`.

It follows the Operator's pkg/namespacelabeler/labeler.go and pkg/prometheus/promcfg.go, as of 0.93.
"""

import subprocess

from tests.lab.objects import scrape_rules
from tests.lab.servers import tool
from tests.real.monitoring.chart_rules import template

NAMESPACE = "gpu-system"


def _confined(rule):
    """The namespace goes into each selector, and over the rule's own label. Annotations stay as they are."""
    edit = ["--experimental", "promql", "label-matchers", "set", "--", rule["expr"], "namespace", NAMESPACE]
    expression = subprocess.run([tool("promtool"), *edit], capture_output=True, text=True, check=True).stdout
    return rule | {"expr": expression, "labels": rule.get("labels", {}) | {"namespace": NAMESPACE}}


def enforced_rules(groups):
    return [group | {"rules": list(map(_confined, group["rules"]))} for group in groups]


def _relabelings(steps):
    """The namespace is set last, both on the target and on each sample."""
    return [*scrape_rules(steps), {"target_label": "namespace", "replacement": NAMESPACE}]


def enforced_job(ports, *flags):
    """The scrape job of the chart's ServiceMonitor, for the exporters at these ports of each node."""
    [monitor] = template("monitors", {}, f"--namespace={NAMESPACE}", "--set=prometheus.monitor.enabled=true", *flags)
    [endpoint] = monitor["spec"]["endpoints"]

    def target(node, port):
        found = {"__meta_kubernetes_pod_node_name": node, "__meta_kubernetes_pod_name": f"exporter-{node}"}
        added = {"namespace": NAMESPACE, "pod": f"exporter-{node}", "container": "exporter", "endpoint": "metrics"}
        return {"targets": [f"127.0.0.1:{port}"], "labels": found | added}

    return {
        "job_name": "monitor",
        "static_configs": [target(*each) for each in ports.items()],
        "relabel_configs": _relabelings(endpoint["relabelings"]),
        "metric_relabel_configs": _relabelings(endpoint.get("metricRelabelings", ())),
    }
