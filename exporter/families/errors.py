"""RAS error counts. Nothing here ever clears one."""

from exporter.families.base import (
    SYSMAN,
    Device,
    Family,
    Reader,
    Readings,
    Unavailable,
    one_level,
    tile_of,
    try_all,
)
from exporter.families.sources import Sources
from exporter.levelzero.api import LevelZeroError
from exporter.levelzero.constants import ErrorCategory, ErrorType, label
from exporter.model import Kind, Metric, Source, State, Status

TYPE = "error.type"
CATEGORY = "error.category"
ERRORS = Metric("hw.errors", "{error}", Kind.COUNT, "Errors since the exporter started.", ("hw.type", TYPE, CATEGORY))
LIFETIME = Metric(
    "hw.gpu.errors.lifetime", "{error}", Kind.GAUGE, "The driver's own count, where it is above 0.", (TYPE, CATEGORY)
)

WORKLOAD_CATEGORIES = ("reset", "programming", "driver")  # a tenant can cause these on a healthy GPU
_RENAMED = {"l3fabric": "l3_fabric", "soc_internal": "soc"}


def category_name(category: int) -> str:
    name = label(ErrorCategory, category).removesuffix("_errors")
    return _RENAMED.get(name, name)


CATEGORIES = {category_name(category): category for category in ErrorCategory if category != ErrorCategory.FORCE_UINT32}


class ErrorSet:
    """One tile's counts of corrected errors, or of uncorrected ones."""

    def __init__(self, handle: int, kind: int, tile: int | None) -> None:
        self.handle = handle
        self.tile = tile
        self.type = "corrected" if kind == ErrorType.CORRECTABLE else "uncorrected"
        self.series: dict[int, tuple[int, int]] = {}
        self.old_call = False


class Errors(Reader):
    """Reads the RAS counters through Sysman."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        parts = one_level(device.parts("zesDeviceEnumRasErrorSets", "zesRasGetProperties"))
        self._sets = [ErrorSet(handle, properties.type, tile_of(properties)) for handle, properties in parts]
        if not self._sets:
            missed = any("error_counter" in gt.folder.names() for gt in device.gts())
            raise Unavailable(
                State.UNSUPPORTED, "the driver has no RAS counters for this card and kernel driver", relist=missed
            )

    def read(self, out: Readings) -> Status:
        def read_set(errors: ErrorSet) -> None:
            for category, count in self._counts(errors).items():
                total, lifetime = errors.series.get(category) or self._add(errors, category)
                out[total] = count
                out[lifetime] = count or None

        try:
            try_all(self._sets, read_set)
        except LevelZeroError:
            self.device.require_perf("RAS counters")
            raise
        return SYSMAN

    def _counts(self, errors: ErrorSet) -> dict[int, int]:
        """The two calls sort errors differently, so a set keeps to the first that works."""
        if not errors.old_call:
            try:
                return self.ze.error_counts(errors.handle)
            except LevelZeroError as error:
                if errors.series or self.device.explain(error).state != State.UNSUPPORTED:
                    raise
        counts = self.ze.get("zesRasGetState", errors.handle, False).category
        errors.old_call = True
        # Slots that the card does not count read 0.
        first = ErrorCategory.COMPUTE_ERRORS if errors.type == "corrected" else 0
        return {
            slot: count for slot, count in enumerate(counts) if count or first <= slot < ErrorCategory.DISPLAY_ERRORS
        }

    def _add(self, errors: ErrorSet, category: int) -> tuple[int, int]:
        labels = (errors.type, category_name(category))
        series = self.device.series
        errors.series[category] = (
            series(ERRORS, "gpu", *labels, tile=errors.tile),
            series(LIFETIME, *labels, tile=errors.tile),
        )
        return errors.series[category]


class CrashDumps(Reader):
    """
    Counts resets by their crash dumps.

    xe leaves a dump when it resets an engine. It keeps one at a time, so resets while that one waits go unseen.
    """

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._series = device.series(ERRORS, "gpu", "uncorrected", "reset")

    def read(self, out: Readings) -> Status:
        out[self._series] = self.device.node.sysfs.crash_dump(self.device.card)
        return Status(State.OK, Source.NONE, "only crash dumps are counted")


def _reader(device: Device) -> Reader:
    return Sources(device, Errors, CrashDumps) if device.card.driver == "xe" else Errors(device)


FAMILY = Family("errors", "RAS errors and resets", (ERRORS, LIFETIME), _reader, firmware=True, finds_faults=True)
