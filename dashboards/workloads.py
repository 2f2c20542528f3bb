"""Workloads: who holds the GPUs, who uses them, and what that costs."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import links
from dashboards.board import board, variable
from dashboards.panels import HOT, NEEDS_RULES, Panel, graph, number
from dashboards.promql import GENERAL, GPU, POD, WORKLOAD, Scope
from dashboards.tables import Column, table

namespaces = Scope('k8s_namespace_name=~"$namespace"')
pods = Scope('k8s_namespace_name=~"$namespace"', 'k8s_pod_name=~"$pod"')

NAMESPACE = "cluster, k8s_namespace_name"
CONTAINERS = f"{GPU}, {WORKLOAD}, k8s_container_name"
NAME = "{{k8s_namespace_name}} {{k8s_pod_name}}{{slurm_job_id}}{{hw_gpu_workload}}"
HELD, BUSY, ENERGY = "allocation_time_seconds", "busy_time_seconds", "energy_joules"
UNSEEN = "None seen. Per-pod use needs the family clients"


def rule(level: str, quantity: str) -> str:
    return namespaces.select(f"{level}:hw_gpu_{quantity}:rate5m")


def bill(level: str, by: str) -> list[Column]:
    """The rules' rates, added up minute by minute over the dashboard's time range."""
    held, busy, energy = (
        f"sum by ({by}) (sum_over_time({rule(level, quantity)}[$__range:1m])) / 60" for quantity in (HELD, BUSY, ENERGY)
    )
    return [
        Column("GPU-hours held", held, decimals=1),
        Column("GPU-hours busy", busy, decimals=1),
        Column(
            "Busy while held", f"({busy}) / ({held} > 0)", "percentunit", [(0, "orange"), (0.2, "text")], decimals=0
        ),
        Column("Energy", f"{energy} / 1000", "kwatth", decimals=2),
    ]


def chargeback() -> list[Panel]:
    meanings = (
        "In the time range. Sharers split a GPU's time equally.",
        "In the time range. An hour at half load is half an hour.",
        "Busy hours over held hours. A sharer that uses more than its part is above 100%.",
        "In the time range. On a shared GPU it is an estimate, split by busy time.",
    )
    totals = [
        number(column.heading, meaning, column.query, column.unit, steps=column.steps, width=6, empty=NEEDS_RULES)
        for column, meaning in zip(bill("namespace", ""), meanings, strict=True)
    ]
    graphs = [
        graph(
            f"{title} by namespace",
            "A mean over 5 minutes.",
            {"{{k8s_namespace_name}}": f"sum by (k8s_namespace_name) ({rule('namespace', quantity)})"},
            unit,
            stacked=True,
            width=8,
            empty=NEEDS_RULES,
        )
        for title, quantity, unit in (
            ("GPUs held", HELD, "none"),
            ("GPUs busy", BUSY, "none"),
            ("Power", ENERGY, "watt"),
        )
    ]
    return [
        *totals,
        table(
            "By namespace",
            "In the time range, short pods included. Bill from this table.",
            NAMESPACE,
            bill("namespace", NAMESPACE),
            empty=NEEDS_RULES,
        ),
        table(
            "By owner",
            "In the time range. Owners need the pod watch. Pods that last only a few scrapes are undercounted.",
            f"{NAMESPACE}, owner",
            bill("owner", f"{NAMESPACE}, owner"),
            empty=NEEDS_RULES,
        ),
        *graphs,
    ]


def holders() -> list[Panel]:
    by = f"{GPU}, {POD}"
    held = pods.gauge("hw_gpu_allocation", by)
    busy = pods.gauge("hw_gpu_workload_utilization_ratio", CONTAINERS, GENERAL)
    memory = pods.gauge("hw_gpu_workload_memory_usage_bytes", CONTAINERS)
    power = pods.rate("hw_gpu_workload_energy_joules_total", CONTAINERS, window="5m")
    return [
        table(
            "Holders now",
            "Each pod's own use of each GPU that it holds. Power is a mean over 5 minutes.",
            by,
            [
                Column("Busy", f"sum by ({by}) ({busy}) and {held}", "percentunit", decimals=0),
                Column("Memory", f"sum by ({by}) ({memory}) and {held}", "bytes"),
                Column("Power", f"sum by ({by}) ({power}) and {held}", "watt"),
                Column("", held),
            ],
            width=24,
            empty="None",
        ),
        table(
            "Idle holders",
            "Busy for less than 1% of the last 5 minutes, sharers included. Needs the recording rules.",
            by,
            [Column("", pods.gauge("holder:hw_gpu_allocation:idle5m", by))],
            empty="None",
        ),
        table(
            "Users without an allocation",
            "They have a GPU open that the kubelet did not give them: privileged pods, Slurm jobs, host processes.",
            f"{GPU}, {WORKLOAD}",
            [Column("Busy", f"sum by ({GPU}, {WORKLOAD}) ({busy}) unless on ({by}) {held}", "percentunit", decimals=0)],
            empty="None",
        ),
    ]


def pod_history() -> list[Panel]:
    def top(inner: str, how: str = "sum", further: str = "") -> dict[str, str]:
        by = f"cluster, {WORKLOAD}" + (f", {further}" if further else "")
        return {NAME + (f" {{{{{further}}}}}" if further else ""): f"topk(20, {how} by ({by}) ({inner}))"}

    reason = "hw_gpu_throttle_reason"
    throttled = pods.rate("hw_gpu_workload_throttle_time_seconds_total", f"{CONTAINERS}, {reason}", f'{reason}!="any"')
    errors = pods.rate("hw_gpu_workload_errors_total", f"{CONTAINERS}, error_type, error_category")
    errors = f"sum by ({CONTAINERS}, error_type) ({errors})"
    core = pods.gauge("hw_temperature_celsius", f"cluster, {POD}", 'hw_sensor_location="gpu"', 'k8s_pod_name!=""')
    return [
        graph(
            "GPUs busy",
            "The 20 highest at each time, in whole GPUs: a pod that keeps two GPUs half busy shows 1.",
            top(pods.gauge("hw_gpu_workload_utilization_ratio", CONTAINERS, GENERAL)),
            "none",
            width=8,
            empty=UNSEEN,
        ),
        graph(
            "Memory",
            "The 20 highest at each time: resident device memory on all of a pod's GPUs.",
            top(pods.gauge("hw_gpu_workload_memory_usage_bytes", CONTAINERS)),
            "bytes",
            width=8,
            empty=UNSEEN,
        ),
        graph(
            "Power",
            "The 20 highest at each time. On a shared GPU it is an estimate, split by busy time.",
            top(pods.rate("hw_gpu_workload_energy_joules_total", CONTAINERS)),
            "watt",
            width=8,
        ),
        graph(
            "Time throttled",
            "The 20 highest at each time, on the pod's most throttled GPU. Every sharer sees the same.",
            top(f"{throttled} > 0", "max", reason),
            "percentunit",
            width=8,
            empty="None seen",
        ),
        graph(
            "Errors while holding",
            "Per minute, on the pod's worst GPU. Every sharer sees the same.",
            top(f"60 * {errors} > 0", "max", "error_type"),
            "short",
            width=8,
            empty="None counted",
        ),
        graph(
            "Core temperature",
            "The 20 highest at each time, of GPUs that one pod holds alone.",
            {"{{k8s_namespace_name}} {{k8s_pod_name}}": f"topk(20, {core})"},
            "celsius",
            steps=HOT,
            width=8,
        ),
    ]


def build() -> Dashboard:
    rows = {"Chargeback (whole namespaces)": chargeback(), "Pods now": holders(), "Pods over time": pod_history()}
    variables = [
        variable("namespace", "Namespace", Scope().select("hw_gpu_allocation"), "k8s_namespace_name"),
        variable("pod", "Pod", namespaces.select("hw_gpu_allocation"), "k8s_pod_name"),
    ]
    return board(
        links.WORKLOADS, "Workloads", "Who holds the GPUs, who uses them, and what that costs.", rows, variables
    )
