"""The collapsed rows of Node and GPU: errors, tiles, and the families that are seldom needed."""

from dashboards import readings
from dashboards.board import Row
from dashboards.panels import ANY_IS_BAD, GPU_NAME, PALETTE, Panel, graph, timeline
from dashboards.promql import (
    CORE,
    GENERAL,
    GPU,
    HEAT,
    KNOWS_HOLDERS,
    NODE,
    POWER_CAP,
    TILE,
    WORKLOAD,
    Scope,
    first_of,
    ranked,
    relabel,
)
from dashboards.readings import short_named
from dashboards.tables import Column, or_note, table

node = Scope('k8s_node_name="$node"')
gpus = Scope('k8s_node_name="$node"', 'pci_bdf=~"$gpu"')

UNREAD = "Not read. Not every GPU has this: see Families, in the row Exporter"
OPT_IN = "Not read. This family is opt-in"
SILENT = "No data: the node does not report"
# By a pattern for the label's value, of which the last that matches wins. Grafana's own fifth colour is red.
_COLOURS = {
    "hw_gpu_throttle_reason": {".": "yellow", f"^({POWER_CAP})$": "blue", "^burst": "light-blue", f"^({HEAT})$": "red"},
    "hw_gpu_event": {".": "yellow", "hang": "orange", "gt_reset": "dark-orange", "failed|error|wedged": "red"},
    **{
        label: dict(zip(patterns.split(), PALETTE, strict=False))
        for label, patterns in {
            "hw_sensor_location": ". ^gpu$ ^memory$ board voltage controller pcie",
            "hw_gpu_domain": ". package stack gpu memory tile",
            "hw_gpu_task": ". render copy media",
            "hw_gpu_engine": ". render copy video enhance",
            "hw_gpu_eu_stall_reason": ". control dist fetch pipe sbid send sync",
        }.items()
    },
}
_GPU_CLOCK = 'hw_frequency_domain="gpu"'


def each_gpu(title: str, description: str, query: str, unit: str, *, limit: str = "", empty: str = UNREAD) -> Panel:
    """A line for each GPU, in its own colour. Without a unit, it is a count."""
    limits = {f"{GPU_NAME} limit": short_named(limit, gpus)} if limit else None
    queries = {GPU_NAME: short_named(query, gpus)}
    return graph(title, description, queries, unit, limits=limits, whole=unit == "none", empty=empty)


def each_kind(
    title: str, description: str, label: str, how: str, series: str, unit: str, *, height: int = 8, empty: str = UNREAD
) -> Panel:
    """A line for each value of a label, over all the chosen GPUs."""
    query = {f"{{{{{label}}}}}": f"{how} by ({label}) ({series})"}
    description += " Choose a GPU to see it alone."
    colours = _COLOURS.get(label)
    return graph(title, description, query, unit, colours=colours, whole=unit == "none", height=height, empty=empty)


def errors() -> list[Panel]:
    kinds = f"{TILE}, error_type, error_category"
    shown = "error_type, pci_bdf, hw_gpu_subdevice, error_category"
    counted = {"None counted": gpus.select("hw_errors_total")}

    def listing(title: str, description: str, query: str) -> Panel:
        column = Column("Errors", or_note(query, counted, "No data: errors are not read"), width=80)
        return table(title, description, shown, [column], order=["Type", "Errors"], paged=True, width=12)

    def total(metric: str, by: str, *matchers: str) -> str:
        return f"sum by ({GPU}) ({gpus.gauge(metric, by, *matchers)})"

    incidents = gpus.gauge("hw_gpu_kernel_events_total", f"{GPU}, hw_gpu_event")
    since_start = "Since the exporter started."
    return [
        listing(
            "New errors",
            "In the time range. Reset, programming and driver errors are often the workload's. Arc counts only resets.",
            f"{gpus.gained('hw_errors_total', kinds)} > 0",
        ),
        listing(
            "Lifetime errors",
            "The driver's own counts, with those from before the exporter started.",
            gpus.gauge("hw_gpu_errors_lifetime", kinds),
        ),
        each_gpu(
            "Uncorrected errors", since_start, total("hw_errors_total", kinds, 'error_type="uncorrected"'), "none"
        ),
        each_gpu("Corrected errors", since_start, total("hw_errors_total", kinds, 'error_type="corrected"'), "none"),
        each_gpu(
            "PCIe errors",
            f"{since_start} From the kernel's advanced error reporting (AER).",
            total("hw_gpu_pcie_errors_total", f"{GPU}, error_type"),
            "none",
        ),
        each_kind(
            "Incidents in the kernel's log",
            f"{since_start} The command history has the lines.",
            "hw_gpu_event",
            "sum",
            incidents,
            "none",
            empty="Not read. It needs the kernel's log",
        ),
    ]


