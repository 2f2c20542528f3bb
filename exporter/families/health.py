"""The device's own state. Other families report faults too, and `exporter.health.verdict` weighs them all."""

from exporter.families.base import SYSMAN, Device, Family, Reader, Readings
from exporter.levelzero import structs
from exporter.levelzero.api import LevelZeroError
from exporter.levelzero.constants import ResetReason, Result, StateFlag
from exporter.model import Kind, Metric, Status

STATUS = Metric("hw.status", "", Kind.UPDOWN, "1 on one of ok, degraded and failed.", ("hw.type", "hw.state"))
FAULT = Metric("hw.gpu.fault", "", Kind.GAUGE, "1 for each reason why the GPU is not ok.", ("hw.gpu.fault.reason",))


class State(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._handle = device.handle
        self._wedged, self._survivability = device.series(FAULT, "wedged"), device.series(FAULT, "survivability")

    def read(self, out: Readings) -> Status:
        try:
            state, more = self.ze.get_extended("zesDeviceGetState", self._handle, structs.DeviceStateExt)
        except LevelZeroError as error:
            if error.code != Result.ERROR_SURVIVABILITY_MODE_DETECTED:
                raise
            out[self._survivability] = True
            return SYSMAN
        wedged = state.reset & ResetReason.WEDGED or more.flags & StateFlag.WEDGED or self._wedged_on_xe()
        out[self._wedged] = bool(wedged) or None
        out[self._survivability] = bool(more.flags & StateFlag.SURVIVABILITY) or None
        return SYSMAN

    def _wedged_on_xe(self) -> bool:
        """Sysman learns of this only from an event. Asking wakes the card, so it waits until memory can't be read."""
        card, memory = self.device.card, self.device.statuses.get("memory")
        suspect = card.driver == "xe" and memory is not None and memory.state == "failing"
        return suspect and self.device.node.sysfs.refuses_requests(card)


FAMILY = Family("health", "One verdict a GPU, with its reasons", (STATUS, FAULT), State, firmware=True, vital=False)
