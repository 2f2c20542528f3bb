"""Run the exporter on the test driver (driver/), under the real loader."""

import subprocess
from pathlib import Path

from tests.support.exporter import Exporter, run

HERE = Path(__file__).parent
SETTINGS = ("--node-name=test", "--kubelet.socket=")
BURSTS = "--families.enable=eu,stalls"


def build(source, library, *include):
    options = ["-O1", "-Wall", "-Werror", "-shared", "-fPIC", *(f"-isystem{folder}" for folder in include)]
    subprocess.run(["gcc", *options, HERE / source, "-o", library], check=True)
    return library


def address(gpu, function=0):
    return f"0000:{0x20 + gpu:02x}:00.{function}"


def by(series, name, bdf, label, **labels):
    """One GPU's series of a metric, as {the label's value: the series' value}."""
    found = series.find(name, pci_bdf=bdf, **labels)
    values = {sample.labels.get(label): sample.value for sample in found}
    assert len(values) == len(found), f"{label} does not tell these apart: {found}"
    return values


def states(series, family):
    """A family's state on each GPU, in address order."""
    found = series.find("sysman_exporter_family_status", family=family)
    return [sample.labels["state"] for sample in sorted(found, key=lambda sample: sample.labels["pci_bdf"])]


def expect(exporter, read, expected, timeout=20):
    """Scrape until `read(series) == expected`, and return that scrape."""

    def check(series):
        found = read(series)
        assert found == expected, f"{found} is not {expected}"

    return exporter.until(check, timeout)


def samples_pass(exporter, count):
    """The scrapes of that many further samples."""
    scrapes, last = [], 0

    def stamp(series):
        return max((sample.value for sample in series.find("sysman_exporter_sample_timestamp_seconds")), default=0)

    while len(scrapes) < count:
        scrapes.append(exporter.until(lambda series, last=last: stamp(series) > last))
        last = stamp(scrapes[-1])
    return scrapes


class Driver:
    """The test driver's knobs and log. `rig` is a run without cards, which has the loader."""

    def __init__(self, rig, library, state):
        self._rig, self._state = rig, state
        self._environment = {"ZE_ENABLE_ALT_DRIVERS": str(library), "TEST_DRIVER_STATE": str(state)}
        (state / "log").touch()

    def set(self, knobs):
        for name, value in knobs.items():
            (self._state / "new").write_text(str(int(value)))
            (self._state / "new").replace(self._state / name)

    def log(self, *events):
        """Each line of those events, as (event, GPU, tile, microseconds)."""
        lines = [line.split() for line in (self._state / "log").read_text().split("\n")[:-1]]
        return [(line[0], *map(int, line[1:])) for line in lines if line[0] in events]

    def serve(self, *arguments, env=None, interval="200ms", **who):
        env = self._environment | (env or {})
        return Exporter(f"--interval={interval}", *SETTINGS, *arguments, env=env, prefix=self._rig.prefix(**who))

    def run(self, command, *arguments, **who):
        return run(command, *SETTINGS, *arguments, env=self._environment, prefix=self._rig.prefix(**who))
