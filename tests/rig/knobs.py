"""A card's knobs: name to {"value", "rate" if it counts, "to": the files and perf events where it lands}."""

CLASSES = ("rcs", "bcs", "vcs", "vecs", "ccs")  # in the kernel's order

_PRELIM_EVENTS = 0x100000
_PRELIM_GROUPS = {"compute": "ccs", "copy": "bcs", "media": "vcs", "all": "ccs"}
_AER = {
    "correctable": "RxErr 0\nBadTLP {0}\nBadDLLP 0\nRollover 0\nTimeout 0\nTOTAL_ERR_COR {0}",
    "nonfatal": "Undefined 0\nDLP 0\nTLP 0\nCmpltTO {0}\nUnsupReq 0\nTOTAL_ERR_NONFATAL {0}",
    "fatal": "Undefined 0\nDLP {0}\nTLP 0\nCmpltTO 0\nUnsupReq 0\nTOTAL_ERR_FATAL {0}",
}


def knobs_of(card):
    knobs = {"fdinfo.busy": {"value": 1, "unit": "0: a kernel that gives no busy time", "to": [{}]}}
    for name, knob in card.profile["knobs"].items():
        for tile in range(card.tiles if "{t}" in name else 1):
            targets = [to | {"file": card.path(to["file"], tile)} for to in knob.get("to", [])]
            knobs[name.format(t=tile)] = knob | {"to": targets or [{}]}
    for severity, text in _AER.items():
        knobs[f"aer.{severity}"] = {"value": 0, "to": [{"file": card.pci / f"aer_dev_{severity}", "text": text}]}
    knobs |= _engines(card)
    if card.profile.get("prelim"):
        knobs |= _tile_groups(card) | _ras(card)
    return knobs


def _event(config, rate, per_second):
    return {"value": 0, "rate": rate, "unit": "s", "to": [{"perf": config, "scale": per_second}]}


def _engines(card):
    knobs, params = {}, card.profile["params"]
    for number, name in enumerate(CLASSES):
        busy = card.profile["busy"].get(name, 0)
        for instance in range(params.get(f"engines.{name}", 0) * card.tiles):
            if card.driver == "xe":
                config = 2 | instance << 12 | number << 20 | (name in ("vcs", "vecs")) << 60
            elif card.profile.get("prelim"):
                config = 8 | instance << 4 | number << 12
            else:
                knobs[f"busy.{name}{instance}"] = _event(instance << 4 | number << 12, busy, 10**9)
                continue
            knobs[f"busy.{name}{instance}"] = _event(config, busy, params["clock_hz"])
            knobs[f"clock.{name}{instance}"] = _event(config + 1, 1, params["clock_hz"])
    return knobs


def _tile_groups(card):
    knobs, hertz = {}, card.profile["params"]["clock_hz"]
    for tile in range(card.tiles):
        first = tile << 60 | _PRELIM_EVENTS + 11
        knobs[f"clock.tile{tile}"] = _event(first, 1, hertz)
        for number, (group, like) in enumerate(_PRELIM_GROUPS.items(), 1):
            knobs[f"busy.tile{tile}.{group}"] = _event(first + number, card.profile["busy"].get(like, 0), hertz)
    return knobs


def _ras(card):
    knobs = {}
    for tile in range(card.tiles):
        for number, error in enumerate(card.profile["ras"]):
            config = tile << 60 | _PRELIM_EVENTS + 1000 + number
            file = card.path("{card}/gt/gt{t}/error_counter/" + error.replace("-", "_"), tile)
            event = (f"error-gt{tile}--{error}", config)
            knobs[f"ras.tile{tile}.{error}"] = {"value": 0, "event": event, "to": [{"perf": config}, {"file": file}]}
    return knobs
