"""Writes the chargeback rules at the end of the rules file: each quantity of a bill, by each thing that pays."""

import textwrap
from collections.abc import Iterator

from charts import holder_lookups, ledger_rules
from charts.rule_text import FOLDER, GPU, OURS, call, rule

FILE = FOLDER / "gpu.rules.yaml"
QUANTITIES = (
    *("allocation_time_seconds", "busy_time_seconds", "idle_time_seconds", "failed_time_seconds"),
    *("energy_joules", "cost", "idle_cost"),
)

_MARKER = "  # The rest is written by charts/chargeback.py.\n"
_POD = "cluster, k8s_namespace_name, k8s_pod_name"
_WORKLOAD = "k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload"
_ALLOCATION = f"last_over_time(hw_gpu_allocation{{{OURS}}}[10m])"
# In rising order of precedence.
_KINDS = ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job")


def _rate(level: str, quantity: str, labels: str, *matchers: str) -> str:
    """`max` counts a series once, however many times it is scraped."""
    general = ['hw_gpu_task="general"'] * (level == "workload" and quantity == "busy_time_seconds")
    selector = ", ".join((OURS, *general, *matchers))
    return call(f"max by ({GPU}, {labels})", f"rate(hw_gpu_{level}_{quantity}_total{{{selector}}}[5m])")


def _label_of(by: str, label: str, labelled: str) -> str:
    """One value of the label for each of `by`. `unless` drops the series that lack it."""
    grouped = call(f"group by ({by}, {label})", f"{labelled}\nunless on ({label}) vector(1)")
    return f"topk by ({by}) (1,\n{textwrap.indent(grouped, '  ')}\n)"


def _labels() -> Iterator[str]:
    sources = [*((f"{kind}/$1", f"k8s_{kind.lower()}_name") for kind in _KINDS), ("$1", "k8s_owner")]
    steps = ",\n".join(f'  "owner", "{value}", "{label}", "(.+)")' for value, label in sources)
    owner = f"{'label_replace(' * len(sources)}\n  {_ALLOCATION},\n{steps}"
    comment = "A pod's owner and team, and a GPU's model, each kept until its rates have run out."
    yield rule("workload:hw_gpu_allocation:owner", _label_of(_POD, "owner", owner), comment)
    with_team = _ALLOCATION.replace(OURS, f'{OURS}, hw_gpu_team!=""')
    team = f'label_replace({with_team},\n  "team", "$1", "hw_gpu_team", "(.+)")'
    yield rule("workload:hw_gpu_allocation:team", _label_of(_POD, "team", team))
    named, numbered = (
        f'label_replace(last_over_time(hw_gpu_info{{{OURS}, {which}}}[10m]),\n  "model", "$1", "{label}", "(.+)")'
        for which, label in (('hw_model!=""', "hw_model"), ('hw_model=""', "pci_device_id"))
    )
    model = f"{_label_of(GPU, 'model', named)}\nor on ({GPU}) {_label_of(GPU, 'model', numbered)}"
    yield rule("gpu:hw_gpu_info:model", model)


def _joined(rates: str, label: str) -> str:
    """Workloads that lack the label stay, without it."""
    return f"{rates}\n  * on ({_POD}) group_left ({label}) workload:hw_gpu_allocation:{label}\nor on ({_POD})"


def _sums(quantity: str) -> Iterator[str]:
    name = f"hw_gpu_{quantity}:rate5m"
    by_namespace = _rate("namespace", quantity, "k8s_namespace_name")
    yield rule(f"namespace:{name}", call("sum by (cluster, k8s_namespace_name)", by_namespace))
    by_container = _rate("workload", quantity, f"k8s_container_name,\n        {_WORKLOAD}")
    yield rule(workloads := f"workload:{name}", call(f"sum by (cluster, {_WORKLOAD})", by_container))
    slurm = f'label_replace({workloads}, "owner", "Slurm/$1", "slurm_job_id", "(.+)")'
    by_owner = f"{_joined(workloads, 'owner')}\n  {slurm}"
    yield rule(f"owner:{name}", call("sum by (cluster, k8s_namespace_name, owner)", by_owner))
    by_team = f"{_joined(workloads, 'team')} {workloads}"
    yield rule(f"team:{name}", call("sum by (cluster, team)", by_team))
    no_pod = _rate("workload", quantity, "slurm_job_id, hw_gpu_workload", 'hw_gpu_workload!=""')
    everyone = call("", f"{by_namespace}\nor {no_pod}").lstrip()
    by_model = f"{everyone}\n* on ({GPU}) group_left (model) gpu:hw_gpu_info:model"
    yield rule(f"model:{name}", call("sum by (cluster, k8s_namespace_name, model)", by_model))


def _unallocated() -> Iterator[str]:
    for name in ("hw_gpu_unallocated_time_seconds", "hw_gpu_unallocated_energy_joules"):
        by_gpu = call(f"max by ({GPU})", f"rate({name}_total{{{OURS}}}[5m])")
        by_model = f"{by_gpu}\n* on ({GPU}) group_left (model) gpu:hw_gpu_info:model"
        yield rule(f"model:{name}:rate5m", call("sum by (cluster, model)", by_model))


def generated() -> str:
    head = holder_lookups.filled(FILE.read_text().partition(_MARKER)[0])
    group = """\
  - name: sysman-exporter.chargeback
    interval: 1m
    rules:
      # Rates: GPUs, watts, and money a second, for graphs. Bills come from the ledger, in the next group.
"""
    blocks = ["\n".join(rules) for rules in (_labels(), *map(_sums, QUANTITIES), _unallocated())]
    return head + _MARKER + group + "\n\n".join([*blocks, ledger_rules.group()])


if __name__ == "__main__":
    FILE.write_text(generated())
