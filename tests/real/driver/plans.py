"""For each profile: values for the fake kernel that differ by card and tile, and what must come out for them."""

from statistics import mean

import pytest

from tests.real.driver.support import GIB, bdf, is_of_a_gpu

MHZ = 1e6
_REASONS = {"pl1": "sustained_power", "pl2": "burst_power", "pl4": "current", "thermal": "thermal"}
_ENGINES = {"ccs": "compute", "rcs": "render", "bcs": "copy", "vcs": "video", "vecs": "video_enhance"}
_TASKS = {"compute": ["ccs"], "render": ["rcs"], "copy": ["bcs"], "media": ["vcs", "vecs"]}


def key(name, address, tile=None, **labels):
    """Names a series by all its labels but the node and the id."""
    labels |= {"pci_bdf": address} | ({} if tile is None else {"hw_gpu_subdevice": tile})
    return (name, *sorted((label, str(text)) for label, text in labels.items()))


def keyed(series):
    """A scrape's device series by `key`."""
    found = {}
    for name, labels, number, *_ in series.samples:
        if is_of_a_gpu(name):
            labels = dict(labels)
            assert labels.pop("k8s_node_name") == "rig", name
            assert labels.pop("hw_id") == labels["pci_bdf"], name
            found[key(name, labels.pop("pci_bdf"), **labels)] = number
    return found


