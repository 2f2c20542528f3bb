"""
Say what the exporter can reach here, and for each GPU and family its source, or why it is missing and the remedy.

Exit status: 1 if there is something to mend, and 0 if all that is missing is what the hardware lacks.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from exporter.commands import local
from exporter.config.settings import Settings
from exporter.families import FAMILIES
from exporter.families.base import small_bar
from exporter.kernel import privileges
from exporter.model import Gpu, Snapshot, Status
from exporter.sampling.sampler import Sampler
from exporter.workloads.kubelet import STANDARD_SOCKET, Kubelet

DEFAULTS = {"interval": "1s", "idle.interval": "0", "log.level": "error"}

REMEDIES = {
    "loader": "Install a Level Zero loader that has zesInit (libze1), name it with --ze-loader, or use the image.",
    "driver": "Install an Intel Level Zero driver (libze-intel-gpu1) that knows the card, or use the image.",
    "kernel": "Load i915 or xe, from a kernel that knows the card; dmesg says why it did not bind.",
    "device": "Give it read and write access to /dev/dri (chart: gpuAccess, and renderGroup for privileges=nonroot).",
    "root": "Run as user 0 (chart: privileges=root or privileges=sysadmin).",
    "perf": "Run as user 0 with CAP_SYS_ADMIN (chart: privileges=sysadmin, or for utilization privileges=fdinfo).",
    "sys_admin": "Run as user 0 with CAP_SYS_ADMIN (chart: privileges=sysadmin).",
    "pmt": "If the card has telemetry, load the kernel modules intel_vsec and pmt_telemetry on the host.",
    "pmu": "Use a kernel whose GPU driver has perf events for engines; xe gained them late.",
    "processes": "Run in the host's PID namespace (chart: podUsage.enabled=true).",
    "ptrace": "Run as user 0 with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH (chart: podUsage.enabled=true).",
    "fdinfo": "Use a newer kernel: about Linux 5.19 for i915, and 6.11 for xe.",
    "lumps": "If the GPU's work never stops, use a newer kernel; the totals of busy time are right meanwhile.",
    "bar": "Turn on Resizable BAR and Above 4G Decoding in the firmware's setup, and turn off CSM.",
    "reset": "Stop the exporter and the GPU's workloads, then bind the kernel driver again, or reboot.",
    "unbind": "Stop the exporter before you unbind a card or unload i915 or xe (docs/troubleshooting.md).",
    "metrics": "Install Intel's Metrics Discovery and Metrics Library (libigdmd and libigdml).",
    "kubelet": "Mount its pod-resources folder and run as user 0 (chart: kubelet.directory, privileges=root).",
}
_NO_GPU = Status("failing", "", "sysfs shows no Intel GPU to read; --simulate max1550x4 makes some up")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _finding(name: str, status: Status) -> dict[str, str]:
    remedy = REMEDIES.get(status.need) or ("See the kernel's log (dmesg)." if status.state == "failing" else "")
    return {"name": name, "state": status.state, "source": status.source, "cause": status.cause, "remedy": remedy}


def _driver(sampler: Sampler, snapshot: Snapshot) -> Iterator[tuple[str, Status]]:
    problem = sampler.supervisor.problem
    if problem and problem.need == "loader":
        yield "loader", problem._replace(state="failing")
        yield "driver", Status("unknown", "", "it is found through the loader")
    else:
        yield (
            "loader",
            Status("ok" if sampler.supervisor.current else "unknown", snapshot.versions.get("loader_version", "")),
        )
        yield (
            "driver",
            problem._replace(state="failing") if problem else Status("ok", snapshot.versions.get("driver_version", "")),
        )
    cards = [card for card in sampler.inventory.chosen if card.render and not card.parent]
    closed = [(card, error) for card in cards if (error := sampler.inventory.sysfs.open_error(card))]
    if closed:
        causes = ", ".join(f"/dev/dri/{card.render}: {error.strerror}" for card, error in closed)
        yield "device files", Status("forbidden", "", causes, "device")
    elif cards or snapshot.gpus:
        yield "device files", Status("ok", ", ".join(card.render for card in cards))
    else:
        yield "device files", _NO_GPU


def _small_bars(sampler: Sampler) -> Iterator[tuple[str, Status]]:
    for card in sampler.inventory.chosen:
        if size := small_bar(sampler.inventory.sysfs, card):
            cause = f"the host sees only {size >> 20} MiB of the memory of {card.address}"
            yield "small BAR", Status("warning", "", cause, "bar")


def _node(sampler: Sampler, snapshot: Snapshot, settings: Settings) -> Iterator[tuple[str, Status]]:
    if settings.ze_loader:
        yield from _driver(sampler, snapshot)
        cause = "a GPU's engine counters are open while it is in use, and before Linux 6.16 that can crash the host"
        yield "unbinding", Status("note", "", cause, "unbind")
    else:
        yield "driver", Status("off", "", "only the kernel is read, since --ze-loader is none (chart: levelZero)")
        if not snapshot.gpus:
            yield "sysfs", _NO_GPU
    yield from _small_bars(sampler)
    granted = privileges.current()
    yield "user", Status("ok", str(granted.uid))
    yield "capabilities", Status("ok", ", ".join(sorted(granted.capabilities)) or "none that matter")
    kubelet = sampler.tenants.kubelet
    if not isinstance(kubelet, Kubelet):
        yield "kubelet", Status("ok", "simulated") if kubelet else Status("off")
    elif kubelet.up is None and not kubelet.asked:
        yield "kubelet", Status("absent", "", f"{STANDARD_SOCKET} can't be seen, so GPUs have no holders", "kubelet")
    else:
        yield "kubelet", Status("ok") if kubelet.up else Status("failing", "", kubelet.cause or "no answer", "kubelet")


def _gpu(gpu: Gpu, settings: Settings) -> dict[str, Any]:
    families = []
    for name, family in FAMILIES.items():
        if name in gpu.families:
            families.append(_finding(name, gpu.families[name]))
        elif name not in settings.families:
            remedy = "Add it to --families.enable (chart: families.enable)." if family.opt_in else ""
            families.append(_finding(name, Status("off")) | {"remedy": remedy})
        elif "hw.parent" not in gpu.info:
            families.append(_finding(name, Status("failing", "", "the GPU does not answer")))
    model = gpu.info.get("hw.model", gpu.info.get("pci.device_id", ""))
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
        node = [_finding(*check) for check in _node(sampler, snapshot, settings)]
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
    return int(any(finding["state"] in ("failing", "forbidden") for finding in findings))
