"""The messages of the DeviceInfo service. Its clients depend on the field numbers and on how ids are spelt."""

from collections.abc import Iterable
from typing import Any

from exporter.events import Event
from exporter.kernel import pci
from exporter.kubernetes.messages import message_classes
from exporter.model import Advice, GpuView, Health

SERVICES = ("deviceinfo.DeviceInfo", "deviceinfo.v1alpha2.DeviceInfo")

# Each GPU has this one domain. The DRA driver's taint is named after it, so tolerations hold whatever the fault is.
_DOMAIN = "gpu"
_INFO, _WARN, _ERROR = 3, 4, 5  # an event's severities
_IDENTITY = {1: ("uuid", "string"), 2: ("model", "string"), 3: ("pci", "Pci")}
# An enumeration is an int32 on the wire.
_CLASSES = message_classes(
    {
        "HealthReply": {1: ("devices", "[Device]")},
        "Device": {1: ("info", "Info"), 2: ("health", "[Health]")},
        "Info": {**_IDENTITY, 4: ("firmwares", "[Firmware]"), 5: ("memory", "[Memory]")},
        "Pci": {1: ("bdf", "string"), 2: ("device_id", "string"), 3: ("vendor_id", "string")},
        "Firmware": {1: ("name", "string"), 2: ("version", "string")},
        "Memory": {3: ("size", "uint64")},
        "Health": {1: ("name", "string"), 2: ("severity", "int32"), 3: ("reason", "string"), 4: ("message", "string")},
        "EventReply": {
            1: ("device", "Identity"),
            2: ("reason", "string"),
            3: ("message", "string"),
            4: ("severity", "int32"),
        },
        "Identity": _IDENTITY,
    }
)


def _identity(address: str, gpu: GpuView | None) -> dict[str, Any]:
    """The DRA driver finds a GPU only by an id of four digits without `0x`, and crashes if there is no `pci`."""
    info = gpu.info if gpu else {}
    device_id = info.get("pci.device_id", "").removeprefix("0x")
    return {
        "uuid": info.get("hw.gpu.uuid", ""),
        "model": info.get("hw.model", ""),
        "pci": {"bdf": address, "device_id": device_id, "vendor_id": pci.INTEL.removeprefix("0x")},
    }


def _device(advice: Advice) -> dict[str, Any]:
    gpu = advice.gpu
    firmwares = (each.partition("=") for each in gpu.info.get("hw.firmware_version", "").split(",") if each)
    info = _identity(gpu.address, gpu) | {
        "firmwares": [{"name": name, "version": version} for name, _, version in firmwares],
        "memory": [{"size": gpu.memory_bytes}] if gpu.memory_bytes else [],
    }
    health = {"name": _DOMAIN, "severity": advice.severity, "reason": advice.reason, "message": advice.message}
    return {"info": info, "health": [health]}


def health_reply(advices: Iterable[Advice]) -> bytes:
    return bytes(_CLASSES["HealthReply"](devices=map(_device, advices)).SerializeToString())


def event_reply(event: Event, gpu: GpuView | None) -> bytes:
    """It names no workload."""
    severity = _INFO if not event.is_trouble else _ERROR if event.state is Health.FAILED else _WARN
    device = _identity(event.gpu, gpu)
    reply = _CLASSES["EventReply"](device=device, reason=event.kind, message=event.message, severity=severity)
    return bytes(reply.SerializeToString())
