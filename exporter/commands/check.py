"""
Ask the running exporter whether the GPUs are healthy, and answer as node-problem-detector expects.

Exit status: 0 if all are healthy, 1 if one has a fault, 2 if that is unknown.
"""

import argparse

from exporter.commands import remote
from exporter.config.settings import ASKING, Settings
from exporter.families.device import UP
from exporter.families.health import FAULT, STATUS
from exporter.outputs.web.webconfig import WebConfigFile

SETTINGS = ASKING

HEALTHY, FAULTY, UNKNOWN = range(3)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    remote.add_arguments(parser, "the exporter to ask (default: this machine, at --web.listen-address)")


def _own(settings: Settings, arguments: argparse.Namespace) -> remote.Remote:
    """The exporter that has our settings, as it has when we run in its pod."""
    if not settings.web_listen_address:
        raise remote.RemoteError("there is nobody to ask, since web.listen-address is empty")
    host, port = settings.web_listen_address
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    pinned = "" if arguments.ca_file else WebConfigFile(settings.web_config_file).current().certificate
    return remote.Remote(f"https://{address}" if pinned else address, arguments, pinned)


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    try:
        samples = (remote.Remote(arguments.url, arguments) if arguments.url else _own(settings, arguments)).scrape()
    except remote.RemoteError as error:
        print(error)
        return UNKNOWN
    faults: dict[str, list[str]] = {}
    for sample in samples:
        if sample.name == FAULT.prometheus:
            faults.setdefault(sample.labels["pci_bdf"], []).append(sample.labels["hw_gpu_fault_reason"])
    if faults:
        print("; ".join(f"{address}: {', '.join(reasons)}" for address, reasons in faults.items()))
        return FAULTY
    up = {sample.labels["pci_bdf"]: sample.value for sample in samples if sample.name == UP.prometheus}
    if unread := [address for address, value in up.items() if not value]:
        print(f"no readings from {', '.join(unread)}")
        return UNKNOWN
    if not any(sample.name == STATUS.prometheus for sample in samples):
        print("the family health is off" if up else "the exporter has found no GPU")
        return UNKNOWN
    print(f"{len(up)} of {len(up)} GPUs healthy")
    return HEALTHY
