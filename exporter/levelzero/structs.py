"""Level Zero's structures. Field names are the headers' own, so a compiler can check the layout."""

import ctypes
from ctypes import c_char, c_void_p
from ctypes import c_double as f64
from ctypes import c_int32 as i32
from ctypes import c_int64 as i64
from ctypes import c_uint8 as u8
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from typing import Any

STRUCTS: list[Any] = []
_Text = c_char * 64


def plain(c_name: str, /, **fields: Any) -> Any:
    struct = type(c_name, (ctypes.Structure,), {"_fields_": list(fields.items()), "__slots__": (), "TAG": None})
    STRUCTS.append(struct)
    return struct


def tagged(c_name: str, tag_name: str, tag: int, /, **fields: Any) -> Any:
    """A structure that starts with `stype` and `pNext`."""
    struct = plain(c_name, stype=u32, pNext=c_void_p, **fields)
    struct.TAG = tag
    struct.TAG_NAME = tag_name
    return struct


def _sysman(c_name: str, tag_name: str, tag: int, /, **fields: Any) -> Any:
    return tagged(c_name, f"ZES_STRUCTURE_TYPE_{tag_name}", tag, **fields)


_PLACE = {"onSubdevice": u8, "subdeviceId": u32}

# fmt: off
Version = plain("zel_version_t", major=i32, minor=i32, patch=i32)
ComponentVersion = plain(
    "zel_component_version_t", component_name=_Text, spec_version=u32, component_lib_version=Version)
Uuid = plain("ze_device_uuid_t", id=u8 * 16)
CoreProperties = tagged(
    "ze_device_properties_t", "ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES", 0x3,
    type=u32, vendorId=u32, deviceId=u32, flags=u32, subdeviceId=u32, coreClockRate=u32, maxMemAllocSize=u64,
    maxHardwareContexts=u32, maxCommandQueuePriority=u32, numThreadsPerEU=u32, physicalEUSimdWidth=u32,
    numEUsPerSubslice=u32, numSubslicesPerSlice=u32, numSlices=u32, timerResolution=u64, timestampValidBits=u32,
    kernelTimestampValidBits=u32, uuid=Uuid, name=c_char * 256)
DeviceProperties = _sysman(
    "zes_device_properties_t", "DEVICE_PROPERTIES", 0x1,
    core=CoreProperties, numSubdevices=u32, serialNumber=_Text, boardNumber=_Text, brandName=_Text, modelName=_Text,
    vendorName=_Text, driverVersion=_Text)
Topology = _sysman(  # specification 1.20; no released header has it
    "zes_device_gpu_topology_ext_properties_t", "DEVICE_GPU_TOPOLOGY_EXT_PROPERTIES", 0x20027,
    numSlices=u32, numXeCores=u32, numVectorEngines=u32, numMatrixEngines=u32, numThreads=u32, generationName=_Text)
DeviceState = _sysman("zes_device_state_t", "DEVICE_STATE", 0x15, reset=u32, repaired=u32)
DeviceStateExt = _sysman("zes_device_ext_state_t", "DEVICE_EXT_STATE", 0x20018, flags=u32)
FirmwareProperties = _sysman(
    "zes_firmware_properties_t", "FIRMWARE_PROPERTIES", 0x8, **_PLACE, canControl=u8, name=_Text, version=_Text)
EccProperties = _sysman(
    "zes_device_ecc_properties_t", "DEVICE_ECC_PROPERTIES", 0x26, currentState=u32, pendingState=u32, pendingAction=u32)

PciAddress = plain("zes_pci_address_t", domain=u32, bus=u32, device=u32, function=u32)
PciSpeed = plain("zes_pci_speed_t", gen=i32, width=i32, maxBandwidth=i64)
PciProperties = _sysman(
    "zes_pci_properties_t", "PCI_PROPERTIES", 0x2,
    address=PciAddress, maxSpeed=PciSpeed, haveBandwidthCounters=u8, havePacketCounters=u8, haveReplayCounters=u8)
PciState = _sysman(
    "zes_pci_state_t", "PCI_STATE", 0x17, status=u32, qualityIssues=u32, stabilityIssues=u32, speed=PciSpeed)
PciStats = plain(
    "zes_pci_stats_t",
    timestamp=u64, replayCounter=u64, packetCounter=u64, rxCounter=u64, txCounter=u64, speed=PciSpeed)

PowerProperties = _sysman(
    "zes_power_properties_t", "POWER_PROPERTIES", 0xD,
    **_PLACE, canControl=u8, isEnergyThresholdSupported=u8, defaultLimit=i32, minLimit=i32, maxLimit=i32)
