"""Error counters: RAS where the driver has it, and what the kernel knows where it has not."""

import os
import signal

from tests.real.driver.support import bdf, by, expect, later, measuring, restarts, serve, value, verdict, workers
from tests.real.driver.watch import Watch
from tests.rig import running

# The kernel's event, and the type and category under which Intel's driver files it.
RAS = {
    "correctable-l3-sng": ("corrected", "cache"),
    "correctable-eu-grf": ("corrected", "compute"),
    "sgunit-correctable": ("corrected", "non_compute"),
    "fatal-l3-double": ("uncorrected", "cache"),
    "fatal-fpu": ("uncorrected", "compute"),
    "sgunit-nonfatal": ("uncorrected", "non_compute"),
    "fatal-l3-fabric": ("uncorrected", "l3_fabric"),
    "engine-reset": ("uncorrected", "reset"),
    "eu-attention": ("uncorrected", "programming"),
    "driver-ggtt": ("uncorrected", "driver"),
    "soc-fatal-hbm-ss2-5": ("uncorrected", "soc"),  # which it leaves out
}


def counted(series, name="hw_errors_total"):
    """The counts above 0, by address, tile, type and category."""
    labels = ("pci_bdf", "hw_gpu_subdevice", "error_type", "error_category")
    return {tuple(map(sample.labels.get, labels)): sample.value for sample in series.find(name) if sample.value}


def test_ras_counts_start_at_zero_and_land_on_their_tile():
    old, new = {}, {}
    with running("max1550", 2) as rig:

        def set_counts(more):
            for card in (0, 1):
                for tile in (0, 1):
                    for number, (event, labels) in enumerate(RAS.items(), 1 + 40 * card + 20 * tile):
                        place = (bdf(card), str(tile), *labels)
                        old[place], new[place] = 1000 + 2 * number, number
                        rig.set(card, {f"ras.tile{tile}.{event}": old[place] + more * number})

        set_counts(more=False)
        with serve(rig) as exporter:
            series = expect(exporter, lambda series: counted(series, "hw_gpu_errors_lifetime"), old)
            assert (counted(series), len(series.find("hw_errors_total"))) == ({}, len(old))
            assert verdict(later(exporter, 1), 0) == ("ok",)
            set_counts(more=True)
            series = expect(exporter, counted, new)
    assert counted(series, "hw_gpu_errors_lifetime") == {place: old[place] + new[place] for place in old}


def test_ras_counts_survive_a_gap_a_dip_a_crash_and_a_new_card():
    place = (bdf(0), "1", "corrected", "cache")
    with running("max1550") as rig, serve(rig) as exporter:
        measuring(exporter)
        with Watch(exporter) as watch:
            rig.set(0, {"ras.tile1.correctable-l3-sng": 5})
            expect(exporter, counted, {place: 5})
            rig.set(0, {"ras.tile1.correctable-l3-sng": 1})
            later(exporter, 2)
            rig.fault("read", "*/error_counter/*", "EIO")
            later(exporter, 2)
            rig.set(0, {"ras.tile1.correctable-l3-sng": 7})
            rig.clear()
            expect(exporter, counted, {place: 7})
            os.kill(*workers(rig), signal.SIGKILL)
            expect(exporter, restarts, 1)
            assert counted(later(exporter, 2)) == {place: 7}
            rig.plug(0, {"ras.tile1.correctable-l3-sng": 2})
            expect(exporter, lambda series: counted(series, "hw_gpu_errors_lifetime"), {place: 2})
            rig.set(0, {"ras.tile1.correctable-l3-sng": 3})
            expect(exporter, counted, {place: 8})
    assert {counted(series).get(place) for _, series in watch.scrapes} <= {None, 5, 7, 8}


def test_pcie_errors_come_from_aer():
    def aer(series):
        return [by(series, "hw_gpu_pcie_errors_total", card, "error_type") for card in range(3)]

    none = {"corrected": 0, "uncorrected": 0}
    with running("b60", 3) as rig:
        rig.set(1, {"aer.correctable": 40, "aer.nonfatal": 2})
        for path in list(rig.card(2).root.rglob("aer_dev_*")):  # the firmware keeps AER to itself
            path.unlink()
        with serve(rig) as exporter:
            expect(exporter, aer, [none, none, {}])
            rig.set(1, {"aer.correctable": 47, "aer.nonfatal": 4, "aer.fatal": 1})
            expect(exporter, aer, [none, {"corrected": 7, "uncorrected": 3}, {}])


def test_each_new_crash_dump_is_one_reset_and_is_left_alone():
    def resets(series):
        return [value(series, "hw_errors_total", card, error_category="reset") for card in (0, 1)]

    with running("b60", 2) as rig:
        rig.fault("open", "*/devcd*/data", "abort")
        rig.crash_dump(0)  # from before the exporter
        with serve(rig) as exporter:
            expect(exporter, resets, [0, 0])
            rig.crash_dump(1)
            expect(exporter, resets, [0, 1])
            rig.expire_crash_dump(1)
            rig.crash_dump(0)
            expect(exporter, resets, [1, 1])
            later(exporter, 1)
            rig.crash_dump(1)
            expect(exporter, resets, [1, 2])
            series = later(exporter)
    assert (resets(series), restarts(series)) == ([1, 2], 0)
    assert verdict(series, 1) == ("ok",)  # a tenant can cause a reset
