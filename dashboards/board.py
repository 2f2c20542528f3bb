"""What the three dashboards share: variables, links to each other, and the layout of rows."""

from collections.abc import Mapping, Sequence
from itertools import count

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from dashboards.panels import DATASOURCE, Panel

TAG = "sysman-exporter"


def variable(name: str, title: str, series: str, label: str, *, several: bool = True) -> dashboard.QueryVariable:
    """A choice among the values that `label` has on `series`."""
    choice = (
        dashboard.QueryVariable(name)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if several:
        choice.multi(True).include_all(True).all_value(".*").current(model.VariableOption(True, "All", "$__all"))
    return choice


def board(
    uid: str,
    title: str,
    description: str,
    rows: Mapping[str, Sequence[Panel]],
    variables: Sequence[dashboard.QueryVariable] = (),
    since: str = "now-6h",
) -> model.Dashboard:
    """Panels flow from left to right, so the widths of each line must add up to 24."""
    others = (
        dashboard.DashboardLink("Intel GPUs")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags([TAG])
        .include_vars(True)
        .keep_time(True)
    )
    result = (
        dashboard.Dashboard(f"Intel GPUs / {title}")
        .uid(uid)
        .description(description)
        .tags([TAG, "gpu"])
        .time(since, "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("cluster", "Cluster", "sysman_exporter_build_info", "cluster"))
    )
    for choice in variables:
        result.with_variable(choice)
    ids = count(1)
    for heading, panels in rows.items():
        result.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            result.with_panel(panel.id(next(ids)))
    return result.build()
