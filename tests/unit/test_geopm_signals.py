"""Signals on simulated cards, above all those that no card of the rig has."""

import time

import pytest

from exporter.app import open_node
from exporter.config.settings import Settings
from exporter.config.values import UsageError
from exporter.families.base import Unavailable
from exporter.geopm import controls
from exporter.geopm.board import Board, SignalReading
from exporter.geopm.signals import SIGNALS, find_signal
from exporter.levelzero.constants import Result
from exporter.simulator import driver, scenario
from exporter.simulator.answers import Answers, Refusal
from exporter.simulator.parts import Part

MEMORY_DOMAIN, DISPLAY_SLOT, INTEGRATED = 1, 6, 1  # from zes_api.h and ze_api.h


class RareAnswers(Answers):
    def zesFrequencyGetProperties(self, part, now, out):
        super().zesFrequencyGetProperties(part, now, out)
        if part.kind == MEMORY_DOMAIN:
            out.min, out.max = 800, 3200

    def zesFrequencyGetState(self, part, now, out):
        super().zesFrequencyGetState(part, now, out)
        if part.kind == MEMORY_DOMAIN:
            out.actual = 2000 + 400 * part.gpu.index + 100 * part.tile

    def zesPowerGetProperties(self, part, now, out):
        super().zesPowerGetProperties(part, now, out)
        out.minLimit = 150_000 + 1000 * part.gpu.index

    def zesRasGetState(self, part, now, clear, out):
        assert not clear
        for slot in (0, 1, 2, DISPLAY_SLOT):
            out.category[slot] = 100 * (slot + 1) + 10 * part.kind + 2 * part.gpu.index + part.tile

    def zesDeviceGetProperties(self, part, now, out):
        super().zesDeviceGetProperties(part, now, out)
        out.core.flags = INTEGRATED * (not part.gpu.model.memory)


class RareDriver(driver.Driver):
    """A card with a memory clock, a lowest power limit, and counts in every RAS slot."""

    def __init__(self, world):
        super().__init__(world)
        self._answers = RareAnswers(world)

    def _enumerate(self, name, part, now):
        handles = super()._enumerate(name, part, now)
        if name == "zesDeviceEnumFrequencyDomains" and part.gpu.model.tiles == 2:
            return handles + [self._handle(Part(part.gpu, MEMORY_DOMAIN, tile)) for tile in (0, 1)]
        return handles


def board_of(node, wanted=None):
    return Board(open_node(Settings(scenario=scenario.load(str(node)))), wanted)


def read(board, name, domain, index):
    signal = find_signal(name)
    reading = SignalReading(signal, board.places(signal, domain, index))
    reading.take()
    if signal.timed:
        time.sleep(0.05)
        reading.take()
    return reading.value()


@pytest.fixture
def rare(monkeypatch):
    monkeypatch.setattr(driver, "Driver", RareDriver)


@pytest.fixture
def scripted(tmp_path):
    def make(text):
        (tmp_path / "node.yaml").write_text(f"pods: []\n{text}")
        return board_of(tmp_path / "node.yaml")

    return make


@pytest.mark.usefixtures("rare")
@pytest.mark.parametrize(
    ("name", "chip_3", "gpu_1", "board"),
    [
        ("GPU_UNCORE_FREQUENCY_STATUS", 2500e6, 2450e6, 2250e6),
        ("GPU_UNCORE_FREQUENCY_MIN_AVAIL", 800e6, 800e6, 800e6),
        ("GPU_UNCORE_FREQUENCY_MAX_AVAIL", 3200e6, 3200e6, 3200e6),
        ("GPU_POWER_LIMIT_MIN_AVAIL", None, 151, 301),
        ("GPU_RAS_RESET_COUNT_CORRECTABLE", 103, 205, 406),
        ("GPU_RAS_PROGRAMMING_ERRCOUNT_CORRECTABLE", 203, 405, 806),
        ("GPU_RAS_DRIVER_ERRCOUNT_CORRECTABLE", 303, 605, 1206),
        ("GPU_RAS_DISPLAY_ERRCOUNT_CORRECTABLE", 703, 1405, 2806),
        ("GPU_RAS_DISPLAY_ERRCOUNT_UNCORRECTABLE", 713, 1425, 2846),
        ("GPU_RAS_DISPLAY_ERRCOUNT", 1416, 2830, 5652),
    ],
)
def test_signals_that_the_rig_lacks(name, chip_3, gpu_1, board):
    node = board_of("max1550x2")
    assert (read(node, name, "gpu", 1), read(node, name, "board", 0)) == (gpu_1, board)
    if chip_3:
        assert read(node, name, "gpu_chip", 3) == chip_3


