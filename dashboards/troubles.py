"""
All that can be wrong with a GPU or a node, worst first, as queries for a table and a timeline.

Troubles that need a long memory are taken from the alerts, as are the costly ones of a large fleet.
"""

from typing import NamedTuple

from dashboards.panels import States
from dashboards.promql import CORE, GPU, HEAT, NODE, POD, TILE, Scope, first_of, ranked, relabel
from dashboards.readings import holder

LEVELS = {
    "failed": "red",
    "critical": "red",
    "degraded": "orange",
    "unknown": "purple",
    "warning": "orange",
    "notice": "yellow",
    "ok": "green",
}
RECENT = "30m"
BURST = 50  # corrected errors
MEMORY = "6h"  # for how long a node is expected back, as by the alert SysmanExporterGone
ABOUT = "level, trouble, hw_gpu_action, section"

_READS_GPUS = 'source=~"driver|sysfs"'
_FIRST_TILE = 'hw_gpu_subdevice=~"0|"'
_MISSING = "IntelGPUMissing"
_FAILED = 'hw_gpu_fault_reason=~"gone|survivability|wedged|unresponsive"'


class Trouble(NamedTuple):
    level: str  # a key of LEVELS
    name: str
    query: str  # a series for each GPU, or node, that has it
    alert: str  # whose section of the runbook applies
    action: str = ""  # left out for a fault, since the exporter names one action for all the faults of a GPU
    text: str = ""  # in place of the name, with $1 for the query's value
    subject: str = ""  # of the troubles that share one, only the worst is listed
    by: str = GPU


def reporting(scope: Scope) -> str:
    """1 for each node whose exporter is heard."""
    return f"group by ({NODE}) ({scope.select('sysman_exporter_source_up', _READS_GPUS)})"


def silent(scope: Scope) -> str:
    """1 for each node that was heard and is not now, unless kube-state-metrics shows that it has left its cluster."""
    before = scope.known("sysman_exporter_source_up", NODE, _READS_GPUS, window=MEMORY)
    members = Scope().select("kube_node_info")
    is_member = f"({before} and on ({NODE}) {relabel(members, 'k8s_node_name', '$1', 'node')})"
    return f"(({is_member} or ({before} unless on (cluster) {members})) unless {reporting(scope)})"


def _new_corrected_errors(gpus: Scope) -> str:
    """From the lifetime counts, which are few: a GPU has none until its first error."""
    counts = gpus.select("hw_gpu_errors_lifetime", 'error_type="corrected"')
    now, before, first_seen = (
        f"sum by ({GPU}) (max by ({TILE}, error_category) ({each}))"
        for each in (counts, f"{counts} offset {RECENT}", f"min_over_time({counts}[{RECENT}])")
    )
    were_read = gpus.select("sysman_exporter_family_status", 'family="errors"', 'state="ok"')
    return f"({now} - ({before} or 0 * group by ({GPU}) ({were_read} offset {RECENT}) or {first_seen}))"


