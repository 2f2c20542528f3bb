"""Xe Link ports. Each link is seen from both of its ends."""

from typing import Any

from exporter.families.base import SYSMAN, Device, Family, Reader, Readings, Unavailable, byte_flow, each, tile_of
from exporter.families.health import FAULT
from exporter.families.pcie import DIRECTION
from exporter.levelzero.api import LevelZeroError
from exporter.levelzero.constants import PortStatus, label
from exporter.model import Kind, Metric, Status

PORT = "hw.gpu.fabric.port"
IO = Metric("hw.gpu.fabric.io", "By", Kind.FLOW, "Bytes over an Xe Link port, overhead included.", (PORT, DIRECTION))
ERRORS = Metric("hw.gpu.fabric.errors", "{error}", Kind.COUNT, "Times that a port's link failed or degraded.", (PORT,))
INFO = Metric(
    "hw.gpu.fabric.port.info",
    "",
    Kind.GAUGE,
    "Always 1; the labels give a port's state and the address and tile at its other end.",
    (PORT, "hw.state", "hw.gpu.fabric.peer"),
    fleeting=True,
)

_FASTEST = 1e12  # bytes a second that no port reaches


class Port:
    def __init__(self, device: Device, handle: int, properties: Any) -> None:
        self.handle, self.name, self.tile = handle, str(properties.portId.portNumber), tile_of(properties)
        self.receive, self.transmit = (
            device.series(IO, self.name, way, tile=self.tile) for way in ("receive", "transmit")
        )
        self.disabled = False
        self.failure: LevelZeroError | None = None  # why its state is not known


class Fabric(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        parts = device.parts("zesDeviceEnumFabricPorts", "zesFabricPortGetProperties")
        if not parts:
            raise Unavailable("unsupported", "the driver lists no Xe Link port")
        self._ports = [Port(device, handle, properties) for handle, properties in parts]
        device.node.fabric_ids[parts[0][1].portId.fabricId] = device.card.address
        self._fault = device.series(FAULT, "fabric")

    def read(self, out: Readings) -> Status:
        def read_port(port: Port) -> None:
            if not port.disabled:
                counters = self.ze.get("zesFabricPortGetThroughput", port.handle)
                out[port.receive] = byte_flow(counters.rxCounter, counters.timestamp, _FASTEST)
                out[port.transmit] = byte_flow(counters.txCounter, counters.timestamp, _FASTEST)

        each(self._ports, read_port)
        # Without its state a port can't be seen to fail, so bytes alone do not make the family ok.
        failure = next((port.failure for port in self._ports if port.failure), None)
        return self.device.explain(failure) if failure else SYSMAN

    def read_slow(self, out: Readings) -> None:
        def read_port(port: Port) -> None:
            try:
                state, port.failure = self.ze.get("zesFabricPortGetState", port.handle), None
            except LevelZeroError as error:
                port.failure = error
                return
            port.disabled = state.status == PortStatus.DISABLED
            out[self._fault] = out.get(self._fault) or state.status == PortStatus.FAILED or None
            if state.status != PortStatus.UNKNOWN:
                name = "ok" if state.status == PortStatus.HEALTHY else label(PortStatus, state.status)
                out[self.device.series(INFO, port.name, name, self._peer(state), tile=port.tile)] = 1
            # The two firmware counts are the device's, and repeat on every port.
            errors = self.ze.get("zesFabricPortGetFabricErrorCounters", port.handle)
            out[self.device.series(ERRORS, port.name, tile=port.tile)] = (
                errors.linkFailureCount + errors.linkDegradeCount
            )

        each(self._ports, read_port)

    def _peer(self, state: Any) -> str:
        """The other end is valid only while the link is up. One that the driver can't find is all 0, and no port is."""
        address = state.remotePortId.portNumber and self.device.node.fabric_ids.get(state.remotePortId.fabricId)
        connected = address and state.status in (PortStatus.HEALTHY, PortStatus.DEGRADED)
        return f"{address}/{state.remotePortId.attachId}" if connected else ""


FAMILY = Family("fabric", "Xe Link ports", (IO, ERRORS, INFO), Fabric)
