"""
All that can be wrong with a GPU or a node, worst first, as queries for a table and a timeline.

Troubles that need a long memory are taken from the alerts, as are the costly ones of a large fleet.
"""

from collections import defaultdict
from typing import NamedTuple

from dashboards.panels import States
from dashboards.promql import BY_HEAT, CORE, GPU, NODE, POD, TILE, Scope, compact, first_of, relabel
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
ALL_ALONG = 10**9  # in place of an age that is more than the time range
ABOUT = "level, trouble, hw_gpu_action, section"

_READS_GPUS = 'source=~"driver|sysfs"'
_FIRST_TILE = 'hw_gpu_subdevice=~"0|"'
_MISSING = "IntelGPUMissing"
_FAILED = 'hw_gpu_fault_reason=~"gone|survivability|wedged|unresponsive"'


class Trouble(NamedTuple):
    level: str  # a key of LEVELS
    name: str
    query: str  # some series for each GPU, or node, that has it; with `text`, just one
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


def _troubles(gpus: Scope, *, within_step: bool = False, costly: Scope | None = None) -> list[Trouble]:
    """
    `gpus` selects whole nodes. `within_step` is for graphs, so that a wide one misses no short state.

    With `costly`, the troubles that read many series are looked for there alone, and elsewhere taken from their alerts.
    """
    searched = costly or gpus

    def read(metric: str, matcher: str, scope: Scope = gpus) -> str:
        series = scope.select(metric, matcher)
        return f"(max_over_time({series}[$__interval]) or {series})" if within_step else series

    def fault(reason: str, level: str, name: str, alert: str, subject: str = "") -> Trouble:
        return Trouble(level, name, read("hw_gpu_fault", f'hw_gpu_fault_reason="{reason}"'), alert, subject=subject)

    def raised(alert: str, *matchers: str) -> str:
        """Pending or firing."""
        return gpus.select("ALERTS", f'alertname="{alert}"', *matchers)

    def firing(alert: str, name: str, action: str, subject: str = "", by: str = GPU) -> Trouble:
        return Trouble("warning", name, raised(alert, 'alertstate="firing"'), alert, action, subject=subject, by=by)

    def or_alert(trouble: Trouble) -> list[Trouble]:
        told = trouble._replace(query=raised(trouble.alert), text="")
        return [trouble, told] if costly else [trouble]

    def source_down(level: str, name: str, sources: str) -> Trouble:
        query = gpus.select("sysman_exporter_source_up", sources) + " == 0"
        return Trouble(level, name, query, "SysmanExporterSourceDown", "run doctor", by=NODE)

    core = searched.gauge("hw_temperature_celsius", GPU, CORE)
    slowed = read("hw_gpu_throttled", BY_HEAT, searched) + " == 1"
    slowed_core = f"{core} and on ({GPU}) {slowed}"
    sensors = f"{GPU}, hw_sensor_location"
    limits = f"min by ({sensors}) ({searched.select('hw_temperature_limit_celsius', _FIRST_TILE)})"
    warm = searched.gauge("hw_temperature_celsius", sensors, 'hw_sensor_location=~"gpu|memory|memory_controller|pcie"')
    near = f"max by ({GPU}) ({warm} >= {limits} - 5)"
    unknown = read("hw_status", 'hw_state="unknown"') + " == 1"
    down = f"{gpus.select('hw_gpu_up')} == 0 unless on ({GPU}) {gpus.select('hw_gpu_fault', _FAILED)}"
    hangs = searched.gained("hw_gpu_kernel_events_total", GPU, 'hw_gpu_event="hang"', window=RECENT)
    pcie = searched.gained("hw_gpu_pcie_errors_total", GPU, 'error_type="corrected"', window=RECENT) + f" > {BURST}"
    corrected = f"{_new_corrected_errors(searched)} > {BURST}"
    narrow = f"{searched.gauge('hw_gpu_pcie_lanes', GPU)} < {searched.gauge('hw_gpu_pcie_lanes_limit', GPU)}"
    missing = f"max by ({NODE}) (hw_gpu_missing{{{', '.join(gpus.matchers)}}}) > 0"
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
        Trouble("unknown", "Exporter is silent", silent(gpus), "SysmanExporterGone", "check node", by=NODE),
        source_down("unknown", "Driver gives no answer", _READS_GPUS),
        Trouble("unknown", "No readings", f"{unknown} or ({down})", "IntelGPUUnreadable", "run doctor"),
        Trouble(
            "warning", "GPUs missing", missing, "IntelGPUFewerThanExpected", "check lspci", "GPUs missing: $1", by=NODE
        ),
        firing(_MISSING, "No longer listed", "check lspci"),
        Trouble("warning", "Slowed by heat", slowed_core, throttling, "cool", "Slowed by heat, $1 °C", "heat"),
        Trouble("warning", "Slowed by heat", slowed, throttling, "cool", subject="heat"),
        *or_alert(near_limit),
        Trouble("warning", "Lately slowed by heat", raised(throttling), throttling, "cool", subject="heat"),
        firing("IntelGPUHangsUnderSeveralWorkloads", "Several jobs hung it", "reset", "hangs"),
        *or_alert(Trouble("warning", "Hangs", f"{hangs} > 0", hung, "see history", "Hangs in 30 min: $1", "hangs")),
        firing("IntelGPUResetOrProgrammingError", "Engine reset or error", "see history", "hangs"),
        *or_alert(Trouble("notice", "Corrected errors", corrected, burst, "watch", "$1 corrected errors", "errors")),
        *or_alert(Trouble("notice", "PCIe errors", pcie, "IntelGPUPCIeErrors", "reseat", "$1 PCIe errors", "pcie")),
        *or_alert(Trouble("notice", "Narrow PCIe link", narrow, lanes, "check slot", "Narrow PCIe link: x$1", "lanes")),
        firing("IntelGPUPCIeLinkUnstable", "Unstable PCIe link", "check slot")._replace(level="notice"),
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
    """A series for each trouble that is found, with the label `about`. The value is its rank."""
    action = f"topk by ({GPU}) (1, {gpus.select('hw_gpu_action')})"

    def row(rank: int, trouble: Trouble) -> str:
        found = f"group by ({trouble.by}) ({trouble.query})"
        if trouble.text:
            found = f'count_values by ({trouble.by}) ("reading", round({trouble.query}))'
        about = f"{trouble.level};{trouble.text or trouble.name};{trouble.action};{trouble.alert.lower()}"
        return relabel(f"{rank} * {found}", "about", about, "reading" if trouble.text else "")

    def with_action(faults: str) -> str:
        return f"({faults}) * on ({GPU}) group_left (hw_gpu_action) {action}"

    faults: list[str] = []
    others: list[str] = []
    by_subject = defaultdict(list)
    for rank, trouble in troubles.items():
        query = row(rank, trouble)
        if trouble.subject:
            by_subject[trouble.subject].append(query if trouble.action else with_action(query))
        else:
            (others if trouble.action else faults).append(query)
    of_faults = [with_action(" or ".join(faults))] if faults else []
    return "(" + " or ".join([*of_faults, *others, *(first_of(GPU, *rows) for rows in by_subject.values())]) + ")"


