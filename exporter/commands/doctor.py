"""
Say what is wrong. Then say what the exporter can reach here, and for each GPU and family its source, or why it is
missing and the remedy.

It asks the exporter that runs on this machine, if there is one, and else reads the GPUs itself.

Exit status: 1 if there is something to mend, and 0 if every GPU is ok and lacks only what its hardware does, or what
the usual install leaves out.
"""

import argparse
import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

from exporter import app
from exporter.commands import local, remote, running
from exporter.commands.remedies import remedy
from exporter.config import driver_timeout
from exporter.config.driver_timeout import DriverTimeout
from exporter.config.settings import ASKING, SAMPLING, Settings
from exporter.events import Document, workload_from_document
from exporter.evidence.tenants import AllocationSource
from exporter.families import FAMILIES, health
from exporter.families.base import small_bar
from exporter.kernel import privileges
from exporter.kernel.machine import this_place
from exporter.kubernetes.kubelet import STANDARD_SOCKET, Kubelet
from exporter.model import Health, Need, Place, Snapshot, State
from exporter.outputs.web import api
from exporter.sampling.sampler import NodeSampler
from exporter.supervision.inventory import Inventory
from exporter.top.view import printable, trouble_in_words

SETTINGS = (*SAMPLING, *ASKING, "health.expected-gpus")
DEFAULTS = {"interval": "1s", "idle.interval": "0", "log.level": "error"}

_DEAF = "If that lasts a minute, delete this node's pod of Intel's device plugin or DRA driver (docs/acting.md)."
_NO_GPU = "sysfs shows no Intel GPU to read; --simulate max1550x4 makes some up"


class Check(NamedTuple):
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


def _place(node: Document) -> str:
    """0.2 does not say where it runs."""
    return str(node.get("runs_in", Place.POD))


def _check(name: str, status: Document, place: str) -> Check:
    cure = remedy(status["need"], place) or "See the kernel's log (dmesg)." * (status["state"] == State.FAILING)
    return Check(name, status["state"], status["source"], status["cause"], cure, status["by_choice"])


def _with_value(text: str, value: str, place: str) -> str:
    return text + f" (chart: {value})" * (place == Place.POD)


def _driver(node: Document) -> Iterator[Check]:
    versions, place = node["versions"], _place(node)
    if (driver := node["sources"].get("driver")) is None:
        yield Check(
            "driver", "off", cause=_with_value("only the kernel is read, since --ze-loader is none", "levelZero", place)
        )
        return
    if driver["need"] == Need.LOADER:
        yield _check("loader", driver | {"state": State.FAILING}, place)
        yield Check("driver", "unknown", cause="it is found through the loader")
    elif driver["state"] == State.OK:
        yield Check("loader", State.OK, versions.get("loader_version", ""))
        yield Check("driver", State.OK, versions.get("driver_version", ""))
    else:
        yield Check(
            "loader", State.OK if "loader_version" in versions else "unknown", versions.get("loader_version", "")
        )
        yield _check("driver", driver | {"state": State.FAILING}, place)


def _kubelet(kubelet: AllocationSource | None, place: Place) -> Check:
    cure = remedy(Need.KUBELET, place)
    if not isinstance(kubelet, Kubelet):
        return Check("kubelet", State.OK, "simulated") if kubelet else Check("kubelet", "off")
    if kubelet.up is None and not kubelet.asked:
        cause = f"{STANDARD_SOCKET} can't be seen, so no pod is known"
        return Check("kubelet", "absent", "", cause, cure * (place is Place.POD))
    if kubelet.up:
        return Check("kubelet", State.OK)
    return Check("kubelet", State.FAILING, "", kubelet.cause or "no answer", cure)


