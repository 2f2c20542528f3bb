"""Writes the generated parts of the docs from the code: `make docs`. A test holds the pages to it."""

import re
from pathlib import Path

from exporter.catalogue import GROUPS
from exporter.config.settings import DECLARATIONS
from exporter.families import FAMILIES
from exporter.model import Kind, Metric, prometheus_name

DOCS = Path(__file__).parent
_TITLES = {
    "troubles": "[Troubles](troubleshooting.md#troubles): all that is wrong with a GPU or its node",
    "kmsg": "The kernel's log",
    "workloads": "Workloads and namespaces",
    "bill": "The ledger",
    "exporter": "The exporter itself",
}
_KINDS = {Kind.GAUGE: "gauge", Kind.UPDOWN: "up-down"}


def _table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |\n" for line in lines)


def _metric_row(metric: Metric) -> list[str]:
    labels = [f"`{prometheus_name(label)}`" for label in metric.labels] + ["holder"] * metric.holder
    otel = f"`{metric.name}`" + (f" in `{metric.unit}`" if metric.unit else "")
    return [f"`{metric.prometheus}`", otel, _KINDS.get(metric.kind, "counter"), ", ".join(labels), metric.description]


def metrics() -> str:
    sections = []
    for name, members in GROUPS.items():
        family = FAMILIES.get(name)
        title = f"`{name}`{' (opt-in)' * family.opt_in}: {family.summary}" if family else _TITLES[name]
        head = ["Prometheus", "OpenTelemetry", "Kind", "Further labels", "Meaning"]
        body = _table(head, [*map(_metric_row, members)]) if members else "It feeds the workloads' series.\n"
        sections.append(f"### {title}\n\n{body}")
    return "\n".join(sections)


def settings() -> str:
    rows = [
        [
            f"`--{name}`",
            f"`{each.default}`" if each.default else f"`${each.also}`" if each.also else "",
            each.help.replace("*", r"\*"),
        ]
        for name, each in DECLARATIONS.items()
    ]
    return _table(["Flag", "Default", "Meaning"], rows)


def pages() -> dict[Path, str]:
    """Each page as it should be. A generated part stands between `<!-- name -->` and `<!-- /name -->`."""
    wanted = {}
    for page, part in (("metrics.md", metrics), ("configuration.md", settings)):
        name = part.__name__
        before, _, after = re.split(f"<!-- /?{name} -->", (DOCS / page).read_text())
        wanted[DOCS / page] = f"{before}<!-- {name} -->\n{part()}<!-- /{name} -->{after}"
    return wanted


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