def _troubles(node: Scope, gpus: Scope, *, within_step: bool = False, costly: Scope | None = None) -> list[Trouble]:
    """
    `gpus` is `node`, or narrower. `within_step` is for graphs.

    With `costly`, the troubles that read many series are looked for there alone, and elsewhere taken from their alerts.
    """
    searched = costly or gpus
    read = gpus.seen if within_step else gpus.gauge

    def fault(reason: str, level: str, name: str, alert: str, subject: str = "") -> Trouble:
        return Trouble(
            level, name, read("hw_gpu_fault", GPU, f'hw_gpu_fault_reason="{reason}"'), alert, subject=subject
        )

    def firing(alert: str, name: str, action: str, subject: str = "", by: str = GPU) -> Trouble:
        query = (gpus if by == GPU else node).gauge("ALERTS", by, f'alertname="{alert}"', 'alertstate="firing"')
        return Trouble("warning", name, query, alert, action, subject=subject, by=by)

    def raised(alert: str) -> str:
        """Pending or firing."""
        return gpus.gauge("ALERTS", GPU, f'alertname="{alert}"')

    def or_alert(trouble: Trouble) -> list[Trouble]:
        told = trouble._replace(query=raised(trouble.alert), text="")
        return [trouble, told] if costly else [trouble]

    def source_down(level: str, name: str, sources: str) -> Trouble:
        query = f"min by ({NODE}) ({node.select('sysman_exporter_source_up', sources)}) == 0"
        return Trouble(level, name, query, "SysmanExporterSourceDown", "run doctor", by=NODE)

    core = searched.gauge("hw_temperature_celsius", GPU, CORE)
    by_heat = f'hw_gpu_throttle_reason=~"{HEAT}"'
    slowed = (searched.seen if within_step else searched.gauge)("hw_gpu_throttled", GPU, by_heat) + " == 1"
    sensors = f"{GPU}, hw_sensor_location"
    limits = f"min by ({sensors}) ({searched.select('hw_temperature_limit_celsius', _FIRST_TILE)})"
    warm = searched.gauge("hw_temperature_celsius", sensors, 'hw_sensor_location=~"gpu|memory|memory_controller|pcie"')
    near = f"max by ({GPU}) ({warm} >= {limits} - 5)"
    unknown = read("hw_status", GPU, 'hw_state="unknown"') + " == 1"
    down = f"{gpus.gauge('hw_gpu_up', GPU)} == 0 unless {gpus.gauge('hw_gpu_fault', GPU, _FAILED)}"
    hangs = searched.gained("hw_gpu_kernel_events_total", GPU, 'hw_gpu_event="hang"', window=RECENT)
    pcie = searched.gained("hw_gpu_pcie_errors_total", GPU, 'error_type="corrected"', window=RECENT) + f" > {BURST}"
    corrected = f"{_new_corrected_errors(searched)} > {BURST}"
    narrow = f"{searched.gauge('hw_gpu_pcie_lanes', GPU)} < {searched.gauge('hw_gpu_pcie_lanes_limit', GPU)}"
    missing = f"max by ({NODE}) (hw_gpu_missing{{{', '.join(node.matchers)}}}) > 0"
    throttling, hot = "IntelGPUThermalThrottling", "IntelGPUNearTemperatureLimit"
    burst, hung, lanes = "IntelGPUCorrectedErrorBurst", "IntelGPUWorkloadHangs", "IntelGPUPCIeLinkNarrow"
    near_limit = Trouble("warning", "Near heat limit", near, hot, "cool", "Near heat limit, $1 °C", "heat")
    return [
        fault("gone", "failed", "Gone from the bus", "IntelGPUDown"),
        fault("survivability", "failed", "Firmware did not start", "IntelGPUDown"),
        fault("wedged", "failed", "Wedged", "IntelGPUDown"),
        fault("unresponsive", "failed", "Unresponsive", "IntelGPUDown"),
        fault("uncorrected_error", "critical", "Uncorrected error", "IntelGPUUncorrectedError"),
        fault("repeated_faults", "degraded", "Repeated faults", "IntelGPURepeatedFaults"),
        fault("memory", "degraded", "Unhealthy memory", "IntelGPUDegraded"),
        fault("overheated", "degraded", "Overheated", "IntelGPUDegraded", "heat"),
        fault("fabric", "degraded", "Xe Link failed", "IntelGPUFabricLinkFailed"),
        Trouble("unknown", "Exporter is silent", silent(node), "SysmanExporterGone", "check node", by=NODE),
        source_down("unknown", "Driver gives no answer", _READS_GPUS),
        Trouble("unknown", "No readings", f"{unknown} or ({down})", "IntelGPUUnreadable", "run doctor"),
        Trouble(
            "warning", "GPUs missing", missing, "IntelGPUFewerThanExpected", "check lspci", "GPUs missing: $1", by=NODE
        ),
        firing(_MISSING, "No longer listed", "check lspci"),
        Trouble(
            "warning", "Slowed by heat", f"{core} and {slowed}", throttling, "cool", "Slowed by heat, $1 °C", "heat"
        ),
        Trouble("warning", "Slowed by heat", slowed, throttling, "cool", subject="heat"),
        *or_alert(near_limit),
        Trouble("warning", "Lately slowed by heat", raised(throttling), throttling, "cool", subject="heat"),
        firing("IntelGPUHangsUnderSeveralWorkloads", "Several jobs hung it", "reset", "hangs"),
        *or_alert(Trouble("warning", "Hangs", f"{hangs} > 0", hung, "see history", "Hangs in 30 min: $1", "hangs")),
        firing("IntelGPUResetOrProgrammingError", "Engine reset or error", "see history", "hangs"),
        *or_alert(Trouble("notice", "Corrected errors", corrected, burst, "watch", "$1 corrected errors", "errors")),
        *or_alert(Trouble("notice", "PCIe errors", pcie, "IntelGPUPCIeErrors", "reseat", "$1 PCIe errors", "pcie")),
        *or_alert(Trouble("notice", "Narrow PCIe link", narrow, lanes, "check slot", "Narrow PCIe link: x$1", "lanes")),
        source_down("warning", "Kubelet gives no answer", 'source="kubelet"'),
        source_down("warning", "A source is down", 'source!~"driver|sysfs|kubelet"'),
        firing("SysmanExporterBlind", "Some readings lost", "run doctor"),
        firing("SysmanExporterWorkerRestarting", "Worker keeps restarting", "see its log", by=NODE),
        firing("SysmanExporterUnheard", "Health socket unread", "check plugin", by=NODE),
    ]


