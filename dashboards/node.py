"""Node and GPU: every family of one node's GPUs, tile by tile."""

from collections.abc import Callable

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import links
from dashboards.board import board, variable
from dashboards.panels import HEALTH, HOT, Panel, graph, timeline
from dashboards.promql import GENERAL, GPU, NODE, POD, TILE, WORKLOAD, Scope
from dashboards.tables import Column, table

node = Scope('k8s_node_name="$node"')
gpus = Scope('k8s_node_name="$node"', 'pci_bdf=~"$gpu"')

UNREAD = "Not read: see Families, below"
OPT_IN = "Not read: this family is opt-in"


def legend(by: str) -> str:
    """Names a series by the labels in `by` that differ within a node."""
    return " ".join(f"{{{{{label}}}}}" for label in by.removeprefix(f"{NODE}, ").split(", "))


def gauges(metric: str, by: str, *matchers: str, suffix: str = "") -> dict[str, str]:
    return {legend(by) + suffix: gpus.gauge(metric, by, *matchers)}


def rates(metric: str, by: str, *matchers: str) -> dict[str, str]:
    return {legend(by): gpus.rate(metric, by, *matchers)}


def reading(title: str, description: str, queries: dict[str, str], unit: str, empty: str = UNREAD) -> Panel:
    """A graph that takes a third of a line."""
    return graph(title, description, queries, unit, width=8, empty=empty)


def verdict(read: Callable[[str, str, str], str]) -> str:
    """A key of HEALTH for each GPU."""
    states = ("failed", "degraded", "unknown")
    failed, degraded, unknown = (read("hw_status", GPU, f'hw_state="{state}"') for state in states)
    return f"2 * ({failed} == 1) or {degraded} == 1 or -1 * ({unknown} == 1) or {degraded}"


def overview() -> list[Panel]:
    identity = f"{GPU}, hw_name, hw_model, hw_driver_version, hw_firmware_version"
    busy = f"avg by ({GPU}) ({gpus.gauge('hw_gpu_utilization_ratio', TILE, GENERAL)})"
    memory = f"sum by ({GPU}) ({gpus.gauge('hw_gpu_memory_usage_bytes', TILE)})"
    faults = f"{GPU}, hw_gpu_fault_reason"
    holders = f"{GPU}, {POD}"
    return [
        table(
            "GPUs",
            "Each GPU now. Busy is the mean of its tiles.",
            identity,
            [
                Column("Health", verdict(gpus.gauge), states=HEALTH),
                Column("Busy", busy, "percentunit", decimals=0),
                Column("Memory", memory, "bytes"),
                Column("Power", gpus.gauge("hw_power_watts", GPU), "watt"),
                Column("Core", gpus.gauge("hw_temperature_celsius", GPU, 'hw_sensor_location="gpu"'), "celsius", HOT),
                Column("", gpus.gauge("hw_gpu_info", identity)),
            ],
            width=24,
        ),
        timeline("Health", "The worst verdict within each step.", {legend(GPU): verdict(gpus.seen)}, HEALTH),
        timeline(
            "Faults",
            "The reasons for each verdict.",
            {legend(faults): gpus.seen("hw_gpu_fault", faults)},
            {1: ("fault", "red")},
            empty="None",
        ),
        table(
            "Holders now",
            "The pods that the kubelet has given each GPU to.",
            holders,
            [Column("", gpus.gauge("hw_gpu_allocation", holders))],
            empty="None",
        ),
        timeline(
            "Holders",
            "Who held each GPU, and when.",
            {legend(holders): gpus.seen("hw_gpu_allocation", holders)},
            {1: ("held", "blue")},
            empty="None",
        ),
    ]


