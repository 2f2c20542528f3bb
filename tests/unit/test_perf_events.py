"""Which kernels may have a perf event open, the filter that refuses them, and the error files that stand in."""

import errno
import os
import subprocess
import sys

import pytest

from exporter.kernel import gt, perf_events
from exporter.kernel.error_counters import ErrorCounters
from exporter.kernel.files import Folder
from exporter.model import Card
from tests.support.exporter import ROOT

CARD = Card("0000:03:00.0", 0x0BD5, "i915", "card0")


@pytest.fixture
def release(monkeypatch):
    return lambda text: monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "node", text, "", "")))


@pytest.mark.parametrize(
    ("text", "is_safe"),
    {
        "4.18.0-553.el8_10.x86_64": False,
        "5.19.0": False,
        "6.2.0-39-generic": False,
        "6.15.11": False,
        "6.16.0-rc1": True,
        "7.0": True,
        "unknown": False,
    }.items(),
)
def test_without_btf_the_release_decides(text, is_safe, release, tmp_path):
    release(text)
    assert perf_events.are_safe(str(tmp_path)) is is_safe


@pytest.mark.parametrize("offset", [0, (64 << 10) - 9, 3 << 20])
def test_btf_outweighs_the_release_wherever_the_name_stands(offset, release, tmp_path):
    (types := tmp_path / "kernel/btf/vmlinux").parent.mkdir(parents=True)
    for text, state, is_safe in (("5.14.0", b"REVOKED", True), ("7.0.0", b"EXIT", False)):
        release(text)
        types.write_bytes(bytes(offset) + b"PERF_EVENT_STATE_" + state + bytes(100_000))
        assert perf_events.are_safe(str(tmp_path)) is is_safe


def test_the_kernel_refuses_a_blocked_process_also_in_a_thread_that_it_already_had():
    code = """
import ctypes
from concurrent.futures import ThreadPoolExecutor
from exporter.kernel import perf_events

def attempt():
    number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(b"perf_event_open")
    ctypes.CDLL(None, use_errno=True).syscall(number, None, 0, 0, 0, -1)  # flags that can open nothing
    return ctypes.get_errno()

thread = ThreadPoolExecutor(1)
print(thread.submit(attempt).result(), int(perf_events.block()), attempt(), thread.submit(attempt).result())
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    before, *after = map(int, done.stdout.split())
    assert (before != errno.EACCES, after) == (True, [1, errno.EACCES, errno.EACCES])


def put(folder, files):
    for name, text in files.items():
        (folder / "drm/card0" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "drm/card0" / name).write_text(f"{text}\n")
    function = Folder(str(folder))
    return function, gt.find(function, CARD, tiled=True)


# As Sysman files them. It does not know those under soc.
CATEGORIES = {
    (True, "cache"): "correctable_l3_sng correctable_l3bank",
    (True, "non_compute"): "sgunit_correctable gsc_correctable_sram_ecc",
    (True, "compute"): "correctable_eu_grf correctable_guc correctable_sampler correctable_subslice",
    (False, "cache"): "fatal_array_bist fatal_idi_parity fatal_l3_ecc_checker fatal_sqidi fatal_tlb fatal_l3bank",
    (False, "non_compute"): "soc_fatal_psf_csc_0 soc_fatal_hbm_mca soc_fatal_ur sgunit_fatal gsc_nonfatal_sram_ecc",
    (False, "compute"): "fatal_fpu fatal_eu_ic fatal_slm fatal_guc fatal_subslice",
    (False, "l3_fabric"): "fatal_l3_fabric soc_fatal_mdfi_east soc_fatal_cd0_mdfi",
    (False, "reset"): "engine_reset",
    (False, "programming"): "eu_attention",
    (False, "driver"): "driver_rps driver_guc_communication",
    (False, "soc"): "soc_fatal_hbm_ss3_7 soc_fatal_cd0 soc_fatal_iosf_pcieer soc_nonfatal_mdfi_south",
}


@pytest.mark.parametrize(("kind", "names"), CATEGORIES.items())
def test_each_error_file_is_counted_once_under_its_category(kind, names, tmp_path):
    function, gts = put(tmp_path, {f"gt/gt0/error_counter/{name}": 3 for name in names.split()})
    assert ErrorCounters(function, CARD, gts).read() == {(None, *kind): 3 * len(names.split())}


def test_the_cards_own_errors_go_to_one_tile_and_its_other_counts_to_none(tmp_path):
    files = {"error_counter/driver_object_migration": 5, "error_counter/clear_bytes": 9}
    function, gts = put(tmp_path, files | {f"gt/gt{tile}/error_counter/driver_rps": 1 for tile in (0, 1)})
    assert ErrorCounters(function, CARD, gts).read() == {(0, False, "driver"): 6, (1, False, "driver"): 1}


@pytest.mark.parametrize(("copy_engines", "tiles"), [(12, [0] * 6 + [1] * 6), (3, [None] * 3)])
def test_engines_are_given_their_tiles_in_numerical_order_or_not_at_all(copy_engines, tiles, tmp_path):
    files = {f"engine/bcs{number}/runtime_ms": 1000 * number for number in range(copy_engines)}
    function, gts = put(tmp_path, files | {"gt/gt0/id": 0, "gt/gt1/id": 1})
    found = gt.timed_engines(function, CARD, gts)
    assert [(engine.busy_seconds(), engine.tile) for engine in found] == list(enumerate(tiles))