class Plan:
    """`knobs` go into the fake kernel. `gauges` are the values, and `rates` the counters' growth, that follow."""

    def __init__(self, card):
        self.card, self.knobs, self.gauges, self.rates = card, {}, {}, {}
        self.gauge("hw_gpu_suspended", 0)
        self.rate("hw_gpu_unallocated_time_seconds_total", 1)  # nobody holds or uses the card

    def gauge(self, name, expected, tile=None, **labels):
        self.gauges[key(name, bdf(self.card), tile, **labels)] = expected

    def rate(self, name, expected, tile=None, **labels):
        self.rates[key(name, bdf(self.card), tile, **labels)] = pytest.approx(expected, rel=0.02)

    def power(self, knob, watts, domain, tile=None, whole=False, error=1):
        self.knobs[f"energy.{knob}/s"] = watts
        self.gauge("hw_gpu_domain_power_watts", pytest.approx(watts, abs=error), tile, hw_gpu_domain=domain)
        self.rate("hw_gpu_domain_energy_joules_total", watts, tile, hw_gpu_domain=domain)
        if whole:
            self.gauge("hw_power_watts", pytest.approx(watts, abs=error), hw_type="gpu")
            self.rate("hw_energy_joules_total", watts, hw_type="gpu")
            self.rate("hw_gpu_unallocated_energy_joules_total", watts)

    def power_limits(self, rated, **limits):
        self.knobs |= {"{hwmon}/power1_rated_max": rated * 10**6} if rated else {}
        self.knobs |= {f"limit.{kind}": watts for kind, watts in limits.items()}
        for kind, watts in (limits | ({"default": rated, "max": rated} if rated else {})).items():
            self.gauge("hw_power_limit_watts", watts, hw_limit_type=kind)

    def temperatures(self, tile=None, **degrees):
        for location, number in degrees.items():
            self.gauge("hw_temperature_celsius", number, tile, hw_sensor_location=location.removesuffix("_"))

    def clock(self, knob, domain, actual, hardware, tile=None):
        """`hardware` is the profile's lowest, most efficient and highest clock."""
        settings = {"actual": actual, "request": actual + 50, "min": actual - 400, "max": actual + 100}
        self.knobs |= {f"freq.{knob}.{name}": mhz for name, mhz in settings.items()}
        self.gauge("hw_frequency_hertz", actual * MHZ, tile, hw_frequency_domain=domain)
        self.gauge("hw_frequency_request_hertz", settings["request"] * MHZ, tile, hw_frequency_domain=domain)
        limits = dict(zip(("min", "efficient", "max"), hardware, strict=True))
        for kind, mhz in (limits | {"control_min": settings["min"], "control_max": settings["max"]}).items():
            self.gauge("hw_frequency_limit_hertz", mhz * MHZ, tile, hw_frequency_domain=domain, hw_limit_type=kind)

    def throttle(self, knob, bits, tile=None):
        reasons = {name: bits >> position & 1 for position, name in enumerate(_REASONS)} | {"status": int(bits > 0)}
        for name, on in reasons.items():
            self.knobs[f"throttle.{knob}.{name}"] = on
            self.gauge("hw_gpu_throttled", on, tile, hw_gpu_throttle_reason=_REASONS.get(name, "any"))
            self.rate("hw_gpu_throttle_time_seconds_total", on, tile, hw_gpu_throttle_reason=_REASONS.get(name, "any"))

    def engines(self, busy, tile=None, groups=None):
        """`busy` lists each class's engines. `groups` are what the driver's groups give, where that is no mean."""
        for kind, shares in busy.items():
            for number, share in enumerate(shares):
                self.knobs[f"busy.{kind}{number + len(shares) * (tile or 0)}/s"] = share
                name = f"{_ENGINES[kind]}{number}"
                self.gauge("hw_gpu_engine_utilization_ratio", pytest.approx(share, abs=0.004), tile, hw_gpu_engine=name)
        members = {task: [share for kind in kinds for share in busy.get(kind, [])] for task, kinds in _TASKS.items()}
        tasks = {task: mean(shares) for task, shares in members.items() if shares} | (groups or {})
        tasks["general"] = max(*tasks.values(), *map(max, busy.values()))
        tasks.pop("all", None)
        for task, share in tasks.items():
            self.gauge("hw_gpu_utilization_ratio", pytest.approx(share, abs=0.004), tile, hw_gpu_task=task)
            self.rate("hw_gpu_busy_time_seconds_total", share, tile, hw_gpu_task=task)

    def memory(self, used, total, tile=None):
        self.knobs |= {f"vram{tile or 0}.used": used, f"vram{tile or 0}.total": total}
        self.gauge("hw_gpu_memory_usage_bytes", used, tile)
        self.gauge("hw_gpu_memory_limit_bytes", total, tile)
        self.gauge("hw_gpu_memory_utilization_ratio", pytest.approx(used / total), tile)

    def traffic(self, knob, peak, tile=None, **directions):
        for direction, speed in directions.items():
            self.knobs[f"{knob}.{direction}/s"] = speed
            self.rate("hw_gpu_memory_io_bytes_total", speed, tile, hw_gpu_memory_direction=direction)
        share = pytest.approx(sum(directions.values()) / peak, rel=0.02)
        self.gauge("hw_gpu_memory_bandwidth_utilization_ratio", share, tile)

    def link(self, most_generation, most_lanes):
        generation, lanes = 1 + self.card % 4, 4 << self.card // 4
        self.knobs["pci.link"] = generation + 16 * lanes
        for name, now, most in (("generation", generation, most_generation), ("lanes", lanes, most_lanes)):
            self.gauge(f"hw_gpu_pcie_{name}", now)
            self.gauge(f"hw_gpu_pcie_{name}_limit", most)


