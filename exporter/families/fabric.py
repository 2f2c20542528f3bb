"""Xe Link ports. Each link is seen from both of its ends."""

from exporter.families.base import SYSMAN, Device, Family, Reader, Readings, Unavailable, byte_flow, tile_of, try_all
from exporter.families.health import FAULT
from exporter.families.pcie import DIRECTION
from exporter.levelzero import structs
from exporter.levelzero.api import LevelZeroError
from exporter.levelzero.constants import PortStatus, label
from exporter.model import Fault, Kind, Metric, State, Status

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
    """One Xe Link port, with its series."""

    def __init__(self, device: Device, handle: int, properties: structs.PortProperties) -> None:
        self.handle = handle
        self.name = str(properties.portId.portNumber)
        self.tile = tile_of(properties)
        self.receive, self.transmit = (
            device.series(IO, self.name, way, tile=self.tile) for way in ("receive", "transmit")
        )
        self.disabled = False
        self.failure: LevelZeroError | None = None  # why its state is not known


class Fabric(Reader):
    """Reads each Xe Link port through Sysman."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        parts = device.parts("zesDeviceEnumFabricPorts", "zesFabricPortGetProperties")
        if not parts:
            raise Unavailable(State.UNSUPPORTED, "the driver lists no Xe Link port")
        self._ports = [Port(device, handle, properties) for handle, properties in parts]
        device.node.fabric_ids[parts[0].properties.portId.fabricId] = device.card.address
        self._fault = device.series(FAULT, Fault.FABRIC)

    def read(self, out: Readings) -> Status:
        def read_port(port: Port) -> None:
            if not port.disabled:
                counters = self.ze.get("zesFabricPortGetThroughput", port.handle)
                out[port.receive] = byte_flow(counters.rxCounter, counters.timestamp, _FASTEST)
                out[port.transmit] = byte_flow(counters.txCounter, counters.timestamp, _FASTEST)

        try_all(self._ports, read_port)
        # Without its state a port can't be seen to fail, so bytes alone do not make the family ok.
        failure = next((port.failure for port in self._ports if port.failure), None)
        return self.device.explain(failure) if failure else SYSMAN

    def read_slow(self, out: Readings) -> None:
        statuses: list[int] = []

        def read_port(port: Port) -> None:
            try:
                state = self.ze.get("zesFabricPortGetState", port.handle)
                port.failure = None
            except LevelZeroError as error:
                port.failure = error
                return
            port.disabled = state.status == PortStatus.DISABLED
            statuses.append(state.status)
            if PortStatus.FAILED in statuses:
                out[self._fault] = True
            elif len(statuses) == len(self._ports) and PortStatus.UNKNOWN not in statuses:
                out[self._fault] = None
            if state.status != PortStatus.UNKNOWN:
                name = "ok" if state.status == PortStatus.HEALTHY else label(PortStatus, state.status)
                out[self.device.series(INFO, port.name, name, self._peer(state), tile=port.tile)] = 1
            # The two firmware counts are the device's, and repeat on every port.
            errors = self.ze.get("zesFabricPortGetFabricErrorCounters", port.handle)
            out[self.device.series(ERRORS, port.name, tile=port.tile)] = (
                errors.linkFailureCount + errors.linkDegradeCount
            )

        try_all(self._ports, read_port)

    def _peer(self, state: structs.PortState) -> str:
        """The other end is valid only while the link is up. One that the driver can't find is all 0, and no port is."""
        address = state.remotePortId.portNumber and self.device.node.fabric_ids.get(state.remotePortId.fabricId)
        connected = address and state.status in (PortStatus.HEALTHY, PortStatus.DEGRADED)
        return f"{address}/{state.remotePortId.attachId}" if connected else ""


FAMILY = Family("fabric", "Xe Link ports", (IO, ERRORS, INFO), Fabric, finds_faults=True)
