"""
Joins each sample to what came before it: the store, the kernel's log and operators' acknowledgements.

The sampler calls `ask`, then `catch_up`, `acknowledge` and `prepare` before the verdicts, `tell` for each GPU after its
verdict, and `record` at the end.
"""

import time
from collections import Counter
from collections.abc import Mapping

from exporter.events import Event, EventKind, new_event
from exporter.health.incidents import Incident
from exporter.model import Card, Status, Workload
from exporter.sampling.chronicle import MINUTE, Chronicle
from exporter.sampling.inventory import Inventory
from exporter.sampling.log_watch import LogWatch
from exporter.sampling.recall import Recall, replaced
from exporter.sampling.tracked import TrackedGpu
from exporter.state.journal import Journal
from exporter.state.memory import NodeMemory
from exporter.state.series import Values
from exporter.workloads.attribution import Attribution

Gpus = Mapping[str, TrackedGpu]


class History:
    """The node's past, as the sampler's thread sees it."""

    def __init__(self, inventory: Inventory, journal: Journal, log: LogWatch | None) -> None:
        self._inventory = inventory
        self._journal = journal
        self._log = log
        self._recall = Recall(inventory)
        self._chronicles: dict[TrackedGpu, Chronicle] = {}
        self.has_begun = False  # until the store is read, or is given up on, no GPU is known to be well
        self._memory: NodeMemory | None = None  # loaded, and not yet placed
        self._events: list[Event] = []  # of this sample
        self._incomplete: list[Event] = []  # the same, still without their GPU's verdict
        self._ports: dict[Card, list[str]] = {}
        self._missing = 0
        self._lost = 0
        self._lost_told_at = -MINUTE

    @property
    def reads_log(self) -> bool:
        return self._log is not None and self._log.is_up

    @property
    def is_quiet(self) -> bool:
        """Whether the store's past has been taken in, and all of the log."""
        return self.has_begun and self._memory is None and not (self._log and self._log.has_news)

    def sources(self) -> dict[str, Status]:
        found = {"kmsg": self._log.status if self._log else None, "state": self._journal.status}
        return {name: status for name, status in found.items() if status}

    def ask(self) -> None:
        self._journal.ask()

    def catch_up(self, gpus: Gpus) -> bool:
        """Learn what the store has. True if the inventory has changed."""
        self._memory = self._memory or self._journal.take_memory()
        if not self.has_begun and not self._journal.is_loading:
            self.has_begun = True
            if self._log:
                self._log.resume(self._memory.log_place if self._memory else None)
        if self._memory is None or self._inventory.sysfs.trouble:  # a failed listing would make every GPU gone
            return False
        self._incomplete += self._recall.place(self._memory, gpus)
        self._memory = None
        return True

    def acknowledge(self, gpus: Gpus) -> bool:
        """Restore the GPUs' memories, and act on acknowledgements. True if the inventory has changed."""
        self._recall.restore(gpus)
        moves = self._recall.new_addresses
        self._recall.new_addresses = {}  # only those from before the start have the old addresses
        acks = self._journal.take_acks() if self._recall.is_done else []
        for ack in acks:
            address = moves.get(ack.gpu, ack.gpu)
            if address in self._inventory.gone:
                self._recall.forget(address)
            elif address in gpus:
                gpus[address].acknowledge()
            self._incomplete.append(ack._replace(gpu=address))
        return bool(acks)

    def prepare(self, gpus: Gpus, now: float) -> None:
        """Hand each GPU what the log and its own counters have shown."""
        news = self._log.take(now) if self._log else None
        incidents: dict[str, list[Incident]] = {}
        resets = news.resets if news else Counter()
        for incident in news.incidents if news else ():
            for address in self._concerned(incident.address, gpus):
                incidents.setdefault(address, []).append(incident)
        self._lost += news.lost if news else 0
        for address, gpu in gpus.items():
            if gpu.notice_replacement():
                self._incomplete.append(replaced(address))
            gpu.ledger.catch_up()
            gpu.incidents = incidents.get(address, [])
            if self.reads_log:
                gpu.resets.settle(gpu.ledger, resets[address], now)

    def _concerned(self, address: str, gpus: Gpus) -> list[str]:
        """The GPU at an address, or those behind the port that has it."""
        if address in gpus:
            return [address]
        cards = [gpu.card for gpu in gpus.values() if not gpu.card.parent]
        self._ports = {card: self._ports.get(card) or self._inventory.sysfs.ports(card) for card in cards}
        return [card.address for card, ports in self._ports.items() if address in ports]

    def tell(self, gpu: TrackedGpu, attribution: Attribution, values: Values, now: float) -> list[Workload]:
        """Gives the culprit of each hang that has one."""
        address = gpu.card.address
        if gpu not in self._chronicles:
            self._chronicles[gpu] = Chronicle(gpu)
        chronicle = self._chronicles[gpu]
        for event in [event for event in self._incomplete if event.gpu == address]:
            self._incomplete.remove(event)
            self._events.append(chronicle.completed(event))
        blamed = [(each, attribution.culprit(address, each.pid, each.owner)) for each in gpu.incidents]
        culprits = [culprit for each, culprit in blamed if culprit and each.kind in (EventKind.HANG, EventKind.CULPRIT)]
        for culprit in culprits:
            attribution.charge_hang(address, culprit, now)
        if self.reads_log:
            chronicle.count(gpu.incidents, values)
        log = self._log
        self._events += chronicle.events(blamed, lambda: log.lines_since(address, now - MINUTE) if log else (), now)
        return culprits

    def record(self, gpus: Gpus, missing: int, now: float, *, is_last: bool = False) -> None:
        """`missing` is how many of the expected GPUs are not there."""
        if len(self._chronicles) > len(gpus):
            self._chronicles = {gpu: self._chronicles[gpu] for gpu in gpus.values() if gpu in self._chronicles}
        events = self._incomplete + self._events
        self._incomplete = []
        self._events = []
        if missing != self._missing:
            self._missing = missing
            message = f"the node lacks {missing} of its expected GPUs" if missing else "the node has its expected GPUs"
            events.append(new_event(time.time(), "", EventKind.MISSING, message))
        if self._lost and now - self._lost_told_at >= MINUTE:
            message = f"{self._lost} records of the kernel's log were overwritten before they could be read"
            events.append(new_event(time.time(), "", EventKind.OMITTED, message))
            self._lost = 0
            self._lost_told_at = now
        place = self._log.place if self._log else None
        self._journal.record(events, self._recall.due(gpus, place, now, at_once=bool(events) or is_last))
