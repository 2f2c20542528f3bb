"""What each container and job uses, from its DRM clients. `exporter.workloads` gives them names and series."""

import time
from typing import NamedTuple

from exporter.families.base import Device, Family, Reader, Readings, Unavailable
from exporter.kernel import fdinfo
from exporter.model import Status

_PATIENCE = 3  # samples for which a busy counter may be below its highest value before it counts as another client's


class Found(NamedTuple):
    client: fdinfo.Client
    owner: str  # that of the first process that holds it
    followed: bool  # see `Holding.followed`
    processes: set[tuple[int, int]]


class Known:
    """The highest busy counts that a client has shown."""

    def __init__(self, found: Found, *, from_zero: bool) -> None:
        self.busy = {name: 0 if from_zero else engine.busy for name, engine in found.client.engines.items()}
        self.processes, self.behind = found.processes, 0

    def advance(self, client: fdinfo.Client, ticks_per_second: float) -> dict[str, float]:
        """Busy seconds by task since the last sample, as a mean over the task's engines."""
        seconds: dict[str, float] = {}
        capacities: dict[str, int] = {}
        behind = False
        for name, engine in client.engines.items():
            gain = engine.busy - self.busy.setdefault(name, engine.busy)
            behind |= gain < 0
            unit = 1e9 if engine.clock is None else ticks_per_second
            task = fdinfo.TASKS[name]
            seconds.setdefault(task, 0.0)
            capacities[task] = capacities.get(task, 0) + engine.capacity
            if gain > 0 and unit:  # until the tick rate is known, the ticks wait
                self.busy[name] = engine.busy
                seconds[task] += gain / unit
        self.behind = self.behind + 1 if behind else 0
        if self.behind >= _PATIENCE:
            self.busy = {name: engine.busy for name, engine in client.engines.items()}
        return {task: busy / capacities[task] for task, busy in seconds.items()}


class Clients(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._known: dict[int, Known] = {}
        self._time: float | None = None
        self._clock: int | None = None  # xe's, which all clients of a GPU show alike
        self._ticks_per_second = 0.0
        self._timed = True  # until a client shows otherwise

    def _find(self) -> tuple[dict[int, Found], float]:
        """Each client once, and when the first was read."""
        found: dict[int, Found] = {}
        when = 0.0
        for holding in self.device.node.processes.holdings(self.device.card.address):
            client = fdinfo.parse(holding.text)
            if client and client.address == self.device.card.address:
                when = when or time.monotonic()
                entry = found.setdefault(client.id, Found(client, holding.owner, holding.followed, set()))
                entry.processes.add(holding.process)
        return found, when or time.monotonic()

    def _measure_clock(self, found: dict[int, Found], elapsed: float) -> None:
        clock = next((engine.clock for one in found.values() for engine in one.client.engines.values()), None)
        if clock is not None and self._clock is not None and clock > self._clock and elapsed:
            self._ticks_per_second = (clock - self._clock) / elapsed
        self._clock = clock

    def read(self, out: Readings) -> Status:
        if not self.device.node.processes.scanned:
            raise Unavailable("busy", "the processes have not been listed yet")
        found, now = self._find()
        elapsed, self._time = now - (self._time or now), now
        self._measure_clock(found, elapsed)
        owners: dict[str, tuple[dict[str, float], int | None]] = {}
        before, self._known = self._known, {}
        for number, one in found.items():
            known = before.get(number)
            if known is None or known.processes.isdisjoint(one.processes):  # new, or its number is used again
                # A client that was opened since the last sample did all its work in this one.
                known = Known(one, from_zero=known is None and one.followed and elapsed > 0)
            self._known[number], known.processes = known, one.processes
            busy, memory = owners.get(one.owner, ({}, None))
            for task, seconds in known.advance(one.client, self._ticks_per_second).items():
                busy[task] = min(busy.get(task, 0.0) + seconds, elapsed)
            owners[one.owner] = busy, memory if one.client.memory is None else (memory or 0) + one.client.memory
        if found:
            self._timed = any(one.client.engines for one in found.values())
        gap = self._gap()
        self.device.usage = (elapsed, gap is None, self._timed, owners)
        if not self._timed:
            return Status("unsupported", "", "this kernel gives no busy time for DRM clients", "fdinfo")
        if gap:
            return gap._replace(state="ok", source="fdinfo") if found else gap
        return Status("ok", "fdinfo")

    def _gap(self) -> Status | None:
        """Why there may be clients that can't be seen."""
        node = self.device.node
        if node.sidecar:
            return None
        if not node.all_processes:
            return Status("forbidden", "", "only the processes of this PID namespace can be seen", "processes")
        if node.processes.denied:
            return Status("forbidden", "", "the descriptors of some processes can't be read", "ptrace")
        return None


FAMILY = Family("clients", "Each workload's own use, from DRM fdinfo", (), Clients, vital=False, virtual=True)