def load() -> list[Panel]:
    utilization = "hw_gpu_utilization_ratio"
    containers = f"{GPU}, {WORKLOAD}, k8s_container_name"
    return [
        reading(
            "Utilisation",
            "The busiest engine or group of engines of each tile.",
            gauges(utilization, TILE, GENERAL),
            "percentunit",
        ),
        reading(
            "Utilisation by task",
            "Each group of engines. Groups overlap, so do not add them.",
            gauges(utilization, f"{TILE}, hw_gpu_task", 'hw_gpu_task!="general"'),
            "percentunit",
        ),
        reading(
            "Utilisation by engine",
            "Single engines, from the family each_engine.",
            gauges("hw_gpu_engine_utilization_ratio", f"{TILE}, hw_gpu_engine"),
            "percentunit",
            OPT_IN,
        ),
        graph(
            "Memory used",
            "Device memory, against its size.",
            gauges("hw_gpu_memory_usage_bytes", TILE),
            "bytes",
            limits=gauges("hw_gpu_memory_limit_bytes", TILE, suffix=" size"),
            width=8,
            empty=UNREAD,
        ),
        reading(
            "Memory bandwidth",
            "Reads and writes together, as a share of the peak.",
            gauges("hw_gpu_memory_bandwidth_utilization_ratio", TILE),
            "percentunit",
        ),
        reading(
            "Memory traffic",
            "Bytes read from and written to device memory.",
            rates("hw_gpu_memory_io_bytes_total", f"{TILE}, hw_gpu_memory_direction"),
            "Bps",
        ),
        graph(
            "Utilisation by workload",
            "Each container's own share of the GPU, from the family clients.",
            gauges("hw_gpu_workload_utilization_ratio", containers, GENERAL),
            "percentunit",
        ),
        graph(
            "Memory by workload",
            "Each container's resident device memory, from the family clients.",
            gauges("hw_gpu_workload_memory_usage_bytes", containers),
            "bytes",
        ),
    ]


def power_and_heat() -> list[Panel]:
    sensors = f"{TILE}, hw_sensor_location"
    clocks = f"{TILE}, hw_frequency_domain"
    reasons = f"{TILE}, hw_gpu_throttle_reason"
    caps = 'hw_limit_type=~"sustained|burst"'
    named = 'hw_gpu_throttle_reason!="any"'
    limit = f"min by ({GPU}, hw_sensor_location) ({gpus.select('hw_temperature_limit_celsius')})"
    return [
        graph(
            "Power",
            "Of each whole GPU, against its sustained limit, or else its burst limit.",
            gauges("hw_power_watts", GPU),
            "watt",
            limits={f"{legend(GPU)} limit": f"min by ({GPU}) ({gpus.select('hw_power_limit_watts', caps)})"},
            width=8,
            empty=UNREAD,
        ),
        reading(
            "Power by domain",
            "Domains lie within each other, so do not add them.",
            gauges("hw_gpu_domain_power_watts", f"{TILE}, hw_gpu_domain"),
            "watt",
        ),
        graph(
            "Frequency",
            "The actual clock, against the one that the driver asked for.",
            gauges("hw_frequency_hertz", clocks),
            "hertz",
            limits=gauges("hw_frequency_request_hertz", clocks, suffix=" requested"),
            width=8,
            empty=UNREAD,
        ),
        graph(
            "Temperature",
            "The hottest sensor at each place, against its lowest limit.",
            gauges("hw_temperature_celsius", sensors),
            "celsius",
            limits={legend(f"{GPU}, hw_sensor_location") + " limit": limit},
            width=16,
            empty=UNREAD,
        ),
        reading("Fans", "Where the card has any.", gauges("hw_fan_speed_rpm", f"{GPU}, hw_fan"), "rotrpm"),
        timeline(
            "Throttle reasons",
            "When each reason held the clock down. Sustained and burst power are routine at full load.",
            {legend(reasons): f"{gpus.seen('hw_gpu_throttled', reasons, named)} == 1"},
            {1: ("throttled", "orange")},
            width=16,
            empty="None seen",
        ),
        reading(
            "Time throttled",
            "The share of time under each reason, also between scrapes. Reasons overlap.",
            {legend(reasons): f"{gpus.rate('hw_gpu_throttle_time_seconds_total', reasons, named)} > 0"},
            "percentunit",
            "None seen",
        ),
    ]


