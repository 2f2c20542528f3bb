"""
Say what the exporter can reach here, and for each GPU and family its source, or why it is missing and the remedy.

Exit status: 1 if there is something to mend, and 0 if all that is missing is what the hardware lacks.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from exporter.commands import local
from exporter.config.settings import SAMPLING, Settings
from exporter.families import FAMILIES
from exporter.families.base import small_bar
from exporter.kernel import privileges
from exporter.kubernetes.kubelet import STANDARD_SOCKET, Kubelet
from exporter.model import GpuView, Need, Snapshot, State, Status
from exporter.sampling.sampler import NodeSampler

SETTINGS = SAMPLING
DEFAULTS = {"interval": "1s", "idle.interval": "0", "log.level": "error"}

REMEDIES = {
    Need.LOADER: "Install a Level Zero loader with zesInit (libze1), name it with --ze-loader, or use the image.",
    Need.DRIVER: "Install an Intel Level Zero driver (libze-intel-gpu1) that knows the card, or use the image.",
    Need.KERNEL: "Load i915 or xe, from a kernel that knows the card; dmesg says why it did not bind.",
    Need.DEVICE: "Let it read and write /dev/dri (chart: gpuAccess, and renderGroup for privileges=nonroot).",
    Need.ROOT: "Run as user 0 (chart: privileges=root or privileges=sysadmin).",
    Need.PERF: "Run as user 0 with CAP_SYS_ADMIN (chart: privileges=sysadmin; for utilization, privileges=fdinfo).",
    Need.SYS_ADMIN: "Run as user 0 with CAP_SYS_ADMIN (chart: privileges=sysadmin).",
    Need.PMT: "If the card has telemetry, load the kernel modules intel_vsec and pmt_telemetry on the host.",
    Need.PMU: "Use a kernel whose GPU driver has perf events for engines; xe gained them late.",
    Need.PROCESSES: "Run in the host's PID namespace (chart: podUsage.enabled=true).",
    Need.PTRACE: "Run as user 0 with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH (chart: podUsage.enabled=true).",
    Need.FDINFO: "Use a newer kernel: about Linux 5.19 for i915, and 6.11 for xe.",
    Need.LUMPS: "If the GPU's work never stops, use a newer kernel; the totals of busy time are right meanwhile.",
    Need.BAR: "Turn on Resizable BAR and Above 4G Decoding in the firmware's setup, and turn off CSM.",
    Need.RESET: "Stop the exporter and the GPU's workloads, then bind the kernel driver again, or reboot.",
    Need.UNBIND: "Stop the exporter before you unbind a card or unload i915 or xe (docs/troubleshooting.md).",
    Need.METRICS: "Install Intel's Metrics Discovery and Metrics Library (libigdmd and libigdml).",
    Need.KUBELET: "Mount its pod-resources folder and run as user 0 (chart: kubelet.directory, privileges=root).",
}
_NO_GPU = Status(State.FAILING, cause="sysfs shows no Intel GPU to read; --simulate max1550x4 makes some up")


class Finding(NamedTuple):
    """One line of the report. Its state is a family's, or one of unknown, off, absent, note and warning."""

    name: str
    state: str
    source: str = ""
    cause: str = ""
    remedy: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _finding(name: str, status: Status) -> Finding:
    remedy = REMEDIES.get(status.need) or ("See the kernel's log (dmesg)." if status.state == State.FAILING else "")
    return Finding(name, status.state, status.source, status.cause, remedy)


def _driver(sampler: NodeSampler, snapshot: Snapshot) -> Iterator[Finding]:
    problem = sampler.supervisor.problem
    if problem and problem.need == Need.LOADER:
        yield _finding("loader", problem._replace(state=State.FAILING))
        yield Finding("driver", "unknown", cause="it is found through the loader")
    else:
        state = State.OK if sampler.supervisor.current else "unknown"
        yield Finding("loader", state, snapshot.versions.get("loader_version", ""))
        if problem:
            yield _finding("driver", problem._replace(state=State.FAILING))
        else:
            yield Finding("driver", State.OK, snapshot.versions.get("driver_version", ""))
    cards = [card for card in sampler.inventory.chosen if card.render and not card.parent]
    closed = [(card, error) for card in cards if (error := sampler.inventory.sysfs.open_error(card))]
    if closed:
        causes = ", ".join(f"/dev/dri/{card.render}: {error.strerror}" for card, error in closed)
        yield Finding("device files", State.FORBIDDEN, "", causes, REMEDIES[Need.DEVICE])
    elif cards or snapshot.gpus:
        yield Finding("device files", State.OK, ", ".join(card.render for card in cards))
    else:
        yield _finding("device files", _NO_GPU)


