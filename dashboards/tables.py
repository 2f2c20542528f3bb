"""Tables: a column for each label and for each query, with links on the cells that name a node, GPU or pod."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common
from grafana_foundation_sdk.builders import table as builder
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, DynamicConfigValue

from dashboards import links
from dashboards.panels import Panel, States, Steps, ask, describe, thresholds, value_names

HEADINGS = {
    "alertname": "Alert",
    "error_category": "Category",
    "error_type": "Type",
    "hw_driver_version": "Driver",
    "hw_firmware_version": "Firmware",
    "hw_frequency_domain": "Domain",
    "hw_gpu_fabric_peer": "Peer",
    "hw_gpu_fabric_port": "Port",
    "hw_gpu_fault_reason": "Reason",
    "hw_gpu_kernel_driver": "Kernel driver",
    "hw_gpu_subdevice": "Tile",
    "hw_gpu_task": "Task",
    "hw_gpu_unit": "Unit",
    "hw_gpu_workload": "Unknown workload",
    "hw_limit_type": "Limit",
    "hw_model": "Model",
    "hw_name": "Card",
    "hw_state": "State",
    "k8s_namespace_name": "Namespace",
    "k8s_node_name": "Node",
    "k8s_pod_name": "Pod",
    "pci_bdf": "GPU",
    "slurm_job_id": "Slurm job",
}


class Column(NamedTuple):
    """A query's values. Without a heading, only its labels are shown."""

    heading: str
    query: str
    unit: str = "none"
    steps: Steps = ()
    states: States | None = None
    decimals: int | None = None

    def style(self) -> list[DynamicConfigValue]:
        style: dict[str, object] = {"unit": self.unit, "noValue": "-"}
        if self.decimals is not None:
            style["decimals"] = self.decimals
        if self.steps:
            style["thresholds"] = thresholds(self.steps).build()
        if self.states:
            style["mappings"] = value_names(self.states)
        if self.steps or self.states:
            style["custom.cellOptions"] = {"type": "color-text"}
        return [DynamicConfigValue(*setting) for setting in style.items()]


def table(
    title: str, description: str, labels: str, columns: Sequence[Column], *, width: int = 12, empty: str = ""
) -> Panel:
    """Rows are joined on the labels that all queries share, and sorted by the first column of values."""
    panel = builder.Panel().filterable(True).show_header(True)
    describe(panel, title, description, width, 8, empty)
    ask(panel, {column.heading: column.query for column in columns}, instant=True)

    headings = {label: HEADINGS.get(label, label.capitalize()) for label in labels.split(", ")}
    for label, heading in headings.items():
        # Else the text for an empty table would also fill each cell whose label is absent.
        style = [DynamicConfigValue("noValue", "-")]
        if label in links.BY_LABEL:
            text, url = links.BY_LABEL[label]
            style.append(DynamicConfigValue("links", [{"title": text, "url": url}]))
        panel.override_by_name(heading, style)

    hidden = ["Time"]
    for letter, column in zip(ascii_uppercase, columns, strict=False):
        field = f"Value #{letter}" if len(columns) > 1 else "Value"
        if column.heading:
            headings[field] = column.heading
            panel.override_by_name(column.heading, column.style())
        else:
            hidden.append(field)
    if first := next((column.heading for column in columns if column.heading), None):
        panel.sort_by([common.TableSortByFieldState().display_name(first).desc(True)])

    arrangement = {
        "excludeByName": dict.fromkeys(hidden, True),
        "indexByName": {field: place for place, field in enumerate(headings)},
        "renameByName": headings,
    }
    return panel.transformations(
        [DataTransformerConfig("merge", options={}), DataTransformerConfig("organize", options=arrangement)]
    )
