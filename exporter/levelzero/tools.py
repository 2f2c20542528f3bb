"""The part of the core and tools APIs that the metric streamer needs. It is imported only when that is used."""

import ctypes
from ctypes import POINTER, c_char, c_double, c_float, c_size_t, c_uint8, c_uint32, c_uint64
from enum import IntEnum
from typing import Any

from exporter.levelzero.constants import c_enum
from exporter.levelzero.functions import Handle, fills, lists
from exporter.levelzero.structs import STRUCTS, CoreProperties, plain, tagged


@c_enum("ZE_INIT_FLAG_")
class InitFlag(IntEnum):
    """Which drivers zeInit starts."""

    GPU_ONLY = 1


@c_enum("ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_")
class Sampling(IntEnum):
    """How a metric group can be sampled."""

    TIME_BASED = 2


@c_enum("ZET_METRIC_GROUP_CALCULATION_TYPE_")
class Calculation(IntEnum):
    """What to work out from a stream's raw data."""

    METRIC_VALUES = 0


@c_enum("ZET_VALUE_TYPE_")
class ValueType(IntEnum):
    """The C type of a metric's value."""

    UINT32 = 0
    UINT64 = 1
    FLOAT32 = 2
    FLOAT64 = 3


_Text = c_char * 256
_MEMBERS = [("ui32", c_uint32), ("ui64", c_uint64), ("fp32", c_float), ("fp64", c_double), ("b8", c_uint8)]
Value = type("zet_value_t", (ctypes.Union,), {"_fields_": _MEMBERS, "TAG": None})
STRUCTS.append(Value)

# fmt: off
TypedValue = plain("zet_typed_value_t", type=c_uint32, value=Value)
SysmanUuid = plain("zes_uuid_t", id=c_uint8 * 16)
ContextDescription = tagged("ze_context_desc_t", "ZE_STRUCTURE_TYPE_CONTEXT_DESC", 0xD, flags=c_uint32)
GroupProperties = tagged(
    "zet_metric_group_properties_t", "ZET_STRUCTURE_TYPE_METRIC_GROUP_PROPERTIES", 0x1,
    name=_Text, description=_Text, samplingType=c_uint32, domain=c_uint32, metricCount=c_uint32)
MetricProperties = tagged(
    "zet_metric_properties_t", "ZET_STRUCTURE_TYPE_METRIC_PROPERTIES", 0x2,
    name=_Text, description=_Text, component=_Text, tierNumber=c_uint32, metricType=c_uint32, resultType=c_uint32,
    resultUnits=_Text)
StreamerDescription = tagged(
    "zet_metric_streamer_desc_t", "ZET_STRUCTURE_TYPE_METRIC_STREAMER_DESC", 0x3,
    notifyEveryNReports=c_uint32, samplingPeriod=c_uint32)

FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "zeInit": (c_uint32,),
    "zeDriverGet": lists()[1:],
    "zeDeviceGet": lists(),
    "zeDeviceGetSubDevices": lists(),
    "zeDeviceGetProperties": fills(CoreProperties),
    "zesDriverGetDeviceByUuidExp": (Handle, SysmanUuid, POINTER(Handle), POINTER(c_uint8), POINTER(c_uint32)),
    "zeContextCreate": fills(Handle, POINTER(ContextDescription)),
    "zetMetricGroupGet": lists(),
    "zetMetricGroupGetProperties": fills(GroupProperties),
    "zetMetricGet": lists(),
    "zetMetricGetProperties": fills(MetricProperties),
    "zetContextActivateMetricGroups": (Handle, Handle, c_uint32, POINTER(Handle)),
    "zetMetricStreamerOpen": fills(Handle, Handle, Handle, POINTER(StreamerDescription), Handle),
    "zetMetricStreamerReadData": (Handle, c_uint32, POINTER(c_size_t), POINTER(c_uint8)),
    "zetMetricStreamerClose": (Handle,),
    "zetMetricGroupCalculateMetricValues": (
        Handle, c_uint32, c_size_t, POINTER(c_uint8), POINTER(c_uint32), POINTER(TypedValue)),
}
# fmt: on
