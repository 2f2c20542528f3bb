"""
Lists what the checkout in the working directory offers to its users.

To record a release, run this file from a checkout of it: `python PATH/survey.py > PATH/COMMIT.txt`.
Each line is one promise: its kind, its name, and what has to stay true of it.
"""

import argparse
import importlib
import json
import re
import sys
from pathlib import Path

import yaml

CHART = Path("charts/sysman-exporter")
_NODE = {
    "node": "max1550x2,b60,flex140",
    "vfs": 1,
    "pods": [
        {"name": "a", "gpus": [0, 2], "owner": "Deployment/a", "labels": {"team": "x"}},
        {"name": "b", "gpus": 1, "job": 7},
    ],
    "events": [
        {"gpu": 0, "error": {"type": "corrected", "category": "cache"}},
        {"gpu": 1, "fault": "memory_health"},
    ],
}


def settings():
    from exporter.config.settings import DECLARATIONS

    for name, declaration in DECLARATIONS.items():
        yield "setting", name, json.dumps(declaration.default)


def variables():
    """Those whose value makes a difference."""
    from exporter.config import sources
    from exporter.config.settings import DECLARATIONS
    from exporter.config.values import UsageError
    from exporter.outputs.otlp.settings import otlp_settings

    def outcome(more):
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": "localhost", "OTEL_LOGS_EXPORTER": "otlp"} | more
        try:
            found = sources.gather(argparse.Namespace(), environment, {}, str)
            return found, otlp_settings(environment, "METRICS"), otlp_settings(environment, "LOGS")
        except UsageError:
            return None

    names = {each for one in DECLARATIONS.values() for each in (one.variable, one.also) if each}
    names |= {*re.findall(r"\b(?:OTEL|XPUM)_\w+", "".join(page.read_text() for page in Path("docs").glob("*.md")))}
    for name in sorted(names):
        if any(
            outcome({name: text}) != outcome({}) for text in ("\x01", "true", "none", "grpc", "gzip", "1000", "a=b")
        ):
            yield "variable", name


def commands():
    from exporter.cli import COMMANDS

    for name in COMMANDS:
        yield "command", name
        parser = argparse.ArgumentParser(add_help=False)
        getattr(importlib.import_module(f"exporter.commands.{name}"), "add_arguments", id)(parser)
        for action in parser._actions:
            for flag in action.option_strings or [action.metavar]:
                yield "argument", name, flag
                yield from (("argument", name, flag, choice) for choice in action.choices or ())


def metrics():
    from exporter.catalogue import METRICS

    for metric in METRICS.values():
        kind = "counter" if metric.counter else metric.kind.name.lower()
        yield "metric", metric.name, metric.prometheus, metric.unit or "-", kind
        yield from (("attribute", metric.name, label) for label in metric.labels)
        yield from [("holder", metric.name)] * metric.holder


def served(folder):
    """The routes that answer, the fields of the API, and the labels that a simulated node's series have."""
    from tests.support.exporter import Exporter

    (folder / "node.yaml").write_text(json.dumps(_NODE))
    flags = "--interval=200ms", "--families.enable=each_engine,eu,stalls", "--kubernetes.pod-labels=team"
    with Exporter(f"--simulate={folder / 'node.yaml'}", *flags) as exporter:
        late = {"hw_gpu_eu_stalls_ratio", "hw_gpu_eu_occupancy_ratio", "hw_gpu_workload_utilization_ratio"}
        series = exporter.until(lambda series: late <= series.names())
        paths = re.findall(
            r'"(/[\w/]*)"', "".join(path.read_text() for path in Path("exporter/outputs/web").glob("*.py"))
        )
        yield from (("route", path) for path in sorted(set(paths)) if exporter.get(path)[0] == 200)
        node = exporter.document("/api/v1/gpus")
        exporter.until(lambda _: bool(exporter.events()))
        lists = {"event": exporter.events(), "job": exporter.document("/api/v1/jobs")["jobs"]}
        for kind, documents in {"node": [node], "gpu": node["gpus"], **lists}.items():
            yield from (("field", kind, name) for name in documents[0])
    yield from sorted({("label", sample.name, label) for sample in series.samples for label in sample.labels})


def chart():
    def paths(values, prefix):
        for key, value in values.items():
            yield "value", prefix + key
            yield from paths(value, f"{prefix}{key}.") if isinstance(value, dict) else ()

    yield from paths(yaml.safe_load((CHART / "values.yaml").read_text()), "")
    for group in yaml.safe_load((CHART / "rules/gpu.rules.yaml").read_text())["groups"]:
        yield from (("rule", rule.get("alert") or rule["record"]) for rule in group["rules"])


def lines(promises):
    return list(dict.fromkeys(" ".join(promise) for promise in promises))


if __name__ == "__main__":
    import tempfile

    sys.path[0] = ""
    with tempfile.TemporaryDirectory() as scratch:
        for part in (commands(), settings(), variables(), metrics(), served(Path(scratch)), chart()):
            print(*lines(part), sep="\n")
