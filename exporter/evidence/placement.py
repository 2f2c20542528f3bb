"""Finds today's address of each GPU that is remembered. A reboot can number the PCI buses differently."""

from collections.abc import Callable, Mapping, Sequence

from exporter.model import Card, Fault
from exporter.store.saved_state import SavedGpu


def place(remembered: Sequence[SavedGpu], present: Sequence[Card], serials: Mapping[str, str]) -> dict[str, str]:
    """
    Today's addresses by the remembered ones. A GPU that is left out has gone, or another card has its address.

    Most cards have no serial number. Those are found by their slot, and else taken to have kept their order.
    """
    old = sorted(remembered, key=lambda gpu: gpu.card.address)
    new = sorted(present)
    placed: dict[str, str] = {}

    def pair(gpu: SavedGpu, card: Card) -> None:
        placed[gpu.card.address] = card.address
        old.remove(gpu)
        new.remove(card)

    def pair_where(fits: Callable[[SavedGpu, Card], bool]) -> None:
        for gpu in list(old):
            if card := next((each for each in new if each.device_id == gpu.card.device_id and fits(gpu, each)), None):
                pair(gpu, card)

    def could_be(gpu: SavedGpu, card: Card) -> bool:
        return not (gpu.serial and serials.get(card.address))

    def has_serial(gpu: SavedGpu, card: Card) -> bool:
        return bool(gpu.serial) and serials.get(card.address) == gpu.serial

    pair_where(lambda gpu, card: has_serial(gpu, card) and gpu.card.address == card.address)
    pair_where(has_serial)
    pair_where(lambda gpu, card: could_be(gpu, card) and bool(card.slot) and gpu.card.slot == card.slot)
    for device_id in {card.device_id for card in new}:
        cards = [card for card in new if card.device_id == device_id]
        gpus = [gpu for gpu in old if gpu.card.device_id == device_id]
        if len(gpus) > len(cards):
            gpus = [gpu for gpu in gpus if Fault.GONE not in gpu.faults]
        if len(gpus) == len(cards) and all(map(could_be, gpus, cards)):
            for gpu, card in zip(gpus, cards, strict=True):
                pair(gpu, card)
    pair_where(lambda gpu, card: could_be(gpu, card) and gpu.card.address == card.address)
    pair_where(could_be)
    return placed
