"""XPU Manager 1.x's names. One name has the series of the tiles and of the whole GPU."""

from collections.abc import Iterator

from charts.other_names.parts import TILE, copy_labels, once, one_of_each, rewrite_labels, rules_file, select
from charts.rule_text import FOLDER, GPU, call, rule

FILE = FOLDER / "xpum.rules.yaml"

# Series of value 1 that only carry labels. A reading gets those by multiplication.
_GPUS = "gpu:hw_gpu_info:xpum"
_GPU_LABELS = "node, instance, uuid, dev_name, dev_file, pci_dev, vendor"
_LOCATIONS = {"gpu": "gpu", "mem": "memory"}
_ERROR_TYPES = {"correctable": "corrected", "uncorrectable": "uncorrected"}
_ENGINES = {
    "compute": "compute",
    "render": "render",
    "copy": "copy",
    "decoder": "video",
    "media_enhancement": "video_enhance",
}


def _label_carrier() -> str:
    ours = {
        "dev_name": "hw_model",
        "dev_file": "hw_name",
        "vendor": "hw_vendor",
        "uuid": "hw_gpu_uuid",
        "pci_dev": "pci_device_id",
    }
    info = one_of_each(GPU, ", ".join(ours.values()), select("hw_gpu_info"))
    sixteen_bytes = "-".join("(..)" * count for count in (4, 2, 2, 2, 6))
    named = rewrite_labels(
        copy_labels(info, node="k8s_node_name", instance="k8s_node_name", **ours),
        ("pci_dev", "0x$1", "pci_dev", "0x0+(.+)"),
        ("uuid", "$16$15$14$13-$12$11-$10$9-$8$7-$6$5$4$3$2$1", "uuid", sixteen_bytes),
    )
    comment = "Each GPU's labels. XPU Manager does not pad the device id, and reverses the UUID's bytes."
    return rule(_GPUS, call(f"group by ({GPU}, {_GPU_LABELS})", named), comment)


def _with_gpu_labels(reading: str) -> str:
    return f"{reading}\n* on ({GPU}) group_left ({_GPU_LABELS})\n{_GPUS}"


def _direct(name: str, series: str, scale: str = "", **labels: str) -> str:
    """One series for each tile, or for the GPU where the reading has none."""
    reading = once(f"{GPU}, sub_dev", copy_labels(series, sub_dev="hw_gpu_subdevice"))
    return rule(name, _with_gpu_labels(reading + scale), src="direct", **labels)


def _rolled_up(name: str, aggregation: str) -> str:
    """The whole GPU's, from its tiles. A real XPU Manager's series have no `k8s_node_name`."""
    tiles = f'{name}{{k8s_node_name!="", sub_dev!=""}}'
    return rule(name, f"{aggregation} without (sub_dev, src) ({tiles})", src=aggregation)


def _engines() -> Iterator[str]:
    yield _direct("xpum_engine_ratio", select("hw_gpu_utilization_ratio", 'hw_gpu_task="general"'))
    yield _rolled_up("xpum_engine_ratio", "avg")
    for task in ("compute", "render", "copy", "media"):
        yield _direct("xpum_engine_group_ratio", select("hw_gpu_utilization_ratio", f'hw_gpu_task="{task}"'), type=task)
    for theirs, ours in _ENGINES.items():
        engines = rewrite_labels(
            select("hw_gpu_engine_utilization_ratio", f'hw_gpu_engine=~"{ours}[0-9]+"'),
            ("engine_id", "$1", "hw_gpu_engine", f"{ours}(.+)"),
            ("sub_dev", "$1", "hw_gpu_subdevice", "(.+)"),
        )
        reading = _with_gpu_labels(once(f"{GPU}, sub_dev, engine_id", engines))
        yield rule("xpum_per_engine_ratio", reading, src="direct", type=theirs)
    for theirs, ours in {"active": "active", "stall": "stalled", "idle": "idle"}.items():
        yield _direct(f"xpum_eu_{theirs}_ratio", select("hw_gpu_eu_utilization_ratio", f'hw_gpu_eu_state="{ours}"'))