def holders() -> list[Panel]:
    by = f"{GPU}, {WORKLOAD}"
    held_at = f"({gpus.gauge('hw_gpu_allocation', by)} * time())[$__range:$__interval]"
    nobody = {"Nobody held one": node.known("sysman_exporter_source_up", NODE, KNOWS_HOLDERS)}
    first = or_note(readings.with_name(f"1000 * min_over_time({held_at})"), nobody, "No data: holders are not known")
    users, containers = f"{GPU}, {WORKLOAD}", f"{GPU}, {WORKLOAD}, k8s_container_name"
    busy, memory = (
        f"sum by ({users}) ({gpus.gauge(f'hw_gpu_workload_{name}', containers, *matchers)})"
        for name, *matchers in (("utilization_ratio", GENERAL), ("memory_usage_bytes",))
    )
    hangs = f"sum by ({users}) ({gpus.gained('hw_gpu_workload_hangs_total', containers)})"
    return [
        table(
            "Who held each GPU",
            "Within the time range, the latest first.",
            "pci_bdf, holder",
            [
                Column("From", first, "time:MMM D, HH:mm", width=130),
                Column("Until", f"1000 * max_over_time({held_at})", "time:MMM D, HH:mm", width=130),
            ],
            order=["Until", "+GPU"],
            paged=True,
        ),
        table(
            "Memory by workload",
            "Each workload's own memory and use now, from the family clients, and its hangs in the time range.",
            "pci_bdf, user",
            [
                Column("Busy", readings.with_name(f"{busy} or NaN * {memory}", "user"), "percentunit"),
                Column("GiB", f"{memory} / 2^30", decimals=1, width=70),
                Column("Hangs", f"{hangs} and ({busy} or {memory})", steps=ANY_IS_BAD),
            ],
            order=["GiB"],
            paged=True,
            empty="No workload's own use is read now",
        ),
    ]


def tiles() -> list[Panel]:
    def each_tile(title: str, description: str, query: str, unit: str) -> Panel:
        named = relabel(short_named(query, gpus), "tile", " tile $1", "hw_gpu_subdevice", "(.+)")
        return graph(title, description, {GPU_NAME + "{{tile}}": named}, unit, width=24, height=14, empty=UNREAD)

    dashed = "Tile 1 is dashed."
    return [
        each_tile("Utilization by tile", dashed, gpus.gauge("hw_gpu_utilization_ratio", TILE, GENERAL), "percentunit"),
        each_tile("Memory by tile", dashed, gpus.gauge("hw_gpu_memory_utilization_ratio", TILE), "percentunit"),
        each_tile(
            "Temperature by tile", f"Of the core. {dashed}", gpus.gauge("hw_temperature_celsius", TILE, CORE), "celsius"
        ),
        each_tile("Clock by tile", dashed, readings.clock(gpus, TILE), "hertz"),
    ]


def load() -> list[Panel]:
    tasks = gpus.gauge("hw_gpu_utilization_ratio", f"{TILE}, hw_gpu_task", 'hw_gpu_task!="general"')
    engines = gpus.gauge("hw_gpu_engine_utilization_ratio", f"{TILE}, hw_gpu_engine")
    bandwidth = gpus.gauge("hw_gpu_memory_bandwidth_utilization_ratio", TILE)
    traffic = gpus.rate("hw_gpu_memory_io_bytes_total", f"{TILE}, hw_gpu_memory_direction")
    return [
        each_kind(
            "Utilization by task",
            "A mean. Tasks overlap, so do not add them.",
            "hw_gpu_task",
            "avg",
            tasks,
            "percentunit",
            height=12,
        ),
        each_kind(
            "Utilization by engine",
            "A mean, from the family each_engine.",
            "hw_gpu_engine",
            "avg",
            engines,
            "percentunit",
            height=12,
            empty=OPT_IN,
        ),
        each_gpu(
            "Memory bandwidth",
            "Reads and writes together, as a share of the peak.",
            f"avg by ({GPU}) ({bandwidth})",
            "percentunit",
        ),
        each_kind(
            "Memory traffic",
            "Bytes read from and written to device memory.",
            "hw_gpu_memory_direction",
            "sum",
            traffic,
            "Bps",
        ),
    ]


