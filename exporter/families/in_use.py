"""Opens a GPU's engine counters only once it is in use. The main process has them closed again."""

from collections.abc import Callable, Collection

from exporter.families.base import Device, Reader, Readings
from exporter.model import Source, State, Status

STANDBY = Status(State.OK, Source.SYSFS, indirect=True, standby=True)


class WhileInUse(Reader):
    """Stands in for a reader of engine counters, with zeros, for as long as its GPU is idle."""

    def __init__(
        self, device: Device, open_reader: Callable[[Device], Reader], idle_series: Callable[[Device], Collection[int]]
    ) -> None:
        super().__init__(device)
        device.require_safe_perf()
        self._open_reader = open_reader
        self._reader: Reader | None = None
        self._zeros: Readings = {}
        # Zeros are for a GPU whose use can be measured. For any other, Sysman opens nothing and gives the cause.
        self._can_count = (
            device.node.privileges.root
            and device.physical.address in device.node.handles
            and device.node.sysfs.has_engine_counters(device.physical)
        )
        self._waits = self._can_count and not device.activity.needs_counters
        if self._waits:
            device.require_perf("engine counters")
            self._zeros = dict.fromkeys(idle_series(device), 0.0)
        else:
            self._open()

    def _open(self) -> Reader:
        self._waits = False
        self._reader = self._open_reader(self.device)
        self.device.activity.holds_counters |= self._can_count
        return self._reader

    def read(self, out: Readings) -> Status | None:
        if self._waits and not self.device.activity.needs_counters:
            out.update(self._zeros)
            return STANDBY
        if self._reader:
            return self._reader.read(out)
        out.update(dict.fromkeys(self._zeros))  # they no longer hold, and the counters tell nothing yet
        status = self._open().read(out)
        self.fill_in(out)
        return status

    def fill_in(self, out: Readings) -> None:
        """Called in the sample that opens the counters, for what else is known of the time before."""
