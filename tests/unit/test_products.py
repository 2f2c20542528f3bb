"""What is known of a card by its device id. The ids are from Linux's include/drm/intel/pciids.h."""

import pytest

from exporter.families.products import product


@pytest.mark.parametrize(
    ("device_id", "generation"),
    [(0x0B69, "Xe-HPC"), (0x0BD4, "Xe-HPC"), (0x7D51, "Xe-LPG"), (0xB080, "Xe3-LPG"), (0x674C, "Xe3P"), (0x1234, "")],
)
def test_generations(device_id, generation):
    assert product(device_id).generation == generation


@pytest.mark.parametrize("device_id", [0x56A0, 0x56A5, 0xE20B, 0xE211, 0x674C, 0x64A0])
def test_a_card_without_a_rating_has_no_guessed_limit(device_id):
    assert product(device_id).temperature_limits == {}