def power_and_heat() -> list[Panel]:
    reason = "hw_gpu_throttle_reason"
    throttled = gpus.rate("hw_gpu_throttle_time_seconds_total", f"{TILE}, {reason}", f'{reason}!="any"')
    domains = gpus.gauge("hw_gpu_domain_power_watts", f"{TILE}, hw_gpu_domain")
    return [
        each_kind(
            "Temperature by sensor",
            "The hottest at each place.",
            "hw_sensor_location",
            "max",
            gpus.select("hw_temperature_celsius"),
            "celsius",
        ),
        each_kind(
            "Time throttled",
            "The highest share of time under each reason. Reasons overlap.",
            reason,
            "max",
            throttled,
            "percentunit",
        ),
        each_kind(
            "Power by domain",
            "Domains lie within each other, so do not add them.",
            "hw_gpu_domain",
            "sum",
            domains,
            "watt",
        ),
        each_gpu("Fans", "Its fastest, where it has any.", gpus.gauge("hw_fan_speed_rpm", GPU), "rotrpm"),
        each_gpu(
            "Clock asked for",
            "What the driver wants of its slowest tile.",
            f"min by ({GPU}) ({gpus.select('hw_frequency_request_hertz', _GPU_CLOCK)})",
            "hertz",
        ),
        each_gpu(
            "Media clock",
            "Where it has one of its own.",
            gpus.gauge("hw_frequency_hertz", GPU, 'hw_frequency_domain="media"'),
            "hertz",
        ),
    ]


def interconnect() -> list[Panel]:
    link = {"Lanes": "lanes", "Most lanes": "lanes_limit", "Generation": "generation", "Best": "generation_limit"}
    lanes, most, *_ = widths = [gpus.gauge(f"hw_gpu_pcie_{name}", GPU) for name in link.values()]
    port = f"{TILE}, hw_gpu_fabric_port"
    ports = f"{port}, hw_state, hw_gpu_fabric_peer"
    states = {2: 'hw_state=~"failed|degraded"', 1: 'hw_state!="disabled"', 0: 'hw_state="disabled"'}

    def summed(series: str) -> str:
        return f"sum by ({GPU}) ({series})"

    return [
        table(
            "PCIe link",
            "An idle link may drop to a lower generation to save power. Lost lanes, or a link that the card has "
            "downgraded for being unstable, point to the slot or riser.",
            "pci_bdf",
            [
                Column("Lost", f"{most} - {lanes}", steps=[(1, "yellow")]),
                *map(Column, link, widths),
                Column("Unstable", gpus.gauge("hw_gpu_pcie_downgraded", GPU), steps=[(1, "yellow")]),
            ],
            order=["Lost", "+GPU"],
            width=15,
            empty=UNREAD,
        ),
        each_gpu(
            "PCIe traffic",
            "Both ways. Only Arc B-series cards count it.",
            summed(gpus.rate("hw_gpu_io_bytes_total", f"{GPU}, network_io_direction")),
            "Bps",
        )
        .span(9)
        .height(11),
        table(
            "Xe Link ports",
            "Each port's state, and the GPU and tile at its other end. Those in trouble come first.",
            "hw_state, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer",
            [
                Column(
                    "",
                    ranked(
                        ports, {rank: gpus.select("hw_gpu_fabric_port_info", state) for rank, state in states.items()}
                    ),
                )
            ],
            order=["", "+GPU", "+Tile", "+Port"],
            paged=True,
            empty=UNREAD,
        ),
        each_gpu(
            "Xe Link traffic",
            "Of all ports, both ways, with protocol overhead.",
            summed(gpus.rate("hw_gpu_fabric_io_bytes_total", f"{port}, network_io_direction")),
            "Bps",
        ),
        each_gpu(
            "Xe Link errors",
            "Of all ports, since the exporter started.",
            summed(gpus.gauge("hw_gpu_fabric_errors_total", port)),
            "none",
        ),
    ]


def execution_units() -> list[Panel]:
    state, reason = "hw_gpu_eu_state", "hw_gpu_eu_stall_reason"
    occupancy = f"avg by ({GPU}) ({gpus.gauge('hw_gpu_eu_occupancy_ratio', TILE)})"
    return [
        each_kind(
            "EU activity",
            "Active, stalled and idle add up to 1. They are means over all vector engines, and over time with no "
            "kernel too. From the family eu.",
            state,
            "avg",
            gpus.gauge("hw_gpu_eu_utilization_ratio", f"{TILE}, {state}"),
            "percentunit",
            empty=OPT_IN,
        ),
        each_gpu(
            "EU occupancy",
            "The share of hardware thread slots in use. From the family eu.",
            occupancy,
            "percentunit",
            empty=OPT_IN,
        ),
        each_kind(
            "EU stalls",
            "Each reason's mean share. `sysman-exporter stalls` finds the instructions. From the family stalls.",
            reason,
            "avg",
            gpus.gauge("hw_gpu_eu_stalls_ratio", f"{TILE}, {reason}"),
            "percentunit",
            height=10,
            empty=OPT_IN,
        ).span(24),
    ]


