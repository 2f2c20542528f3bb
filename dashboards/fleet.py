"""Fleet: how the GPUs are used, and which of them need attention.

To stay quick on a large fleet, raw series are read at one instant only, and graphs read recording rules.
"""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import links
from dashboards.board import board
from dashboards.panels import HOT, NEEDS_RULES, Panel, graph, number
from dashboards.promql import GENERAL, GPU, IDLE, NODE, POD, TILE, Scope
from dashboards.tables import Column, table

fleet = Scope()

UP = fleet.gauge("hw_gpu_up", GPU)
HELD = fleet.gauge("hw_gpu_allocation", GPU)
HOLDERS = fleet.gauge("hw_gpu_allocation", f"{GPU}, {POD}")
BUSY = f"avg by ({GPU}) ({fleet.rate('hw_gpu_busy_time_seconds_total', TILE, GENERAL, window='5m')})"
POWER = fleet.gauge("hw_power_watts", GPU)
UNWELL = fleet.gauge("hw_status", GPU, 'hw_state=~"degraded|failed"')
CORE = 'hw_sensor_location="gpu"'


def recorded(rule: str) -> str:
    return f"sum({fleet.select(rule)})"


def now() -> list[Panel]:
    none = f"0 * count({UP})"  # so that no data at all does not read as 0
    throttled = fleet.gauge("hw_gpu_throttled", GPU, 'hw_gpu_throttle_reason="any"')
    readable = f"0 * count({fleet.select('hw_gpu_busy_time_seconds_total', GENERAL)})"
    return [
        number("GPUs", "Every GPU that an exporter lists, well or not. A virtual function is one.", f"count({UP})"),
        number("Free", "They answer, and no pod holds them.", f"count({UP} == 1 unless {HELD}) or {none}"),
        number("Held", "At least one pod holds them.", f"count({HELD}) or {none}"),
        number(
            "Idle while held",
            "Held, and busy for less than 1% of the last 5 minutes.",
            f"count({BUSY} < {IDLE} and {HELD}) or {readable}",
            steps=[(1, "yellow")],
        ),
        number("Throttled", "For any reason. Power capping is routine at full load.", f"sum({throttled})"),
        number("Unwell", "Their health verdict is degraded or failed.", f"sum({UNWELL})", steps=[(1, "red")]),
        number("Power", "Of all GPUs together.", f"sum({POWER})", "watt"),
        number(
            "Hottest",
            "The highest core temperature. Limits differ by model.",
            f"max({fleet.select('hw_temperature_celsius', CORE)})",
            "celsius",
            steps=HOT,
        ),
    ]


def attention() -> list[Panel]:
    faults = f"{GPU}, hw_gpu_fault_reason"
    alerts = f"alertname, severity, {GPU}"
    firing = fleet.gauge("ALERTS", alerts, 'alertname=~"IntelGPU.*|SysmanExporter.*"', 'alertstate="firing"')
    sources = fleet.gauge("sysman_exporter_source_up", f"{NODE}, source")
    return [
        table(
            "Unwell GPUs",
            "Each reason for a verdict. Gone, unresponsive, wedged and survivability mean failed; the rest, degraded.",
            faults,
            [Column("", fleet.gauge("hw_gpu_fault", faults))],
            empty="None",
        ),
        table(
            "Pods on unwell GPUs",
            "Every holder of a degraded or failed GPU, sharers included.",
            f"{GPU}, {POD}",
            [Column("", f"{HOLDERS} and on ({GPU}) {UNWELL} == 1")],
            empty="None",
        ),
        table("Firing alerts", "Of this exporter's alert rules.", alerts, [Column("", firing)], empty="None"),
        table(
            "Exporters with a source down",
            "Without the driver a node has no readings; without the kubelet its GPUs look free.",
            f"{NODE}, source",
            [Column("", f"{sources} == 0")],
            empty="None",
        ),
    ]


