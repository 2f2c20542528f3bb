"""dcgm-exporter's names. It has one series for a GPU, with no tiles."""

from collections.abc import Iterator

from charts.other_names.parts import TILE, copy_labels, once, one_of_each, rewrite_labels, rules_file, select
from charts.rule_text import FOLDER, GPU, call, rule

FILE = FOLDER / "dcgm.rules.yaml"

# Series of value 1 that only carry labels. A reading gets those by multiplication.
_GPUS = "gpu:hw_gpu_info:dcgm"
_HOLDERS = "holder:hw_gpu_allocation:dcgm"
_GPUS_WITH_HOLDER = "gpu:hw_gpu_allocation:dcgm"
_SHARERS = "sharer:hw_gpu_allocation:dcgm"

_CONTAINER = f"{GPU}, k8s_namespace_name, k8s_pod_name, k8s_container_name"
_GPU_LABELS = "gpu, UUID, pci_bus_id, device, modelName, Hostname, hostname, instance, vendor"
_PERCENT, _MIB = " * 100", " / 2^20"


def _label_carriers() -> Iterator[str]:
    info = one_of_each(GPU, "hw_name, hw_model", select("hw_gpu_info"))
    node = dict.fromkeys(("Hostname", "hostname", "instance"), "k8s_node_name")
    named = copy_labels(info, device="hw_name", modelName="hw_model", **node)
    named = rewrite_labels(
        f'label_join({named},\n"UUID", "-", "k8s_node_name", "pci_bdf")',
        ("UUID", "GPU-$1", "UUID", "(.+)"),
        ("gpu", "$1", "device", "card(.+)"),
        ("pci_bus_id", "0000$1", "pci_bdf", "(.+)"),
    )
    comment = "Each GPU's labels. The driver's own UUID repeats from node to node."
    yield rule(_GPUS, call("group without (hw_name, hw_model)", named), comment, vendor="intel")

    names = {
        f"{prefix}{kind}": f"k8s_{kind}_name"
        for prefix in ("", "exported_")
        for kind in ("namespace", "pod", "container")
    }
    holders = one_of_each(_CONTAINER, "k8s_pod_uid", select("hw_gpu_allocation", 'k8s_pod_name!=""'))
    holders = call("group without (k8s_pod_uid)", copy_labels(holders, **names, pod_uid="k8s_pod_uid"))
    expression = f"{holders}\n* on ({GPU}) group_left ({_GPU_LABELS})\n{_GPUS}"
    yield rule(_HOLDERS, expression, "Those of each container that holds a GPU.")

    pods = f"group without (k8s_container_name, container, exported_container) ({_HOLDERS})"
    sole = [f"{each}\n  and on ({GPU}) count by ({GPU}) (\n    {each}\n  ) == 1" for each in (_HOLDERS, pods)]
    comment = "One series for each GPU: with its only container, else with its only pod, else with no holder."
    yield rule(_GPUS_WITH_HOLDER, f"\nor on ({GPU}) ".join([*sole, _GPUS]), comment)
    yield rule(_SHARERS, f"{_HOLDERS}\nand on ({GPU}) count by ({GPU}) ({_HOLDERS}) > 1")


def _over_tiles(aggregation: str, metric: str, *matchers: str) -> str:
    return call(f"{aggregation} by ({GPU})", once(TILE, select(metric, *matchers)))


def _of_gpu(reading: str, scale: str = "", labels: str = _GPUS_WITH_HOLDER) -> str:
    return f"{labels}{scale}\n* on ({GPU}) group_left () {reading}"


def _of_each_sharer(own: str, whole: str, scale: str) -> str:
    """The sharers' own readings stand in place of the GPU's, so that a sum counts nothing twice."""
    sharers = f"{_SHARERS}{scale}\n* on ({_CONTAINER})\ngroup_left () {once(_CONTAINER, own)}"
    return f"{sharers}\nor on ({GPU})\n{_of_gpu(whole, scale)}"


def _utilization(task: str) -> str:
    matcher = f'hw_gpu_task="{task}"'
    whole = _over_tiles("avg", "hw_gpu_utilization_ratio", matcher)
    return _of_each_sharer(select("hw_gpu_workload_utilization_ratio", matcher), whole, _PERCENT)


def _readings() -> Iterator[str]:
    comment = "On a shared GPU, these are each sharer's own where that is measured."
    yield rule("DCGM_FI_DEV_GPU_UTIL", _utilization("general"), comment)
    yield rule("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 'DCGM_FI_DEV_GPU_UTIL{vendor="intel", pci_bdf!=""} / 100')
    yield rule("DCGM_FI_DEV_DEC_UTIL", _utilization("media"))
    yield rule("DCGM_FI_DEV_ENC_UTIL", 'DCGM_FI_DEV_DEC_UTIL{vendor="intel", pci_bdf!=""}')
    used = _over_tiles("sum", "hw_gpu_memory_usage_bytes")
    yield rule("DCGM_FI_DEV_FB_USED", _of_each_sharer(select("hw_gpu_workload_memory_usage_bytes"), used, _MIB))

    free = f"{once(TILE, select('hw_gpu_memory_limit_bytes'))}\n- {once(TILE, select('hw_gpu_memory_usage_bytes'))}"
    comment = "These are always the whole GPU's."
    yield rule("DCGM_FI_DEV_FB_FREE", _of_gpu(call(f"sum by ({GPU})", free), _MIB), comment)
    bandwidth = _over_tiles("avg", "hw_gpu_memory_bandwidth_utilization_ratio")
    yield rule("DCGM_FI_DEV_MEM_COPY_UTIL", _of_gpu(bandwidth, _PERCENT))
    for place in ("gpu", "memory"):
        hottest = once(GPU, select("hw_temperature_celsius", f'hw_sensor_location="{place}"'))
        yield rule(f"DCGM_FI_DEV_{place.upper()}_TEMP", _of_gpu(hottest))
    clock = _over_tiles("avg", "hw_frequency_hertz", 'hw_frequency_domain="gpu"')
    yield rule("DCGM_FI_DEV_SM_CLOCK", _of_gpu(f"{clock} / 1e6"))
    yield rule("DCGM_FI_DEV_POWER_USAGE", _of_gpu(once(GPU, select("hw_power_watts"))))
    energy = _of_gpu(once(GPU, select("hw_energy_joules_total")), " * 1000", _GPUS)
    comment = "A counter that came and went with a holder would make `increase` count twice."
    yield rule("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", energy, comment)


def generated() -> str:
    return rules_file("dcgm", "dcgm-exporter", [*_label_carriers(), *_readings()])
