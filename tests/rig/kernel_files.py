"""
The files that the kernel has for every card of a kind, as knobs and as plain files.

They follow Linux 7.2, Intel's out-of-tree i915 of March 2025, and dumps of real cards. A profile adds the rest.
"""

CLASSES = ("rcs", "bcs", "vcs", "vecs", "ccs")  # in the kernel's order
REASONS = ("pl1", "pl2", "pl4", "thermal", "prochot", "ratl", "vr_thermalert", "vr_tdc")

_TRANSFERS = {1: "2.5", 2: "5.0", 3: "8.0", 4: "16.0", 5: "32.0"}
_AER = {
    "correctable": "RxErr 0\nBadTLP {0}\nBadDLLP 0\nRollover 0\nTimeout 0\nTOTAL_ERR_COR {0}",
    "nonfatal": "Undefined 0\nDLP 0\nTLP 0\nCmpltTO {0}\nUnsupReq 0\nTOTAL_ERR_NONFATAL {0}",
    "fatal": "Undefined 0\nDLP {0}\nTLP 0\nCmpltTO 0\nUnsupReq 0\nTOTAL_ERR_FATAL {0}",
}
_XE_CLOCKS = {"actual": "act_freq", "request": "cur_freq", "min": "min_freq", "max": "max_freq"}
_I915_CLOCKS = {
    "actual": "rps_act_freq_mhz",
    "request": "punit_req_freq_mhz",
    "min": "rps_min_freq_mhz",
    "max": "rps_max_freq_mhz",
}


def btf(release, has_backport):
    """As large as a kernel's list of its types, with the names of the states of a perf event."""
    has_fix = has_backport or tuple(map(int, release.split(".")[:2])) >= (6, 16)
    states = ["DEAD", *["REVOKED"] * has_fix, "EXIT", "ERROR", "OFF", "INACTIVE", "ACTIVE"]
    return bytes(4 << 20) + b"".join(f"PERF_EVENT_STATE_{state}\0".encode() for state in states) + bytes(1 << 20)


def _max_error_files():
    """What a Max has in each GT's `error_counter`. Only the first GT has those of the GSC."""
    units = ("guc", "slm", "eu_grf", "subslice", "l3bank")
    soc = "cd0 cd0_mdfi mdfi_east mdfi_south iosf_pciaer iosf_pcieer ur_response serr_spi hbm_punit_mca pciaer pcierr"
    soc += " ur serr_srcs hbm_mca punit psf_0 psf_1 psf_2 psf_csc_0 psf_csc_1 psf_csc_2"
    gsc = "mia_shutdown mia_int sram_ecc wdg_timeout rom_parity ucode_parity glitch_det fuse_pull fuse_crc_check"
    gsc += " selfmbist aon_parity"
    each = ["engine_reset", "eu_attention", *(f"correctable_{unit}" for unit in (*units, "eu_ic"))]
    each += [f"fatal_{unit}" for unit in (*units, "fpu", "tlb", "l3_fabric")]
    each += [
        f"driver_{part}" for part in ("ggtt", "engine_other", "guc_communication", "rps", "gt_other", "gt_interrupt")
    ]
    each += [f"soc_fatal_{part}" for part in soc.split()]
    each += [f"soc_fatal_hbm_ss{stack}_{channel}" for stack in range(4) for channel in range(8)]
    each += [f"soc_nonfatal_{part}" for part in ("cd0_mdfi", "mdfi_east", "mdfi_south")]
    first = ["gsc_correctable_sram_ecc", *(f"gsc_nonfatal_{part}" for part in gsc.split())]
    return [
        *(f"{{card}}/gt/gt{tile}/error_counter/{name}" for tile in range(2) for name in each),
        *(f"{{card}}/gt/gt0/error_counter/{name}" for name in first),
        "{card}/error_counter/driver_object_migration",
    ]


def link_speed(generation):
    return f"{_TRANSFERS[generation]} GT/s PCIe"


def link_files(generation, lanes, which=("current", "max")):
    speed = link_speed(generation) if generation else "Unknown"
    return {f"{each}_link_{name}": text for each in which for name, text in (("speed", speed), ("width", lanes))}


def gts(card):
    """Each GT's name in knobs, its folder, and its clocks in the profile."""
    for number, (name, clocks) in enumerate(card.profile["gts"].items()):
        folder = f"{{pci}}/tile0/gt{number}" if card.driver == "xe" else f"{{card}}/gt/gt{number}"
        yield name, card.path(folder), clocks


