"""The rules as the chart renders them. `helm template` needs no cluster."""

import subprocess

import yaml

from tests.lab.servers import LAB_DIR
from tests.support.exporter import ROOT

CHART = ROOT / "charts/sysman-exporter"
# The lab's own `helm` command enters the cluster's network.
HELM = LAB_DIR / "tools/conda/bin/helm"


class RefusedError(Exception):
    """Helm's message."""


def template(name, rule_values, *flags):
    """The objects of one template, for these values under `prometheusRule`."""
    given = {"image": {"repository": "unused"}, "prometheusRule": rule_values}
    command = [HELM, "template", CHART, f"--show-only=templates/{name}.yaml", "--values=-", *flags]
    done = subprocess.run(command, input=yaml.safe_dump(given), capture_output=True, text=True)
    if done.returncode:
        raise RefusedError(done.stderr)
    return list(yaml.load_all(done.stdout, yaml.CSafeLoader))


def render(*flags, **values):
    """The PrometheusRule's groups, for these values under `prometheusRule`."""
    [made] = template("prometheusrule", {"enabled": True} | values, *flags)
    return made["spec"]["groups"]


def save(groups, directory):
    path = directory / "rendered.rules.yaml"
    path.write_text(yaml.dump({"groups": groups}, Dumper=yaml.CSafeDumper, width=10**6))
    return path
