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


def render(*flags, chart=CHART, **values):
    """The PrometheusRule's groups, for these values under `prometheusRule`."""
    given = {"image": {"repository": "unused"}, "prometheusRule": {"enabled": True} | values}
    command = [HELM, "template", chart, "--show-only=templates/prometheusrule.yaml", "--values=-", *flags]
    done = subprocess.run(command, input=yaml.safe_dump(given), capture_output=True, text=True)
    if done.returncode:
        raise RefusedError(done.stderr)
    return yaml.load(done.stdout, yaml.CSafeLoader)["spec"]["groups"]


def save(groups, directory):
    path = directory / "rendered.rules.yaml"
    path.write_text(yaml.dump({"groups": groups}, Dumper=yaml.CSafeDumper, width=10**6))
    return path
