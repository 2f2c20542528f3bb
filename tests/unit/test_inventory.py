"""Which GPUs there are, from a made-up sysfs."""

import shutil

import pytest

from exporter.kernel.sysfs import Sysfs
from exporter.supervision.inventory import Inventory

A, B, C = "0000:03:00.0", "0000:4d:00.0", "0000:9a:00.0"


class Tree:
    def __init__(self, root):
        self.root, self.devices = root, root / "bus/pci/devices"

    def add(self, address, number, *, driver="xe", vendor="0x8086", kind="0x038000", parent=None):
        folder = self.devices / address
        folder.mkdir(parents=True)
        for name, text in {"vendor": vendor, "class": kind, "device": "0xe211"}.items():
            (folder / name).write_text(text + "\n")
        if parent:
            (folder / "physfn").symlink_to(f"../{parent}")
        self.bind(address, driver, number)

    def bind(self, address, driver, number=0):
        folder = self.devices / address
        (folder / "driver").unlink(missing_ok=True)
        shutil.rmtree(folder / "drm", ignore_errors=True)
        if driver:
            (folder / "driver").symlink_to(f"../../drivers/{driver}")
        if driver == "xe":
            for name in (f"card{number}", f"renderD{128 + number}"):
                (folder / "drm" / name).mkdir(parents=True)


@pytest.fixture
def tree(tmp_path):
    tree = Tree(tmp_path)
    for number, address in enumerate((C, A, B), 1):
        tree.add(address, number)
    return tree


def chosen(inventory, listed=()):
    inventory.refresh()
    return [card.address for card in inventory.choose(listed)]


def test_only_intel_s_display_functions_in_address_order(tree):
    tree.add("0000:02:00.0", 0, driver="ast", vendor="0x1a03", kind="0x030000")
    tree.add("0000:05:00.0", 0, driver="ice", kind="0x020000")
    cards = Sysfs(str(tree.root)).cards()
    assert [(card.address, card.name, card.driver) for card in cards] == [
        (A, "card2", "xe"),
        (B, "card3", "xe"),
        (C, "card1", "xe"),
    ]


def test_an_index_keeps_its_gpu_when_another_vanishes(tree):
    inventory = Inventory(Sysfs(str(tree.root)), {1, C})
    assert chosen(inventory) == [B, C]
    shutil.rmtree(tree.devices / A)
    assert chosen(inventory) == [B, C]
    assert A in inventory.left_out


def test_a_gpu_that_vanishes_is_gone_and_one_that_loses_its_driver_is_unbound(tree):
    inventory = Inventory(Sysfs(str(tree.root)), None)
    chosen(inventory)
    hardware = inventory.hardware
    shutil.rmtree(tree.devices / A)
    tree.bind(B, None)
    assert (chosen(inventory, [A, B, C]), inventory.gone, inventory.unbound) == ([C], {A}, {B})
    assert inventory.hardware != hardware
    tree.add(A, 7)
    tree.bind(B, "xe", 8)
    assert (chosen(inventory), inventory.gone) == ([A, B, C], set())


def test_a_gpu_that_is_handed_to_a_virtual_machine_is_no_fault(tree):
    inventory = Inventory(Sysfs(str(tree.root)), None)
    chosen(inventory)
    tree.bind(A, "vfio-pci")
    assert (chosen(inventory), inventory.gone, inventory.left_out) == ([B, C], set(), {A: "bound to vfio-pci"})


def test_a_card_is_unbound_for_all_of_a_rebind_and_gone_if_it_leaves_a_virtual_machine_s_hands(tree):
    inventory = Inventory(Sysfs(str(tree.root)), None)
    chosen(inventory)
    for driver in ("i915", None, "i915"):  # this tree gives i915 no DRM device, as in a removal or a probe
        tree.bind(A, driver)
        assert (chosen(inventory), inventory.unbound, inventory.count) == ([B, C], {A}, 3)
    tree.bind(A, "vfio-pci")
    assert (chosen(inventory), inventory.unbound, inventory.passed_through) == ([B, C], set(), {A})
    shutil.rmtree(tree.devices / A)
    assert (chosen(inventory), inventory.gone, inventory.left_out) == ([B, C], {A}, {})


def test_a_slot_has_no_bus_number_below_the_root_port(tmp_path):
    tree = Tree(tmp_path)
    tree.add(A, 0)
    real = tmp_path / "devices/pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:01.0" / A
    real.parent.mkdir(parents=True)
    (tree.devices / A).rename(real)
    (tree.devices / A).symlink_to(real)
    assert Sysfs(str(tmp_path)).cards()[0].slot == "0000:00:01.0/00.0/01.0/00.0"


def test_xe_has_engine_counters_only_with_their_event(tree):
    sysfs = Sysfs(str(tree.root))
    events = tree.root / "bus/event_source/devices/xe_0000_03_00.0/events"
    events.mkdir(parents=True)
    (events / "gt-c6-residency").touch()
    assert not sysfs.has_engine_counters(sysfs.cards()[0])
    (events / "engine-active-ticks").touch()
    assert sysfs.has_engine_counters(sysfs.cards()[0])


def test_a_virtual_function_follows_its_parent_and_goes_without_a_fault(tree):
    tree.add("0000:03:00.1", 5, driver="vfio-pci", parent=A)
    inventory = Inventory(Sysfs(str(tree.root)), {0, 1})
    assert chosen(inventory) == [A, "0000:03:00.1", B]
    shutil.rmtree(tree.devices / "0000:03:00.1")
    assert (chosen(inventory), inventory.gone) == ([A, B], set())


def test_a_gpu_that_only_the_driver_knows_is_read(tmp_path):
    inventory = Inventory(Sysfs(str(tmp_path)), None)
    assert (chosen(inventory, [A]), chosen(inventory), inventory.gone) == ([A], [A], set())


def test_an_accelerator_is_a_gpu_once_xe_has_taken_it(tmp_path):
    tree, sysfs = Tree(tmp_path), Sysfs(str(tmp_path))
    tree.add(A, 0, kind="0x120000", driver="")
    tree.add(B, 1, kind="0x120000", driver="intel_vpu")
    assert sysfs.cards() == []
    tree.bind(A, "xe")
    assert [card.address for card in sysfs.cards()] == [A]


def test_beside_a_sysfs_that_shows_gpus_the_driver_adds_none(tree):
    inventory = Inventory(Sysfs(str(tree.root)), None)
    assert inventory.believable([A, "0000:00:00.0"]) == [A]
    inventory.refresh()
    assert inventory.believable(["0000:77:00.0"]) == []


def test_a_listing_that_fails_makes_no_gpu_gone(tree):
    inventory = Inventory(Sysfs(str(tree.root)), None)
    chosen(inventory)
    tree.devices.rename(tree.root / "elsewhere")
    assert (chosen(inventory), inventory.gone) == ([A, B, C], set())
    assert "can't be listed" in inventory.sysfs.trouble
