"""Metric names are permanent."""

from docs import generate
from exporter.catalogue import GROUPS, METRICS

# From the metric contract, and not from the code. A release may add to this list, and never take from it.
RELEASED = """
hw_gpu_info hw_gpu_up hw_gpu_units hw_energy_joules_total hw_power_watts hw_gpu_domain_energy_joules_total
hw_gpu_domain_power_watts hw_power_limit_watts hw_temperature_celsius hw_temperature_limit_celsius hw_frequency_hertz
hw_frequency_request_hertz hw_frequency_step_hertz hw_frequency_limit_hertz hw_gpu_throttled
hw_gpu_throttle_time_seconds_total hw_gpu_utilization_ratio hw_gpu_busy_time_seconds_total
hw_gpu_engine_utilization_ratio hw_gpu_memory_usage_bytes hw_gpu_memory_limit_bytes hw_gpu_memory_utilization_ratio
hw_gpu_memory_io_bytes_total hw_gpu_memory_bandwidth_utilization_ratio hw_errors_total hw_gpu_errors_lifetime
hw_gpu_io_bytes_total hw_gpu_pcie_generation hw_gpu_pcie_generation_limit hw_gpu_pcie_lanes hw_gpu_pcie_lanes_limit
hw_gpu_pcie_errors_total hw_gpu_fabric_io_bytes_total hw_gpu_fabric_errors_total hw_gpu_fabric_port_info
hw_fan_speed_rpm hw_gpu_performance_factor_ratio hw_gpu_ecc_enabled hw_gpu_eu_utilization_ratio
hw_gpu_eu_occupancy_ratio hw_gpu_eu_stalls_ratio hw_status hw_gpu_fault hw_gpu_allocation
hw_gpu_workload_allocation_time_seconds_total hw_gpu_workload_energy_joules_total hw_gpu_workload_errors_total
hw_gpu_workload_throttle_time_seconds_total hw_gpu_workload_utilization_ratio hw_gpu_workload_busy_time_seconds_total
hw_gpu_workload_memory_usage_bytes hw_gpu_namespace_energy_joules_total hw_gpu_namespace_busy_time_seconds_total
hw_gpu_namespace_allocation_time_seconds_total sysman_exporter_build_info sysman_exporter_source_up
sysman_exporter_family_status sysman_exporter_sample_timestamp_seconds sysman_exporter_sample_duration_seconds
sysman_exporter_worker_restarts_total sysman_exporter_cpu_time_seconds_total sysman_exporter_memory_usage_bytes
hw_gpu_suspended hw_gpu_workload_host_memory_usage_bytes
"""


def test_the_names_are_the_contract_s():
    assert sorted(metric.prometheus for group in GROUPS.values() for metric in group) == sorted(RELEASED.split())


def test_no_counter_carries_holder_labels():
    assert [name for name, metric in METRICS.items() if metric.holder and metric.counter] == []


def test_the_reference_pages_are_up_to_date():
    for path, text in generate.pages().items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make docs`"
