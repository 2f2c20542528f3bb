"""Every setting. The flags, the variables, the file's keys and the reference page all come from here."""

import contextlib
import math
import os
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from exporter.config import prices, values
from exporter.families import FAMILIES, health
from exporter.kernel import kmsg
from exporter.model import Fault
from exporter.months import DEFAULT_ZONE, time_zone
from exporter.slurm.records import STANDARD_DIRECTORY
from exporter.versions import COMPONENTS

VARIABLE_PREFIX = "SYSMAN_EXPORTER_"
LOG_LEVELS = ("debug", "info", "warn", "warning", "error")
_TAKEN_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "IntelGPUHealthy")


class Declaration(NamedTuple):
    """One setting: its name, its parser, its default and its help."""

    name: str  # the flag without its hyphens, and the file's key
    parse: Callable[[str], Any]
    default: str | None
    help: str
    also: str = ""  # a variable of Kubernetes's habits that is used where ours is not set

    @property
    def attribute(self) -> str:
        return self.name.replace(".", "_").replace("-", "_")

    @property
    def variable(self) -> str:
        return VARIABLE_PREFIX + self.attribute.upper()

    @property
    def is_switch(self) -> bool:
        return self.parse is values.boolean

    @property
    def is_list(self) -> bool:
        """Whether a flag that is given twice adds up."""
        return self.parse in (
            _families,
            _faults,
            _expected_versions,
            prices.hour_prices,
            values.gpus,
            values.pod_patterns,
            values.label_keys,
        )


def _setting(name: str, parse: Callable[[str], Any], default: str | None, help_: str, also: str = "") -> Any:
    value = None if default is None else parse(default)
    return field(default=value, metadata={"declaration": Declaration(name, parse, default, help_, also)})


def _optional_name(text: str) -> str:
    return text and values.name(text)


def _loader(text: str) -> str:
    return "" if text.strip().lower() == "none" else text.strip()


def _error_hold(text: str) -> float:
    if re.fullmatch(r"until[-_ ]acknowledged", text.strip().lower()):
        return math.inf
    try:
        return values.duration("1s", "30d")(text)
    except ValueError as error:
        raise ValueError(f"{error}, or until-acknowledged") from None


def _gpu_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{0,3}", text := text.strip()):
        raise ValueError("expected a number from 0 to 999")
    return int(text or 0)


def _faults(text: str) -> tuple[str, ...]:
    return () if text.strip().lower() == "none" else values.choices([fault.value for fault in Fault])(text)


