"""Change a run's fake kernel while it runs."""

import contextlib
import errno
import fcntl
import itertools
import json
import os
import shutil
import subprocess
import sys
import time

from tests.rig import kernel_files, table
from tests.rig.card import Card
from tests.rig.client import Client
from tests.rig.files import link, overwrite, put
from tests.rig.places import CHECKOUT, INSIDE, RUNS, RigError

OPERATIONS = ("open", "read", "write", "ioctl", "perf_open", "perf_read")
_COMMAND = [sys.executable, "-m", "tests.rig"]
_runs = itertools.count()


@contextlib.contextmanager
def running(profile="b60", cards=1, *options):
    """An idle run, as a `Rig`. Put commands into it with `prefix()`; they end with it. `options` are those of `run`."""
    name = f"idle-{os.getpid()}-{next(_runs)}"
    options = (*([f"--profile={profile}"] if profile else []), *options)
    command = [*_COMMAND, "run", f"--name={name}", f"--cards={cards}", *options, "--", "cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, cwd=CHECKOUT, **pipes) as process:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(b"\n")
        if not process.stdout.readline():
            raise RigError("the run did not start; its reason is on stderr")
        yield Rig(name)


def _number(value):
    if not isinstance(value, str):
        return value
    try:
        return int(value, 0)
    except ValueError:
        return float(value)


class Rig:
    """Inside a run, `Rig()` finds it. From outside, give its name."""

    def __init__(self, name=None):
        self.name, self.state = name, RUNS / name if name else INSIDE
        try:
            run = json.loads((self.state / "run.json").read_text())
        except FileNotFoundError:
            raise RigError(f"no run at {self.state}: start one with `run --name NAME`, and give that name") from None
        self.cards = [Card(self.state, run["profile"], index) for index in range(run["cards"])]

    def card(self, index):
        if not 0 <= index < len(self.cards):
            raise RigError(f"no card {index}")
        return self.cards[index]

    def table(self):
        return table.locked(self.state / "table")

    @property
    def pid(self):
        """The run's first process, as seen from outside."""
        return int((self.state / "pid").read_text())

    def prefix(self, user=None, capabilities=None):
        """What to put before a command to run it in this run, from the checkout. Signals reach the command."""
        options = [] if user is None else [f"--user={user}"]
        options += [] if capabilities is None else [f"--capabilities={','.join(capabilities)}"]
        return [*_COMMAND, "exec", f"--name={self.name}", *options, "--"]

    def set(self, card, values):
        """`values`: {"knob": value, "counter/s": growth a second, "{pci}/any/file": text}."""
        card = self.card(card)
        with self.table() as cells:
            for name, value in values.items():
                if name.startswith("{"):
                    self._write(cells, card, card.path(name), value)
                    continue
                name, is_rate = name.removesuffix("/s"), name.endswith("/s")
                if name not in card.knobs or (is_rate and "rate" not in card.knobs[name]):
                    raise RigError(f"no such {'counter' if is_rate else 'knob'}: {name} (see `knobs`)")
                for target in card.knobs[name]["to"]:
                    self._land(cells, card, name, target, value, is_rate)
            derived = {} if "dump" in card.profile else kernel_files.derived_files(card)
            if card.profile.get("prelim"):
                sizes = [cells.value(card.index, f"vram{t}.{kind}") for kind in ("total", "used") for t in range(2)]
                derived[card.path("{card}/lmem_total_bytes")] = sum(sizes[:2])
                derived[card.path("{card}/lmem_avail_bytes")] = sum(sizes[:2]) - sum(sizes[2:])
            for file, text in derived.items():
                if file.exists():
                    overwrite(file, f"{text}\n".encode())

    @staticmethod
    def _write(cells, card, file, value):
        """A file that counts goes on from the new value, and the knob's other files keep theirs."""
        for name, knob in card.knobs.items():
            if "rate" in knob and any(to.get("file") == file and "offset" not in to for to in knob["to"]):
                cells.store(card.index, table.TEXT, name, _number(value), key=file.stat().st_ino)
        overwrite(file, f"{value}\n".encode())

    @staticmethod
    def _land(cells, card, name, target, value, is_rate):
        counts, file, width = "rate" in card.knobs[name], target.get("file"), target.get("width", 4)
        if file and not counts and "offset" not in target:  # a text attribute, which may be given junk
            value = round(_number(value) * target["scale"]) if "scale" in target else value
            overwrite(file, f"{target.get('text', '{}').format(value)}\n".encode())
            return
        number = _number(value) * target.get("scale", 1)
        change = {"rate" if is_rate else "value": number}
        if "perf" in target:
            cells.store(card.index, table.PMU, name, key=target["perf"], **change)
        elif not file:
            cells.store(card.index, table.PARAM, name, **change)
        elif counts:
            kind, offset = table.BINARY if "offset" in target else table.TEXT, target.get("offset", 0)
            cells.store(card.index, kind, name, key=file.stat().st_ino, offset=offset, width=width, **change)
        else:
            overwrite(file, (round(number) % 256**width).to_bytes(width, "little"), target["offset"])

    def get(self, card, name):
        """The text of the file behind a knob, or of a path such as `{pci}/vendor`."""
        card = self.card(card)
        if name.startswith("{"):
            return card.path(name).read_text().strip()
        knob = card.knobs.get(name)
        if not knob or "rate" in knob or "file" not in knob["to"][-1] or "offset" in knob["to"][-1]:
            raise RigError(f"{name} is not a plain text attribute")
        return knob["to"][-1]["file"].read_text().strip()

    def set_idle(self, card, idle=True):
        """Stop all work on a card, which then sleeps whenever nothing wakes it; or give it the profile's again."""
        knobs, values = self.card(card).knobs, {}
        for name, knob in knobs.items():
            if name.startswith(("busy.", "idle.")):
                values[f"{name}/s"] = int(name.startswith("idle.")) if idle else knob["rate"]
            elif name.endswith(".actual"):
                values[name] = 0 if idle else knob["value"]
        self.set(card, values)
        with self.table() as cells:
            cells.set_idle(card, idle)

    def has_open_counters(self, card):
        """Whether any process has one of the card's engine events open."""
        with open(self.state / f"counters/{card}") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def plug(self, card, values=None, bar=1 << 35):
        """Make a card anew, with the profile's values and then `values`. `bar` is the size of its BAR 2."""
        self.unplug(card)
        self.card(card).create_function(self.card(card).driver, bar)
        self._start_gpu(card, values, bar)

    def _start_gpu(self, index, values, bar):
        card = self.card(index)
        card.create_gpu()
        start = {name: knob["value"] + index * knob.get("per_card", 0) for name, knob in card.knobs.items()}
        rates = {f"{name}/s": knob["rate"] for name, knob in card.knobs.items() if "rate" in knob}
        self.set(index, start | rates | (values or {}))
        with self.table() as cells:
            params = card.profile["params"] | {"xe": card.driver == "xe", "present": time.monotonic_ns()}
            params |= {"bar": bar, "gts": len(card.profile["gts"]), "prelim": bool(card.profile.get("prelim"))}
            params |= {name: getattr(card, name) for name in ("integrated", "may_suspend", "autosuspend_ms")}
            for name, value in params.items():
                cells.store(index, table.PARAM, name, value)
            card.create_nodes()
            cells.store(index, table.PARAM, "inode", card.render.stat().st_ino)
        card.announce()

    def unplug(self, card):
        self.card(card).remove()
        with self.table() as cells:
            cells.store(card, table.PARAM, "present", 0)
            cells.set_idle(card, False)

    def unbind(self, card):
        """Take the kernel driver away. The PCI function stays on the bus all the while."""
        self.card(card).remove_gpu()
        with self.table() as cells:
            cells.store(card, table.PARAM, "present", 0)
            cells.set_idle(card, False)

    def bind_vfio(self, card):
        """Hand a card to a virtual machine: the PCI function stays, and the GPU goes."""
        self.unbind(card)
        self.card(card).bind("vfio-pci")

    def bind(self, card, values=None):
        """Give a card that is on the bus to its kernel driver again, with the profile's values and then `values`."""
        self.unbind(card)
        self.card(card).bind(self.card(card).driver)
        self._start_gpu(card, values, 1 << 35)

    def add_functions(self, card, count):
        """Turn on virtual functions, each in a virtual machine. Intel's driver is not told of them."""
        card = self.card(card)
        overwrite(card.pci / "sriov_numvfs", f"{count}\n".encode())
        for number in range(1, count + 1):
            function = card.pci.with_name(f"{card.bdf[:-1]}{number}")
            for name in ("vendor", "device", "class"):
                put(function / name, (card.pci / name).read_text().strip())
            link(function / "physfn", card.pci)
            link(function / "driver", card.sys / "bus/pci/drivers/vfio-pci")
            link(card.sys / "bus/pci/devices" / function.name, function)

    def enter_survivability(self, card):
        """The firmware failed: xe keeps the PCI function for recovery, and makes no GPU of it."""
        self.unplug(card)
        self.card(card).create_function("xe")
        put(self.card(card).pci / "survivability_mode", "Boot", 0o400)
        self.card(card).announce()

    def crash_dump(self, card, header=""):
        """Leave a new devcoredump in place of the card's last one. The kernel numbers them across all devices."""
        card = self.card(card)
        counter = self.state / "dumps"
        number = int(counter.read_text()) + 1 if counter.exists() else 1
        counter.write_text(str(number))
        self.expire_crash_dump(card.index)
        dump = card.sys / f"devices/virtual/devcoredump/devcd{number}"
        put(dump / "data", f"**** Xe Device Coredump ****\n{header}", 0o600)
        link(dump / "failing_device", card.pci)
        link(card.sys / "class/devcoredump" / dump.name, dump)
        link(card.pci / "devcoredump", dump)

    def expire_crash_dump(self, card):
        card = self.card(card)
        if (pointer := card.pci / "devcoredump").is_symlink():
            dump = pointer.resolve()
            pointer.unlink()
            (card.sys / "class/devcoredump" / dump.name).unlink()
            shutil.rmtree(dump)

    def fault(self, operation, pattern="*", error=None, delay_ms=0, card=None):
        """Delay the accesses that match, then fail them with an errno such as `EIO`, or `abort` the caller."""
        code = table.ABORT if error == "abort" else getattr(errno, error, None) if error else 0
        if operation not in OPERATIONS or not isinstance(code, int) or len(pattern) > 223:
            raise RigError(f"a fault needs one of {', '.join(OPERATIONS)}, a short pattern, and an errno or `abort`")
        with self.table() as cells:
            cells.add_rule(-1 if card is None else card, code, delay_ms, operation, pattern)

    def clear(self):
        """Remove every fault, and release the calls that are being delayed."""
        with self.table() as cells:
            cells.clear_rules()

    def client(self, card, **options):
        """Start a DRM client; see `Client`."""
        return Client(self, self.card(card), **options)
