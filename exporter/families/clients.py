"""What each container and job uses, from its DRM clients. `exporter.workloads` gives them names and series."""

import time

from exporter.families.base import Device, Family, Reader, Readings, Unavailable
from exporter.kernel import fdinfo
from exporter.model import Status

_PATIENCE = 3  # samples for which a busy counter may be below its highest value before it counts as another client's


class Known:
    """A client as it was last seen."""

    def __init__(self, client: fdinfo.Client, processes: set[tuple[int, int]]) -> None:
        self.engines, self.processes, self.behind = dict(client.engines), processes, 0

    def advance(self, client: fdinfo.Client, elapsed: float) -> dict[str, float]:
        """Busy seconds by task since the last sample, as a mean over the task's engines."""
        seconds: dict[str, float] = {}
        capacities: dict[str, int] = {}
        behind = False
        for name, engine in client.engines.items():
            before = self.engines.get(name, engine)
            behind |= engine.busy < before.busy
            self.engines[name] = engine._replace(busy=before.busy) if engine.busy < before.busy else engine
            if engine.clock is None or before.clock is None:
                ticks_per_second = 1e9
            else:
                ticks_per_second = (engine.clock - before.clock) / elapsed if elapsed else 0.0
            gain = max(engine.busy - before.busy, 0) / ticks_per_second if ticks_per_second > 0 else 0.0
            task = fdinfo.TASKS[name]
            seconds[task], capacities[task] = seconds.get(task, 0.0) + gain, capacities.get(task, 0) + engine.capacity
        self.behind = self.behind + 1 if behind else 0
        if self.behind >= _PATIENCE:
            self.engines = dict(client.engines)
        return {task: busy / capacities[task] for task, busy in seconds.items()}


class Clients(Reader):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._known: dict[int, Known] = {}
        self._time: float | None = None
        self._timed = True  # until a client shows otherwise

    def _find(self) -> dict[int, tuple[fdinfo.Client, str, set[tuple[int, int]]]]:
        """Each client once, with the owner of the first process that holds it, and all that do."""
        found: dict[int, tuple[fdinfo.Client, str, set[tuple[int, int]]]] = {}
        for holding in self.device.node.processes.holdings(self.device.card.address):
            client = fdinfo.parse(holding.text)
            if client and client.address == self.device.card.address:
                found.setdefault(client.id, (client, holding.owner, set()))[2].add(holding.process)
        return found

    def read(self, out: Readings) -> Status:
        node = self.device.node
        if not node.processes.scanned:
            raise Unavailable("busy", "the processes have not been listed yet")
        found, now = self._find(), time.monotonic()
        elapsed, self._time = now - (self._time or now), now
        owners: dict[str, tuple[dict[str, float], int | None]] = {}
        before, self._known = self._known, {}
        for number, (client, owner, processes) in found.items():
            known = before.get(number)
            if known is None or known.processes.isdisjoint(processes):  # new, or its number is used again
                known = Known(client, processes)
            self._known[number], known.processes = known, processes
            busy, memory = owners.get(owner, ({}, None))
            for task, seconds in known.advance(client, elapsed).items():
                busy[task] = min(busy.get(task, 0.0) + seconds, elapsed)
            owners[owner] = busy, memory if client.memory is None else (memory or 0) + client.memory
        if found:
            self._timed = any(client.engines for client, _, _ in found.values())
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
