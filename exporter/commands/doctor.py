"""
Say what the exporter can reach here, and for each GPU and family its source, or why it is missing and the remedy.

It asks the exporter that runs on this machine, if there is one, and else reads the GPUs itself.

Exit status: 1 if there is something to mend, and 0 if every GPU is ok and lacks only what its hardware does, or what
the usual install leaves out.
"""

import argparse
import json
import sys
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from exporter import app
from exporter.commands import local, remote, running
from exporter.config import driver_timeout
from exporter.config.driver_timeout import DriverTimeout
from exporter.config.settings import ASKING, SAMPLING, Settings
from exporter.families import FAMILIES, health
from exporter.families.base import small_bar
from exporter.kernel import privileges
from exporter.kubernetes.kubelet import STANDARD_SOCKET, Kubelet
from exporter.model import Health, Need, Snapshot, State
from exporter.outputs.web import api
from exporter.sampling.sampler import NodeSampler
from exporter.top.view import printable

SETTINGS = (*SAMPLING, *ASKING, "health.expected-gpus")
DEFAULTS = {"interval": "1s", "idle.interval": "0", "log.level": "error"}

REMEDIES: dict[str, str] = {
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
    Need.RESET: "Stop the GPU's workloads, then bind the kernel driver again, or reboot.",
    Need.SAFE_PERF: "Linux 6.16 allows them. Till then, busy time on xe and mainline i915 needs podUsage.enabled=true.",
    Need.METRICS: "Install Intel's Metrics Discovery and Metrics Library (libigdmd and libigdml).",
    Need.KUBELET: "Mount its pod-resources folder and run as user 0 (chart: kubelet.directory, privileges=root).",
    Need.SYSLOG: "Let it read --path.kmsg, which takes the device and CAP_SYSLOG (chart: gpuAccess=privileged).",
    Need.STATE: "Give each exporter a --state.directory of its own that it may write to, with 128 MiB free.",
    Need.SOCKET: "Stop xpumd, and let the exporter write to the folder of --health.socket (docs/acting.md).",
}
_NO_GPU = "sysfs shows no Intel GPU to read; --simulate max1550x4 makes some up"

Document = dict[str, Any]  # what /api/v1/gpus gives, or a part of that


class Finding(NamedTuple):
    """One line of the report. Its state is a family's, or one of unknown, off, absent and warning."""

    name: str
    state: str
    source: str = ""
    cause: str = ""
    remedy: str = ""
    by_choice: bool = False

    @property
    def needs_mending(self) -> bool:
        return self.state in (State.FAILING, State.FORBIDDEN) and not self.by_choice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")
    running.add_arguments(parser)
    driver_timeout.add_argument(parser, "1m")


def _finding(name: str, status: Document) -> Finding:
    remedy = REMEDIES.get(status["need"]) or "See the kernel's log (dmesg)." * (status["state"] == State.FAILING)
    return Finding(name, status["state"], status["source"], status["cause"], remedy, status["by_choice"])


def _driver(node: Document) -> Iterator[Finding]:
    versions = node["versions"]
    if (driver := node["sources"].get("driver")) is None:
        yield Finding("driver", "off", cause="only the kernel is read, since --ze-loader is none (chart: levelZero)")
        return
    if driver["need"] == Need.LOADER:
        yield _finding("loader", driver | {"state": State.FAILING})
        yield Finding("driver", "unknown", cause="it is found through the loader")
    elif driver["state"] == State.OK:
        yield Finding("loader", State.OK, versions.get("loader_version", ""))
        yield Finding("driver", State.OK, versions.get("driver_version", ""))
    else:
        yield Finding(
            "loader", State.OK if "loader_version" in versions else "unknown", versions.get("loader_version", "")
        )
        yield _finding("driver", driver | {"state": State.FAILING})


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


def _this_machine(sampler: NodeSampler, hung: Collection[str], *, uses_driver: bool) -> Iterator[Finding]:
    """What this process can see for itself. A card that hangs is not touched."""
    sysfs = sampler.inventory.sysfs
    cards = [card for card in sampler.inventory.chosen if card.address not in hung]
    bound = [card for card in cards if card.render and not card.parent and uses_driver]
    if closed := [f"/dev/dri/{card.render}: {error.strerror}" for card in bound if (error := sysfs.open_error(card))]:
        yield Finding("device files", State.FORBIDDEN, "", ", ".join(closed), REMEDIES[Need.DEVICE])
    elif cards and uses_driver:
        yield Finding("device files", State.OK, ", ".join(card.render for card in bound))
    for card in cards:
        if size := small_bar(sysfs, card):
            cause = f"the host sees only {size >> 20} MiB of the memory of {card.address}"
            yield Finding("small BAR", "warning", "", cause, REMEDIES[Need.BAR])
    granted = privileges.current()
    yield Finding("user", State.OK, str(granted.uid))
    yield Finding("capabilities", State.OK, ", ".join(sorted(granted.capabilities)) or "none that matter")


def examine_here(
    sampler: NodeSampler, snapshot: Snapshot, lacks: str, settings: Settings, arguments: argparse.Namespace
) -> tuple[Document, list[Finding]]:
    """From what `local.settled` gives."""
    checks = _this_machine(sampler, sampler.supervisor.hung, uses_driver=bool(settings.ze_loader))
    findings = [*DriverTimeout(arguments)(lambda: list(checks)), _kubelet(sampler)]
    return api.gpus(snapshot), findings + [Finding("readings", State.FAILING, cause=lacks)] * bool(lacks)


