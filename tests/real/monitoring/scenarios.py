"""Simulated nodes for the tests that need a running exporter."""

import yaml

from tests.support.exporter import Exporter

ADDRESSES = ["0000:03:00.0", "0000:04:00.0", "0000:05:00.0", "0000:06:00.0", "0000:07:00.0", "0000:08:00.0"]


def _pod(name, gpu, load, owner=""):
    namespace, name = name.split("/")
    return {"namespace": namespace, "name": name, "gpus": [gpu], "load": load} | ({"owner": owner} if owner else {})


def _errors(gpu, kind, category, count):
    """Again and again, so that each receiver sees some, whenever it starts."""
    error = {"type": kind, "category": category, "count": count}
    return [{"at": f"{second}s", "gpu": gpu, "error": error} for second in range(2, 240, 3)]


# Something for every panel and every family. GPU 4 is free, and the last is unplugged.
TROUBLED = {
    "node": ["max1550x2", "b60x4"],
    "pods": [
        _pod("ml/train-0", 0, 0.9, "Job/train"),
        _pod("serving/chat-1", 1, 0.5, "Deployment/chat"),
        _pod("serving/debug", 1, 0),
        _pod("tools/stress", 1, 0.1) | {"allocated": False},
        _pod("notebooks/notebook-0", 2, 0, "StatefulSet/notebook"),
        _pod("ml/tune-0", 3, 0.5, "Job/tune"),
    ],
    "events": [
        {"gpu": 0, "set": {"temperature": 107, "throttle": ["thermal"], "memory_used": 0.97}},
        *_errors(0, "uncorrected", "cache", 1),
        *_errors(1, "corrected", "cache", 100),
        {"gpu": 1, "tile": 0, "fault": "fabric_down"},
        {"gpu": 3, "set": {"pcie_lanes": 2}},
        *({"at": f"{second}s", "gpu": 3, "incident": "hang", "pod": "tune-0"} for second in range(2, 240, 3)),
        *_errors(3, "corrected", "pcie", 100),
        {"at": "4s", "gpu": 5, "fault": "unplug"},
    ],
}


def simulating(scenario, directory, *arguments, node="node-1", interval="500ms", opt_in=True, env=None):
    path = directory / f"{node}.yaml"
    path.write_text(yaml.safe_dump(scenario))
    settings = [f"--simulate={path}", f"--node-name={node}", f"--interval={interval}"]
    if opt_in:
        settings.append("--families.enable=each_engine,eu,stalls")
    return Exporter(*settings, *arguments, env=env)


def pushing_to(endpoint, protocol="http/protobuf", **resource):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_METRIC_EXPORT_INTERVAL": "1000",
        "OTEL_RESOURCE_ATTRIBUTES": ",".join(f"{name}={value}" for name, value in resource.items()),
    }