def b60(card):
    plan, step = Plan(card), card / 50
    plan.power("card", 120 + 10 * card, "card", whole=True)
    plan.power("package", 95 + 8 * card, "package")
    plan.power("gpu", 61 + 6 * card, "gpu")
    plan.power("memory", 15 + 3 * card, "memory")
    plan.power_limits(None, burst=240 + card, peak=400 + card)
    plan.knobs |= {"temp.gpu": 50 + card, "temp.memory": 60 + card, f"temp.vr{card % 4}": 70 + card}
    plan.temperatures(gpu=50 + card, memory=60 + card, voltage_regulator=70 + card, global_=70 + card)
    plan.knobs |= {"temp.memory_controller": 40 + card, "temp.pcie": 30 + card}
    plan.temperatures(memory_controller=40 + card, pcie=30 + card)
    plan.clock("gpu", "gpu", 1800 + 50 * card, (400, 400, 2400))
    plan.clock("media", "media", 900 + 50 * card, (400, 400, 1500))
    plan.throttle("gpu", (2 * card + 9) % 17)
    video = {"vcs": [0.8 + step, 0.1], "vecs": [0.2, 0.05 + step]}
    media = mean(2 * video["vcs"] + video["vecs"])  # the driver's group has each video engine twice
    plan.engines({"ccs": [0.6 + step], "rcs": [0.4 + step], "bcs": [0.1 + step]} | video, groups={"media": media})
    plan.memory((2 + card) * GIB, 24 * GIB)
    # The driver's peak for the profile's register, which is 456 GB/s counted in units of 2**20.
    plan.traffic("memory", 456_000 << 20, read=(40 + 10 * card) * 1e9, write=(10 + 3 * card) * 1e9)
    plan.link(5, 8)
    for knob, direction, speed in (("rx", "receive", (9 + card) * 1e9), ("tx", "transmit", (1 + card) * 1e8)):
        plan.knobs[f"pci.{knob}_bytes/s"] = speed
        plan.rate("hw_gpu_io_bytes_total", speed, network_io_direction=direction)
    for number, (knob, rpm) in enumerate({"fan": 1500 + 10 * card, "fan1": 400 + card, "fan2": 0}.items()):
        plan.knobs[knob] = rpm
        plan.gauge("hw_fan_speed_rpm", rpm, hw_fan=number)
    return plan


def max1550(card):
    plan = Plan(card)
    plan.power("package", 400 + 20 * card, "package", whole=True, error=2)
    plan.power_limits(600 - card, sustained=500 + card)  # its peak limit is a current, so it has no series
    plan.link(5, 16)
    for tile in (0, 1):
        n, step = 2 * card + tile, (2 * card + tile) / 100
        plan.power(f"tile{tile}", 100 + 8 * n, "tile", tile)
        degrees = {"memory": 30 + n, "gpu": 50 + n, "global": 70 + n}
        plan.knobs |= {f"temp.tile{tile}.{location}": number for location, number in degrees.items()}
        plan.temperatures(tile, **degrees)
        plan.clock(f"tile{tile}", "gpu", 700 + 50 * n, (200, 1000, 1600), tile)
        plan.throttle(f"tile{tile}", (n + 9) % 16, tile)
        singles = {"ccs": [0.1 + step, 0.2 + step, 0.3 + step, 0.4 + step], "bcs": [0.05 + step]}
        groups = {"compute": 0.7 + step, "copy": 0.05 + step, "all": 0.8 + step}
        plan.knobs |= {f"busy.tile{tile}.{group}/s": share for group, share in groups.items()}
        plan.engines(singles, tile, groups)
        plan.memory((3 + n) * GIB, 64 * GIB, tile)
        # Four stacks of 128 bytes a clock at 1600 MHz.
        plan.traffic(f"memory.tile{tile}", 512 * 1600 * MHZ, tile, read=(200 + 20 * n) * 1e9, write=(30 + 5 * n) * 1e9)
        plan.knobs[f"ras.tile{tile}.correctable-l3-sng"] = 1 + n
        plan.gauge("hw_gpu_errors_lifetime", 1 + n, tile, error_type="corrected", error_category="cache")
    return plan


def flex170(card):
    plan, step = Plan(card), card / 50
    plan.power("package", 70 + 10 * card, "package", whole=True, error=2.5)  # it counts whole joules
    plan.power_limits(150 + card, sustained=120 + card)
    plan.knobs["temp.gpu"] = 40 + card
    plan.temperatures(gpu=40 + card, global_=40 + card)
    plan.clock("gpu", "gpu", 1400 + 50 * card, (300, 900, 2050))
    plan.throttle("gpu", 2 * card)
    video = {"vcs": [0.5 + step, 0.1], "vecs": [0.2, 0.05 + step]}
    plan.engines({"ccs": [0.1, 0.8 + step, 0.3, 0], "rcs": [0.4 + step], "bcs": [0.1 + step]} | video)
    plan.memory((2 + card) * GIB, 16 * GIB)
    plan.link(4, 16)
    return plan


PLANS = {"b60": b60, "max1550": max1550, "flex170": flex170}
