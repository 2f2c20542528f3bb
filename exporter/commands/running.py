"""Finds the exporter that runs on this machine, so that a command can't contradict it."""

import argparse
import contextlib
import socket
from typing import Any

from exporter.commands import remote
from exporter.config.settings import ALWAYS, DECLARATIONS, Settings
from exporter.config.values import UsageError
from exporter.families import FAMILIES
from exporter.families.device import INFO, UP
from exporter.families.health import FAULT, STATUS
from exporter.model import Health, prometheus_name
from exporter.outputs.prometheus import Sample
from exporter.outputs.web import api
from exporter.outputs.web.webconfig import WebConfigFile
from exporter.sampling.own_metrics import BUILD_INFO, FAMILY_STATUS, SOURCE_UP

# The flags that say nothing of what to read.
_NEUTRAL = (*ALWAYS, "interval", "web.config.file", "web.token-file", "web.user", "state.directory", "path.kmsg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    remote.add_arguments(parser, "a running exporter to ask (default: this machine's, if there is one)")
    parser.add_argument("--local", action="store_true", help="read the GPUs even if an exporter runs")


def _loopback_to(host: str) -> str:
    """The address from which the exporter trusts us, if it listens on one of this machine's others. Else nothing."""
    with contextlib.suppress(OSError, UnicodeError):
        family, _, _, _, where = min(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM))
        with socket.socket(family) as probe:
            probe.bind(where)
        return "127.0.0.1" if family == socket.AF_INET else "::1"
    return ""


def named_or_local(settings: Settings, arguments: argparse.Namespace) -> remote.Remote:
    """That of --url, or else the one that has our settings, as it has when we run in its pod. Raises RemoteError."""
    if arguments.url:
        return remote.Remote(arguments.url, settings, arguments)
    if not settings.web_listen_address:
        raise remote.RemoteError("there is nobody to ask, since web.listen-address is empty")
    host, port = settings.web_listen_address
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    pinned = "" if arguments.ca_file else WebConfigFile(settings.web_config_file).current().certificate
    url = f"https://{address}" if pinned else address
    return remote.Remote(url, settings, arguments, pinned=pinned, source=_loopback_to(host))


def find(settings: Settings, arguments: argparse.Namespace) -> tuple[remote.Remote | None, str]:
    """
    The exporter to ask, or None to read the GPUs here, with a remark if one is there that can't be asked.

    A flag that changes what is read, such as --gpus, is a wish to read them here.
    """
    if arguments.url:
        return named_or_local(settings, arguments), ""
    flags = {name for name in DECLARATIONS if getattr(arguments, f"setting {name}", None)}
    if getattr(arguments, "local", True) or (flags.difference(_NEUTRAL) and "web.listen-address" not in flags):
        return None, ""
    try:
        exporter = named_or_local(settings, arguments)
        samples = exporter.scrape()
    except remote.RemoteError as error:
        return None, str(error) if error.status else ""
    except UsageError as error:
        return None, str(error)
    is_simulated = any(sample.labels.get("hw_gpu_simulated") == "true" for sample in samples)
    return exporter if is_simulated or not settings.simulate else None, ""


def gpus(exporter: remote.Remote) -> dict[str, Any]:
    """What /api/v1/gpus gives. Raises RemoteError."""
    try:
        return exporter.document(api.GPUS_PATH)
    except remote.RemoteError as error:
        if error.status != 404:
            raise
    return _from_metrics(exporter.scrape())


def _from_metrics(samples: list[Sample]) -> dict[str, Any]:
    """An older exporter has no such route. Its metrics say the same, without the causes."""

    def labels_of(name: str, address: str | None = None) -> list[dict[str, str]]:
        return [one.labels for one in samples if (one.name, one.labels.get("pci_bdf")) == (name, address) and one.value]

    def status(state: str, source: str = "") -> dict[str, Any]:
        cause = "" if state == "ok" else "this older exporter gives the cause only in its log"
        return {"state": state, "source": source, "cause": cause, "need": "", "by_choice": False}

    def gpu(address: str, *, up: bool) -> dict[str, Any]:
        state = next((labels["hw_state"] for labels in labels_of(STATUS.prometheus, address)), Health.UNKNOWN)
        info = next(iter(labels_of(INFO.prometheus, address)), {})
        families = {
            labels["family"]: status(labels["state"], labels.get("source", ""))
            for labels in labels_of(FAMILY_STATUS.prometheus, address)
        }
        for name in families.keys() & FAMILIES.keys():
            families[name]["by_choice"] = FAMILIES[name].of_processes and families[name]["state"] == "forbidden"
        return {
            "address": address,
            "state": Health.UNKNOWN if state == Health.OK and not up else state,
            "faults": [labels["hw_gpu_fault_reason"] for labels in labels_of(FAULT.prometheus, address)],
            "why": "",
            "up": up,
            "info": {name: info[prometheus_name(name)] for name in INFO.labels if prometheus_name(name) in info},
            "families": families,
        }

    found = [gpu(one.labels["pci_bdf"], up=bool(one.value)) for one in samples if one.name == UP.prometheus]
    versions = next(iter(labels_of(BUILD_INFO.prometheus)), {})
    sources = [one for one in samples if one.name == SOURCE_UP.prometheus]
    return {
        "node": versions.get("k8s_node_name", ""),
        "versions": versions,
        "sources": {one.labels["source"]: status("ok" if one.value else "failing") for one in sources},
        "families": [name for each in found for name in each["families"]],
        "left_out": {},
        "gpus": found,
    }
