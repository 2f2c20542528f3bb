# Written by `make docs` from structs.py, for the type checker alone.
from collections.abc import MutableSequence
from typing import Any, Self

STRUCTS: list[Any]

def plain(c_name: str, /, **fields: Any) -> Any: ...
def tagged(c_name: str, tag_name: str, tag: int, /, **fields: Any) -> Any: ...

class Struct:
    def __init__(self, *fields: object) -> None: ...
    @classmethod
    def from_address(cls, address: int) -> Self: ...

class CoreProperties(Struct):
    stype: int
    pNext: int
    type: int
    vendorId: int
    deviceId: int
    flags: int
    subdeviceId: int
    coreClockRate: int
    maxMemAllocSize: int
    maxHardwareContexts: int
    maxCommandQueuePriority: int
    numThreadsPerEU: int
    physicalEUSimdWidth: int
    numEUsPerSubslice: int
    numSubslicesPerSlice: int
    numSlices: int
    timerResolution: int
    timestampValidBits: int
    kernelTimestampValidBits: int
    uuid: Uuid
    name: bytes

class Version(Struct):
    major: int
    minor: int
    patch: int

class ComponentVersion(Struct):
    component_name: bytes
    spec_version: int
    component_lib_version: Version

class Uuid(Struct):
    id: MutableSequence[int]

class DeviceProperties(Struct):
    stype: int
    pNext: int
    core: CoreProperties
    numSubdevices: int
    serialNumber: bytes
    boardNumber: bytes
    brandName: bytes
    modelName: bytes
    vendorName: bytes
    driverVersion: bytes

class Topology(Struct):
    stype: int
    pNext: int
    numSlices: int
    numXeCores: int
    numVectorEngines: int
    numMatrixEngines: int
    numThreads: int
    generationName: bytes

class DeviceState(Struct):
    stype: int
    pNext: int
    reset: int
    repaired: int

class DeviceStateExt(Struct):
    stype: int
    pNext: int
    flags: int

class FirmwareProperties(Struct):
    stype: int
    pNext: int
    onSubdevice: int
    subdeviceId: int
    canControl: int
    name: bytes
    version: bytes

class EccProperties(Struct):
    stype: int
    pNext: int
    currentState: int
    pendingState: int
    pendingAction: int

class PciAddress(Struct):
    domain: int
    bus: int
    device: int
    function: int

class PciSpeed(Struct):
    gen: int
    width: int
    maxBandwidth: int

class PciProperties(Struct):
    stype: int
    pNext: int
    address: PciAddress
    maxSpeed: PciSpeed
    haveBandwidthCounters: int
    havePacketCounters: int
    haveReplayCounters: int

class PciState(Struct):
    stype: int
    pNext: int
    status: int
    qualityIssues: int
    stabilityIssues: int
    speed: PciSpeed

class PciStats(Struct):
    timestamp: int
    replayCounter: int
    packetCounter: int
    rxCounter: int
    txCounter: int
    speed: PciSpeed

class PowerProperties(Struct):
    stype: int
    pNext: int
    onSubdevice: int
    subdeviceId: int
    canControl: int
    isEnergyThresholdSupported: int
    defaultLimit: int
    minLimit: int
    maxLimit: int

class PowerPropertiesExt(Struct):
    stype: int
    pNext: int
    domain: int
    defaultLimit: int

class PowerLimit(Struct):
    stype: int
    pNext: int
    level: int
    source: int
    limitUnit: int
    enabledStateLocked: int
    enabled: int
    intervalValueLocked: int
    interval: int
    limitValueLocked: int
    limit: int

class EnergyCounter(Struct):
    energy: int
    timestamp: int

class FrequencyProperties(Struct):
    stype: int
    pNext: int
    type: int
    onSubdevice: int
    subdeviceId: int
    canControl: int
    isThrottleEventSupported: int
    min: float
    max: float

class FrequencyRange(Struct):
    min: float
    max: float

class FrequencyState(Struct):
    stype: int
    pNext: int
    currentVoltage: float
    request: float
    tdp: float
    efficient: float
    actual: float
    throttleReasons: int

class PerformanceProperties(Struct):
    stype: int
    pNext: int
    onSubdevice: int
    subdeviceId: int
    engines: int

class TemperatureProperties(Struct):
    stype: int
    pNext: int
    type: int
    onSubdevice: int
    subdeviceId: int
    maxTemperature: float
    isCriticalTempSupported: int
    isThreshold1Supported: int
    isThreshold2Supported: int

class MemoryProperties(Struct):
    stype: int
    pNext: int
    type: int
    onSubdevice: int
    subdeviceId: int
    location: int
    physicalSize: int
    busWidth: int
    numChannels: int

class MemoryState(Struct):
    stype: int
    pNext: int
    health: int
    free: int
    size: int

class MemoryBandwidth(Struct):
    readCounter: int
    writeCounter: int
    maxBandwidth: int
    timestamp: int

class EngineProperties(Struct):
    stype: int
    pNext: int
    type: int
    onSubdevice: int
    subdeviceId: int

class EngineStats(Struct):
    activeTime: int
    timestamp: int

class RasProperties(Struct):
    stype: int
    pNext: int
    type: int
    onSubdevice: int
    subdeviceId: int

class RasState(Struct):
    stype: int
    pNext: int
    category: MutableSequence[int]

class RasCount(Struct):
    category: int
    errorCounter: int

class PortId(Struct):
    fabricId: int
    attachId: int
    portNumber: int

class PortSpeed(Struct):
    bitRate: int
    width: int

class PortProperties(Struct):
    stype: int
    pNext: int
    model: bytes
    onSubdevice: int
    subdeviceId: int
    portId: PortId
    maxRxSpeed: PortSpeed
    maxTxSpeed: PortSpeed

class PortState(Struct):
    stype: int
    pNext: int
    status: int
    qualityIssues: int
    failureReasons: int
    remotePortId: PortId
    rxSpeed: PortSpeed
    txSpeed: PortSpeed

class PortThroughput(Struct):
    timestamp: int
    rxCounter: int
    txCounter: int

class PortErrors(Struct):
    stype: int
    pNext: int
    linkFailureCount: int
    fwCommErrorCount: int
    fwErrorCount: int
    linkDegradeCount: int

class VfCapabilities(Struct):
    stype: int
    pNext: int
    address: PciAddress
    vfDeviceMemSize: int
    vfID: int

class VfEngine(Struct):
    stype: int
    pNext: int
    vfEngineType: int
    activeCounterValue: int
    samplingCounterValue: int

class VfMemory(Struct):
    stype: int
    pNext: int
    vfMemLocation: int
    vfMemUtilized: int