def history() -> list[Panel]:
    states = {"held": "held", "free": "free", "idle while held": "idle", "throttled": "throttled", "unwell": "unwell"}
    counts = {legend: recorded(f"cluster:hw_gpus_{state}:count") for legend, state in states.items()}
    faults = f"sum by (hw_gpu_fault_reason) ({fleet.select('cluster:hw_gpu_fault:count')})"
    errors = {
        kind + " {{error_category}}": f"sum by (error_category) ({fleet.select(f'gpu:hw_errors_{kind}:increase5m')})"
        for kind in ("uncorrected", "corrected")
    }
    return [
        graph(
            "GPUs by state",
            "States overlap. Busy is in whole GPUs: two that are half busy make one.",
            {**counts, "busy": recorded("cluster:hw_gpu_busy_time_seconds:rate5m")},
            "none",
            limits={"all": recorded("cluster:hw_gpus:count")},
            width=8,
            empty=NEEDS_RULES,
        ),
        graph(
            "Power drawn",
            "Of all GPUs together.",
            {"power": recorded("cluster:hw_power_watts:sum")},
            "watt",
            width=8,
            empty=NEEDS_RULES,
        ),
        graph(
            "Highest core temperature",
            "Of any GPU. Limits differ by model.",
            {"hottest": f"max({fleet.select('cluster:hw_temperature_celsius:max')})"},
            "celsius",
            steps=HOT,
            width=8,
            empty=NEEDS_RULES,
        ),
        graph(
            "Faults", "GPUs with each fault. Needs the recording rules.", {"{{hw_gpu_fault_reason}}": faults}, "none"
        ),
        graph("New errors", "In the 5 minutes before each point. Needs the recording rules.", errors, "short"),
    ]


def offenders() -> list[Panel]:
    hottest = fleet.gauge("hw_temperature_celsius", f"{GPU}, {POD}", CORE)
    thermal = fleet.rate("hw_gpu_throttle_time_seconds_total", GPU, 'hw_gpu_throttle_reason="thermal"', window="5m")
    wasted = f"{HOLDERS} * on ({GPU}) group_left () topk(10, {POWER} and {HELD} and {BUSY} < {IDLE})"
    lifetime = fleet.gauge("hw_gpu_errors_lifetime", f"{TILE}, error_type, error_category")
    return [
        table(
            "Hottest GPUs",
            "The ten highest core temperatures, with the holder where there is just one.",
            f"{GPU}, {POD}",
            [Column("Temperature", f"topk(10, {hottest})", "celsius", HOT)],
        ),
        table(
            "Most slowed by heat",
            "The ten highest shares of the last 5 minutes spent in thermal throttling.",
            GPU,
            [Column("Throttled", f"topk(10, {thermal} > 0)", "percentunit", [(0.2, "orange")])],
            empty="None",
        ),
        table(
            "Idle while held",
            "The holders of the ten idle GPUs that draw most. Workloads also lists idle sharers of busy GPUs.",
            f"{GPU}, {POD}",
            [Column("GPU's power", wasted, "watt")],
            empty="None",
        ),
        table(
            "Most errors",
            "The ten highest counts of each type, as the driver has them: old errors are included.",
            f"{GPU}, error_type",
            [Column("Errors", f"topk by (error_type) (10, sum by ({GPU}, error_type) ({lifetime}))", "short")],
            empty="None counted",
        ),
    ]


def inventory() -> list[Panel]:
    kinds = "hw_model, hw_gpu_kernel_driver, hw_driver_version"
    return [
        table(
            "Nodes",
            "Every node that has a GPU. Busy is the mean of its GPUs over 5 minutes.",
            NODE,
            [
                Column("Unwell", f"sum by ({NODE}) ({UNWELL})", steps=[(1, "red")]),
                Column("GPUs", f"count by ({NODE}) ({UP})"),
                Column("Held", f"count by ({NODE}) ({HELD})"),
                Column("Busy", f"avg by ({NODE}) ({BUSY})", "percentunit", decimals=0),
                Column("Power", f"sum by ({NODE}) ({POWER})", "watt"),
            ],
            width=14,
        ),
        table(
            "Models and drivers",
            "How many GPUs there are of each.",
            kinds,
            [Column("GPUs", f"count by ({kinds}) ({fleet.gauge('hw_gpu_info', f'{GPU}, {kinds}')})")],
            width=10,
        ),
    ]


def build() -> Dashboard:
    rows = {
        "Now": now(),
        "Needs attention": attention(),
        "History": history(),
        "Worst offenders": offenders(),
        "Inventory": inventory(),
    }
    return board(links.FLEET, "Fleet", "How the GPUs are used, and which of them need attention.", rows)
