"""What each container and job uses, from its DRM clients. `exporter.workloads` gives them names and series."""

import time
from itertools import islice
from typing import NamedTuple

from exporter.families.activity_evidence import AWAKE_THROUGHOUT, CLEARLY_BUSY
from exporter.families.base import ClientLoad, Device, Family, OwnerUsage, Reader, Readings, Unavailable, Usage
from exporter.families.compute_engines import ComputeMode
from exporter.kernel import fdinfo
from exporter.kernel.client_folders import ClientFolders
from exporter.model import Need, Source, State, Status

_MOST_MISSES = 3  # samples for which a client may be unreadable, or below its highest count, and still be the same one
_MOST_THREADS = 8192  # of one GPU's clients
_SECOND_LOOK_SECONDS = 0.03
_LUMPY_SECONDS = 600.0  # for how long after one lump more are expected
_LUMPS = "this kernel adds a client's busy time only when its work is interrupted, so there is no utilization"
GUESTS_ARE_UNSEEN = "a virtual machine's work shows in no client"

EngineSeconds = dict[str, float]  # by class of engine, summed over the class's engines


class Found(NamedTuple):
    """One DRM client, as it is in this sample."""

    client: fdinfo.Client
    owner: str  # that of the first process that holds it
    followed: bool  # see `Holding.followed`
    processes: set[tuple[int, int]]
    host_memory: int | None = None
    has_owner: bool = True


class Known:
    """The highest busy counts that a client has shown."""

    def __init__(self, found: Found, *, from_zero: bool) -> None:
        self.busy = {name: 0 if from_zero else engine.busy for name, engine in found.client.engines.items()}
        self.owner = found.owner
        self.processes = found.processes
        self.behind = 0
        self.missed = 0
        self.stood_still = False  # in the last sample

    def gains(self, client: fdinfo.Client, ticks_per_second: float) -> EngineSeconds:
        """Its busy time since the last sample."""
        seconds = dict.fromkeys(client.engines, 0.0)
        behind = False
        for name, engine in client.engines.items():
            gain = engine.busy - self.busy.setdefault(name, engine.busy)
            behind |= gain < 0
            if gain > 0:
                self.busy[name] = engine.busy
                unit = 1e9 if engine.clock is None else ticks_per_second
                seconds[name] = gain / unit if unit else 0.0
        self.behind = self.behind + 1 if behind else 0
        if self.behind >= _MOST_MISSES:
            self.busy = {name: engine.busy for name, engine in client.engines.items()}
        return seconds


def _by_task(seconds: EngineSeconds, capacities: dict[str, int], most: float) -> dict[str, float]:
    sums: dict[str, float] = {}
    engines: dict[str, int] = {}
    for name, busy in seconds.items():
        task = fdinfo.TASKS[name]
        sums[task] = sums.get(task, 0.0) + busy
        engines[task] = engines.get(task, 0) + capacities[name]
    return {task: min(busy / engines[task], most) for task, busy in sums.items()}


def _busiest(seconds: EngineSeconds, capacities: dict[str, int], most: float) -> float:
    """The task media has two classes of engine, and one that is idle must not halve the other."""
    return min(max((busy / capacities[name] for name, busy in seconds.items()), default=0.0), most)


def _add(total: EngineSeconds, more: EngineSeconds) -> None:
    for name, seconds in more.items():
        total[name] = total.get(name, 0.0) + seconds


class _Tally:
    """Adds up the clients of one sample."""

    def __init__(self, capacities: dict[str, int]) -> None:
        self.capacities = capacities
        self.all_seconds: EngineSeconds = {}
        self.changed_owners: frozenset[str] = frozenset()
        self._seconds: dict[str, EngineSeconds] = {}  # these three by owner
        self._memory: dict[str, int] = {}
        self._host_memory: dict[str, int] = {}

    def add(self, found: Found, seconds: EngineSeconds) -> None:
        _add(self.all_seconds, seconds)
        if found.has_owner:
            _add(self._seconds.setdefault(found.owner, {}), seconds)
            for sizes, size in ((self._memory, found.client.memory), (self._host_memory, found.host_memory)):
                if size is not None:
                    sizes[found.owner] = sizes.get(found.owner, 0) + size

    def usage(self, elapsed: float, *, complete: bool, timed: bool, lumpy: bool) -> Usage:
        most = float("inf") if lumpy else elapsed
        owners = {
            owner: OwnerUsage(_by_task(seconds, self.capacities, most), self._memory.get(owner))
            for owner, seconds in self._seconds.items()
        }
        busiest = {owner: _busiest(seconds, self.capacities, most) for owner, seconds in self._seconds.items()}
        return Usage(elapsed, complete, timed, owners, busiest, self._host_memory, lumpy, {}, self.changed_owners)

    def load(self, elapsed: float) -> dict[str, float]:
        general = _busiest(self.all_seconds, self.capacities, elapsed)
        return _by_task(self.all_seconds, self.capacities, elapsed) | {"general": general}


