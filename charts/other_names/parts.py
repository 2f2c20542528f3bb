"""What the rules for both exporters are made of."""

import textwrap
from collections.abc import Iterable

from charts.rule_text import GPU, OURS, call

TILE = f"{GPU}, hw_gpu_subdevice"


def select(metric: str, *matchers: str) -> str:
    return f"{metric}{{{', '.join((OURS, *matchers))}}}"


def once(by: str, series: str) -> str:
    """`max` counts a series once, however many times it is scraped."""
    return call(f"max by ({by})", series)


def one_of_each(by: str, further_labels: str, series: str) -> str:
    """A join fails on two series for one key, which a label that has just changed would give."""
    grouped = call(f"group by ({by}, {further_labels})", series)
    return f"topk by ({by}) (1,\n{textwrap.indent(grouped, '  ')}\n)"


def _nested(function: str, series: str, arguments: Iterable[Iterable[str]]) -> str:
    steps = [", ".join(f'"{argument}"' for argument in step) + ")" for step in arguments]
    return f"{function}(" * len(steps) + "\n" + textwrap.indent(",\n".join([series, *steps]), "  ")


def copy_labels(series: str, **sources: str) -> str:
    """Sets each named label to the value of another."""
    return _nested("label_join", series, ((label, "", source) for label, source in sources.items()))


def rewrite_labels(series: str, *steps: tuple[str, str, str, str]) -> str:
    """Each step has the arguments of `label_replace`: the label, its value, the source label and its pattern."""
    return _nested("label_replace", series, steps)


def rules_file(name: str, title: str, rules: Iterable[str]) -> str:
    head = f"""\
# This exporter's readings under the names of {title}. docs/other-names.md describes them.
# Written by `python -m charts.other_names`.
groups:
  - name: sysman-exporter.{name}
    interval: 30s
    rules:
"""
    return head + "\n\n".join(rules) + "\n"