def _expected_versions(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [word.partition("=") for word in values.words(re.sub(r"\s*[=:]\s*", "=", text))]
    if not all(version and "=" not in version for _, _, version in pairs):
        raise ValueError("expected COMPONENT=VERSION, such as kernel=6.17")
    return tuple((values.choice(COMPONENTS)(name), version) for name, _, version in pairs)


def _socket_path(text: str) -> str:
    if not (path := text.strip().removeprefix("unix://")):
        return ""
    if path.endswith("/"):
        raise ValueError("expected the path of a socket, such as /run/xpumd/intelxpuinfo.sock")
    folder, name = os.path.split(os.fsencode(os.path.abspath(path)))
    if len(folder) + 1 + max(len(name), 9) > 107:  # it is first bound under a name of that length
        raise ValueError("a socket's path has at most 107 bytes, and its folder 97")
    return path


def _condition_type(text: str) -> str:
    if (name := text.strip()).lower() in ("", "none"):
        return ""
    if not re.fullmatch(r"([a-z0-9.-]{1,253}/)?[A-Za-z]([\w.-]{0,61}[A-Za-z0-9])?", name, re.ASCII):
        raise ValueError("expected one name, such as IntelGPUUsable")
    if name in _TAKEN_CONDITIONS:
        raise ValueError("that condition already has another meaning")
    return name


def _label_key(text: str) -> str:
    if len(keys := values.label_keys(text)) > 1:
        raise ValueError("expected one label key")
    return "".join(keys)


def _zone(text: str) -> str:
    """People type `utc` and `europe/berlin`."""
    if (name := text.strip()).upper() in ("", DEFAULT_ZONE):
        return DEFAULT_ZONE
    from zoneinfo import available_timezones

    spelled = next((each for each in available_timezones() if each.lower() == name.lower().replace(" ", "_")), name)
    time_zone(spelled)
    return spelled


def _user(text: str) -> tuple[int, int] | None:
    """The ids of a user and a group. A bare number is both, unless the system knows that user."""
    if not text.strip():
        return None
    import grp
    import pwd

    user, _, group = (part.strip() for part in text.partition(":"))
    try:
        if re.fullmatch("[0-9]{1,9}", user):
            user_id = group_id = int(user)
            with contextlib.suppress(KeyError):
                group_id = pwd.getpwuid(user_id).pw_gid
        else:
            user_id, group_id = pwd.getpwnam(user)[2:4]
        if group:
            group_id = int(group) if re.fullmatch("[0-9]{1,9}", group) else grp.getgrnam(group).gr_gid
    except KeyError:
        raise ValueError("this system has no such user or group; a number, such as 65533, needs none") from None
    if not (user_id and group_id):
        raise ValueError("expected another user and group than root")
    return user_id, group_id


_families = values.choices(FAMILIES)
_path = str.strip


@dataclass(frozen=True)
class Settings:
    """The value of every setting."""

    # fmt: off
    config_file: str = _setting(
        "config.file", _path, "", "A YAML file of these settings.")
    web_listen_address: tuple[str, int] | None = _setting(
        "web.listen-address", values.listen_address, ":9401", "Where to serve HTTP. Empty turns it off.")
    web_config_file: str = _setting(
        "web.config.file", _path, "", "TLS and basic auth, in exporter-toolkit's format.")
    interval: float = _setting(
        "interval", values.duration("100ms", "2m"), "5s", "The time between samples, from 100ms to 2m.")
    on_demand: bool = _setting(
        "on-demand", values.boolean, "false", "Sample only when scraped or exporting.")
    families_enable: tuple[str, ...] = _setting(
        "families.enable", _families, "", "Opt-in families to read as well.")
    families_disable: tuple[str, ...] = _setting(
        "families.disable", _families, "", "Families not to read.")
    gpus: frozenset[str | int] | None = _setting(
        "gpus", values.gpus, "all", "PCI addresses, or indexes in address order, with ranges.")
    ze_loader: str = _setting(
        "ze-loader", _loader, "libze_loader.so.1", "The Level Zero loader to load, or none to read the kernel alone.")
    simulate: str = _setting(
        "simulate", str.strip, "", "Read a made-up node such as max1550x4, or a scenario file.")
    node_name: str = _setting(
        "node-name", _optional_name, "", "The node's name, by default the host name.", "NODE_NAME")
    pod_name: str = _setting(
        "pod-name", _optional_name, "", "The exporter's own pod, which is no tenant.", "POD_NAME")
    pod_namespace: str = _setting(
        "pod-namespace", _optional_name, "", "That pod's namespace.", "POD_NAMESPACE")
    kubelet_socket: str | None = _setting(
        "kubelet.socket", _path, None, "The pod-resources socket; by default the standard one, if it exists.")
    kubernetes_ignore_pods: tuple[str, ...] = _setting(
        "kubernetes.ignore-pods", values.pod_patterns, "intel-xpumd/*",
        "namespace/name globs of pods that are no tenants.")
    kubernetes_watch_pods: bool = _setting(
        "kubernetes.watch-pods", values.boolean, "false", "Watch this node's pods, for their owners and labels.")
    kubernetes_pod_labels: tuple[str, ...] = _setting(
        "kubernetes.pod-labels", values.label_keys, "", "Pod labels to copy to hw.gpu.allocation. Needs the watch.")
    kubernetes_report_health: bool = _setting(
        "kubernetes.report-health", values.boolean, "false", "Report verdicts as Events and node conditions.")
    health_error_hold: float = _setting(
        "health.error-hold", _error_hold, "30m",
        "How long an uncorrected error keeps a GPU degraded: up to 30d, or until-acknowledged.")
    holder_labels: bool = _setting(
        "holder-labels", values.boolean, "true", "Put a sole holder's labels on its GPU's gauges.")
    path_procfs: str = _setting(
        "path.procfs", _path, "/proc", "Where procfs is.")
    path_sysfs: str = _setting(
        "path.sysfs", _path, "/sys", "Where sysfs is. Intel's driver always reads /sys.")
    all_processes: bool | None = _setting(
        "all-processes", values.boolean, None, "procfs shows every process. On by default in the host's PID namespace.")
    sidecar: bool = _setting(
        "sidecar", values.boolean, "false", "Run in a workload's pod, and publish only that pod's use.")
    sidecar_container: str = _setting(
        "sidecar.container", _optional_name, "", "The container name that a sidecar's series carry.")
    log_level: str = _setting(
        "log.level", values.choice(LOG_LEVELS), "info", "debug, info, warn or error.")
    log_format: str = _setting(
        "log.format", values.choice(("logfmt", "json")), "logfmt", "logfmt or json.")
    idle_interval: float = _setting(
        "idle.interval", values.duration("0", "1h"), "1m",
        "How often a sleeping card is woken to be read, up to 1h. 0 never lets a card rest.")
    state_directory: str = _setting(
        "state.directory", _path, "", "Where to keep faults and events, so that they outlast a restart.")
    path_kmsg: str = _setting(
        "path.kmsg", _path, kmsg.STANDARD_PATH,
        "The kernel's log, or a file or pipe of its records. Empty turns it off.")
    health_expected_gpus: int = _setting(
        "health.expected-gpus", _gpu_count, "", "Fewer GPUs than this is a fault of the node.")
    health_socket: str = _setting(
        "health.socket", _socket_path, "", "Where to serve Intel's health API, such as /run/xpumd/intelxpuinfo.sock.")
    health_withdraw: tuple[str, ...] = _setting(
        "health.withdraw", _faults, "gone,wedged,survivability,unresponsive",
        "The faults that the socket sends as CRITICAL or worse, or none.")
    kubernetes_usable_condition: str = _setting(
        "kubernetes.usable-condition", _condition_type, "IntelGPUUsable",
        "The name of the node condition for lasting failures, or none.")
    billing_gpu_hour: prices.HourPrices = _setting(
        "billing.gpu-hour", prices.hour_prices, "", "The price of a GPU-hour by model, such as B60=0.4,default=1.")
    billing_kwh: float | None = _setting(
        "billing.kwh", prices.amount, "", "The price of a kWh.")
    billing_team_label: str = _setting(
        "billing.team-label", _label_key, "", "The pod label that names a pod's team. Needs the watch.")
    web_user: tuple[int, int] | None = _setting(
        "web.user", _user, "", "Run the listener in a process of its own without privilege, as USER or USER:GROUP.")
    perf_events: str = _setting(
        "perf-events", values.choice(("auto", "always")), "auto",
        "auto opens perf events only where an unbind can't harm the host. Or always.")
    web_token_file: str = _setting(
        "web.token-file", _path, "", "A file with a bearer token, which other hosts then need. The commands send it.")
    billing_time_zone: str = _setting(
        "billing.time-zone", _zone, DEFAULT_ZONE, "Where a month of the ledger begins, such as Europe/Berlin.")
    health_relay: str = _setting(
        "health.relay", _socket_path, "",
        "A socket between the exporter and `relay`, which then serves --health.socket and outlives a kill.")
    health_expected_versions: tuple[tuple[str, str], ...] = _setting(
        "health.expected-versions", _expected_versions, "",
        f"The versions to expect, as COMPONENT=VERSION,... The components are {', '.join(COMPONENTS)}.")
    slurm_directory: str | None = _setting(
        "slurm.directory", _path, None,
        f"Where Slurm's prolog says which job has which GPU; by default {STANDARD_DIRECTORY}. Empty turns it off.")
    kubelet_log_links: str = _setting(
        "kubelet.log-links", _path, "/var/log/containers",
        "The folder of the kubelet's links to the containers' logs, which give their names. Empty turns it off.")
    # fmt: on
    scenario: dict[str, Any] | None = None  # no setting: the node that `simulate` names
    simulates_watch: bool = True  # no setting: a simulated node has its pod watch unless that is turned off

    def __post_init__(self) -> None:
        if not self.node_name:
            object.__setattr__(self, "node_name", socket.gethostname().lower())  # as the kubelet spells it

    @property
    def families(self) -> list[str]:
        """Those that are read, in reading order."""
        if self.sidecar:
            return [name for name, family in FAMILIES.items() if family.of_processes]
        return [
            name
            for name, family in FAMILIES.items()
            if name not in self.families_disable and (not family.opt_in or name in self.families_enable)
        ]

    @property
    def copied_labels(self) -> tuple[str, ...]:
        return (*self.kubernetes_pod_labels, *filter(None, [self.billing_team_label]))

    @property
    def has_health_socket(self) -> bool:
        return bool(self.health_socket or self.health_relay)

    @property
    def gives_verdicts(self) -> bool:
        return health.FAMILY.name in self.families


DECLARATIONS: dict[str, Declaration] = {
    declaration.name: declaration
    for declaration in (each.metadata["declaration"] for each in fields(Settings) if each.metadata)
}

# Groups of settings, for the commands' help.
ALWAYS = ("config.file", "log.level", "log.format")
OPENING = (*ALWAYS, "simulate", "ze-loader", "path.sysfs", "perf-events")
ASKING = (*ALWAYS, "web.listen-address", "web.config.file", "web.token-file")
SAMPLING = (
    *OPENING,
    *("interval", "gpus", "families.enable", "families.disable", "node-name", "path.procfs", "all-processes"),
    *("kubelet.socket", "kubelet.log-links", "kubernetes.ignore-pods", "kubernetes.watch-pods"),
    *("path.kmsg", "slurm.directory"),
)
