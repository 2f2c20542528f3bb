"""Gives each GPU its past when the exporter starts, and gathers what the next exporter is to know."""

import time
from collections.abc import Mapping

from exporter.events import Event, EventKind, new_event
from exporter.health.placement import place
from exporter.sampling.inventory import Inventory
from exporter.sampling.tracked import TrackedGpu
from exporter.state.memory import GpuMemory, LogPlace, NodeMemory

_WRITE_SECONDS = 60.0
_LONGEST_SILENCE = 86400.0  # so that old events go even if nothing happens
_CLOCK_STEP_SECONDS = 5.0


def replaced(address: str) -> Event:
    return new_event(time.time(), address, EventKind.REPLACED, f"{address} is another card now, with a clean record")


class Recall:
    """Carries the GPUs' memories between the store and the sampler."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self.is_done = False  # until then, nothing may be stored over what is there
        self.new_addresses: dict[str, str] = {}
        self._unclaimed: dict[str, GpuMemory] = {}  # by today's address; those of GPUs that are not read stay here
        self._has_rebooted = False
        self._outline: object = None
        self._stored: NodeMemory | None = None
        self._stored_at = self._looked_at = self._wall_offset = 0.0

    def place(self, node: NodeMemory, gpus: Mapping[str, TrackedGpu]) -> list[Event]:
        """Tell the inventory which GPUs there should be. `restore` has to follow."""
        self.is_done = True
        self._has_rebooted = node.has_rebooted
        present = {card.address: card for card in self._inventory.present if not card.parent}
        self.new_addresses = place(node.gpus, list(present.values()), {name: gpu.serial for name, gpu in gpus.items()})
        # A GPU that has gone, and whose address another has moved to, takes one that was left.
        left = sorted(self.new_addresses.keys() - present.keys())
        events = []
        for memory in node.gpus:
            before = memory.card.address
            address = self.new_addresses.get(before, "" if before in present else before)
            if not address and left and before in self.new_addresses.values():
                address = left.pop()
            if not address:
                events.append(replaced(before))
                continue
            if address != before:
                events.append(new_event(time.time(), address, EventKind.MOVED, f"{address} was {before}"))
            self._unclaimed[address] = memory._replace(card=memory.card._replace(address=address))
            self._inventory.remember(self._unclaimed[address].card)
        return events

    def restore(self, gpus: Mapping[str, TrackedGpu]) -> None:
        for address in self._unclaimed.keys() & gpus.keys():
            is_gone = address in self._inventory.gone
            gpus[address].recall(self._unclaimed.pop(address), has_rebooted=self._has_rebooted, is_gone=is_gone)

    def forget(self, address: str) -> None:
        self._unclaimed.pop(address, None)
        self._inventory.forget(address)

    def due(
        self, gpus: Mapping[str, TrackedGpu], log_place: LogPlace | None, now: float, *, at_once: bool
    ) -> NodeMemory | None:
        """
        What to store now, if anything. A new GPU or counter can't wait, nor can what the health socket says. Nor can
        a new error, which the next exporter would count again after a kill.
        """
        if not self.is_done:
            return None
        facts = ((gpu.serial, gpu.ledger.counts, gpu.view.silence, gpu.view.memory_bytes) for gpu in gpus.values())
        outline = [self._inventory.chosen, bool(log_place), *facts]
        at_once |= outline != self._outline or any(gpu.ledger.has_counted for gpu in gpus.values())
        if not at_once and now - self._looked_at < _WRITE_SECONDS:
            return None
        self._outline = outline
        self._looked_at = now
        memories = (
            gpus[address].remember() if address in gpus else self._unclaimed.get(address, GpuMemory(card))
            for address, card in list(self._inventory.known.items())
            if card.device_id and not card.parent
        )
        node = NodeMemory(tuple(memories), log_place)
        wall_offset = time.time() - time.monotonic()
        has_stepped = abs(wall_offset - self._wall_offset) > _CLOCK_STEP_SECONDS
        if not (at_once or has_stepped or node != self._stored or now - self._stored_at > _LONGEST_SILENCE):
            return None
        self._stored = node
        self._stored_at = now
        self._wall_offset = wall_offset
        return node
