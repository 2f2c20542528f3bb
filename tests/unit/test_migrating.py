"""docs/name-tables.md names what the exporter has, and leaves out nothing that the others have."""

import re
from fnmatch import fnmatchcase

from exporter.catalogue import METRICS
from exporter.config import xpum
from exporter.config.settings import DECLARATIONS
from exporter.config.values import index_range
from exporter.geopm.signals import ALIASES, SIGNALS
from exporter.model import ADDRESS, CONTAINER, NAMESPACE, NODE, POD, TILE, prometheus_name
from tests.support.exporter import ROOT

TEXT = (ROOT / "docs/name-tables.md").read_text()
LABELS = {metric.prometheus: {*map(prometheus_name, metric.labels)} for metric in METRICS.values()}
COMMON_LABELS = {*map(prometheus_name, (ADDRESS, CONTAINER, NAMESPACE, NODE, POD, TILE, "hw.id"))}

# The names that each release of XPU Manager declares, without their prefix.
XPUM_1 = """
    engine_ratio engine_group_ratio per_engine_ratio eu_active_ratio eu_stall_ratio eu_idle_ratio power_watts
    energy_joules_total temperature_celsius max_temperature_celsius frequency_mhz memory_used_bytes memory_ratio
    memory_bandwidth_ratio memory_read_bytes_total memory_write_bytes_total pcie_read_bytes_total
    pcie_write_bytes_total resets_total programming_errors_total driver_errors_total cache_errors_total
    non_compute_errors_total fabric_tx_bytes_total xelink_throughput topology_link xelink_port_status
"""
XPUMD = """
    gpu_info gpu_utilization_ratio gpu_io_bytes_total gpu_io_rate_bytes_per_second
    gpu_bandwidth_limit_bytes_per_second gpu_bandwidth_utilization_ratio energy_joules_total power_watts
    power_limit_watts temperature_celsius frequency_hertz frequency_request_hertz frequency_limit_hertz
    frequency_samples frequency_throttle_status memory_size_bytes memory_usage_bytes memory_utilization_ratio
    memory_free_bytes memory_io_bytes_total memory_io_rate_bytes_per_second memory_bandwidth_limit_bytes_per_second
    memory_bandwidth_utilization_ratio errors_total status
"""


def rows(heading):
    """The cells of the tables under a heading."""
    section = TEXT.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line.startswith("| ")]


def old_names(heading):
    return [name for row in rows(heading) for name in re.findall(r"`([^`]+)`", row[0])]


def our_code():
    """Every code span, but for the tables' first column."""
    return re.findall(r"`([^`]+)`", re.sub(r"(?m)^\|[^|]*", "", TEXT))


def test_our_names_are_in_the_catalogue():
    known = {*LABELS, *COMMON_LABELS}.union(*LABELS.values())
    pattern = r"\b(?:hw|sysman_exporter|k8s|pci|error|network)_\w+"
    used = {name for code in our_code() for name in re.findall(pattern, re.sub(r'"[^"]*"', "", code))}
    assert len(used) > 50
    assert used - known == set()


def test_each_selector_has_a_label_of_its_metric():
    selectors = [match for code in our_code() for match in re.findall(r"(\w+)\{(\w+)=", code)]
    assert len(selectors) > 30
    assert [(name, label) for name, label in selectors if label not in LABELS[name]] == []


def test_flags_exist():
    assert {code[2:] for code in our_code() if code.startswith("--")} <= DECLARATIONS.keys()


def test_each_of_xpu_manager_1s_families_has_a_row():
    assert sorted(old_names("Metrics")) == sorted(f"xpum_{name}" for name in XPUM_1.split())


def test_each_of_xpumds_metrics_has_a_row():
    assert sorted(old_names("XPU Manager 2.x (xpumd)")) == sorted(f"hw_{name}" for name in XPUMD.split())


def test_each_geopm_signal_has_one_row():
    for name in (*SIGNALS, *ALIASES):
        assert sum(fnmatchcase(name, pattern) for pattern in old_names("GEOPM")) == 1, name


def test_the_table_of_indexes_is_what_they_turn_on():
    documented = [
        (index, set(re.findall(r"\w+", row[2])))
        for row in rows("Variables")
        if row[0][0].isdigit()
        for index in index_range(row[0])
    ]
    assert [index for index, _ in documented] == [*range(40)]
    for index, families in documented:
        enabled = xpum.settings_from({"XPUM_METRICS": str(index)}, ())["families.enable"][0]
        assert set(enabled.split(",")) == families | {"device", "health", "clients"}, index
