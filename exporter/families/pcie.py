"""The PCIe link: its state, traffic and errors."""

from exporter.families.base import FAILURES, SYSFS, SYSMAN, Device, Family, Reader, Readings, Unavailable, byte_flow
from exporter.families.errors import TYPE
from exporter.families.sources import Sources
from exporter.kernel import pci
from exporter.model import Kind, Metric, Need, State, Status

DIRECTION = "network.io.direction"
IO = Metric("hw.gpu.io", "By", Kind.FLOW, "Bytes over the PCIe link.", (DIRECTION,))
GENERATION = Metric("hw.gpu.pcie.generation", "", Kind.GAUGE, "The link's generation; lower while it saves power.")
GENERATION_LIMIT = Metric("hw.gpu.pcie.generation.limit", "", Kind.GAUGE, "The card's highest PCIe generation.")
LANES = Metric("hw.gpu.pcie.lanes", "", Kind.GAUGE, "The link's width.")
LANES_LIMIT = Metric("hw.gpu.pcie.lanes.limit", "", Kind.GAUGE, "The card's greatest link width.")
ERRORS = Metric(
    "hw.gpu.pcie.errors", "{error}", Kind.COUNT, "The kernel's AER counts at both ends of the card's link.", (TYPE,)
)
DOWNGRADED = Metric(
    "hw.gpu.pcie.downgraded",
    "",
    Kind.GAUGE,
    "1 if the card has fallen back to an older generation, its link being unstable.",
)

_FASTEST = 1e12  # bytes a second that no link reaches


def _put_speeds(device: Device, out: Readings, now: pci.Speed, most: pci.Speed) -> None:
    values = {GENERATION: now.generation, LANES: now.lanes, GENERATION_LIMIT: most.generation, LANES_LIMIT: most.lanes}
    out.update({device.series(metric): value for metric, value in values.items() if value > 0})


class _SysmanLink(Reader):
    """The link's speed and width, which the driver takes from the upstream port's configuration space."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._most = self.ze.get("zesDevicePciGetProperties", device.handle).maxSpeed

    def read_slow(self, out: Readings) -> Status:
        now = self.ze.get("zesDevicePciGetState", self.device.handle).speed
        _put_speeds(self.device, out, pci.Speed(now.gen, now.width), pci.Speed(self._most.gen, self._most.width))
        if now.width > 0:
            return SYSMAN
        privileges = self.device.node.privileges
        if self.device.card.integrated or (privileges.root and "SYS_ADMIN" in privileges.capabilities):
            raise Unavailable(State.UNSUPPORTED, "the driver finds no PCIe link")
        raise Unavailable(
            State.FORBIDDEN, "the driver needs user 0 with CAP_SYS_ADMIN for the link's state", Need.SYS_ADMIN
        )


class _KernelLink(Reader):
    """Reads the link's speed and width from sysfs, which needs no privilege."""

    def read_slow(self, out: Readings) -> Status:
        link = pci.Link(self.device.folder)
        if not (now := link.speed("current")).lanes:
            raise Unavailable(State.UNSUPPORTED, "sysfs shows no upstream port of the card")
        _put_speeds(self.device, out, now, link.speed("max"))
        return SYSFS


class Pcie(Reader):
    """Reads the link's state, its traffic and its errors, and is `ok` while any of the three gives something."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._link_sources = Sources(device, _SysmanLink, _KernelLink)
        self._link_status = SYSMAN
        self._link = pci.Link(device.folder)
        self._counts_traffic: bool | None = None
        self._io = [device.series(IO, direction) for direction in ("receive", "transmit")]
        self._traffic: Readings = {}  # as it was last read
        # The host's port keeps its counts when the card is found anew, so each end is followed by itself.
        self._errors = [
            [device.series(ERRORS, kind, part=end) for kind in pci.ErrorCounts._fields] for end in ("", "host")
        ]

    def read_slow(self, out: Readings) -> None:
        self._link = pci.Link(self.device.folder)
        if (downgraded := self.device.folder.number_or_none("auto_link_downgrade_status")) is not None:
            out[self.device.series(DOWNGRADED)] = float(bool(downgraded))
        try:
            self._link_status = self._link_sources.read_slow(out) or SYSMAN
        except FAILURES as error:
            self._link_status = self.device.explain(error)

    def read(self, out: Readings) -> Status:
        parts = [self._link_status]
        for read in (self._read_traffic, self._read_errors):
            try:
                parts += read(out)
            except FAILURES as error:
                parts.append(self.device.explain(error))
        working = next((part for part in parts if part.state == State.OK), None)
        lacking = next((part for part in parts if part.state != State.OK), None)
        if working and lacking:
            return lacking._replace(state=State.OK, source=working.source)
        return working or parts[0]

    def _read_traffic(self, out: Readings) -> list[Status]:
        handle = self.device.node.handles.get(self.device.card.address)
        if handle and self._counts_traffic is None:
            self._counts_traffic = bool(self.ze.get("zesDevicePciGetProperties", handle).haveBandwidthCounters)
        if not (handle and self._counts_traffic):
            return []
        if not (self._traffic and self.device.activity.expectation.asleep):  # a sleeping link has carried nothing
            self._traffic = {}
            stats = self.ze.get("zesDevicePciGetStats", handle)
            for series, count in zip(self._io, (stats.rxCounter, stats.txCounter), strict=True):
                self._traffic[series] = byte_flow(count, stats.timestamp, _FASTEST)
        out.update(self._traffic)
        return [SYSMAN]

    def _read_errors(self, out: Readings) -> list[Status]:
        if not (ends := self._link.errors()):
            return []
        for series, counts in zip(self._errors, ends, strict=True):
            out.update(zip(series, counts, strict=True))
        return [SYSFS]


FAMILY = Family(
    "pcie",
    "The PCIe link",
    (IO, GENERATION, GENERATION_LIMIT, LANES, LANES_LIMIT, DOWNGRADED, ERRORS),
    Pcie,
    vital=False,
    finds_faults=True,
)