def _kubelet(sampler: NodeSampler) -> Finding:
    kubelet = sampler.tenants.kubelet
    remedy = REMEDIES[Need.KUBELET]
    if not isinstance(kubelet, Kubelet):
        return Finding("kubelet", State.OK, "simulated") if kubelet else Finding("kubelet", "off")
    if kubelet.up is None and not kubelet.asked:
        return Finding("kubelet", "absent", "", f"{STANDARD_SOCKET} can't be seen, so GPUs have no holders", remedy)
    if kubelet.up:
        return Finding("kubelet", State.OK)
    return Finding("kubelet", State.FAILING, "", kubelet.cause or "no answer", remedy)


def _node(sampler: NodeSampler, snapshot: Snapshot, settings: Settings) -> Iterator[Finding]:
    if settings.ze_loader:
        yield from _driver(sampler, snapshot)
        cause = "a GPU's engine counters are open while it is in use, and before Linux 6.16 that can crash the host"
        yield Finding("unbinding", "note", "", cause, REMEDIES[Need.UNBIND])
    else:
        yield Finding("driver", "off", cause="only the kernel is read, since --ze-loader is none (chart: levelZero)")
        if not snapshot.gpus:
            yield _finding("sysfs", _NO_GPU)
    for card in sampler.inventory.chosen:
        if size := small_bar(sampler.inventory.sysfs, card):
            cause = f"the host sees only {size >> 20} MiB of the memory of {card.address}"
            yield Finding("small BAR", "warning", "", cause, REMEDIES[Need.BAR])
    granted = privileges.current()
    yield Finding("user", State.OK, str(granted.uid))
    yield Finding("capabilities", State.OK, ", ".join(sorted(granted.capabilities)) or "none that matter")
    yield _kubelet(sampler)


def _gpu(gpu: GpuView, settings: Settings) -> dict[str, Any]:
    findings = []
    for name, family in FAMILIES.items():
        if name in gpu.families:
            findings.append(_finding(name, gpu.families[name]))
        elif name not in settings.families:
            remedy = "Add it to --families.enable (chart: families.enable)." if family.opt_in else ""
            findings.append(Finding(name, "off", remedy=remedy))
        elif "hw.parent" not in gpu.info:
            findings.append(_finding(name, Status(State.FAILING, cause="the GPU does not answer")))
    model = gpu.info.get("hw.model", gpu.info.get("pci.device_id", ""))
    families = [finding._asdict() for finding in findings]
    return {"address": gpu.address, "model": model, "up": gpu.up, "faults": gpu.faults, "families": families}


def _print(findings: list[dict[str, str]]) -> None:
    for finding in findings:
        detail = ": ".join(filter(None, (finding["source"], finding["cause"])))
        print(f"  {finding['name']:13} {finding['state']:12} {detail}".rstrip())
        if finding["remedy"]:
            print(f"  {'':26} -> {finding['remedy']}")


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    with local.started(settings) as (sampler, snapshot):
        if snapshot.gpus:
            snapshot = local.second_sample(sampler, settings)
        node = [finding._asdict() for finding in _node(sampler, snapshot, settings)]
    gpus = [_gpu(gpu, settings) for gpu in snapshot.gpus]
    if arguments.format == "json":
        print(
            json.dumps(
                {"node": snapshot.node, "checks": node, "gpus": gpus, "left_out": sampler.inventory.left_out}, indent=1
            )
        )
    else:
        print(f"Node {snapshot.node}")
        _print(node)
        for gpu in gpus:
            state = ", ".join(gpu["faults"]) or ("up" if gpu["up"] else "no readings")
            print(f"\nGPU {gpu['address']} {gpu['model']!r}: {state}")
            _print(gpu["families"])
        for address, reason in sampler.inventory.left_out.items():
            print(f"\nGPU {address}: {reason}, which is no fault")
    findings = node + [finding for gpu in gpus for finding in gpu["families"]]
    return int(any(finding["state"] in (State.FAILING, State.FORBIDDEN) for finding in findings))