def _this_machine(inventory: Inventory, hung: Collection[str], *, uses_driver: bool) -> Iterator[Check]:
    """What this process can see for itself. A card that hangs is not touched."""
    sysfs = inventory.sysfs
    cards = [card for card in inventory.choose(()) if card.address not in hung]
    bound = [card for card in cards if card.render and not card.parent and uses_driver]
    if closed := [f"/dev/dri/{card.render}: {error.strerror}" for card in bound if (error := sysfs.open_error(card))]:
        yield Check("device files", State.FORBIDDEN, "", ", ".join(closed), remedy(Need.DEVICE, this_place()))
    elif cards and uses_driver:
        yield Check("device files", State.OK, ", ".join(card.render for card in bound))
    for card in cards:
        if size := small_bar(sysfs, card):
            cause = f"the host sees only {size >> 20} MiB of the memory of {card.address}"
            yield Check("small BAR", "warning", "", cause, remedy(Need.BAR, this_place()))
    granted = privileges.current()
    yield Check("user", State.OK, str(granted.uid))
    yield Check("capabilities", State.OK, ", ".join(sorted(granted.capabilities)) or "none that matter")


def examine_here(
    sampler: NodeSampler, snapshot: Snapshot, lacks: str, settings: Settings, arguments: argparse.Namespace
) -> tuple[Document, list[Check]]:
    """From what `local.settled` gives."""
    gatherer = sampler.gatherer
    checks = _this_machine(gatherer.inventory, gatherer.supervisor.hung, uses_driver=bool(settings.ze_loader))
    lines = [*DriverTimeout(arguments)(lambda: list(checks)), _kubelet(gatherer.tenants.kubelet, snapshot.place)]
    return api.gpus(snapshot), lines + [Check("readings", State.FAILING, cause=lacks)] * bool(lacks)


def examine(exporter: remote.Remote, settings: Settings, arguments: argparse.Namespace) -> tuple[Document, list[Check]]:
    """Raises RemoteError."""
    node = exporter.gpus()
    lines = [Check("exporter", State.OK, exporter.name)]
    if not arguments.url:
        inventory = Inventory(app.choose_backend(settings).sysfs, settings.gpus)
        inventory.refresh()
        unwell = [gpu["address"] for gpu in node["gpus"] if not gpu["up"]]
        checks = _this_machine(inventory, unwell, uses_driver="driver" in node["sources"])
        lines += DriverTimeout(arguments)(lambda: list(checks))
    for name, status in node["sources"].items():
        if name not in ("driver", "sysfs"):
            cure = remedy(status["need"] or name, _place(node)) if status["state"] != State.OK else ""
            lines.append(Check(name, status["state"], "", status["cause"], cure, status["by_choice"]))
    if "kubelet" not in node["sources"]:
        lines.append(Check("kubelet", "off"))
    return node, [*lines, *_socket_clients(node.get("socket_clients"))]


def _socket_clients(clients: Document | None) -> Iterator[Check]:
    if clients:
        yield from (Check("socket client", State.OK, name) for name in clients["listening"])
        for name in clients["deaf"]:
            yield Check("socket client", State.FAILING, name, "it has not come back to this socket", _DEAF)
        if not (clients["listening"] or clients["deaf"]):
            yield Check("socket client", "warning", "", "nobody listens, so no GPU is withdrawn", _DEAF)


def _families(gpu: Document, enabled: Collection[str], place: str) -> Iterator[Check]:
    for name, family in FAMILIES.items():
        if name in gpu["families"]:
            yield _check(name, gpu["families"][name], place)
        elif name not in enabled:
            cure = _with_value("Add it to --families.enable", "families.enable", place) + "."
            yield Check(name, "off", remedy=cure * family.opt_in)
        elif "hw.parent" not in gpu["info"]:
            yield Check(name, "unknown", cause="the GPU gives no readings")


class _Printer:
    """Prints lines, with each cause and each remedy only where it first comes."""

    def __init__(self) -> None:
        self._causes: dict[str, str] = {}
        self._remedies: set[str] = set()

    def print(self, lines: list[Check], place: str = "") -> None:
        for line in lines:
            cause = line.cause
            if cause in self._causes:
                cause = f"as {self._causes[cause].removesuffix(place)}"
            elif cause:
                self._causes[cause] = line.name + place
            detail = ": ".join(filter(None, (line.source, cause)))
            print(printable(f"  {line.name:13} {line.state:12} {detail}".rstrip()))
            if line.remedy and line.remedy not in self._remedies:
                self._remedies.add(line.remedy)
                print(f"  {'':26} -> {line.remedy}")