PowerPropertiesExt = _sysman(
    "zes_power_ext_properties_t", "POWER_EXT_PROPERTIES", 0x28, domain=u32, defaultLimit=c_void_p)
PowerLimit = _sysman(
    "zes_power_limit_ext_desc_t", "POWER_LIMIT_EXT_DESC", 0x27,
    level=u32, source=u32, limitUnit=u32, enabledStateLocked=u8, enabled=u8, intervalValueLocked=u8, interval=i32,
    limitValueLocked=u8, limit=i32)
EnergyCounter = plain("zes_power_energy_counter_t", energy=u64, timestamp=u64)

FrequencyProperties = _sysman(
    "zes_freq_properties_t", "FREQ_PROPERTIES", 0x9,
    type=u32, **_PLACE, canControl=u8, isThrottleEventSupported=u8, min=f64, max=f64)
FrequencyRange = plain("zes_freq_range_t", min=f64, max=f64)
FrequencyState = _sysman(
    "zes_freq_state_t", "FREQ_STATE", 0x1B,
    currentVoltage=f64, request=f64, tdp=f64, efficient=f64, actual=f64, throttleReasons=u32)
PerformanceProperties = _sysman("zes_perf_properties_t", "PERF_PROPERTIES", 0xC, **_PLACE, engines=u32)

TemperatureProperties = _sysman(
    "zes_temp_properties_t", "TEMP_PROPERTIES", 0x14,
    type=u32, **_PLACE, maxTemperature=f64, isCriticalTempSupported=u8, isThreshold1Supported=u8,
    isThreshold2Supported=u8)

MemoryProperties = _sysman(
    "zes_mem_properties_t", "MEM_PROPERTIES", 0xB,
    type=u32, **_PLACE, location=u32, physicalSize=u64, busWidth=i32, numChannels=i32)
MemoryState = _sysman("zes_mem_state_t", "MEM_STATE", 0x1E, health=u32, free=u64, size=u64)
MemoryBandwidth = plain("zes_mem_bandwidth_t", readCounter=u64, writeCounter=u64, maxBandwidth=u64, timestamp=u64)

EngineProperties = _sysman("zes_engine_properties_t", "ENGINE_PROPERTIES", 0x5, type=u32, **_PLACE)
EngineStats = plain("zes_engine_stats_t", activeTime=u64, timestamp=u64)

RasProperties = _sysman("zes_ras_properties_t", "RAS_PROPERTIES", 0xF, type=u32, **_PLACE)
RasState = _sysman("zes_ras_state_t", "RAS_STATE", 0x22, category=u64 * 7)
RasCount = plain("zes_ras_state_exp_t", category=u32, errorCounter=u64)

PortId = plain("zes_fabric_port_id_t", fabricId=u32, attachId=u32, portNumber=u8)
PortSpeed = plain("zes_fabric_port_speed_t", bitRate=i64, width=i32)
PortProperties = _sysman(
    "zes_fabric_port_properties_t", "FABRIC_PORT_PROPERTIES", 0x6,
    model=c_char * 256, **_PLACE, portId=PortId, maxRxSpeed=PortSpeed, maxTxSpeed=PortSpeed)
PortState = _sysman(
    "zes_fabric_port_state_t", "FABRIC_PORT_STATE", 0x19,
    status=u32, qualityIssues=u32, failureReasons=u32, remotePortId=PortId, rxSpeed=PortSpeed, txSpeed=PortSpeed)
PortThroughput = plain("zes_fabric_port_throughput_t", timestamp=u64, rxCounter=u64, txCounter=u64)
PortErrors = _sysman(
    "zes_fabric_port_error_counters_t", "FABRIC_PORT_ERROR_COUNTERS", 0x2A,
    linkFailureCount=u64, fwCommErrorCount=u64, fwErrorCount=u64, linkDegradeCount=u64)

VfCapabilities = _sysman(
    "zes_vf_exp2_capabilities_t", "VF_EXP2_CAPABILITIES", 0x20011, address=PciAddress, vfDeviceMemSize=u64, vfID=u32)
VfEngine = _sysman(
    "zes_vf_util_engine_exp2_t", "VF_UTIL_ENGINE_EXP2", 0x20010,
    vfEngineType=u32, activeCounterValue=u64, samplingCounterValue=u64)
VfMemory = _sysman("zes_vf_util_mem_exp2_t", "VF_UTIL_MEM_EXP2", 0x20009, vfMemLocation=u32, vfMemUtilized=u64)
# fmt: on