def _by_rank(troubles: list[Trouble]) -> dict[int, Trouble]:
    """The worst has the highest number, and the least has 1."""
    return {len(troubles) - place: trouble for place, trouble in enumerate(troubles)}


def _rows(troubles: dict[int, Trouble], gpus: Scope) -> str:
    """A series for each trouble that is found, with the labels of ABOUT. The value is its rank."""
    action = f"topk by ({GPU}) (1, {gpus.gauge('hw_gpu_action', f'{GPU}, hw_gpu_action')})"

    def row(rank: int, trouble: Trouble) -> str:
        found = f"group by ({trouble.by}) ({trouble.query})"
        if trouble.text:
            found = f'count_values by ({trouble.by}) ("reading", round({trouble.query}))'
        if not trouble.action:
            found += f" * on ({GPU}) group_left (hw_gpu_action) {action}"
        about = f"{trouble.level};{trouble.text or trouble.name};{trouble.action};{trouble.alert.lower()}"
        described = relabel(f"{rank} * {found}", "about", about, "reading" if trouble.text else "")
        return relabel(described, "subject", trouble.subject or str(rank))

    query = first_of(f"{GPU}, subject", *(row(rank, trouble) for rank, trouble in troubles.items()))
    labels = ABOUT.split(", ")
    for label in labels:
        query = relabel(query, label, "$1", "about", ";".join("(.+)" if each == label else ".*" for each in labels))
    return f"max by ({GPU}, {ABOUT}) ({query})"


def everywhere(gpus: Scope, costly: Scope) -> str:
    """Every trouble of every GPU and node, with the GPU's holder. Outside `costly`, more are left to the alerts."""
    troubles = _by_rank(_troubles(gpus, gpus, costly=costly))
    of_gpus, of_nodes = (
        _rows({rank: trouble for rank, trouble in troubles.items() if trouble.by == by}, gpus) for by in (GPU, NODE)
    )
    unlisted = gpus.gauge("ALERTS", GPU, f'alertname="{_MISSING}"')
    holder_or_none = first_of(GPU, holder(gpus), f"group by ({GPU}) ({gpus.select('hw_gpu_up')})", unlisted)
    return f"{of_gpus} * on ({GPU}) group_left ({POD}, holder) {holder_or_none} or {of_nodes}"


class Worst:
    """The worst trouble of each GPU that one node had in the time range. A trouble of the node is each GPU's."""

    def __init__(self, node: Scope, gpus: Scope, *, within_step: bool = False) -> None:
        self._gpus = gpus
        self._known = gpus.known("hw_gpu_up", GPU)
        troubles = [
            each._replace(query=f"{self._known} * on ({NODE}) group_left () ({each.query})", by=GPU)
            if each.by == NODE
            else each
            for each in _troubles(node, gpus, within_step=within_step)
        ]
        unlisted = f"{self._known} unless {gpus.gauge('hw_gpu_up', GPU)}"
        self._troubles = _by_rank([*troubles, Trouble("unknown", "Not reported", unlisted, _MISSING, "check node")])

    def rank(self) -> str:
        """A key of `states`."""
        return ranked(GPU, {**{rank: each.query for rank, each in self._troubles.items()}, 0: self._known})

    def states(self) -> States:
        return {0: ("ok", LEVELS["ok"])} | {
            rank: (each.name, LEVELS[each.level]) for rank, each in self._troubles.items()
        }

    def rows(self) -> str:
        """With the labels of ABOUT."""
        worst = f"topk by ({GPU}) (1, {_rows(self._troubles, self._gpus)})"
        return first_of(GPU, worst, relabel(f"0 * {self._known}", "level", "ok"))

    def age(self) -> str:
        """Seconds since a GPU last had another rank, or -1 if that is before the time range."""
        by_rank = f'count_values by ({GPU}) ("rank", {self.rank()})'
        last_other = f"max_over_time(({by_rank} * time())[$__range:$__interval]) unless {by_rank}"
        return f"time() - max by ({GPU}) ({last_other}) or -1 * {self._known}"
