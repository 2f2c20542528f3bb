"""Read every card with Intel's own binding, and print what the exporter should publish as JSON. Runs on the rig."""

import json
import time
from collections import Counter
from ctypes import addressof, byref, c_double, c_uint32

import pyzes as z

DOMAINS = {
    getattr(z, f"ZES_POWER_DOMAIN_{name.upper()}"): name for name in ("card", "package", "stack", "memory", "gpu")
}
SENSORS = {
    getattr(z, f"ZES_TEMP_SENSORS_{name.upper()}"): name for name in ("global", "gpu", "memory", "voltage_regulator")
}
CLOCKS = {z.ZES_FREQ_DOMAIN_GPU: "gpu", z.ZES_FREQ_DOMAIN_MEDIA: "media"}
TASKS = {getattr(z, f"ZES_ENGINE_GROUP_{name.upper()}_ALL"): name for name in ("compute", "render", "copy", "media")}
ENGINES = {
    z.ZES_ENGINE_GROUP_COMPUTE_SINGLE: "compute",
    z.ZES_ENGINE_GROUP_RENDER_SINGLE: "render",
    z.ZES_ENGINE_GROUP_COPY_SINGLE: "copy",
    z.ZES_ENGINE_GROUP_MEDIA_ENCODE_SINGLE: "video",
    z.ZES_ENGINE_GROUP_MEDIA_ENHANCEMENT_SINGLE: "video_enhance",
}


def get(call, handle, kind, **fields):
    """The filled structure, or None if the driver refuses."""
    out = kind(**fields)
    return None if call(handle, byref(out)) else out


def items(call, kind, *parent):
    count = c_uint32()
    if call(*parent, byref(count), None) or not count.value:
        return []
    found = (kind * count.value)()
    assert call(*parent, byref(count), found) == 0
    return found[: count.value]


def tile(properties):
    return {"tile": properties.subdeviceId} if properties.onSubdevice else {}


# Each reader yields a name, labels, and a value or, for a slope, a counter and its clock.
def power(device):
    for handle in items(z.zesDeviceEnumPowerDomains, z.zes_pwr_handle_t, device):
        more = z.zes_power_ext_properties_t(stype=z.ZES_STRUCTURE_TYPE_POWER_EXT_PROPERTIES)
        where = tile(get(z.zesPowerGetProperties, handle, z.zes_power_properties_t, pNext=addressof(more)))
        counter = get(z.zesPowerGetEnergyCounter, handle, z.zes_power_energy_counter_t)
        labels = where | {"hw_gpu_domain": "tile" if where else DOMAINS[more.domain]}
        yield "hw_gpu_domain_power_watts", labels, (counter.energy, counter.timestamp)
        for limit in items(z.zesPowerGetLimitsExt, z.zes_power_limit_ext_desc_t, handle):
            if limit.limitUnit == 2:  # ZES_LIMIT_UNIT_POWER
                kind = {1: "sustained", 2: "burst", 3: "peak"}[limit.level]
                yield "hw_power_limit_watts", {"hw_limit_type": kind}, limit.limit / 1000


def temperature(device):
    for handle in items(z.zesDeviceEnumTemperatureSensors, z.zes_temp_handle_t, device):
        properties = get(z.zesTemperatureGetProperties, handle, z.zes_temp_properties_t)
        labels = tile(properties) | {"hw_sensor_location": SENSORS[properties.type]}
        yield "hw_temperature_celsius", labels, get(z.zesTemperatureGetState, handle, c_double).value


