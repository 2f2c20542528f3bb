"""What each container and job uses, from its DRM clients. `exporter.workloads` gives them names and series."""

import time
from typing import NamedTuple

from exporter.families.base import Device, Family, Reader, Readings, Unavailable
from exporter.kernel import fdinfo
from exporter.model import Status

_PATIENCE = 3  # samples for which a client may be unreadable, or below its highest count, and still be the same one
_SECOND_LOOK_SECONDS = 0.03


class Found(NamedTuple):
    client: fdinfo.Client
    owner: str  # that of the first process that holds it
    followed: bool  # see `Holding.followed`
    processes: set[tuple[int, int]]


class Known:
    """The highest busy counts that a client has shown."""

    def __init__(self, found: Found, *, from_zero: bool) -> None:
        self.busy = {name: 0 if from_zero else engine.busy for name, engine in found.client.engines.items()}
        self.processes, self.behind, self.missed = found.processes, 0, 0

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
            if gain > 0:
                self.busy[name] = engine.busy
                seconds[task] += gain / unit if unit else 0.0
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
        self._watchful = False  # whether the last sample had a fresh list of processes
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
        if elapsed and self._clock is not None and not self._ticks_per_second:  # the first client: look twice
            time.sleep(_SECOND_LOOK_SECONDS)
            found, self._time = self._find()
            self._measure_clock(found, self._time - now)
            elapsed += self._time - now
        watchful, self._watchful = self._watchful, not self._overdue()
        owners: dict[str, tuple[dict[str, float], int | None]] = {}
        before, self._known = self._known, {}
        blind = False  # whether a client has worked, and nothing tells when
        for number, one in found.items():
            known = before.get(number)
            if known is None or known.processes.isdisjoint(one.processes):  # new, or its number is used again
                # A client that was opened since the last sample did all its work in this one.
                known = Known(one, from_zero=known is None and one.followed and watchful)
                blind |= elapsed > 0 and any(known.busy.values())
            self._known[number], known.processes, known.missed = known, one.processes, 0
            busy, memory = owners.get(one.owner, ({}, None))
            for task, seconds in known.advance(one.client, self._ticks_per_second).items():
                busy[task] = min(busy.get(task, 0.0) + seconds, elapsed)
            owners[one.owner] = busy, memory if one.client.memory is None else (memory or 0) + one.client.memory
        for number in before.keys() - found.keys():  # one that could not be read must not come back as new
            before[number].missed += 1
            if before[number].missed < _PATIENCE:
                self._known[number] = before[number]
        if found:
            self._timed = any(one.client.engines for one in found.values())
        gap = self._gap()
        self.device.usage = (elapsed, gap is None and not blind, self._timed, owners)
        if not self._timed:
            return Status("unsupported", "", "this kernel gives no busy time for DRM clients", "fdinfo")
        if gap:
            return gap._replace(state="ok", source="fdinfo") if found else gap
        return Status("ok", "fdinfo")

    def _overdue(self) -> bool:
        """Whether the search for new clients is stuck, as it can be on another GPU that hangs."""
        since = self.device.node.processes.scanning_since
        return since is not None and time.monotonic() - since > self.device.node.interval / 2

    def _gap(self) -> Status | None:
        """Why there may be clients that can't be seen."""
        node = self.device.node
        if not self._watchful:
            return Status("busy", "", "the search for new processes has not ended")
        if node.sidecar:
            return None
        if not node.all_processes:
            return Status("forbidden", "", "only the processes of this PID namespace can be seen", "processes")
        if node.processes.denied:
            return Status("forbidden", "", "the descriptors of some processes can't be read", "ptrace")
        return None


FAMILY = Family("clients", "Each workload's own use, from DRM fdinfo", (), Clients, vital=False, virtual=True)
