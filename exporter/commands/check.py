"""
Ask the running exporter whether the GPUs are healthy, and answer as node-problem-detector expects.

Exit status: 0 if all are healthy, 1 if one has a fault, 2 if that is unknown.
"""

import argparse

from exporter.commands import remote, running
from exporter.config.settings import ASKING, Settings
from exporter.families.device import UP
from exporter.families.health import FAULT, MISSING, STATUS
from exporter.model import Health

SETTINGS = ASKING

HEALTHY, FAULTY, UNKNOWN = range(3)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    remote.add_arguments(parser, "the exporter to ask (default: this machine, at --web.listen-address)")


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    try:
        exporter = running.named_or_local(settings, arguments)
        samples = exporter.scrape()
    except remote.RemoteError as error:
        print(error)
        return UNKNOWN
    faults: dict[str, list[str]] = {}
    for sample in samples:
        if sample.name == FAULT.prometheus:
            faults.setdefault(sample.labels["pci_bdf"], []).append(sample.labels["hw_gpu_fault_reason"])
        elif sample.name == MISSING.prometheus and sample.value:
            faults["node"] = [f"lacks {sample.value:g} of its expected GPUs"]
    if faults:
        print("; ".join(f"{address}: {', '.join(reasons)}" for address, reasons in faults.items()))
        return FAULTY
    up = {sample.labels["pci_bdf"]: sample.value for sample in samples if sample.name == UP.prometheus}
    unknown = {address: not value for address, value in up.items()}  # an older exporter has no such state
    for sample in samples:
        if sample.name == STATUS.prometheus and sample.labels.get("hw_state") == Health.UNKNOWN:
            unknown[sample.labels["pci_bdf"]] = bool(sample.value)
    if unread := [address for address, is_unknown in unknown.items() if is_unknown]:
        print(f"no readings from {', '.join(unread)}")
        return UNKNOWN
    if not any(sample.name == STATUS.prometheus for sample in samples):
        print("the family health is off" if up else "the exporter has found no GPU")
        return UNKNOWN
    print(f"{len(up)} of {len(up)} GPUs healthy")
    return HEALTHY
