"""The file of `write --save`."""

import os

import pytest

from exporter.config.values import UsageError
from exporter.geopm import savefile
from exporter.geopm.controls import FACTOR, MAX, MIN
from exporter.geopm.savefile import Entry

# As the first release wrote it. People keep such files, so never change this text: add the next version beside it.
VERSION_1 = """\
# GPU controls, for `sysman-exporter write --restore`.
version: 1
chips:
  - address: "0000:03:00.0"
    device_id: "0x0bd5"
    tile: 1
    GPU_CORE_FREQUENCY_MIN_CONTROL: 300000000
    GPU_CORE_FREQUENCY_MAX_CONTROL: 1450000000
    GPU_CORE_PERFORMANCE_FACTOR_CONTROL: 0.30078125
  - address: "0000:13:00.0"
    device_id: "0xe211"
    tile: 0
    GPU_CORE_FREQUENCY_MIN_CONTROL: 400000000
    GPU_CORE_FREQUENCY_MAX_CONTROL: 2400000000
"""
ENTRIES = [
    Entry("0000:03:00.0", 0x0BD5, 1, {MIN: 300e6, MAX: 1450e6, FACTOR: 0.30078125}),
    Entry("0000:13:00.0", 0xE211, 0, {MIN: 400e6, MAX: 2400e6}),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "controls.yaml"


def test_version_1_is_read_and_written(path):
    savefile.save(str(path), ENTRIES)
    assert path.read_text() == VERSION_1
    assert savefile.load(str(path)) == ENTRIES


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"', ""),  # YAML 1.1 takes 0000:13:00.0 for a number
        ("\n", "\r\n"),
        ("# GPU", "\ufeff# GPU"),
        ("0000:", ""),
        ("0xe211", "E211"),
        ("1450000000", "1.45 GHz"),
        ("1450000000", "1450MHz"),
        ("1450000000", "1.45E+09"),
        ("1450000000", "1_450_000_000"),
        ("0.30078125", "30.078125%"),
        (MAX, MAX.lower().replace("_", "-")),
        (MAX, f"LEVELZERO::{MAX}"),
        ("version: 1", "Version: '1'"),
    ],
)
def test_it_is_read_as_people_type_it(path, old, new):
    path.write_bytes(VERSION_1.replace(old, new).encode())
    assert savefile.load(str(path)) == ENTRIES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2\nnovelty: 1", "its version is '2', and this release reads only 1"),
        ("version: 1\n", "", "no version"),
        ("1450000000", "1,45GHz", "item 1: .*bad value '1,45GHz'"),
        ("2400000000", "nan", "item 2: .*bad value 'nan'"),
        ("2400000000", "", "item 2: .* is empty"),
        ("0.30078125", "30", "a factor from 0 to 1"),
        ("MAX_CONTROL: 24", "MAX: 24", "item 2: unknown key .*did you mean"),
        ("    tile: 0\n", "", "item 2: tile is missing"),
        ("0000:13:00.0", "card1", "is not a PCI address"),
        ('13:00.0"\n    device_id: "0xe211"\n    tile: 0', '03:00.0"\n    tile: 1', "tile 1 is there twice"),
        (VERSION_1, "version: 1\nchips: []", "expected a list"),
        (VERSION_1, "version: 1\nchips: [{address: '03:00.0', tile: 0}]", "no control"),
    ],
)
def test_a_bad_file_names_its_fault(path, old, new, message):
    path.write_text(VERSION_1.replace(old, new))
    with pytest.raises(UsageError, match=message):
        savefile.load(str(path))


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        savefile.save(str(path), ENTRIES)
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "earlier")]


def test_a_link_and_a_files_mode_are_kept(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    savefile.save(str(link), ENTRIES)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, path.read_text()) == (True, 0o600, VERSION_1)


def test_a_pipe_is_written_to_and_not_replaced(path):
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        savefile.save(str(path), ENTRIES)
        assert pipe.read() == VERSION_1
