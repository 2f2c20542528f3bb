"""The kernel's log of a simulated node: each scripted incident, in the words of its GPU's kernel driver."""

import time
from collections import deque
from typing import Any

from exporter.events import EventKind
from exporter.kernel.kmsg import Record
from exporter.simulator.gpu import SimulatedGpu
from exporter.simulator.world import World

_XE = {
    EventKind.HANG: (
        "Tile0: GT0: Engine reset: engine_class=ccs, logical_mask: 0x1, guc_id={number}, state=0x3",
        "Tile0: GT0: Timedout job: seqno=71, lrc_seqno=71, guc_id={number}, flags=0x0 in {name} [{pid}]",
        "Xe device coredump has been created",
    ),
    EventKind.GT_RESET: ("Tile0: GT0: reset queued", "Tile0: GT0: reset started", "Tile0: GT0: reset done"),
    EventKind.RESET_FAILED: ("*ERROR* Tile0: GT0: GuC engine reset request failed on 4:0 because 0x00000000",),
    EventKind.PAGE_FAULT: ("Tile0: GT0: Fault response: Unsuccessful -EINVAL",),
    EventKind.FIRMWARE: ("*ERROR* Tile0: GT0: GuC Exception notification",),
    EventKind.HARDWARE_ERROR: ("*ERROR* [Hardware Error]: HEC FW Fatal uncorrectable-errors reported, bit[0] is set",),
    EventKind.WEDGED: (
        "*ERROR* CRITICAL: Xe has declared device {address} as wedged.",
        "device wedged, needs recovery",
    ),
}
_I915 = {
    EventKind.HANG: ("GPU HANG: ecode 12:10:85def5fa{in_process}", "{name}[{pid}] context reset due to GPU hang"),
    EventKind.GT_RESET: ("GT0: Resetting chip for stopped heartbeat on ccs0",),
    EventKind.RESET_FAILED: ("*ERROR* GT0: Failed to reset chip",),
    EventKind.PAGE_FAULT: ("page fault @ 0x00007f5a1c000000",),
    EventKind.FIRMWARE: ("*ERROR* GT0: GUC: Exception notification",),
    EventKind.HARDWARE_ERROR: ("[Hardware Error]: GT0 detected FPU FATAL error",),
    EventKind.WEDGED: ("device wedged, needs recovery",),
}


def _lines(gpu: SimulatedGpu, event: dict[str, Any], number: int) -> list[str]:
    kind = event.get("incident") or (EventKind.WEDGED if event.get("fault") == "wedged" else None)
    if kind is None:
        return []
    # A pod that the hang has ended is the one that ran just before.
    pods = [pod for moment in (event["at"], event["at"] - 0.001) for pod in gpu.pods(moment)]
    pid = next((pod.number for pod in pods if pod.name == event.get("pod")), -1)
    words = {"address": gpu.address, "number": number, "name": "python3" if pid > 0 else "no process", "pid": pid}
    words["in_process"] = f", in python3 [{pid}]" * (pid > 0)
    shapes = _XE[kind] if gpu.model.driver == "xe" else _I915[kind][: None if pid > 0 else 1]
    return [f"{gpu.model.driver} {gpu.address}: [drm] {shape.format(**words)}" for shape in shapes]


class SimulatedLog:
    """Gives each record when its time has come (see `kmsg.Log`)."""

    def __init__(self, world: World) -> None:
        self.identity = f"simulation {world.spec['epoch']}"
        self.is_optional = False
        self._world = world
        self._coming: deque[Record] = deque()
        self._has_looked = False  # what is scripted for the very start is no history

    def open(self) -> None:
        scripted = sorted(
            ((event, gpu) for gpu in self._world.gpus for event in gpu.events), key=lambda one: one[0]["at"]
        )
        self._coming.clear()
        for number, (event, gpu) in enumerate(scripted):
            for text in _lines(gpu, event, number):
                self._coming.append(Record(len(self._coming), event["at"], text, gpu.address))

    def read(self) -> list[Record] | None:
        is_due = self._has_looked and self._coming and self._coming[0].seconds <= self._world.now()
        self._has_looked = True
        return [self._coming.popleft()] if is_due else None

    def wait(self) -> None:
        time.sleep(min(max(self._coming[0].seconds - self._world.now(), 0), 3600) if self._coming else 3600)
