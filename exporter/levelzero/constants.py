"""Level Zero's enumerations, as far as the exporter uses them."""

from collections.abc import Callable
from enum import IntEnum
from typing import TypeVar

E = TypeVar("E", bound=type[IntEnum])

# Each enumeration with what its members' C names start with, for the check against the headers.
C_PREFIXES: dict[type[IntEnum], str] = {}


def c_enum(prefix: str) -> Callable[[E], E]:
    def note(enumeration: E) -> E:
        C_PREFIXES[enumeration] = prefix
        return enumeration

    return note


def label(enumeration: type[IntEnum], value: int) -> str:
    """A member's name as a label value."""
    try:
        return enumeration(value).name.lower()
    except ValueError:
        return "other"


@c_enum("ZE_RESULT_")
class Result(IntEnum):
    """What a call returns."""

    SUCCESS = 0
    NOT_READY = 1
    ERROR_DEVICE_LOST = 0x70000001
    ERROR_OUT_OF_HOST_MEMORY = 0x70000002
    ERROR_DEVICE_REQUIRES_RESET = 0x70000006
    ERROR_DEVICE_IN_LOW_POWER_STATE = 0x70000007
    ERROR_INSUFFICIENT_PERMISSIONS = 0x70010000
    ERROR_NOT_AVAILABLE = 0x70010001
    ERROR_DEPENDENCY_UNAVAILABLE = 0x70020000
    WARNING_DROPPED_DATA = 0x70020001
    ERROR_UNINITIALIZED = 0x78000001
    ERROR_UNSUPPORTED_VERSION = 0x78000002
    ERROR_UNSUPPORTED_FEATURE = 0x78000003
    ERROR_INVALID_ARGUMENT = 0x78000004
    ERROR_HANDLE_OBJECT_IN_USE = 0x78000006
    ERROR_INVALID_SIZE = 0x78000008
    ERROR_SURVIVABILITY_MODE_DETECTED = 0x78000020
    ERROR_UNKNOWN = 0x7FFFFFFE


@c_enum("ZE_DEVICE_PROPERTY_FLAG_")
class DeviceFlag(IntEnum):
    """Bits that say what kind of device it is."""

    INTEGRATED = 1


@c_enum("ZES_RESET_REASON_FLAG_")
class ResetReason(IntEnum):
    """Bits that say why a device needs a reset."""

    WEDGED = 1


@c_enum("ZES_DEVICE_STATE_EXT_FLAG_")
class StateFlag(IntEnum):
    """Bits of a device's extended state."""

    WEDGED = 2
    SURVIVABILITY = 4


@c_enum("ZES_POWER_DOMAIN_")
class PowerDomain(IntEnum):
    """The part of a card that an energy counter covers."""

    CARD = 1
    PACKAGE = 2
    STACK = 3
    MEMORY = 4
    GPU = 5


@c_enum("ZES_POWER_LEVEL_")
class PowerLevel(IntEnum):
    """The kind of a power limit."""

    SUSTAINED = 1
    BURST = 2
    PEAK = 3
    INSTANTANEOUS = 4


@c_enum("ZES_LIMIT_UNIT_")
class LimitUnit(IntEnum):
    """Whether a limit is a power or a current."""

    CURRENT = 1
    POWER = 2


@c_enum("ZES_FREQ_DOMAIN_")
class FrequencyDomain(IntEnum):
    """The part of a card that a clock drives."""

    GPU = 0
    MEMORY = 1
    MEDIA = 2


@c_enum("ZES_FREQ_THROTTLE_REASON_FLAG_")
class ThrottleReason(IntEnum):
    """Bits that say why a clock is held back."""

    AVE_PWR_CAP = 0x1
    BURST_PWR_CAP = 0x2
    CURRENT_LIMIT = 0x4
    THERMAL_LIMIT = 0x8
    PSU_ALERT = 0x10
    SW_RANGE = 0x20
    HW_RANGE = 0x40
    VOLTAGE = 0x80
    THERMAL = 0x100
    POWER = 0x200


@c_enum("ZES_TEMP_SENSORS_")
class Sensor(IntEnum):
    """Where a temperature sensor is."""

    GLOBAL = 0
    GPU = 1
    MEMORY = 2
    GLOBAL_MIN = 3
    GPU_MIN = 4
    MEMORY_MIN = 5
    GPU_BOARD = 6
    GPU_BOARD_MIN = 7
    VOLTAGE_REGULATOR = 8


@c_enum("ZES_MEM_LOC_")
class MemoryLocation(IntEnum):
    """Whether memory is the card's or the host's."""

    SYSTEM = 0
    DEVICE = 1


@c_enum("ZES_MEM_HEALTH_")
class MemoryHealth(IntEnum):
    """What the firmware says of a memory module."""

    UNKNOWN = 0
    OK = 1
    DEGRADED = 2
    CRITICAL = 3
    REPLACE = 4


@c_enum("ZES_ENGINE_GROUP_")
class EngineGroup(IntEnum):
    """A single engine's kind, or a group of engines."""

    ALL = 0
    COMPUTE_ALL = 1
    MEDIA_ALL = 2
    COPY_ALL = 3
    COMPUTE_SINGLE = 4
    RENDER_SINGLE = 5
    MEDIA_DECODE_SINGLE = 6
    MEDIA_ENCODE_SINGLE = 7
    COPY_SINGLE = 8
    MEDIA_ENHANCEMENT_SINGLE = 9
    RENDER_ALL = 12
    MEDIA_CODEC_SINGLE = 14


@c_enum("ZES_ENGINE_TYPE_FLAG_")
class EngineType(IntEnum):
    """Bits for the kinds of work that a performance factor is for."""

    OTHER = 1
    COMPUTE = 2
    MEDIA = 8


@c_enum("ZES_RAS_ERROR_TYPE_")
class ErrorType(IntEnum):
    """Whether errors were corrected."""

    CORRECTABLE = 0
    UNCORRECTABLE = 1


@c_enum("ZES_RAS_ERROR_CATEGORY_EXP_")
class ErrorCategory(IntEnum):
    """Where in the card an error arose."""

    RESET = 0
    PROGRAMMING_ERRORS = 1
    DRIVER_ERRORS = 2
    COMPUTE_ERRORS = 3
    NON_COMPUTE_ERRORS = 4
    CACHE_ERRORS = 5
    DISPLAY_ERRORS = 6
    MEMORY_ERRORS = 7
    SCALE_ERRORS = 8
    L3FABRIC_ERRORS = 9
    PCIE_ERRORS = 10
    FABRIC_ERRORS = 11
    SOC_INTERNAL_ERRORS = 12
    FORCE_UINT32 = 0x7FFFFFFF


@c_enum("ZES_FAN_SPEED_UNITS_")
class FanUnit(IntEnum):
    """The unit of a fan's speed."""

    RPM = 0


@c_enum("ZES_DEVICE_ECC_STATE_")
class EccState(IntEnum):
    """Whether ECC is on."""

    ENABLED = 1
    DISABLED = 2


@c_enum("ZES_FABRIC_PORT_STATUS_")
class PortStatus(IntEnum):
    """The state of an Xe Link port."""

    UNKNOWN = 0
    HEALTHY = 1
    DEGRADED = 2
    FAILED = 3
    DISABLED = 4
