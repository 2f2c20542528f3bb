"""How a GPU is found again after a reboot."""

import pytest

from exporter.evidence.placement import place
from exporter.model import Card, Fault
from exporter.store.saved_state import SavedGpu


@pytest.mark.parametrize(
    ("before", "now", "placed"),
    [
        ("1 2", "1 2", {1: 1, 2: 2}),
        ("1 2", "2 3", {1: 2, 2: 3}),
        ("1 2 3", "1 3", {1: 1, 3: 3}),
        ("1 2! 3", "2 4", {1: 2, 3: 4}),  # one was gone already
        ("1 2!", "1 2", {1: 1, 2: 2}),
        ("1 2", "1 2 3", {1: 1, 2: 2}),
        ("1a 2b", "1b 2a", {1: 2, 2: 1}),
        ("1a 2b 3c", "1b 2c", {2: 1, 3: 2}),
        ("1a 2b", "1c 2b", {2: 2}),
        ("1a 2b", "5 6", {1: 5, 2: 6}),  # the driver has not told the serial numbers yet
        ("1a 2a", "2a 3a", {2: 2, 1: 3}),  # some cards all have one serial number
        ("1! 2", "2 3", {1: 2, 2: 3}),  # the one that was gone is back
        ("1 2", "1 2*", {1: 1}),  # another model
    ],
)
def test_gpus_are_found_again(before, now, placed):
    """Each word is a bus, then a serial number, ! for gone, or * for another model."""

    def card(word):
        return Card(f"0000:0{word[0]}:00.0", 2 if "*" in word else 1)

    remembered = [
        SavedGpu(card(word), serial=word[1:].strip("!"), faults=(Fault.GONE,) * ("!" in word))
        for word in before.split()
    ]
    serials = {card(word).address: word[1:].strip("*") for word in now.split()}
    found = place(remembered, list(map(card, now.split())), serials)
    assert {int(old[6]): int(new[6]) for old, new in found.items()} == placed


def test_the_slot_tells_which_card_without_a_serial_number_has_gone():
    remembered = [SavedGpu(Card(f"0000:0{bus}:00.0", 1, slot=slot)) for bus, slot in enumerate("abc", 1)]
    present = [Card(f"0000:0{bus}:00.0", 1, slot=slot) for bus, slot in enumerate("bc", 1)]
    assert place(remembered, present, {}) == {"0000:02:00.0": "0000:01:00.0", "0000:03:00.0": "0000:02:00.0"}
