"""Print the versions of the exporter, the Level Zero loader, and each GPU's kernel driver and firmware."""

import argparse
import dataclasses

from exporter import __version__
from exporter.commands import local
from exporter.config.settings import OPENING, Settings
from exporter.families import FAMILIES

SETTINGS = (*OPENING, "gpus")
DEFAULTS = {"log.level": "error"}


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    print(f"sysman-exporter {__version__}", flush=True)
    others = tuple(name for name, family in FAMILIES.items() if not family.identifies)
    settings = dataclasses.replace(settings, families_disable=others, kubelet_socket="", kubernetes_watch_pods=False)
    with local.started(settings) as (_, snapshot):
        print(f"Python {snapshot.versions['python_version']}")
        print(f"Level Zero loader {snapshot.versions.get('loader_version', 'unknown')}")
        print(f"Level Zero driver {snapshot.versions.get('driver_version', 'unknown')}")
        if snapshot.problem:
            print(f"  {snapshot.problem}")
        for gpu in snapshot.gpus:
            kernel = " ".join(gpu.info[key] for key in ("hw.gpu.kernel_driver", "hw.driver_version") if key in gpu.info)
            print(f"{gpu.address} {gpu.info.get('hw.model', '')}".rstrip())
            print(f"  kernel driver {kernel or 'unknown'}\n  firmware {gpu.info.get('hw.firmware_version', 'unknown')}")
    return 0