def _sensors() -> Iterator[str]:
    for quantity in ("power_watts", "energy_joules_total"):
        tiles = select(f"hw_gpu_domain_{quantity}", 'hw_gpu_domain="tile"')
        yield _direct(f"xpum_{quantity}", f"{select(f'hw_{quantity}')}\nor {tiles}")
    for theirs, ours in _LOCATIONS.items():
        sensor = select("hw_temperature_celsius", f'hw_sensor_location="{ours}"')
        yield _direct("xpum_temperature_celsius", sensor, location=theirs)
        yield _direct("xpum_max_temperature_celsius", f"max_over_time({sensor}[1m])", location=theirs)
    for theirs, ours in {"actual": "hw_frequency_hertz", "request": "hw_frequency_request_hertz"}.items():
        clock = select(ours, 'hw_frequency_domain="gpu"')
        yield _direct("xpum_frequency_mhz", clock, " / 1e6", location="gpu", type=theirs)


def _memory() -> Iterator[str]:
    yield _direct("xpum_memory_used_bytes", select("hw_gpu_memory_usage_bytes"))
    for share in ("memory", "memory_bandwidth"):
        yield _direct(f"xpum_{share}_ratio", select(f"hw_gpu_{share}_utilization_ratio"))
        yield _rolled_up(f"xpum_{share}_ratio", "avg")


def _traffic() -> Iterator[str]:
    for way, over_pcie in {"read": "receive", "write": "transmit"}.items():
        memory = select("hw_gpu_memory_io_bytes_total", f'hw_gpu_memory_direction="{way}"')
        yield _direct(f"xpum_memory_{way}_bytes_total", memory)
        pcie = select("hw_gpu_io_bytes_total", f'network_io_direction="{over_pcie}"')
        yield _direct(f"xpum_pcie_{way}_bytes_total", pcie)


def _links() -> Iterator[str]:
    """A rule for each port, so that none is larger than the others. A sum of ports would step back when one fails."""
    key = f"{TILE}, hw_gpu_fabric_port"
    ports = {f'hw_gpu_fabric_port="{number}"': {"hw_gpu_fabric_port": number} for number in "1234567"}
    ports['hw_gpu_fabric_port!~"[1-7]"'] = {}
    for port, labels in ports.items():
        sent = once(key, select("hw_gpu_fabric_io_bytes_total", port, 'network_io_direction="transmit"'))
        peers = once(f"{key}, hw_gpu_fabric_peer", select("hw_gpu_fabric_port_info", port, 'hw_gpu_fabric_peer!=""'))
        links = rewrite_labels(
            f"{sent}\n* on ({key}) group_right ()\n{peers}",
            ("dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            ("dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            ("sub_dev", "$1", "hw_gpu_subdevice", "(.+)"),
        )
        yield rule("xpum_fabric_tx_bytes_total", _with_gpu_labels(links), src="direct", **labels)


def _errors() -> Iterator[str]:
    def counts(categories: str, kind: str) -> str:
        errors = select("hw_errors_total", f'error_category=~"{categories}"', f'error_type="{kind}"')
        return call(f"sum by ({TILE})", once(f"{TILE}, error_category", errors)) if "|" in categories else errors

    for theirs, ours in {"resets": "reset", "programming_errors": "programming", "driver_errors": "driver"}.items():
        yield _direct(f"xpum_{theirs}_total", counts(ours, "uncorrected"))
        yield _rolled_up(f"xpum_{theirs}_total", "sum")
    # The driver call that XPU Manager uses adds the memory's errors to the non-compute ones.
    for theirs, categories in {"cache": "cache", "non_compute": "non_compute|memory"}.items():
        for their_type, kind in _ERROR_TYPES.items():
            yield _direct(f"xpum_{theirs}_errors_total", counts(categories, kind), type=their_type)
        yield _rolled_up(f"xpum_{theirs}_errors_total", "sum")


def generated() -> str:
    rules = [_label_carrier(), *_engines(), *_sensors(), *_memory(), *_traffic(), *_links(), *_errors()]
    return rules_file("xpum", "XPU Manager 1.x", rules)