def _model(gpu: Document) -> str:
    return str(gpu["info"].get("hw.model", gpu["info"].get("pci.device_id", "")))


def _print_what_is_wrong(node: Document, checks: list[Check], families: list[list[Check]]) -> None:
    lines = [
        f"{each['level']:9} {each['gpu'] or 'node':12}  {trouble_in_words(each)}" for each in node.get("troubles", ())
    ]
    # What a failed GPU does not give comes back with its repair.
    working = (own for gpu, own in zip(node["gpus"], families, strict=True) if gpu["state"] != Health.FAILED)
    if unmended := dict.fromkeys(line.name for own in (checks, *working) for line in own if line.needs_mending):
        lines.append(f"To mend, with the remedies below: {', '.join(unmended)}")
    if lines or "troubles" in node:
        print("\n  ".join(["What is wrong", *map(printable, lines)]) if lines else "No trouble found", end="\n\n")


def _print_text(node: Document, checks: list[Check], families: list[list[Check]]) -> None:
    _print_what_is_wrong(node, checks, families)
    printer = _Printer()
    print(printable(f"Node {node['node']}"))
    printer.print(checks)
    for gpu, lines in zip(node["gpus"], families, strict=True):
        state = ": ".join(filter(None, (gpu["state"], ", ".join(gpu["faults"]))))
        is_said = any(line.cause == gpu["why"] for line in checks + lines)
        why = f" ({gpu['why']})" if gpu["why"] and not is_said else ""
        action = f"; action: {gpu['action']}" if gpu["action"] else ""
        print("\n" + printable(f"GPU {gpu['address']} {_model(gpu)!r}: {state}{why}{action}"))
        printer.print(lines, f" of {gpu['address']}")
    for address, reason in node["left_out"].items():
        guests = (gpu["holders"] for gpu in node.get("passed_through", ()) if gpu["address"] == address)
        held = "".join(f"; held by {workload_from_document(each).name}" for each in next(guests, ()))
        print("\n" + printable(f"GPU {address}: {reason}, which is no fault{held}"))


def _print_json(node: Document, checks: list[Check], families: list[list[Check]]) -> None:
    gpus = [
        {name: gpu[name] for name in ("address", "state", "up", "faults", "why", "action")}
        | {"model": _model(gpu), "families": [line._asdict() for line in lines]}
        for gpu, lines in zip(node["gpus"], families, strict=True)
    ]
    report = {"node": node["node"], "checks": [check._asdict() for check in checks], "gpus": gpus}
    print(json.dumps(report | {"left_out": node["left_out"], "troubles": node.get("troubles")}, indent=1))


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    exporter, remark = running.find(settings, arguments)
    if exporter:
        node, further = examine(exporter, settings, arguments)
    else:
        with local.settled(settings, driver_timeout.seconds(arguments)) as reading:
            node, further = examine_here(*reading, settings, arguments)
    return report(node, further, remark, arguments.format)


def report(node: Document, further: list[Check], remark: str, style: str) -> int:
    """Prints it, and gives the exit status."""
    is_all_for_guests = node.get("passed_through") and not node["gpus"]
    checks = [*(() if is_all_for_guests else _driver(node)), *further]
    if missing := node["missing"]:
        checks.append(Check("GPUs", State.FAILING, cause=f"the node lacks {missing} of its expected GPUs"))
    if remark:
        checks.append(Check("exporter", "warning", cause=f"it was not asked: {remark}"))
    if (sysfs := node["sources"].get("sysfs")) and sysfs["state"] != State.OK:
        checks.append(Check("sysfs", State.FAILING, cause=sysfs["cause"]))
    elif not (node["gpus"] or is_all_for_guests):
        checks.append(Check("device files" if "driver" in node["sources"] else "sysfs", State.FAILING, cause=_NO_GPU))
    families = [list(_families(gpu, node["families"], _place(node))) for gpu in node["gpus"]]
    (_print_json if style == "json" else _print_text)(node, checks, families)
    has_verdicts = health.FAMILY.name in node["families"]
    is_unwell = any(gpu["state"] != Health.OK if has_verdicts else not gpu["up"] for gpu in node["gpus"])
    return int(is_unwell or any(line.needs_mending for lines in (checks, *families) for line in lines))
