"""
Workloads: why is my job slow, and what does it cost? The bills are in bills.py.

The numbers and graphs are of one pod: a line for each GPU of every pod would be neither readable nor quick.
"""

from grafana_foundation_sdk.builders.dashboard import QueryVariable
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import bills, links, readings
from dashboards.board import Annotation, Row, board, derived, variable
from dashboards.panels import ANY_IS_BAD, GPU_NAME, NEEDS_RULES, Panel, graph, number, timeline
from dashboards.promql import CORE, GENERAL, GPU, HEAT, POD, WORKLOAD, Scope, first_of
from dashboards.readings import short_named
from dashboards.tables import Column, or_note, table
from dashboards.troubles import reporting

fleet = Scope()
pods = Scope('k8s_namespace_name=~"$namespace"', 'k8s_pod_name=~"$pod"')
# Where there is no pod to show, an empty name would select the Slurm jobs and other users.
pod = Scope('k8s_namespace_name="$shown_namespace"', 'k8s_pod_name="$shown_pod"', 'k8s_pod_name!=""')
node = Scope('k8s_node_name="$shown_node"')

HOLDING = f"{GPU}, {POD}"
CONTAINERS = f"{GPU}, {WORKLOAD}, k8s_container_name"
BY_HEAT = f'hw_gpu_throttle_reason=~"{HEAT}"'
UNREAD = "No data for this pod"
NOBODY_REPORTS = "No data: no exporter reports"


def shown() -> list[QueryVariable]:
    """Of the chosen pods, the one that heat slows most, else the one with most GPUs, else one that has ended."""

    def first(scope: Scope) -> str:
        held = f"count by ({POD}) ({scope.gauge('hw_gpu_allocation', HOLDING)})"
        slowed = scope.rate("hw_gpu_workload_throttle_time_seconds_total", POD, BY_HEAT, window="5m")
        now = first_of(POD, f"1000 * (1 + ({slowed} > 0)) and {held}", held)
        return f"topk(1, {now} or on () {scope.known('hw_gpu_allocation', POD)})"

    # Pods of two namespaces may have one name, so the namespace is settled first.
    in_namespace = Scope('k8s_namespace_name="$shown_namespace"', 'k8s_pod_name=~"$pod"')
    where = pod.gauge("hw_gpu_allocation", "k8s_node_name")
    return [
        derived("shown_namespace", first(pods), "k8s_namespace_name"),
        derived("shown_pod", first(in_namespace), "k8s_pod_name"),
        derived(
            "shown_node",
            f"topk(1, {where} or on () {pod.known('hw_gpu_allocation', 'k8s_node_name')})",
            "k8s_node_name",
        ),
    ]


def summed(scope: Scope, metric: str, by: str, *matchers: str) -> str:
    """A gauge of workloads, over their containers."""
    return f"sum by ({by}) ({scope.gauge(metric, CONTAINERS, *matchers)})"


def busy(scope: Scope, by: str) -> str:
    return summed(scope, "hw_gpu_workload_utilization_ratio", by, GENERAL)


def memory(scope: Scope, by: str) -> str:
    """The workload's own, or else that of a GPU that it holds alone."""
    tiles = scope.gauge("hw_gpu_memory_usage_bytes", f"{HOLDING}, hw_gpu_subdevice", 'k8s_pod_name!=""')
    return f"({summed(scope, 'hw_gpu_workload_memory_usage_bytes', by)} or sum by ({by}) ({tiles}))"


def hangs(scope: Scope) -> str:
    return f"sum by ({HOLDING}) ({scope.gained('hw_gpu_workload_hangs_total', CONTAINERS)})"


def first_screen() -> list[Panel]:
    def total(quantity: str, *matchers: str) -> str:
        """In the time range, added up as the bills are."""
        rate = pod.rate(f"hw_gpu_workload_{quantity}_total", CONTAINERS, *matchers, window="5m")
        return f"60 * sum_over_time(sum({rate})[$__range:1m])"

    hours = total("allocation_time_seconds")
    heat = pod.rate("hw_gpu_workload_throttle_time_seconds_total", GPU, BY_HEAT, window="5m")
    held = pods.gauge("hw_gpu_allocation", HOLDING)

    def of_gpu(query: str) -> str:
        return f"{held} * on ({GPU}) group_left () ({query})"

    nobody = {"None of these pods holds a GPU on a node that reports": reporting(fleet)}
    in_range = "In the time range."
    return [
        number(
            "Time slowed",
            "The share of the last 5 minutes that heat slowed its worst GPU.",
            f"max({heat})",
            "percentunit",
            steps=[(0.01, "orange"), (0.2, "red")],
        ),
        number(
            "Hangs",
            f"{in_range} Those for which the kernel named one of its processes.",
            f"sum({hangs(pod)})",
            steps=ANY_IS_BAD,
        ),
        number(
            "Busy",
            f"{in_range} Its busy time over its time held.",
            f"{total('busy_time_seconds', GENERAL)} / ({hours} > 0)",
            "percentunit",
        ),
        number("GPU-hours", f"{in_range} Sharers split a GPU's time equally.", f"{hours} / 3600", decimals=2),
        number(
            "kWh", f"{in_range} On a shared GPU it is an estimate.", f"{total('energy_joules')} / 3.6e6", decimals=2
        ),
        number(
            "Its cost",
            f"{in_range} At the prices that the exporter has.",
            f"{total('cost')} or -1 * group({hours})",
            decimals=2,
            states=bills.NO_PRICES,
        ),
        table(
            "GPUs of the chosen pods, worst first",
            "Now. Busy and memory are the pod's own, and the clock is the slowest tile's. Hangs are of the time range.",
            "holder, node, pci_bdf",
            [
                Column("", or_note(readings.with_holder_name(held), nobody, NOBODY_REPORTS)),
                Column("Health", of_gpu(readings.verdict(fleet)), states=readings.HEALTH, width=80),
                Column("Busy", f"{busy(pods, HOLDING)} and {held}", "percentunit"),
                Column("MHz", of_gpu(readings.clock(fleet)) + " / 1e6", width=54),
                Column("Throttle", of_gpu(readings.throttle_cause(fleet)), states=readings.THROTTLE, width=84),
                Column("GiB", f"{memory(pods, HOLDING)} / 2^30 and {held}"),
                Column("of GiB", of_gpu(readings.memory(fleet, "limit")) + " / 2^30"),
                Column("Hangs", f"{hangs(pods)} and {held}", steps=ANY_IS_BAD),
            ],
            order=["Health", "Hangs", "Throttle", "+Held by", "+GPU"],
            paged=True,
            height=12,
        ),
    ]