def test_memory_errors_are_non_compute_as_in_geopm(scripted):
    board = scripted("node: max1550\nevents: [{gpu: 0, tile: 1, error: {type: corrected, category: memory, count: 7}}]")
    assert [read(board, "GPU_RAS_NONCOMPUTE_ERRCOUNT", "gpu_chip", chip) for chip in (0, 1)] == [0, 7]


def test_chips_count_on_through_mixed_cards_and_virtual_functions_do_not(scripted):
    chips = scripted("node: [b60, max1550, flex170]\nvfs: 2").chips()
    assert [*map(str, chips)] == ["0000:03:00.0", "0000:04:00.0 tile 0", "0000:04:00.0 tile 1", "0000:05:00.0"]


@pytest.mark.usefixtures("rare")
def test_an_integrated_gpu_counts_only_where_there_is_no_other():
    assert [gpu.card.address for gpu in board_of("igpu,b60").gpus] == ["0000:04:00.0"]
    assert [gpu.card.address for gpu in board_of("igpu").gpus] == ["0000:03:00.0"]


def test_a_sick_card_keeps_its_place_and_spoils_only_what_includes_it(scripted):
    board = scripted("node: b60x3\nevents: [{gpu: 1, fault: survivability}, {gpu: 2, set: {temperature: 77}}]")
    assert read(board, "GPU_CORE_TEMPERATURE_MAXIMUM", "gpu", 2) == 77
    assert read(board, "GPU_CORE_FREQUENCY_MAX_AVAIL", "gpu_chip", 0) == 2400e6
    for domain, index in (("board", 0), ("gpu_chip", 2)):
        with pytest.raises(Unavailable, match=r"0000:04:00\.0"):
            read(board, "GPU_CORE_FREQUENCY_MAX_AVAIL", domain, index)


def test_a_board_value_is_never_that_of_some_gpus():
    with pytest.raises(Unavailable, match=r"0000:04:00\.0: the driver has no RAS counters"):
        read(board_of("max1550,b60"), "GPU_RAS_RESET_COUNT", "board", 0)


def test_a_gpus_signal_has_a_chip_only_where_that_is_the_whole_gpu():
    board = board_of("flex170,max1550")
    assert read(board, "GPU_POWER_LIMIT_DEFAULT", "gpu_chip", 0) == 150
    with pytest.raises(UsageError, match="not divided"):
        read(board, "GPU_POWER_LIMIT_DEFAULT", "gpu_chip", 1)


@pytest.mark.parametrize("model", ["b60", "max1100", "flex140", "flex170", "a770", "igpu"])
def test_every_signal_gives_a_value_or_names_the_card_that_lacks_it(model):
    board, lacking = board_of(model), {}
    for name in SIGNALS:
        try:
            assert read(board, name, "board", 0) >= 0
        except Unavailable as error:
            lacking[name] = error.status
    assert not lacking.keys() & {"GPU_UTILIZATION", "GPU_CORE_FREQUENCY_STATUS", *controls.CONTROLS} - {controls.FACTOR}
    assert {(status.state, status.cause[:12]) for status in lacking.values()} == {("unsupported", "0000:03:00.0")}


def test_a_failed_factor_takes_back_the_frequencies_too(monkeypatch):
    def refuse_tile_1(self, part, now, percent, real=Answers.zesPerformanceFactorSetConfig):
        if part.tile == 1:
            raise Refusal(Result.ERROR_UNKNOWN)
        real(self, part, now, percent)

    monkeypatch.setattr(Answers, "zesPerformanceFactorSetConfig", refuse_tile_1)
    chips = list(board_of("max1550").chips())
    with pytest.raises(Unavailable, match=r"tile 1: .*nothing is changed"):
        controls.apply(controls.plan({chip: {controls.MAX: 900e6, controls.FACTOR: 1} for chip in chips}))
    fresh = {controls.MIN: 200e6, controls.MAX: 1600e6, controls.FACTOR: 0.5}
    assert [controls.current(chip) for chip in chips] == [fresh, fresh]


def test_what_cannot_be_put_back_is_named_with_its_old_value(monkeypatch):
    def work_once(self, part, now, wanted, real=Answers.zesFrequencySetRange):
        if part.gpu.mhz_ranges[0][1] != 1600:
            raise Refusal(Result.ERROR_UNKNOWN)
        real(self, part, now, wanted)

    monkeypatch.setattr(Answers, "zesFrequencySetRange", work_once)
    changes = controls.plan({chip: {controls.MAX: 900e6} for chip in board_of("max1550").chips()})
    with pytest.raises(
        Unavailable, match=rf"; 0000:03:00\.0 tile 0 could not be put back to .*{controls.MAX} 1600000000$"
    ):
        controls.apply(changes)
