"""What the rig's kernel lacks, on the test driver. Its values are in driver/{sysman,fabric,functions}.c."""

import pytest

from tests.real.binding.support import address, by, expect, samples_pass, states
from tests.support.exporter import Series
from tests.support.kubelet import Kubelet, container, pod

GIB = 1 << 30
HEALTHY, DEGRADED, FAILED = 1, 2, 3  # of a port; of memory, 2 to 4 are degraded, critical and replace


def once(driver, *arguments):
    result = driver.run("once", "--interval=200ms", *arguments)
    assert result.returncode == 0, result.stderr
    return Series(result.stdout)


def info(series, bdf):
    (sample,) = series.find("hw_gpu_info", pci_bdf=bdf)
    return sample.labels


def verdict(series, gpu):
    status = [state for state, value in by(series, "hw_status", address(gpu), "hw_state").items() if value]
    return [*status, *by(series, "hw_gpu_fault", address(gpu), "hw_gpu_fault_reason")]


def test_topology_with_and_without_the_extension(driver):
    driver.set({"gpus": 3, "topology.0": 1, "no_counts.2": 1})
    series = once(driver)
    assert [by(series, "hw_gpu_units", address(gpu), "hw_gpu_unit") for gpu in range(3)] == [
        {"tile": 2, "slice": 7, "xe_core": 109, "vector_engine": 872, "matrix_engine": 436, "thread": 6976},
        {"tile": 2, "slice": 2 * 4, "xe_core": 8 * 14, "vector_engine": 112 * 8, "thread": 896 * 8},
        {"tile": 2, "slice": 8},
    ]
    assert [info(series, address(gpu))["hw_gpu_generation"] for gpu in (0, 1)] == ["Xe9 (made up) v2", "Xe-HPC"]


def test_firmware_ecc_and_clocks(driver):
    driver.set({"gpus": 3, "ecc.1": 2, "ecc.2": 0})  # disabled, unavailable
    series = once(driver)
    assert info(series, address(0))["hw_firmware_version"] == "GFX=PVC2_1.23166,OptionROM=14.1.2"
    assert [series.value("hw_gpu_ecc_enabled", pci_bdf=address(gpu)) for gpu in range(3)] == [1, 0, None]
    assert states(series, "ecc") == ["ok", "ok", "unsupported"]
    clocks = by(series, "hw_frequency_hertz", address(0), "hw_frequency_domain", hw_gpu_subdevice="1")
    assert clocks == {"gpu": 1300e6, "memory": 2850e6, "media": 700e6}
    memory = {"hw_frequency_domain": "memory", "hw_gpu_subdevice": "0"}
    limits = by(series, "hw_frequency_limit_hertz", address(0), "hw_limit_type", **memory)
    assert limits == {"min": 800e6, "max": 3200e6, "control_min": 800e6, "control_max": 3200e6}
    assert not series.find("hw_frequency_request_hertz")


def test_odd_bytes_in_strings_stay_text(driver):
    driver.set({"odd_strings.0": 1})
    series = once(driver)
    labels = info(series, address(0))
    assert labels["hw_model"] == 'A "b\\c"\n\N{REPLACEMENT CHARACTER}\N{LATIN SMALL LETTER E WITH ACUTE}} 1'
    assert labels["hw_serial_number"] == "S" * 64
    assert "hw_serial_number" not in info(series, address(1))


def test_memory_health(driver):
    driver.set({"gpus": 5} | {f"memory_health.{health}.{health % 2}": health for health in range(5)})
    with driver.serve() as exporter:
        unwell = [["ok"]] * 2 + [["degraded", "memory"]] * 3
        expect(exporter, lambda series: [verdict(series, gpu) for gpu in range(5)], unwell)
        driver.set({"memory_health.2.0": 1})
        expect(exporter, lambda series: verdict(series, 2), ["ok"])


def test_errors_come_from_the_old_call_where_there_is_no_other(driver):
    def counts(series, kind):
        return by(series, "hw_errors_total", address(1), "error_category", error_type=kind, hw_gpu_subdevice="1")

    hardware = {"compute": 0, "non_compute": 0, "cache": 0}
    driver.set({"errors.1.1.0.5": 40, "errors.1.1.1.3": 1})  # GPU, tile, set, category
    with driver.serve() as exporter:
        series = expect(exporter, lambda series: counts(series, "corrected"), hardware)
        assert counts(series, "uncorrected") == hardware | {"reset": 0, "programming": 0, "driver": 0}
        assert by(series, "hw_gpu_errors_lifetime", address(1), "error_category") == {"cache": 40, "compute": 1}
        assert verdict(series, 1) == ["ok"]
        driver.set({"errors.1.1.0.5": 43, "errors.1.1.1.4": 2})
        series = expect(exporter, lambda series: series.sum("hw_errors_total"), 5)
    assert (counts(series, "corrected")["cache"], counts(series, "uncorrected")["non_compute"]) == (3, 2)
    assert [verdict(series, gpu) for gpu in (0, 1)] == [["ok"], ["degraded", "uncorrected_error"]]
    assert driver.log("clear") == []