def gt_knobs(card):
    xe, knobs = card.driver == "xe", {}
    for name, folder, clocks in gts(card):
        values = {"actual": clocks["actual"], "request": clocks["actual"] + 50}
        values |= {"min": clocks["lowest"], "max": clocks["highest"]}
        for kind, file in (_XE_CLOCKS if xe else _I915_CLOCKS).items():
            to = [{"file": folder / "freq0" / file if xe else folder / file}]
            knobs[f"freq.{name}.{kind}"] = {"value": values[kind], "unit": "MHz", "to": to}
        for reason in ("status", *REASONS):
            xe_file = "status" if reason == "status" else f"reason_{reason}"
            to = [{"file": folder / "freq0/throttle" / xe_file if xe else folder / f"throttle_reason_{reason}"}]
            knobs[f"throttle.{name}.{reason}"] = {"value": 0, "unit": "0 or 1", "to": to}
        to = [{"file": folder / ("gtidle/idle_residency_ms" if xe else "rc6_residency_ms"), "scale": 1000}]
        idle = 1 if name == "media" else 1 - max(card.profile["busy"].values())
        knobs[f"idle.{name}"] = {"value": 100, "rate": idle, "unit": "s in C6", "to": to}
    return knobs


def aer_knobs(card):
    """For the card's end of the link and the host's. The GPU's own function has no AER capability."""
    return {
        f"aer.{end}{severity}": {"value": 0, "to": [{"file": port / f"aer_dev_{severity}", "text": text}]}
        for end, port in (("", card.upstream), ("host.", card.upstream.parent))
        for severity, text in _AER.items()
        if not card.integrated
    }


def plain_files(card):
    """By path, the files that no knob changes."""
    params = card.profile["params"]
    engines = {name: params.get(f"engines.{name}", 0) * card.tiles for name in CLASSES}
    files = {
        card.pci / "power/control": "auto" if card.may_suspend else "on",
        card.pci / "power/runtime_status": "active",
        card.pci / "power/runtime_active_time": 0,
        card.pci / "power/runtime_suspended_time": 0,
        card.pci / "power/autosuspend_delay_ms": card.autosuspend_ms,
    }
    has_media = "media" in card.profile["gts"]
    for number, (name, folder, clocks) in enumerate(gts(card)):
        if card.driver == "xe":
            files |= _xe_gt(card, folder, clocks) | {folder / "gtidle/name": f"gt{number}-{'rm'[name == 'media']}c"}
            for kind in filter(engines.get, CLASSES):
                if not has_media or (kind in ("vcs", "vecs")) == (name == "media"):
                    timeouts = {"preempt_timeout_us": 640000, "timeslice_duration_us": 1000, "job_timeout_ms": 5000}
                    files |= {folder / "engines" / kind / file: value for file, value in timeouts.items()}
        else:
            files |= _i915_gt(folder, clocks) | {card.path("{card}/gt_max_freq_mhz"): clocks["highest"]}
    if card.driver == "i915":
        for number, kind in enumerate(CLASSES):
            files |= {card.path(f"{{card}}/engine/{kind}{n}/class"): number for n in range(engines[kind])}
    if card.profile.get("prelim") and card.tiles == 2:
        files |= dict.fromkeys(map(card.path, _max_error_files()), 0)
    return files


def _xe_gt(card, folder, clocks):
    files = {"rpn_freq": clocks["lowest"], "rpe_freq": clocks["efficient"], "rp0_freq": clocks["highest"]}
    files |= {"throttle/reasons": "none"} if card.profile.get("lists_throttle_reasons") else {}
    return {folder / "freq0" / name: value for name, value in files.items()}


def _i915_gt(folder, clocks):
    lowest, highest = clocks["lowest"], clocks["highest"]
    files = {"rps_RPn_freq_mhz": lowest, "rps_RP1_freq_mhz": clocks["efficient"], "rps_RP0_freq_mhz": highest}
    files |= {"rps_boost_freq_mhz": highest, "rc6_enable": 1}
    files |= {".defaults/rps_min_freq_mhz": lowest, ".defaults/rps_max_freq_mhz": highest}
    return {folder / name: value for name, value in files.items()}


def derived_files(card):
    """By path, the files whose text follows from others."""
    files = {}
    for listing in card.pci.glob("tile*/gt*/freq0/throttle/reasons"):
        on = [name for name in REASONS if listing.with_name(f"reason_{name}").read_text().strip() == "1"]
        files[listing] = " ".join(on) or "none"
    if not card.integrated:
        status = int.from_bytes((card.upstream / "config").read_bytes()[0x52:0x54], "little")
        files |= {
            card.upstream / name: text for name, text in link_files(status & 15, status >> 4, ["current"]).items()
        }
    return files
