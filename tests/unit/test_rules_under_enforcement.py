"""
No rule's operators compare the label that Prometheus Operator's `enforcedNamespaceLabel` puts on every series.

tests/real/monitoring/test_enforced_namespace.py runs the rules so. This also reaches those that have no series there.
"""

import promql_parser as promql
import pytest
import yaml

from charts.rule_text import FOLDER

GROUPS = [group for path in sorted(FOLDER.iterdir()) for group in yaml.safe_load(path.read_text())["groups"]]


def has_label(node, *, is_aggregated=False):
    """Whether the result's series have it: none of the answers for a scalar, and both for a mix."""
    match node:
        case promql.VectorSelector() | promql.MatrixSelector():
            return {True}
        case promql.ParenExpr():
            return has_label(node.expr, is_aggregated=is_aggregated)
        case promql.Call() if node.func.name == "vector":
            return {False}
        case promql.Call():
            return set().union(*(has_label(each, is_aggregated=is_aggregated) for each in node.args))
        case promql.AggregateExpr():
            keeps = str(node.op) == "topk" or (node.modifier and node.modifier.type == promql.AggModifierType.Without)
            inside = has_label(node.expr, is_aggregated=is_aggregated or not keeps)
            return inside if keeps else {False}
        case promql.BinaryExpr():
            return of_operator(node, is_aggregated=is_aggregated)
    return set()


def of_operator(node, *, is_aggregated):
    left, right = (has_label(side, is_aggregated=is_aggregated) for side in (node.lhs, node.rhs))
    operator, has_on = str(node.op), bool(node.modifier and node.modifier.matching)
    if left and right and not has_on and not (operator == "or" and is_aggregated):
        assert len(left | right) == 1, f"this needs `on`: {node}"
    if operator == "or" or not has_on:
        return left | right
    if operator in ("and", "unless") or node.modifier.card == promql.VectorMatchCardinality.ManyToOne:
        return left
    return right if node.modifier.card == promql.VectorMatchCardinality.OneToMany else {False}


@pytest.mark.parametrize("expression", ["count by (a) (x) or 0 * y", "sum(max by (a) (x) and y)"])
def test_the_check_catches_a_comparison_of_all_labels(expression):
    with pytest.raises(AssertionError, match="needs `on`"):
        has_label(promql.parse(expression))


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group["name"])
def test_no_operator_has_the_label_on_one_side_only(group):
    assert all(has_label(promql.parse(rule["expr"])) for rule in group["rules"])