def frequency(device):
    for handle in items(z.zesDeviceEnumFrequencyDomains, z.zes_freq_handle_t, device):
        properties = get(z.zesFrequencyGetProperties, handle, z.zes_freq_properties_t)
        state = get(z.zesFrequencyGetState, handle, z.zes_freq_state_t)
        allowed = get(z.zesFrequencyGetRange, handle, z.zes_freq_range_t)
        clocks = items(z.zesFrequencyGetAvailableClocks, c_double, handle)
        labels = tile(properties) | {"hw_frequency_domain": CLOCKS[properties.type]}
        yield "hw_frequency_hertz", labels, state.actual * 1e6
        yield "hw_frequency_request_hertz", labels, state.request * 1e6
        yield "hw_frequency_step_hertz", labels, (clocks[-1] - clocks[0]) / (len(clocks) - 1) * 1e6
        limits = {"min": properties.min, "max": properties.max, "efficient": state.efficient}
        for kind, mhz in (limits | {"control_min": allowed.min, "control_max": allowed.max}).items():
            yield "hw_frequency_limit_hertz", labels | {"hw_limit_type": kind}, mhz * 1e6
        if properties.type == z.ZES_FREQ_DOMAIN_GPU:
            for bit, reason in enumerate(("sustained_power", "burst_power", "current", "thermal")):
                labels = tile(properties) | {"hw_gpu_throttle_reason": reason}
                yield "hw_gpu_throttled", labels, state.throttleReasons >> bit & 1


def memory(device):
    for handle in items(z.zesDeviceEnumMemoryModules, z.zes_mem_handle_t, device):
        labels = tile(get(z.zesMemoryGetProperties, handle, z.zes_mem_properties_t))
        state = get(z.zesMemoryGetState, handle, z.zes_mem_state_t)
        yield "hw_gpu_memory_usage_bytes", labels, state.size - state.free
        yield "hw_gpu_memory_limit_bytes", labels, state.size
        if moved := get(z.zesMemoryGetBandwidth, handle, z.zes_mem_bandwidth_t):
            slope = moved.readCounter + moved.writeCounter, moved.timestamp / 1e6 * moved.maxBandwidth
            yield "hw_gpu_memory_bandwidth_utilization_ratio", labels, slope


def engines(device):
    seen = Counter()
    for handle in items(z.zesDeviceEnumEngineGroups, z.zes_engine_handle_t, device):
        properties = get(z.zesEngineGetProperties, handle, z.zes_engine_properties_t)
        stats = get(z.zesEngineGetActivity, handle, z.zes_engine_stats_t)
        slope, kind = (stats.activeTime, stats.timestamp), (properties.type, properties.subdeviceId)
        if properties.type in TASKS:
            yield "hw_gpu_utilization_ratio", tile(properties) | {"hw_gpu_task": TASKS[properties.type]}, slope
        elif properties.type in ENGINES:
            labels = tile(properties) | {"hw_gpu_engine": f"{ENGINES[properties.type]}{seen[kind]}"}
            yield "hw_gpu_engine_utilization_ratio", labels, slope
        seen[kind] += 1


def link(device):
    most = get(z.zesDevicePciGetProperties, device, z.zes_pci_properties_t).maxSpeed
    now = get(z.zesDevicePciGetState, device, z.zes_pci_state_t).speed
    for suffix, speed in (("", now), ("_limit", most)):
        yield f"hw_gpu_pcie_generation{suffix}", {}, speed.gen
        yield f"hw_gpu_pcie_lanes{suffix}", {}, speed.width


def sweep():
    (driver,) = items(z.zesDriverGet, z.zes_driver_handle_t)
    for device in items(z.zesDeviceGet, z.zes_device_handle_t, driver):
        at = get(z.zesDevicePciGetProperties, device, z.zes_pci_properties_t).address
        address = f"{at.domain:04x}:{at.bus:02x}:{at.device:02x}.{at.function}"
        for reader in (power, temperature, frequency, memory, engines, link):
            for name, labels, reading in reader(device):
                yield name, address, labels, reading


def main():
    assert z.zesInit(0) == 0
    first = list(sweep())
    time.sleep(1.5)
    rows = []
    for (*_, old), (*series, new) in zip(first, sweep(), strict=True):
        rows.append([*series, (new[0] - old[0]) / (new[1] - old[1]) if isinstance(new, tuple) else new])
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
