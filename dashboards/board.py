"""What the three dashboards share: variables, annotations, links to each other, and the layout of rows."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from dashboards import links
from dashboards.panels import DATASOURCE, Panel

TAG = "sysman-exporter"
COLUMNS = 24


class Row(NamedTuple):
    """Panels flow from left to right, so the widths of each line must add up to COLUMNS. The title may be empty."""

    title: str
    panels: Sequence[Panel]
    collapsed: bool = False


class Annotation(NamedTuple):
    """A mark on every graph for each series of a query. `title` and `text` may name its labels."""

    name: str
    colour: str
    query: str
    title: str
    text: str

    def to_json(self) -> dict[str, object]:
        """The SDK has no field for what the Prometheus data source adds to an annotation."""
        own = {"expr": self.query, "step": "1m", "titleFormat": self.title, "textFormat": self.text}
        return {
            "name": self.name,
            "datasource": DATASOURCE,
            "enable": True,
            "hide": True,
            "iconColor": self.colour,
            **own,
        }


def _query_variable(name: str, query: str) -> dashboard.QueryVariable:
    refresh = model.VariableRefresh.ON_TIME_RANGE_CHANGED
    return dashboard.QueryVariable(name).datasource(DATASOURCE).query(query).refresh(refresh)


def variable(name: str, title: str, series: str, label: str, *, several: bool = True) -> dashboard.QueryVariable:
    """A choice among the values that `label` has on `series`."""
    choice = _query_variable(name, f"label_values({series}, {label})")
    choice.label(title).sort(model.VariableSort.ALPHABETICAL_ASC)
    if several:
        choice.multi(True).include_all(True).all_value(".*").current(model.VariableOption(True, "All", "$__all"))
    return choice


def derived(name: str, query: str, label: str) -> dashboard.QueryVariable:
    """A hidden variable: the value of `label` on the query's one series."""
    hidden = _query_variable(name, f"query_result({query})").hide(model.VariableHide.HIDE_VARIABLE)
    hidden.build().skip_url_sync = True
    return hidden.regex(f'/{label}="([^"]*)"/')


def _runbook() -> dashboard.ConstantVariable:
    runbook = dashboard.ConstantVariable("runbook").value(links.OWN_RUNBOOK)
    runbook.build().hide = model.VariableHide.HIDE_VARIABLE
    runbook.build().skip_url_sync = True
    return runbook.description("The address of the runbook, docs/alerts.md. Links add # and an alert's name.")


def _laid_out(rows: Sequence[Row]) -> list[model.Panel | model.RowPanel]:
    """A collapsed row holds its panels, and takes one line. The SDK's own layout leaves a gap for them."""
    result: list[model.Panel | model.RowPanel] = []
    ids, top = count(1), 0
    for row in rows:
        members = [panel.build() for panel in row.panels]
        if row.title:
            place = model.GridPos(1, COLUMNS, 0, top)
            heading = dashboard.Row(row.title).id(next(ids)).grid_pos(place).collapsed(row.collapsed).build()
            heading.panels = members if row.collapsed else []
            result.append(heading)
            top += 1
        x, y = 0, top
        for panel in members:
            assert panel.grid_pos
            panel.id_val = panel.id_val or next(ids)
            panel.grid_pos.x = x
            panel.grid_pos.y = y
            x = (x + panel.grid_pos.w) % COLUMNS
            y += 0 if x else panel.grid_pos.h
        if not row.collapsed:
            result += members
            top = y
    return result


def board(
    uid: str,
    title: str,
    description: str,
    rows: Sequence[Row],
    variables: Sequence[dashboard.QueryVariable] = (),
    annotations: Sequence[Annotation] = (),
    since: str = "now-1h",
) -> model.Dashboard:
    others = (
        dashboard.DashboardLink("Intel GPUs")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags([TAG])
        .as_dropdown(True)
        .include_vars(True)
        .keep_time(True)
    )
    builder = (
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
        builder.with_variable(choice)
    result = builder.with_variable(_runbook()).build()
    result.panels = _laid_out(rows)
    result.annotations.list_val = [each.to_json() for each in annotations]  # type: ignore[misc]
    return result
