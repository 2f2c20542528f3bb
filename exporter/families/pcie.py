"""The PCIe link: its state, traffic and errors."""

from typing import Any

from exporter.families.base import FAILURES, SYSMAN, Device, Family, Reader, Readings, byte_flow
from exporter.families.errors import TYPE
from exporter.model import Kind, Metric, Status

DIRECTION = "network.io.direction"
IO = Metric("hw.gpu.io", "By", Kind.FLOW, "Bytes over the PCIe link.", (DIRECTION,))
GENERATION = Metric("hw.gpu.pcie.generation", "", Kind.GAUGE, "The link's generation; lower while it saves power.")
GENERATION_LIMIT = Metric("hw.gpu.pcie.generation.limit", "", Kind.GAUGE, "The card's highest PCIe generation.")
LANES = Metric("hw.gpu.pcie.lanes", "", Kind.GAUGE, "The link's width.")
LANES_LIMIT = Metric("hw.gpu.pcie.lanes.limit", "", Kind.GAUGE, "The card's greatest link width.")
ERRORS = Metric("hw.gpu.pcie.errors", "{error}", Kind.COUNT, "The kernel's AER counts for the GPU's function.", (TYPE,))

_FASTEST = 1e12  # bytes a second that no link reaches


class Pcie(Reader):
    """Has three parts, and is `ok` while any of them gives something."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._properties: Any = None
        self._link = SYSMAN
        self._has_errors = True
        self._io = [device.series(IO, direction) for direction in ("receive", "transmit")]
        self._errors = [device.series(ERRORS, kind) for kind in ("corrected", "uncorrected")]

    def read_slow(self, out: Readings) -> None:
        self._has_errors = True
        try:
            self._properties = self._properties or self.ze.get("zesDevicePciGetProperties", self.device.handle)
            now, most = self.ze.get("zesDevicePciGetState", self.device.handle).speed, self._properties.maxSpeed
        except FAILURES as error:
            self._link = self.device.explain(error)
            return
        values = {GENERATION: now.gen, LANES: now.width, GENERATION_LIMIT: most.gen, LANES_LIMIT: most.width}
        out.update({self.device.series(metric): value for metric, value in values.items() if value > 0})
        privileges = self.device.node.privileges
        if now.width > 0:
            self._link = SYSMAN
        elif self.device.card.address.startswith("0000:00:") or (
            privileges.root and "SYS_ADMIN" in privileges.capabilities
        ):
            self._link = Status("unsupported", "", "the driver finds no PCIe link")
        else:
            self._link = Status("forbidden", "", "the link's state needs user 0 with CAP_SYS_ADMIN", "sys_admin")

    def read(self, out: Readings) -> Status:
        parts = [self._link]
        for read in (self._read_traffic, self._read_errors):
            try:
                parts += read(out)
            except FAILURES as error:
                parts.append(self.device.explain(error))
        working = next((part for part in parts if part.state == "ok"), None)
        lacking = next((part for part in parts if part.state != "ok"), None)
        if working and lacking:
            return lacking._replace(state="ok", source=working.source)
        return working or parts[0]

    def _read_traffic(self, out: Readings) -> list[Status]:
        if not (self._properties and self._properties.haveBandwidthCounters):
            return []
        stats = self.ze.get("zesDevicePciGetStats", self.device.handle)
        for series, count in zip(self._io, (stats.rxCounter, stats.txCounter), strict=True):
            out[series] = byte_flow(count, stats.timestamp, _FASTEST)
        return [SYSMAN]

    def _read_errors(self, out: Readings) -> list[Status]:
        totals = self._has_errors and self.device.node.sysfs.link_errors(self.device.card)
        if not totals:
            self._has_errors = False
            return []
        out[self._errors[0]], out[self._errors[1]] = totals["correctable"], totals["nonfatal"] + totals["fatal"]
        return [Status("ok")]


FAMILY = Family(
    "pcie", "The PCIe link", (IO, GENERATION, GENERATION_LIMIT, LANES, LANES_LIMIT, ERRORS), Pcie, vital=False
)