def execution_units() -> list[Panel]:
    return [
        reading(
            "EU activity",
            "Active, stalled and idle add up to 1. They are means over all vector engines, and over time with no "
            "kernel too. From the family eu.",
            gauges("hw_gpu_eu_utilization_ratio", f"{TILE}, hw_gpu_eu_state"),
            "percentunit",
            OPT_IN,
        ),
        reading(
            "EU occupancy",
            "The share of hardware thread slots in use. From the family eu.",
            gauges("hw_gpu_eu_occupancy_ratio", TILE),
            "percentunit",
            OPT_IN,
        ),
        reading(
            "EU stalls",
            "Each reason's share. `sysman-exporter stalls` finds the instructions. From the family stalls.",
            gauges("hw_gpu_eu_stalls_ratio", f"{TILE}, hw_gpu_eu_stall_reason"),
            "percentunit",
            OPT_IN,
        ),
    ]


def errors() -> list[Panel]:
    kinds = f"{TILE}, error_type, error_category"
    incidents = f"{GPU}, hw_gpu_event"
    culprits = f"{GPU}, {WORKLOAD}"
    actions = f"{GPU}, hw_gpu_action"
    return [
        reading(
            "New errors",
            "Per minute. Reset, programming and driver errors are often the workload's. Arc cards count only resets.",
            {legend(kinds): f"60 * {gpus.rate('hw_errors_total', kinds)} > 0"},
            "short",
            "None counted",
        ),
        table(
            "Lifetime errors",
            "The driver's own counts, with those from before the exporter started.",
            kinds,
            [Column("Errors", gpus.gauge("hw_gpu_errors_lifetime", kinds), "short")],
            width=8,
            empty="None counted",
        ),
        reading(
            "PCIe errors",
            "Per minute, from the kernel's advanced error reporting (AER).",
            {legend(f"{GPU}, error_type"): f"60 * {gpus.rate('hw_gpu_pcie_errors_total', f'{GPU}, error_type')}"},
            "short",
        ),
        reading(
            "Incidents in the kernel's log",
            "Per minute. The command history has the kernel's lines.",
            {legend(incidents): f"60 * {gpus.rate('hw_gpu_kernel_events_total', incidents)} > 0"},
            "short",
            "None, or the log is not read",
        ),
        reading(
            "Hangs by workload",
            "Per minute, by the workload whose process the kernel named.",
            {legend(culprits): f"60 * {gpus.rate('hw_gpu_workload_hangs_total', culprits)} > 0"},
            "short",
            "None blamed",
        ),
        table(
            "What to do",
            "One action for each GPU that has a fault. The runbook has the commands.",
            actions,
            [Column("", gpus.gauge("hw_gpu_action", actions))],
            width=8,
            empty="Nothing",
        ),
    ]


def interconnect() -> list[Panel]:
    link = {"Lanes": "lanes", "Most lanes": "lanes_limit", "Generation": "generation", "Best": "generation_limit"}
    port = f"{TILE}, hw_gpu_fabric_port"
    ports = f"{port}, hw_state, hw_gpu_fabric_peer"
    traffic = gpus.rate("hw_gpu_fabric_io_bytes_total", f"{port}, network_io_direction")
    directions = f"{TILE}, network_io_direction"
    return [
        table(
            "PCIe link",
            "An idle link may drop to a lower generation to save power. Fewer lanes point to the slot or riser.",
            GPU,
            [Column(heading, gpus.gauge(f"hw_gpu_pcie_{name}", GPU)) for heading, name in link.items()],
            empty=UNREAD,
        ),
        graph(
            "PCIe traffic",
            "Only Arc B-series cards count it.",
            rates("hw_gpu_io_bytes_total", f"{GPU}, network_io_direction"),
            "Bps",
            empty=UNREAD,
        ),
        table(
            "Xe Link ports",
            "Each port's state, and the GPU and tile at its other end.",
            ports,
            [Column("", gpus.gauge("hw_gpu_fabric_port_info", ports))],
            width=8,
            empty=UNREAD,
        ),
        reading(
            "Xe Link traffic",
            "Of all ports of a tile, with protocol overhead.",
            {legend(directions): f"sum by ({directions}) ({traffic})"},
            "Bps",
        ),
        reading(
            "Xe Link errors",
            "Per minute, of all ports of a tile.",
            {legend(TILE): f"60 * sum by ({TILE}) ({gpus.rate('hw_gpu_fabric_errors_total', port)})"},
            "short",
        ),
    ]


