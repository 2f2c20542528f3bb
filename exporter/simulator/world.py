"""A simulated node. The main process and the worker each make their own, and they agree because they share a clock."""

import time
from typing import Any

from exporter.simulator.gpu import SimulatedGpu
from exporter.simulator.models import MODELS
from exporter.simulator.pods import Pod


class World:
    """All the GPUs and pods of one scenario."""

    def __init__(self, spec: dict[str, Any]) -> None:
        """GPU `i` is `card<i>` on bus `first_bus + i`. Virtual functions are numbered after all the GPUs."""
        self.spec = spec
        self.hidden: set[str] = set()  # the GPUs that this process's driver may not open
        self._epoch: float = spec["epoch"]
        count = len(spec["gpus"])
        vfs = spec["vfs"]
        pods = None if spec["pods"] is None else [Pod(**pod) for pod in spec["pods"]]
        self.gpus = []
        for index, name in enumerate(spec["gpus"]):
            functions = [index, *range(count + index * vfs, count + (index + 1) * vfs)]
            own = None if pods is None else [pod for pod in pods if not set(functions).isdisjoint(pod.gpus)]
            self.gpus.append(SimulatedGpu(index, MODELS[name], spec, own, functions))
        # Each PCI function's GPU and index.
        self.functions = {
            f"{gpu.address[:-1]}{number}": (gpu, index)
            for gpu in self.gpus
            for number, index in enumerate(gpu.functions)
        }

    def now(self) -> float:
        return time.monotonic() - self._epoch