def links(series, gpu):
    """Each port's state and peer, by tile and number."""
    found = [sample.labels for sample in series.find("hw_gpu_fabric_port_info", pci_bdf=address(gpu))]
    ports = {
        f"{labels['hw_gpu_subdevice']}/{labels['hw_gpu_fabric_port']}": (
            labels["hw_state"],
            labels.get("hw_gpu_fabric_peer"),
        )
        for labels in found
    }
    assert len(ports) == len(found)
    return ports


def test_fabric(driver):
    well = {"0/1": ("ok", "0000:20:00.0/1"), "1/1": ("ok", "0000:20:00.0/0")}
    well |= dict.fromkeys(("0/2", "1/2"), ("disabled", None))
    port = {"hw_gpu_subdevice": "1", "hw_gpu_fabric_port": "1"}
    with driver.serve(interval="100ms") as exporter:
        series = expect(exporter, lambda series: links(series, 1), well)
        assert series.sum("hw_gpu_fabric_io_bytes_total") == series.sum("hw_gpu_fabric_errors_total") == 0
        samples_pass(exporter, 2)

        driver.set({"received.1.1.1": 7_000_000, "sent.1.1.1": 300})
        driver.set({"failures.1.1.1": 2, "degrades.1.1.1": 1, "firmware_errors": 50})
        driver.set({"port.1.0.1": FAILED, "port.1.1.1": DEGRADED, "port.1.1.2": HEALTHY})
        unwell = well | {"0/1": ("failed", None), "1/1": ("degraded", "0000:20:00.0/0"), "1/2": ("ok", None)}
        expect(exporter, lambda series: links(series, 1), unwell)
        series = expect(exporter, lambda series: series.sum("hw_gpu_fabric_errors_total"), 3)
        assert series.value("hw_gpu_fabric_errors_total", pci_bdf=address(1), **port) == 3
        moved = by(series, "hw_gpu_fabric_io_bytes_total", address(1), "network_io_direction", **port)
        assert moved == {"receive": 7_000_000, "transmit": 300}
        assert series.sum("hw_gpu_fabric_io_bytes_total") == 7_000_300
        assert [verdict(series, gpu) for gpu in (0, 1)] == [["ok"], ["degraded", "fabric"]]

        driver.set({"port.1.0.1": HEALTHY})
        expect(exporter, lambda series: verdict(series, 1), ["ok"])
        driver.set({"port_unreadable.0.0.1": 1})
        series = expect(exporter, lambda series: states(series, "fabric"), ["failing", "ok"])
        assert links(series, 0).keys() == {"0/2", "1/1", "1/2"}


def add_card(sysfs, bdf, number, parent=None):
    folder = sysfs / "bus/pci/devices" / bdf
    for node in (f"card{number}", f"renderD{128 + number}"):
        (folder / "drm" / node).mkdir(parents=True)
    for name, text in {"vendor": "0x8086", "class": "0x038000", "device": "0x0bd5"}.items():
        (folder / name).write_text(f"{text}\n")
    (folder / "driver").symlink_to("../../drivers/i915")
    if parent:
        (folder / "physfn").symlink_to(f"../{parent}")


@pytest.fixture
def functions(driver, tmp_path):
    """One GPU with three VFs, which are card1 to card3."""
    driver.set({"gpus": 1, "vfs.0": 3})
    for number in range(4):
        add_card(tmp_path / "sys", address(0, number), number, address(0) if number else None)
    return f"--path.sysfs={tmp_path / 'sys'}"


def test_virtual_functions(driver, functions):
    with Kubelet([pod("ml", "guest", container("main", "card2-0", resource="gpu.intel.com/i915"))]) as kubelet:
        series = once(driver, functions, f"--kubelet.socket={kubelet.socket}")
    for number in (1, 2, 3):
        bdf = address(0, number)
        assert info(series, bdf)["hw_parent"] == address(0)
        assert by(series, "hw_gpu_utilization_ratio", bdf, "hw_gpu_task") == pytest.approx(
            {"general": number / 10, "compute": number / 10, "media": 0.03}
        )
        assert series.value("hw_gpu_memory_limit_bytes", pci_bdf=bdf) == 8 * GIB * number
        assert series.value("hw_gpu_memory_usage_bytes", pci_bdf=bdf) == 2 * GIB
        assert series.value("hw_gpu_up", pci_bdf=bdf) == 1
    assert "hw_parent" not in info(series, address(0))
    assert series.value("hw_gpu_allocation", pci_bdf=address(0, 2), k8s_pod_name="guest") == 1
    for name in ("hw_energy_joules_total", "hw_power_watts", "hw_errors_total", "hw_frequency_hertz"):
        assert {sample.labels["pci_bdf"] for sample in series.find(name)} == {address(0)}
    assert series.sum("hw_power_watts") == pytest.approx(300)


def test_a_function_that_can_not_be_read_costs_only_itself(driver, functions):
    driver.set({"no_quota.1": 1})
    series = once(driver, functions)
    busy = {sample.labels["pci_bdf"] for sample in series.find("hw_gpu_utilization_ratio")}
    assert busy == {address(0, 2), address(0, 3)}