def examine(
    exporter: remote.Remote, settings: Settings, arguments: argparse.Namespace
) -> tuple[Document, list[Finding]]:
    """Raises RemoteError."""
    node = running.gpus(exporter)
    findings = [Finding("exporter", State.OK, exporter.name)]
    if not arguments.url:
        sampler = app.Parts(settings).sampler()
        sampler.inventory.refresh()
        sampler.inventory.choose(())
        unwell = [gpu["address"] for gpu in node["gpus"] if not gpu["up"]]
        checks = _this_machine(sampler, unwell, uses_driver="driver" in node["sources"])
        findings += DriverTimeout(arguments)(lambda: list(checks))
    for name, status in node["sources"].items():
        if name not in ("driver", "sysfs"):
            remedy = REMEDIES.get(status["need"] or name, "") if status["state"] != State.OK else ""
            findings.append(Finding(name, status["state"], "", status["cause"], remedy, status["by_choice"]))
    if "kubelet" not in node["sources"]:
        findings.append(Finding("kubelet", "off"))
    return node, findings


def _families(gpu: Document, enabled: Collection[str]) -> Iterator[Finding]:
    for name, family in FAMILIES.items():
        if name in gpu["families"]:
            yield _finding(name, gpu["families"][name])
        elif name not in enabled:
            yield Finding(name, "off", remedy="Add it to --families.enable (chart: families.enable)." * family.opt_in)
        elif "hw.parent" not in gpu["info"]:
            yield Finding(name, "unknown", cause="the GPU gives no readings")


class _Printer:
    """Prints findings, with each cause and each remedy only where it first comes."""

    def __init__(self) -> None:
        self._causes: dict[str, str] = {}
        self._remedies: set[str] = set()

    def print(self, findings: list[Finding], place: str = "") -> None:
        for finding in findings:
            cause = finding.cause
            if cause in self._causes:
                cause = f"as {self._causes[cause].removesuffix(place)}"
            elif cause:
                self._causes[cause] = finding.name + place
            detail = ": ".join(filter(None, (finding.source, cause)))
            print(printable(f"  {finding.name:13} {finding.state:12} {detail}".rstrip()))
            if finding.remedy and finding.remedy not in self._remedies:
                self._remedies.add(finding.remedy)
                print(f"  {'':26} -> {finding.remedy}")


def _model(gpu: Document) -> str:
    return str(gpu["info"].get("hw.model", gpu["info"].get("pci.device_id", "")))


def _print_text(node: Document, checks: list[Finding], families: list[list[Finding]]) -> None:
    printer = _Printer()
    print(printable(f"Node {node['node']}"))
    printer.print(checks)
    for gpu, findings in zip(node["gpus"], families, strict=True):
        state = ": ".join(filter(None, (gpu["state"], ", ".join(gpu["faults"]))))
        is_said = any(finding.cause == gpu["why"] for finding in checks + findings)
        why = f" ({gpu['why']})" if gpu["why"] and not is_said else ""
        action = f"; action: {gpu['action']}" if gpu.get("action") else ""
        print("\n" + printable(f"GPU {gpu['address']} {_model(gpu)!r}: {state}{why}{action}"))
        printer.print(findings, f" of {gpu['address']}")
    for address, reason in node["left_out"].items():
        print("\n" + printable(f"GPU {address}: {reason}, which is no fault"))


def _print_json(node: Document, checks: list[Finding], families: list[list[Finding]]) -> None:
    gpus = [
        {name: gpu.get(name) for name in ("address", "state", "up", "faults", "why", "action")}
        | {"model": _model(gpu), "families": [finding._asdict() for finding in findings]}
        for gpu, findings in zip(node["gpus"], families, strict=True)
    ]
    report = {"node": node["node"], "checks": [check._asdict() for check in checks], "gpus": gpus}
    print(json.dumps(report | {"left_out": node["left_out"]}, indent=1))


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    exporter, remark = running.find(settings, arguments)
    try:
        if exporter:
            node, further = examine(exporter, settings, arguments)
        else:
            with local.settled(settings, driver_timeout.seconds(arguments, "1m")) as reading:
                node, further = examine_here(*reading, settings, arguments)
    except remote.RemoteError as error:
        print(f"sysman-exporter: {error}", file=sys.stderr)
        return 1
    return report(node, further, remark, arguments.format)


def report(node: Document, further: list[Finding], remark: str, style: str) -> int:
    """Prints it, and gives the exit status."""
    checks = [*_driver(node), *further]
    if missing := node.get("missing"):
        checks.append(Finding("GPUs", State.FAILING, cause=f"the node lacks {missing} of its expected GPUs"))
    if remark:
        checks.append(Finding("exporter", "warning", cause=f"it was not asked: {remark}"))
    if (sysfs := node["sources"].get("sysfs")) and sysfs["state"] != State.OK:
        checks.append(Finding("sysfs", State.FAILING, cause=sysfs["cause"]))
    elif not node["gpus"]:
        checks.append(Finding("device files" if "driver" in node["sources"] else "sysfs", State.FAILING, cause=_NO_GPU))
    families = [list(_families(gpu, node["families"])) for gpu in node["gpus"]]
    (_print_json if style == "json" else _print_text)(node, checks, families)
    has_verdicts = health.FAMILY.name in node["families"]
    is_unwell = any(gpu["state"] != Health.OK if has_verdicts else not gpu["up"] for gpu in node["gpus"])
    return int(is_unwell or any(finding.needs_mending for findings in (checks, *families) for finding in findings))
