"""
The floor: a bare loop that makes each driver call that the default families need, as often as they need it, with
arguments that are built once. It also reads the files that tell of each DRM client. It does nothing with the answers.
"""

import ctypes
import itertools
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from glob import glob
from pathlib import Path
from typing import Any

from exporter.kernel import files
from exporter.levelzero import api
from exporter.levelzero.constants import EngineGroup, FrequencyDomain
from exporter.levelzero.functions import FUNCTIONS

Call = Callable[[], object]

LOOK, SAMPLE, MINUTE = 1, 5, 60  # seconds
# By the function that lists the handles (none for the device itself): what is called on each, and how often.
CALLS = {
    "": {
        "zesDeviceGetState": SAMPLE,
        "zesDevicePciGetStats": SAMPLE,
        "zesDevicePciGetState": MINUTE,
        "zesDeviceGetEccState": MINUTE,
    },
    "zesDeviceEnumPowerDomains": {"zesPowerGetEnergyCounter": SAMPLE, "zesPowerGetLimitsExt": MINUTE},
    "zesDeviceEnumTemperatureSensors": {"zesTemperatureGetState": SAMPLE},
    "zesDeviceEnumFrequencyDomains": {"zesFrequencyGetState": LOOK, "zesFrequencyGetRange": MINUTE},
    "zesDeviceEnumEngineGroups": {"zesEngineGetActivity": SAMPLE},
    "zesDeviceEnumMemoryModules": {"zesMemoryGetState": SAMPLE, "zesMemoryGetBandwidth": SAMPLE},
    "zesDeviceEnumRasErrorSets": {"zesRasGetStateExp": SAMPLE},
    "zesDeviceEnumFans": {"zesFanGetState": SAMPLE},
    "zesDeviceEnumPerformanceFactorDomains": {"zesPerformanceFactorGetConfig": MINUTE},
}


def _prepared(library: Any, name: str, handle: int) -> Call:
    *inputs, result = FUNCTIONS[name][1:]
    if inputs and hasattr(inputs[0], "contents"):  # a list, with room for all of it
        return partial(getattr(library, name), handle, ctypes.c_uint32(16), (result._type_ * 16)())
    return partial(getattr(library, name), handle, *[0] * len(inputs), api.blank(result._type_))


def _calls() -> Iterator[tuple[Call, int]]:
    library = api.load("libze_loader.so.1")
    ze: Any = api.LevelZero(library)  # the calls are named by a table
    ze.call("zesInit", 0)
    for device, (lister, names) in itertools.product(
        ze.items("zesDeviceGet", *ze.items("zesDriverGet")), CALLS.items()
    ):
        for handle, (name, period) in itertools.product(
            ze.items(lister, device) if lister else [device], names.items()
        ):
            if (
                name == "zesEngineGetActivity"
                and ze.get("zesEngineGetProperties", handle).type == EngineGroup.MEDIA_ENCODE_SINGLE
            ):
                continue  # the same counter as its decoder's
            if period == LOOK and ze.get("zesFrequencyGetProperties", handle).type != FrequencyDomain.GPU:
                period = SAMPLE  # only the GPU domain has throttle reasons of its own
            if not (call := _prepared(library, name, handle))():  # what the card lacks is not asked again
                yield call, period


def _client_files() -> list[str]:
    """The fdinfo of each open render node. The out-of-tree i915 has a folder in sysfs for each client instead."""
    if folders := glob("/sys/class/drm/card*/clients/*"):
        names = "pid", "busy/*", "total_device_memory_buffer_objects/prelim_resident_*"
        return [path for folder in folders for name in names for path in glob(f"{folder}/{name}")]
    links = (link for link in glob("/proc/[0-9]*/fd/*") if files.link_target(link).startswith("/dev/dri/"))
    # The clients are the processes that have no driver of their own loaded.
    theirs = (link for link in links if "libze" not in Path(link).parents[1].joinpath("maps").read_text())
    return [link.replace("/fd/", "/fdinfo/") for link in theirs]


def _read(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.read(descriptor, 4096)
    os.close(descriptor)


def main() -> None:
    calls: list[tuple[Call, int]] = [(partial(_read, path), SAMPLE) for path in _client_files()]
    calls += _calls()
    due = {step: [call for call, period in calls if step % period == 0] for step in (LOOK, SAMPLE, MINUTE)}
    print(len(calls), flush=True)
    started = time.monotonic()
    for second in itertools.count(1):
        time.sleep(max(started + second - time.monotonic(), 0))
        for call in due[MINUTE if second % MINUTE == 0 else SAMPLE if second % SAMPLE == 0 else LOOK]:
            call()


if __name__ == "__main__":
    main()
