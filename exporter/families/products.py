"""What the driver does not tell about a product, by PCI device id."""

from typing import NamedTuple


class Product(NamedTuple):
    generation: str = ""
    # By sensor location: where the card starts to throttle and where it shuts down, in °C.
    temperature_limits: dict[str, tuple[float | None, float]] = {}  # noqa: RUF012 - a named tuple's default


# The limits are those that Intel's XPU Manager applies. These are its generic ones, and no product's rating.
_USUAL: dict[str, tuple[float | None, float]] = {"gpu": (105, 130), "memory": (None, 100)}
_PRODUCTS = (
    ({0x56C1}, Product("Xe-HPG", {"gpu": (95, 125), "memory": (None, 105)})),
    ({0x56C0, 0x56C2}, Product("Xe-HPG", {"gpu": (100, 125), "memory": (None, 105)})),
    (range(0x5690, 0x56C0), Product("Xe-HPG", _USUAL)),
    ({*range(0x0BD0, 0x0BDC), 0x0B69, 0x0B6E}, Product("Xe-HPC", _USUAL)),
    (range(0xE202, 0xE224), Product("Xe2-HPG", _USUAL)),
    ({0x6420, 0x64A0, 0x64B0}, Product("Xe2-LPG")),
    ({0x7D40, 0x7D45, 0x7D55, 0x7DD5}, Product("Xe-LPG")),
)


def product(device_id: int) -> Product:
    return next((found for ids, found in _PRODUCTS if device_id in ids), Product())