class Clients(Reader):
    """Follows each DRM client of one GPU from sample to sample."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        folders = ClientFolders(device.folder, device.card) if device.card.driver == "i915" else None
        self._folders = folders if folders and folders.exist else None
        self._owners: dict[tuple[int, int], str] = {}  # of the clients in those folders, by client and thread
        self._processes: dict[int, str] = {}  # the owners of this sample's clients, by PID
        self._known: dict[int, Known] = {}
        self._time: float | None = None
        self._clock: int | None = None  # xe's, which all clients of a GPU show alike
        self._ticks_per_second = 0.0
        self._scan_was_fresh = False  # whether the last sample had a fresh list of processes
        self._timed = True  # until a client shows otherwise
        self._silent: set[tuple[int, int]] = set()  # processes that hold the GPU, and whose fdinfo does not say so
        self._lumpy_until = 0.0
        # Only the out-of-tree driver knows a GPU of two tiles.
        self._mode = ComputeMode(len({gt.tile for gt in device.gts()}) or 1 if self._folders else 1)

    def _find(self) -> tuple[dict[int, Found], float]:
        """Each client once, and when the first was read."""
        if self._folders and not (self.device.node.sees_one_pod and not self.device.node.all_processes):
            return self._find_in_sysfs(self._folders)
        found: dict[int, Found] = {}
        when = 0.0
        self._silent = set()
        self._processes = {}
        for holding in self.device.node.processes.holdings(self.device.card.address):
            client = fdinfo.parse(holding.text)
            if client and client.address == self.device.card.address:
                when = when or time.monotonic()
                if client.id not in found:
                    found[client.id] = Found(
                        client, holding.owner, holding.followed, set(), fdinfo.host_memory(holding.text)
                    )
                found[client.id].processes.add(holding.process)
                self._processes[holding.process[0]] = holding.owner
            elif holding.text and "drm-" not in holding.text:
                self._silent.add(holding.process)
        return found, when or time.monotonic()

    def _find_in_sysfs(self, folders: ClientFolders) -> tuple[dict[int, Found], float]:
        """The ids there are the host's, so only the host's procfs tells whose they are."""
        node = self.device.node
        found = {}
        when = time.monotonic()
        owners = self._owners
        self._owners = {}
        for pid, client in folders.clients():
            key = (client.id, pid)
            try:  # a thread may end before its client, so its owner is kept
                if node.all_processes:
                    self._owners[key] = owners[key] if key in owners else node.processes.owner_of(pid)
            except OSError:
                pass
            found[client.id] = Found(client, self._owners.get(key, ""), True, {(0, 0)}, None, key in self._owners)
        self._processes = {pid: owner for (_, pid), owner in self._owners.items()}
        return found, when

    def _measure_clock(self, found: dict[int, Found], elapsed: float) -> None:
        clock = next((engine.clock for one in found.values() for engine in one.client.engines.values()), None)
        # The clock may stand still while the card sleeps.
        if clock is not None and self._clock is not None and clock > self._clock and elapsed:
            self._ticks_per_second = (clock - self._clock) / elapsed
        self._clock = clock

    def _look(self) -> tuple[dict[int, Found], float]:
        """The clients, and the seconds since the last sample."""
        found, now = self._find()
        elapsed = max(now - (self._time or now) - self.device.rested_seconds, 0.0)
        self._time = now
        self._measure_clock(found, 0.0 if self.device.rested_seconds else elapsed)
        if elapsed and self._clock is not None and not self._ticks_per_second:  # the first client: look twice
            time.sleep(_SECOND_LOOK_SECONDS)
            found, self._time = self._find()
            self._measure_clock(found, self._time - now)
            elapsed += self._time - now
        return found, elapsed

    def _follow(self, found: dict[int, Found], elapsed: float, *, scan_was_fresh: bool) -> tuple[_Tally, bool]:
        """Tallies what each client has gained. False if one has worked, and nothing tells when."""
        before = self._known
        self._known = {}
        placed = True
        gains = {}
        new = set()
        for number, one in found.items():
            known = before.get(number)
            if known is None or known.processes.isdisjoint(one.processes):  # new, or its number is used again
                # A client that was opened since the last sample did all its work in this one.
                if known is None and one.followed and scan_was_fresh:
                    new.add(number)
                known = Known(one, from_zero=number in new)
                placed &= not (elapsed > 0 and any(known.busy.values()))
            gains[number] = known.gains(one.client, self._ticks_per_second)
            known.processes = one.processes
            self._known[number] = known
        tally = _Tally(self._capacities(found, gains, elapsed, new))
        gone = (known.owner for number, known in before.items() if number not in found and not known.missed)
        tally.changed_owners = frozenset((*gone, *(found[number].owner for number in new)))
        for number, seconds in gains.items():
            known = self._known[number]
            tally.add(found[number], seconds)
            if known.stood_still and not known.missed and _busiest(seconds, tally.capacities, 1e9) > 1.5 * elapsed:
                self._lumpy_until = time.monotonic() + _LUMPY_SECONDS
            known.missed = 0
            known.stood_still = not any(seconds.values())
        for number in before.keys() - found.keys():  # one that could not be read must not come back as new
            before[number].missed += 1
            if before[number].missed < _MOST_MISSES:
                self._known[number] = before[number]
        return tally, placed

    def _capacities(
        self, found: dict[int, Found], gains: dict[int, EngineSeconds], elapsed: float, new: set[int]
    ) -> dict[str, int]:
        """How many engines of each class have to work for the GPU to be full."""
        engines = {name: engine for one in found.values() for name, engine in one.client.engines.items()}
        capacities = {name: engine.capacity for name, engine in engines.items()}
        for name, engine in engines.items():
            if fdinfo.TASKS[name] == "compute" and engine.clock is None:  # i915's
                if self._mode.follow({number: each.get(name, 0.0) for number, each in gains.items()}, elapsed, new):
                    self._lumpy_until = 0.0  # what seemed a lump was the work of several engines
                capacities[name] = self._mode.engines(engine.capacity)
        return capacities

    def read(self, out: Readings) -> Status:
        device = self.device
        if device.card.parent and not device.card.render:
            raise Unavailable(State.UNSUPPORTED, GUESTS_ARE_UNSEEN)
        if not device.node.processes.scanned:
            raise Unavailable(State.BUSY, "the processes have not been listed yet")
        was_silent = self._silent
        found, elapsed = self._look()
        scan_was_fresh = self._scan_was_fresh
        self._scan_was_fresh = not self._overdue()
        tally, is_placed = self._follow(found, elapsed, scan_was_fresh=scan_was_fresh)
        # A descriptor that was closed and used again is silent too, but only once.
        certain = is_placed and not self._silent
        if found or self._silent & was_silent:
            self._timed = any(one.client.engines for one in found.values())
        gap = self._gap()
        sees_all = gap is None or (self._folders is not None and not device.node.sees_one_pod)
        if found and self._timed and elapsed and certain:
            worked = any(tally.all_seconds.values())
            device.activity.clients_worked = worked if sees_all else worked or None
        device.activity.has_no_client = sees_all and not (
            found or self._silent or device.node.sees_one_pod or device.card.parent
        )
        lumpy = time.monotonic() < self._lumpy_until or (
            device.activity.clients_worked is False and (device.activity.awake_share or 0.0) > AWAKE_THROUGHOUT
        )
        complete = gap is None and certain and all(one.has_owner for one in found.values())
        device.usage = tally.usage(elapsed, complete=complete, timed=self._timed, lumpy=lumpy)
        if not found and (device.activity.awake_share or 0.0) > CLEARLY_BUSY:
            device.usage = device.usage._replace(may_have_had_clients=True)
        if device.node.all_processes:
            device.usage = device.usage._replace(processes=self._with_threads(self._processes))
        source = Source.SYSFS if self._folders else Source.FDINFO
        if not self._timed:
            return Status(State.UNSUPPORTED, Source.NONE, "this kernel gives no busy time for DRM clients", Need.FDINFO)
        if sees_all and not lumpy:
            device.client_load = ClientLoad(elapsed, tally.load(elapsed) if certain else None, source)
        if gap:
            return gap._replace(state=State.OK, source=source) if device.usage.owners else gap
        if lumpy or (device.activity.clients_worked is False and device.activity.outran_clients):
            return Status(State.OK, source, _LUMPS, Need.LUMPS)
        return Status(State.OK, source)

    def _with_threads(self, owners: dict[int, str]) -> dict[int, str]:
        """For a hang, i915 names the thread that made the context."""
        if self.device.card.driver != "i915":
            return owners
        processes = self.device.node.processes
        threads = ((thread, owner) for pid, owner in owners.items() for thread in processes.threads(pid))
        return dict(islice(threads, _MOST_THREADS)) | owners

    def _overdue(self) -> bool:
        """Whether the search for new clients is stuck, as it can be on another GPU that hangs."""
        since = self.device.node.processes.scanning_since
        return since is not None and time.monotonic() - since > self.device.node.interval / 2

    def _gap(self) -> Status | None:
        """Why there may be clients that can't be seen, or whose owners can't."""
        node = self.device.node
        if not self._scan_was_fresh and not self._folders:
            return Status(State.BUSY, Source.NONE, "the search for new processes has not ended")
        if node.processes.has_left_out and not self._folders:
            return Status(
                State.FAILING, Source.NONE, "there are too many processes or GPU descriptors to follow them all"
            )
        if node.sees_one_pod:
            return None
        if not node.all_processes:
            return Status(
                State.FORBIDDEN,
                Source.NONE,
                "only the processes of this PID namespace can be seen",
                Need.PROCESSES,
                by_choice=True,
            )
        if node.processes.denied and not self._folders:
            return Status(State.FORBIDDEN, Source.NONE, "the descriptors of some processes can't be read", Need.PTRACE)
        return None


FAMILY = Family(
    "clients",
    "Each workload's own use, from its DRM clients",
    (),
    Clients,
    vital=False,
    virtual=True,
    of_processes=True,
)