def settings() -> list[Panel]:
    identity = "pci_bdf, hw_name, hw_model, hw_driver_version, hw_firmware_version"
    clocks = f"{TILE}, hw_frequency_domain"
    limits = {
        "Lowest": "min",
        "Efficient": "efficient",
        "Highest": "max",
        "Set from": "control_min",
        "Set to": "control_max",
    }
    units = {
        "Tiles": "tile",
        "Slices": "slice",
        "Xe cores": "xe_core",
        "Vector engines": "vector_engine",
        "Matrix engines": "matrix_engine",
        "Threads": "thread",
    }
    return [
        table(
            "Identity",
            "What each GPU is.",
            identity,
            [Column("", gpus.gauge("hw_gpu_info", f"{NODE}, {identity}"))],
            order=["+GPU"],
        ),
        table(
            "Topology and ECC",
            "What each GPU is made of, and whether memory error correction is on, where it can be asked.",
            "pci_bdf",
            [
                *(
                    Column(heading, gpus.gauge("hw_gpu_units", GPU, f'hw_gpu_unit="{unit}"'))
                    for heading, unit in units.items()
                ),
                Column("ECC", gpus.gauge("hw_gpu_ecc_enabled", GPU), states={0: ("off", "text"), 1: ("on", "green")}),
            ],
            order=["+GPU"],
            empty=UNREAD,
        ),
        table(
            "Clock limits",
            "What the hardware can do, and the range that is set.",
            "pci_bdf, hw_gpu_subdevice, hw_frequency_domain",
            [
                Column(
                    heading,
                    gpus.gauge("hw_frequency_limit_hertz", clocks, f'hw_limit_type="{kind}"') + " / 1e6",
                    "suffix:MHz",
                    width=100,
                )
                for heading, kind in limits.items()
            ],
            order=["+GPU", "+Tile"],
            paged=True,
            empty=UNREAD,
        ),
        table(
            "Performance factor",
            "The balance between compute and memory performance; 50% is even.",
            "pci_bdf, hw_gpu_subdevice, hw_gpu_task",
            [Column("Factor", gpus.gauge("hw_gpu_performance_factor_ratio", f"{TILE}, hw_gpu_task"), "percentunit")],
            order=["+GPU", "+Tile"],
            paged=True,
            empty=UNREAD,
        ),
    ]


def exporter() -> list[Panel]:
    status = "family, state, source"
    families = f"count by ({status}) ({gpus.gauge('sysman_exporter_family_status', f'{GPU}, {status}')})"
    troubled = gpus.select("sysman_exporter_family_status", 'state!="ok"')
    processes = f"{NODE}, process"
    restarts = node.gauge("sysman_exporter_worker_restarts_total", f"{NODE}, reason")
    return [
        table(
            "Families",
            "Why a panel is empty. `sysman-exporter doctor` gives the cause and the remedy.",
            status,
            [
                Column("GPUs", families),
                Column("", first_of(status, f"group by ({status}) ({troubled})", f"0 * {families}")),
            ],
            order=["Value #B", "+State", "+Family"],
            paged=True,
            width=12,
        ),
        timeline(
            "Sources",
            "Whether each source that the exporter uses answers.",
            "{{source}}",
            node.gauge("sysman_exporter_source_up", f"{NODE}, source"),
            {0: ("down", "red"), 1: ("up", "green")},
            evidence=node.select("sysman_exporter_source_up"),
            height=11,
        ),
        graph(
            "Worker restarts",
            "Since the exporter started. Rediscovery and idle are no faults.",
            {"{{reason}}": restarts},
            "none",
            colours={"crash": "red", "hang": "orange", "idle": "gray", "rediscovery": "blue"},
            whole=True,
        ),
        each_gpu(
            "Time to read a GPU",
            "A rise shows a slow or struggling driver.",
            gpus.gauge("sysman_exporter_sample_duration_seconds", GPU),
            "s",
            empty=SILENT,
        ),
        graph(
            "Exporter CPU",
            "In cores.",
            {"{{process}}": node.rate("sysman_exporter_cpu_time_seconds_total", processes)},
            "short",
            stacked=True,
        ),
        graph(
            "Exporter memory",
            "Of each of its processes. Pages that they share count for each.",
            {"{{process}}": node.gauge("sysman_exporter_memory_usage_bytes", processes)},
            "bytes",
        ),
    ]


def rows() -> list[Row]:
    panels = {
        "Errors": errors(),
        "Holders and their use": holders(),
        "Tiles": tiles(),
        "Engines and memory traffic": load(),
        "Power, heat and clocks": power_and_heat(),
        "PCIe and Xe Link": interconnect(),
        "Execution units": execution_units(),
        "Identity and settings": settings(),
        "Exporter": exporter(),
    }
    return [Row(title, members, collapsed=True) for title, members in panels.items()]