def settings() -> list[Panel]:
    def listing(title: str, description: str, by: str, column: Column) -> Panel:
        return table(title, description, by, [column._replace(query=gpus.gauge(column.query, by))], empty=UNREAD)

    return [
        listing(
            "Clock limits",
            "What the hardware can do (min, max, efficient), and the range that is set (control_min, control_max).",
            f"{TILE}, hw_frequency_domain, hw_limit_type",
            Column("Frequency", "hw_frequency_limit_hertz", "hertz"),
        ),
        listing(
            "Performance factor",
            "The balance between compute and memory performance; 50% is even.",
            f"{TILE}, hw_gpu_task",
            Column("Factor", "hw_gpu_performance_factor_ratio", "percentunit"),
        ),
        listing("Topology", "What each GPU is made of.", f"{GPU}, hw_gpu_unit", Column("Count", "hw_gpu_units")),
        listing(
            "ECC",
            "Whether memory error correction is on, where it can be asked.",
            GPU,
            Column("ECC", "hw_gpu_ecc_enabled", states={0: ("off", "text"), 1: ("on", "green")}),
        ),
    ]


def exporter() -> list[Panel]:
    status = f"{GPU}, family, state, source"
    processes = f"{NODE}, process"
    restarts = node.rate("sysman_exporter_worker_restarts_total", f"{NODE}, reason")
    return [
        table(
            "Families",
            "Why a panel is empty. `sysman-exporter doctor` gives the cause and the remedy.",
            status,
            [Column("", gpus.gauge("sysman_exporter_family_status", status))],
        ),
        timeline(
            "Sources",
            "Whether each source that the exporter uses answers.",
            {"{{source}}": node.gauge("sysman_exporter_source_up", f"{NODE}, source")},
            {0: ("down", "red"), 1: ("up", "green")},
        ),
        graph("Worker restarts", "Per minute. Rediscovery is no fault.", {"{{reason}}": f"60 * {restarts}"}, "short"),
        graph(
            "Time to read a GPU",
            "A rise shows a slow or struggling driver.",
            gauges("sysman_exporter_sample_duration_seconds", GPU),
            "s",
        ),
        graph(
            "Exporter CPU",
            "In cores.",
            {"{{process}}": node.rate("sysman_exporter_cpu_time_seconds_total", processes)},
            "none",
            stacked=True,
        ),
        graph(
            "Exporter memory",
            "Of each of its two processes.",
            {"{{process}}": node.gauge("sysman_exporter_memory_usage_bytes", processes)},
            "bytes",
        ),
    ]


def build() -> Dashboard:
    rows = {
        "Overview": overview(),
        "Load": load(),
        "Power and heat": power_and_heat(),
        "Errors": errors(),
        "PCIe and Xe Link": interconnect(),
        "Execution units": execution_units(),
        "Settings": settings(),
        "Exporter": exporter(),
    }
    variables = [
        variable("node", "Node", Scope().select("sysman_exporter_source_up"), "k8s_node_name", several=False),
        variable("gpu", "GPU", node.select("hw_gpu_up"), "pci_bdf"),
    ]
    description = "Every reading of one node's GPUs. A series is named by its PCI address, then by its tile if any."
    return board(links.NODE, "Node and GPU", description, rows, variables, since="now-1h")
