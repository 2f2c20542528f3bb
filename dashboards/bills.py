"""The bills on Workloads: the recording rules' rates, added up minute by minute over the time range."""

from dashboards.board import Row
from dashboards.panels import NEEDS_RULES, Panel, graph, number
from dashboards.promql import Scope
from dashboards.tables import Column, or_note, table
from dashboards.troubles import reporting

fleet = Scope()
namespaces = Scope('k8s_namespace_name=~"$namespace"')

HELD, BUSY, IDLE, ENERGY = "allocation_time_seconds", "busy_time_seconds", "idle_time_seconds", "energy_joules"
NO_PRICES = {-1: ("No prices", "text")}
NO_RULES = {-2: ("Needs rules", "text")}
HAS_RULES = f"group({fleet.known('cluster:hw_gpus:count', 'cluster')})"


def rule(level: str, quantity: str) -> str:
    """A team's series have no namespace."""
    return (fleet if level == "team" else namespaces).select(f"{level}:hw_gpu_{quantity}:rate5m")


def by_minute(rates: str, by: str) -> str:
    """The rates of each minute of the time range, added up."""
    return f"sum by ({by}) (sum_over_time({rates}[$__range:1m]))"


def bill(level: str, by: str) -> list[Column]:
    """Each column has one unit, which is never scaled. Without prices, those of money have no series, and vanish."""

    def minutes(quantity: str) -> str:
        return by_minute(rule(level, quantity), by)

    held, busy, idle, energy = (f"{minutes(quantity)} / 60" for quantity in (HELD, BUSY, IDLE, ENERGY))
    return [
        Column("Hours held", held, decimals=1),
        Column("Hours busy", busy, decimals=1),
        Column("Busy", f"({busy}) / ({held} > 0)", "percentunit", [(0, "orange"), (0.2, "text")]),
        Column("kWh", f"{energy} / 1000", decimals=2, width=85),
        Column("Hours idle", idle, decimals=1),
        Column("Cost", f"{minutes('cost')} * 60", decimals=2, width=95),
        Column("Idle cost", f"{minutes('idle_cost')} * 60", decimals=2),
    ]


def unallocated(by: str) -> list[Column]:
    def minutes(quantity: str) -> str:
        return by_minute(fleet.select(f"model:hw_gpu_unallocated_{quantity}:rate5m"), by)

    return [
        Column("Hours unallocated", f"{minutes('time_seconds')} / 60", decimals=1),
        Column("kWh", f"{minutes(ENERGY)} / 60000", decimals=2, width=90),
    ]


def totals() -> list[Panel]:
    held, busy, share, energy, idle, cost, idle_cost = bill("namespace", "")
    needs_rules = f"-2 * group({reporting(fleet)}) unless {HAS_RULES}"

    def total(title: str, description: str, column: Column, otherwise: str = "") -> Panel:
        query = " or ".join(filter(None, [column.query, otherwise, f"({needs_rules})"]))
        return number(
            title,
            f"In the time range. {description}",
            query,
            column.unit,
            decimals=column.decimals,
            states=NO_PRICES | NO_RULES,
            width=6,
        )

    none = f"0 * {HAS_RULES}"
    no_prices = f"-1 * group({held.query})"
    return [
        total("GPU-hours held", "Sharers split a GPU's time equally.", held, none),
        total("GPU-hours busy", "An hour at half load is half an hour.", busy),
        total("GPU-hours idle", "Held, working, and known not to be used.", idle),
        total(
            "GPU-hours unallocated",
            "Nobody held or used the GPU. The namespace does not narrow it.",
            unallocated("")[0],
        ),
        total(
            "Busy while held", "Busy hours over held hours. A sharer that uses more than its part is above 100%.", share
        ),
        total(
            "Energy",
            "On a shared GPU it is an estimate, split by busy time.",
            energy._replace(unit="suffix:kWh"),
            none,
        ),
        total("Cost", "Time held and energy, at the prices that the exporter has.", cost, no_prices),
        total("Cost of idleness", "The part of the cost that is the price of idle time.", idle_cost, no_prices),
    ]


def listing(title: str, description: str, level: str, by: str) -> Panel:
    by += ", cluster"
    columns = bill(level, by)[: -1 if level == "owner" else None]  # an owner's name leaves no room for the last
    nobody = {"None is billed in the time range": HAS_RULES}
    columns[0] = columns[0]._replace(query=or_note(columns[0].query, nobody, NEEDS_RULES))
    sums = [column.heading for column in columns if column.unit == "none"]
    return table(
        title,
        f"In the time range. {description}",
        by,
        columns,
        order=["Hours held"],
        totals=sums,
        paged=True,
    )


def unallocated_by_model() -> Panel:
    hours, energy = unallocated("model")
    columns = [hours._replace(query=or_note(hours.query, {}, NEEDS_RULES)), energy]
    description = (
        "In the time range: the hours in which nobody held or used a GPU, and the energy that is no workload's."
    )
    return table(
        "Unallocated, by model",
        description,
        "model",
        columns,
        order=["Hours unallocated"],
        totals=[column.heading for column in columns],
        paged=True,
        height=9,
    )


def over_time() -> list[Panel]:
    def highest(quantity: str) -> str:
        series, by = rule("namespace", quantity), "k8s_namespace_name"
        return f"sum by ({by}) ({series}) and topk(8, sum by ({by}) (sum_over_time({series}[$__range] @ end())))"

    return [
        graph(
            f"{title} by namespace",
            "The eight highest of the time range, as a mean over 5 minutes.",
            {"{{k8s_namespace_name}}": highest(quantity)},
            unit,
            stacked=True,
            width=24,
            empty=NEEDS_RULES,
        )
        for title, quantity, unit in (
            ("GPUs held", HELD, "short"),
            ("GPUs busy", BUSY, "short"),
            ("Power", ENERGY, "watt"),
        )
    ]


def rows() -> list[Row]:
    by_namespace = listing(
        "By namespace", "Short pods are included. Bill from this table.", "namespace", "k8s_namespace_name"
    )
    further = [
        listing("By model", "Slurm jobs and other users count while the namespace is All.", "model", "model"),
        listing(
            "By team, in all namespaces",
            "Teams need billing.teamLabel. The row without one is all the rest.",
            "team",
            "team",
        ),
        listing(
            "By owner",
            "Owners need the pod watch. Pods that last only a few scrapes are undercounted.",
            "owner",
            "k8s_namespace_name, owner",
        ),
        unallocated_by_model(),
    ]
    return [
        Row("Bills of whole namespaces", [*totals(), by_namespace]),
        Row("Bills by model, team and owner", further, collapsed=True),
        Row("Namespaces over time", over_time(), collapsed=True),
    ]
