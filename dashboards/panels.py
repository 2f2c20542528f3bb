"""Numbers, graphs and timelines, in Grafana's core panels and in one style."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | timeseries.Panel | statetimeline.Panel | table.Panel
Steps = Sequence[tuple[float, str]]  # from which value on each colour holds
States = Mapping[int, tuple[str, str]]  # a value's text and colour

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
NEEDS_RULES = "No data. Are the recording rules loaded?"
HEALTH: States = {-1: ("unknown", "purple"), 0: ("ok", "green"), 1: ("degraded", "orange"), 2: ("failed", "red")}
HOT: Steps = ((85, "orange"), (95, "red"))


def thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(None, "text"), *(model.Threshold(value, colour) for value, colour in steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def value_names(states: States) -> list[model.ValueMapping]:
    return [model.ValueMap({str(value): model.ValueMappingResult(*look) for value, look in states.items()})]


def describe(panel: Panel, title: str, description: str, width: int, height: int, empty: str) -> None:
    panel.title(title).description(description).datasource(DATASOURCE).span(width).height(height)
    if empty:
        panel.no_value(empty)


def ask(panel: Panel, queries: Mapping[str, str], *, instant: bool = False) -> None:
    """Add queries, given by legend, as A, B, ..."""
    for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).datasource(DATASOURCE).expr(expression)
        query = query.instant() if instant else query.range().legend_format(legend)
        if isinstance(panel, table.Panel):
            query.format(PromQueryFormat.TABLE)
        if "$__rate_interval" in expression:
            # Grafana makes the window four times this, which spans enough samples of any scrape up to 60 s,
            # whatever the data source believes the scrape interval to be.
            query.interval("1m")
        panel.with_target(query)


def number(
    title: str, description: str, query: str, unit: str = "none", *, steps: Steps = (), width: int = 3, empty: str = ""
) -> Panel:
    panel = (
        stat.Panel()
        .unit(unit)
        .thresholds(thresholds(steps))
        .color_mode(options.BigValueColorMode.VALUE)
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )
    describe(panel, title, description, width, 4, empty)
    ask(panel, {title: query}, instant=True)
    return panel


def graph(
    title: str,
    description: str,
    queries: Mapping[str, str],
    unit: str,
    *,
    limits: Mapping[str, str] | None = None,
    steps: Steps = (),
    stacked: bool = False,
    width: int = 12,
    empty: str = "",
) -> Panel:
    """`queries` and `limits` go by legend. Limits are drawn dashed."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .unit(unit)
        .min(0)
        .fill_opacity(40 if stacked else 0)
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
    )
    if unit == "percentunit":
        panel.axis_soft_max(1)
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL))
    if steps:
        panel.thresholds(thresholds(steps))
        panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED))
    describe(panel, title, description, width, 8, empty)
    ask(panel, {**queries, **(limits or {})})
    for letter in ascii_uppercase[len(queries) :][: len(limits or {})]:
        dashed = model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
        panel.override_by_query(letter, [dashed])
    return panel


def timeline(
    title: str, description: str, queries: Mapping[str, str], states: States, *, width: int = 12, empty: str = ""
) -> Panel:
    panel = (
        statetimeline.Panel()
        .mappings(value_names(states))
        # Colouring by thresholds, the default, would override the mappings.
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
        .merge_values(True)
        .show_value(options.VisibilityMode.AUTO)
        .fill_opacity(80)
        .legend(common.VizLegendOptions().show_legend(False))
    )
    describe(panel, title, description, width, 8, empty)
    ask(panel, queries)
    return panel
