"""Print, as JSON, the handles of one card on the real driver and on the simulator. Runs on the rig."""

import json
import sys
import time

from exporter.levelzero import api, structs
from exporter.levelzero.constants import FanUnit
from exporter.simulator import scenario
from exporter.simulator.driver import Driver
from exporter.simulator.world import World

# What lists them, what describes them, the property that tells their kind, and the calls that read them.
KINDS = {
    "PowerDomains": ("zesPowerGetProperties", None, ["zesPowerGetEnergyCounter"]),
    "FrequencyDomains": ("zesFrequencyGetProperties", "type", ["zesFrequencyGetState", "zesFrequencyGetRange"]),
    "TemperatureSensors": ("zesTemperatureGetProperties", "type", ["zesTemperatureGetState"]),
    "MemoryModules": ("zesMemoryGetProperties", "location", ["zesMemoryGetState", "zesMemoryGetBandwidth"]),
    "EngineGroups": ("zesEngineGetProperties", "type", ["zesEngineGetActivity"]),
    "RasErrorSets": ("zesRasGetProperties", "type", []),
    "PerformanceFactorDomains": ("zesPerformanceFactorGetProperties", "engines", ["zesPerformanceFactorGetConfig"]),
}


def outcome(ze, call, *inputs):
    try:
        ze.get(call, *inputs)
    except api.LevelZeroError as error:
        return str(error)
    return "works"


def describe(library):
    ze = api.LevelZero(library)
    ze.call("zesInit", 0)
    (driver,) = ze.items("zesDriverGet")
    (device,) = ze.items("zesDeviceGet", driver)
    properties = ze.get("zesDeviceGetProperties", device)
    found = {
        "device": [api.text(properties.modelName), properties.core.deviceId, properties.numSubdevices],
        "link counters": outcome(ze, "zesDevicePciGetStats", device),
        "fans": [outcome(ze, "zesFanGetState", fan, FanUnit.RPM) for fan in ze.items("zesDeviceEnumFans", device)],
    }
    for name, (getter, field, reads) in KINDS.items():
        found[name] = []
        for handle in ze.items(f"zesDeviceEnum{name}", device):
            part = ze.get(getter, handle)
            kind = (
                getattr(part, field) if field else ze.get_extended(getter, handle, structs.PowerPropertiesExt)[1].domain
            )
            tile = part.subdeviceId if part.onSubdevice else None
            found[name].append([kind, tile, *(outcome(ze, call, handle) for call in reads)])
    return found


if __name__ == "__main__":
    simulated = Driver(World({**scenario.load(sys.argv[1]), "epoch": time.monotonic()}))
    print(json.dumps([describe(api.load("libze_loader.so.1")), describe(simulated)]))
