"""The functions that the exporter may call. Reset, flash, diagnostics and RAS clearing are left out on purpose."""

from ctypes import POINTER, c_double, c_int32, c_uint8, c_uint32, c_void_p
from typing import Any

from exporter.levelzero import structs as s

Handle = c_void_p


def fills(result: Any, *inputs: Any) -> tuple[Any, ...]:
    """The arguments of a function that fills one value."""
    return (Handle, *inputs, POINTER(result))


def lists(item: Any = Handle) -> tuple[Any, ...]:
    """The arguments of a function that gives a count, and then that many items."""
    return (Handle, POINTER(c_uint32), POINTER(item))


FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "zelGetLoaderVersion": (POINTER(s.ComponentVersion),),
    "zesInit": (c_uint32,),
    "zesDriverGet": lists()[1:],
    "zesDeviceGet": lists(),
    "zesDeviceGetProperties": fills(s.DeviceProperties),
    "zesDeviceGetState": fills(s.DeviceState),
    "zesDeviceGetEccState": fills(s.EccProperties),
    "zesDeviceEnumFirmwares": lists(),
    "zesFirmwareGetProperties": fills(s.FirmwareProperties),
    "zesDevicePciGetProperties": fills(s.PciProperties),
    "zesDevicePciGetState": fills(s.PciState),
    "zesDevicePciGetStats": fills(s.PciStats),
    "zesDeviceEnumPowerDomains": lists(),
    "zesPowerGetProperties": fills(s.PowerProperties),
    "zesPowerGetEnergyCounter": fills(s.EnergyCounter),
    "zesPowerGetLimitsExt": lists(s.PowerLimit),
    "zesDeviceEnumFrequencyDomains": lists(),
    "zesFrequencyGetProperties": fills(s.FrequencyProperties),
    "zesFrequencyGetAvailableClocks": lists(c_double),
    "zesFrequencyGetRange": fills(s.FrequencyRange),
    "zesFrequencySetRange": (Handle, POINTER(s.FrequencyRange)),
    "zesFrequencyGetState": fills(s.FrequencyState),
    "zesDeviceEnumPerformanceFactorDomains": lists(),
    "zesPerformanceFactorGetProperties": fills(s.PerformanceProperties),
    "zesPerformanceFactorGetConfig": fills(c_double),
    "zesPerformanceFactorSetConfig": (Handle, c_double),
    "zesDeviceEnumTemperatureSensors": lists(),
    "zesTemperatureGetProperties": fills(s.TemperatureProperties),
    "zesTemperatureGetState": fills(c_double),
    "zesDeviceEnumFans": lists(),
    "zesFanGetState": fills(c_int32, c_uint32),
    "zesDeviceEnumMemoryModules": lists(),
    "zesMemoryGetProperties": fills(s.MemoryProperties),
    "zesMemoryGetState": fills(s.MemoryState),
    "zesMemoryGetBandwidth": fills(s.MemoryBandwidth),
    "zesDeviceEnumEngineGroups": lists(),
    "zesEngineGetProperties": fills(s.EngineProperties),
    "zesEngineGetActivity": fills(s.EngineStats),
    "zesDeviceEnumRasErrorSets": lists(),
    "zesRasGetProperties": fills(s.RasProperties),
    "zesRasGetState": fills(s.RasState, c_uint8),
    "zesRasGetStateExp": lists(s.RasCount),
    "zesDeviceEnumFabricPorts": lists(),
    "zesFabricPortGetProperties": fills(s.PortProperties),
    "zesFabricPortGetState": fills(s.PortState),
    "zesFabricPortGetThroughput": fills(s.PortThroughput),
    "zesFabricPortGetFabricErrorCounters": fills(s.PortErrors),
    "zesDeviceEnumEnabledVFExp": lists(),
    "zesVFManagementGetVFCapabilitiesExp2": fills(s.VfCapabilities),
    "zesVFManagementGetVFEngineUtilizationExp2": lists(s.VfEngine),
    "zesVFManagementGetVFMemoryUtilizationExp2": lists(s.VfMemory),
}
