"""The pieces from which the generated recording rules are written."""

import textwrap
from pathlib import Path

FOLDER = Path(__file__).parent / "sysman-exporter/rules"
OURS = 'hw_id=~".+:.+"'
GPU = "cluster, k8s_node_name, pci_bdf"


def rule(name: str, expression: str, comment: str = "", **labels: str) -> str:
    """One recording rule, indented for a group's list."""
    lines = [*(f"# {line}" for line in comment.splitlines()), f"- record: {name}", "  expr: |-"]
    lines.append(textwrap.indent(expression, " " * 4))
    if labels:
        lines += ["  labels:", *(f'    {label}: "{value}"' for label, value in labels.items())]
    return textwrap.indent("\n".join(lines), " " * 6)


def call(head: str, inside: str) -> str:
    return f"{head} (\n{textwrap.indent(inside, '  ')}\n)"
