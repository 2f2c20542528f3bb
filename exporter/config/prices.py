"""What a GPU-hour and a kWh cost, in whatever currency the operator means."""

import re
from collections.abc import Mapping

from exporter.config.values import quoted

HourPrices = tuple[tuple[str, float], ...]  # by the words of a model

_DEFAULT = "default"
_FUNCTION = "vf"


def amount(text: str) -> float | None:
    if not (text := text.strip()):
        return None
    if not re.fullmatch(r"([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)(e-[0-9]{1,2})?", text) or len(text) > 30:
        raise ValueError("expected a number such as 0.25, with a decimal point and no currency")
    return float(text)


def _words(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", " ", text.lower())))


def hour_prices(text: str) -> HourPrices:
    """`B60=0.4, Max 1550=2`. A price alone is the default."""
    items = [item for item in map(str.strip, re.split(r"[,;\n]", text)) if item]
    prices: dict[str, float] = {}
    for item in items:
        name, price = re.split("[=:]", item, maxsplit=1) if re.search("[=:]", item) else (_DEFAULT, item)
        if name is _DEFAULT and len(items) > 1:  # as the half of 0,25 would be
            raise ValueError(f"{quoted(item)} is not MODEL=PRICE, such as B60=0.25")
        if not (model := _words(name)) or (value := amount(price)) is None:
            raise ValueError(f"{quoted(item)} is not MODEL=PRICE, such as B60=0.25")
        if model in prices:
            raise ValueError(f"{quoted(model)} has two prices")
        prices[model] = value
    return tuple(prices.items())


def hour_price(prices: HourPrices, info: Mapping[str, str]) -> float | None:
    """That of a GPU's device id, else of the longest part of its model's name. A virtual function has only `VF`."""
    by_model = dict(prices)
    if info.get("hw.parent"):
        return by_model.get(_FUNCTION)
    model = f" {_words(info.get('hw.model', ''))} "
    is_by_name = any(name not in (_DEFAULT, _FUNCTION) and not name.startswith("0x") for name in by_model)
    if is_by_name and not model.strip():  # it may be one of those, so the default may be wrong
        return by_model.get(info.get("pci.device_id", ""))
    parts = sorted((name for name in by_model if f" {name} " in model), key=len, reverse=True)
    return next((by_model[name] for name in (info.get("pci.device_id"), *parts, _DEFAULT) if name in by_model), None)
