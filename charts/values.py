"""Derive the chart's schema and values reference from its commented values.yaml: `python -m charts.values`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
CHART = ROOT / "charts/sysman-exporter"

TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object", type(None): "null"}
# What Prometheus takes as a duration, such as 1h30m.
RULE_DURATION = {"pattern": "^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$", "minLength": 2}
ALERT_SETTINGS = {
    # `--set` makes a string of a number with a point.
    "threshold": {"type": ["number", "string"], "pattern": r"^[0-9]+(\.[0-9]+)?$", "minimum": 0},
    "for": {"type": "string", **RULE_DURATION},
    "severity": {"type": "string", "minLength": 1},
    "labels": {
        "type": "object",
        "additionalProperties": {"type": "string"},
        "propertyNames": {"pattern": "^[A-Za-z][A-Za-z0-9_]*$"},
    },
}
SHORTHANDS: dict[str, dict[str, Any]] = {
    "auto": {"type": ["boolean", "string"], "enum": ["auto", True, False]},
    "duration": {"type": ["string", "number"], "pattern": r"^[0-9]+(\.[0-9]+)?(ms|s|m|h)?$", "minimum": 0},
    # Null is how a user takes a default key away.
    "strings": {"additionalProperties": {"type": ["string", "null"]}},
    "ruleInterval": RULE_DURATION,
    "alerts": {"additionalProperties": {"type": "object", "additionalProperties": False, "properties": ALERT_SETTINGS}},
}
# Helm hands these to a chart that is a dependency of another.
FROM_PARENT_CHART = {"global": {"type": "object"}, "enabled": {"type": "boolean"}}
# Null takes a key away, and so does `helm upgrade --reuse-values` from a release without it. These have to be there.
NEEDED = {"state", "healthSocket", "reportHealth", "listener", "scrapeToken", "cleanUp", "dcgm", "xpum"}
NEEDED |= {
    "idleInterval",
    "perfEvents",
    "kernelLog",
    "openshift",
    "priorityQuota",
    "checkNodes",
    "findLabels",
    "logLinks",
}


@dataclass(frozen=True)
class Value:
    path: tuple[str, ...]
    section: str
    default: object
    description: str
    keywords: dict[str, Any]


def read_values(text: str) -> list[Value]:
    """A mapping in block style is a group of values. Anything else is one value, and needs a comment."""
    lines = [line.strip() for line in text.splitlines()]

    def walk(node: Any, defaults: dict[str, Any], parent: tuple[str, ...]) -> Iterator[Value]:
        for key, child in node.value:
            path, default = (*parent, key.value), defaults[key.value]
            if isinstance(child, yaml.MappingNode) and not child.flow_style:
                yield from walk(child, default, path)
                continue
            above = lines[: key.start_mark.line][::-1]
            comment = [line[2:] for line in takewhile(lambda line: line.startswith("# "), above)][::-1]
            keywords: dict[str, Any] = {}
            if comment and comment[-1].startswith("@schema "):
                given = yaml.safe_load(comment.pop().removeprefix("@schema "))
                keywords = SHORTHANDS[given] if isinstance(given, str) else given
            if not comment:
                raise ValueError(f"values.yaml: {'.'.join(path)} has no comment that describes it")
            section = next(line[3:] for line in above if line.startswith("## "))
            yield Value(path, section, default, " ".join(comment), keywords)

    return list(walk(yaml.compose(text), yaml.safe_load(text), ()))


def schema(values: list[Value]) -> str:
    def group() -> dict[str, Any]:
        return {"type": "object", "additionalProperties": False, "properties": {}}

    def require(parent: dict[str, Any], name: str) -> None:
        parent["required"] = sorted({*parent.get("required", ()), name})

    root = group()
    for value in values:
        parent = root
        for name in value.path[:-1]:
            require(parent, name)
            parent = parent["properties"].setdefault(name, group())
        if NEEDED.intersection(value.path):
            require(parent, value.path[-1])
        own = {"description": value.description, "type": TYPES[type(value.default)]}
        parent["properties"][value.path[-1]] = own | value.keywords
    root["properties"] |= FROM_PARENT_CHART
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#"} | root, indent=2) + "\n"


def reference(values: list[Value]) -> str:
    lines = [
        "# Chart values",
        "",
        "Generated from `charts/sysman-exporter/values.yaml` by `python -m charts.values`.",
        "[The install guide](install.md) has examples. Helm refuses a value that is not listed here.",
    ]
    for section, members in groupby(values, lambda value: value.section):
        lines += ["", f"## {section}", "", "| Value | Default | Meaning |", "|---|---|---|"]
        for value in members:
            choices = ", ".join(f"`{json.dumps(choice)}`".replace('"', "") for choice in value.keywords.get("enum", ()))
            meaning = f"{value.description} One of {choices}." if choices else value.description
            lines.append(f"| `{'.'.join(value.path)}` | `{json.dumps(value.default)}` | {meaning} |")
    return "\n".join(lines) + "\n"


def generated() -> dict[Path, str]:
    values = read_values((CHART / "values.yaml").read_text())
    return {CHART / "values.schema.json": schema(values), ROOT / "docs/values.md": reference(values)}


if __name__ == "__main__":
    for file, content in generated().items():
        file.write_text(content)