def history() -> list[Panel]:
    held = pod.gauge("hw_gpu_allocation", GPU)

    def while_held(query: str) -> str:
        return short_named(f"({query}) and {held}", node)

    def each_gpu(title: str, description: str, query: str, unit: str, limit: str = "") -> Panel:
        limits = {f"{GPU_NAME} capacity": while_held(limit)} if limit else None
        return graph(
            title, description, {GPU_NAME: while_held(query)}, unit, limits=limits, whole=unit == "none", empty=UNREAD
        )

    power = pod.rate("hw_gpu_workload_energy_joules_total", CONTAINERS)
    errors = pod.gauge("hw_gpu_workload_errors_total", f"{GPU}, error_category", 'error_type="uncorrected"')
    cause = first_of(GPU, readings.throttle_cause(node, within_step=True), f"-1 * {held}")
    return [
        each_gpu(
            "Clock",
            "Of each GPU's slowest tile. In synchronous work, all wait for the slowest.",
            readings.clock(node),
            "hertz",
        ),
        timeline(
            "Throttle cause",
            "The worst within each step. A power cap is routine at full load.",
            GPU_NAME,
            while_held(cause),
            readings.THROTTLE,
            evidence=pod.select("hw_gpu_allocation"),
        ),
        each_gpu(
            "Memory against capacity",
            "The pod's own. The dashed line is the GPU's capacity.",
            memory(pod, GPU),
            "bytes",
            readings.memory(node, "limit"),
        ),
        each_gpu(
            "Hangs so far",
            "Those for which the kernel named one of the pod's processes.",
            summed(pod, "hw_gpu_workload_hangs_total", GPU),
            "none",
        ),
        each_gpu("Utilization", "The pod's own share of each GPU.", busy(pod, GPU), "percentunit"),
        each_gpu(
            "Core temperature",
            "Of each GPU's hottest tile.",
            node.gauge("hw_temperature_celsius", GPU, CORE),
            "celsius",
        ),
        each_gpu(
            "Power", "On a shared GPU it is an estimate, split by busy time.", f"sum by ({GPU}) ({power})", "watt"
        ),
        each_gpu(
            "Uncorrected errors so far",
            "While the pod held the GPU. Every sharer sees the same.",
            f"sum by ({GPU}) ({errors})",
            "none",
        ),
    ]


def waste() -> list[Panel]:
    idle = readings.with_holder_name(pods.gauge("holder:hw_gpu_allocation:idle5m", HOLDING))
    users = f"{busy(pods, f'{GPU}, {WORKLOAD}')} unless on ({HOLDING}) {pods.gauge('hw_gpu_allocation', HOLDING)}"
    none = "None on the nodes that report"
    seen = {none: fleet.select("sysman_exporter_family_status", 'family="clients"', 'state="ok"')}
    return [
        table(
            "Idle holders",
            "Busy for less than 1% of the last 5 minutes, sharers included.",
            "holder, node, pci_bdf, cluster",
            [Column("", or_note(idle, {none: fleet.select("cluster:hw_gpus:count")}, NEEDS_RULES))],
            paged=True,
            height=8,
        ),
        table(
            "Users without an allocation",
            "They have a GPU open that the kubelet did not give them: privileged pods, Slurm jobs, host processes.",
            "user, node, pci_bdf, cluster",
            [
                Column(
                    "Busy",
                    or_note(readings.with_user_name(users), seen, "No data: it needs the family clients"),
                    "percentunit",
                )
            ],
            order=["Busy"],
            paged=True,
            height=8,
        ),
    ]


def build() -> Dashboard:
    rows = [
        Row("Pod $shown_namespace/$shown_pod", [*first_screen(), *history()]),
        *bills.rows(),
        Row("Idle holders, and users without an allocation", waste(), collapsed=True),
    ]
    variables = [
        variable("namespace", "Namespace", fleet.select("hw_gpu_allocation"), "k8s_namespace_name"),
        variable("pod", "Pod", bills.namespaces.select("hw_gpu_allocation"), "k8s_pod_name"),
        *shown(),
    ]
    counts = pod.select("hw_gpu_workload_hangs_total")
    hung = Annotation(
        "Hangs",
        "orange",
        f"max by ({HOLDING}) ({counts} > {counts} offset $__interval)",
        "hang",
        "{{k8s_pod_name}} on GPU {{pci_bdf}}",
    )
    return board(links.WORKLOADS, "Workloads", "Why is my job slow, and what does it cost?", rows, variables, [hung])