def _told(rows: str, *kept: str) -> str:
    """Splits `about` into the labels of ABOUT."""
    labels = ABOUT.split(", ")
    for label in labels:
        rows = relabel(rows, label, "$1", "about", ";".join("(.+)" if each == label else ".*" for each in labels))
    return f"max by ({', '.join([GPU, ABOUT, *kept])}) ({rows})"


def _split(troubles: dict[int, Trouble]) -> list[dict[int, Trouble]]:
    """Those of a GPU, and those of a node."""
    return [{rank: trouble for rank, trouble in troubles.items() if trouble.by == by} for by in (GPU, NODE)]


def everywhere(gpus: Scope, costly: Scope) -> str:
    """Every trouble of every GPU and node, with the GPU's holder. Outside `costly`, more are left to the alerts."""
    of_gpus, of_nodes = (_rows(each, gpus) for each in _split(_by_rank(_troubles(gpus, costly=costly))))
    unlisted = gpus.gauge("ALERTS", GPU, f'alertname="{_MISSING}"')
    holder_or_none = first_of(GPU, holder(gpus), f"group by ({GPU}) ({gpus.select('hw_gpu_up')})", unlisted)
    rows = f"{of_gpus} * on ({GPU}) group_left ({POD}, holder) {holder_or_none} or {of_nodes}"
    return compact(_told(rows, POD, "holder"))


class Worst:
    """The worst trouble of each GPU that one node had in the time range. A trouble of the node is each GPU's."""

    def __init__(self, node: Scope, gpus: Scope, *, within_step: bool = False) -> None:
        self._node = node
        self._known = gpus.known("hw_gpu_up", GPU)
        unlisted = f"{self._known} unless on ({GPU}) {node.select('hw_gpu_up')}"
        last = Trouble("unknown", "Not reported", unlisted, _MISSING, "check node")
        self._troubles = _by_rank([*_troubles(node, within_step=within_step), last])

    def rank(self) -> str:
        """A key of `states`."""
        of_gpu, of_node = (
            " or ".join(f"{rank} * group by ({each.by}) ({each.query})" for rank, each in troubles.items())
            for troubles in _split(self._troubles)
        )
        each_gpu = f"{self._known} * on ({NODE}) group_left () ({of_node} or 0 * group by ({NODE}) ({self._known}))"
        both = f"{relabel(of_gpu, 'of', 'gpu')} or {each_gpu}"
        return compact(f"(max by ({GPU}) ({both}) and {self._known})")

    def states(self) -> States:
        troubles = {rank: (each.name, LEVELS[each.level]) for rank, each in self._troubles.items()}
        return {0: ("ok", LEVELS["ok"])} | troubles

    def rows(self) -> str:
        """With the labels of ABOUT."""
        of_gpu, of_node = (_rows(each, self._node) for each in _split(self._troubles))
        each_gpu = f"{self._known} * on ({NODE}) group_left (about) topk by ({NODE}) (1, {of_node})"
        well = relabel(f"0 * {self._known}", "about", "ok;;;")
        return compact(_told(f"topk by ({GPU}) (1, {of_gpu} or {each_gpu} or {well}) and on ({GPU}) {self._known}"))

    def age(self) -> str:
        """Seconds since a GPU was last without any trouble, or ALL_ALONG. None for one that was so in the last step."""
        last_well = f"max_over_time((({self.rank()} == 0) + time())[$__range:$__interval])"
        return f"(time() - {last_well} or {ALL_ALONG} * {self._known}) >= $__interval_ms / 1000"
