"""
The engines of an xe card that has virtual functions.

xe then counts each function by itself, the physical one too, and gives each a clock that runs only for its share of the
time. So the GPU's use is the sum of all their work, and every ratio is measured against the sum of all their clocks.
"""

from exporter.families.activity import Activity, Engine, SysmanActivity
from exporter.families.base import SYSMAN, Device, Unavailable
from exporter.levelzero.constants import EngineGroup
from exporter.model import State

_Counters = dict[tuple[int, int], tuple[float, float]]  # by kind of engine and its position among those


def _by_engine(kinds: list[int], counters: list[tuple[float, float]]) -> _Counters:
    engines: list[Engine] = Activity((None, kind) for kind in kinds).engines
    return {(engine.kind, engine.number): pair for engine, pair in zip(engines, counters, strict=True)}


class FunctionActivity(Activity):
    """Reads all functions of a GPU, and gives the use of the whole GPU or of one virtual function."""

    status = SYSMAN

    def __init__(self, device: Device) -> None:
        self._ze = device.ze
        physical = Device(device.node, device.physical)
        self._physical = SysmanActivity(physical)
        self._functions = self._ze.items("zesDeviceEnumEnabledVFExp", physical.handle)
        if len(self._functions) != physical.virtual_functions:
            raise Unavailable(State.UNSUPPORTED, "Sysman does not list all of the GPU's virtual functions")
        self._own = self._functions.index(device.virtual_function().handle) if device.card.parent else None
        self._keys = [key for key in self._of_physical() if EngineGroup(key[0]).name.endswith("SINGLE")]
        super().__init__((None, kind) for kind, _ in self._keys)

    def _of_physical(self) -> _Counters:
        return _by_engine([engine.kind for engine in self._physical.engines], self._physical.counters())

    def _of_virtual(self, function: int) -> _Counters:
        engines = self._ze.items("zesVFManagementGetVFEngineUtilizationExp2", function)
        pairs = [(float(engine.activeCounterValue), float(engine.samplingCounterValue)) for engine in engines]
        counters = _by_engine([engine.vfEngineType for engine in engines], pairs)
        if not counters.keys() >= set(self._keys):
            raise Unavailable(State.FAILING, "the driver lacks some engines of a virtual function")
        return counters

    def counters(self) -> list[tuple[float, float]]:
        functions = [*map(self._of_virtual, self._functions), self._of_physical()]
        working = functions if self._own is None else [functions[self._own]]
        return [(sum(one[key][0] for one in working), sum(one[key][1] for one in functions)) for key in self._keys]


def sysman_activity(device: Device) -> Activity:
    """Intel's out-of-tree i915 counts the whole GPU by itself."""
    is_split = device.physical.driver == "xe" and (device.card.parent or device.virtual_functions)
    return FunctionActivity(device) if is_split else SysmanActivity(device)
