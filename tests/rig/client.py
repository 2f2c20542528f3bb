"""A DRM client: real processes that hold a card open, and whose counts show what they are told to use."""

import shutil
import subprocess
import sys

from tests.rig import table
from tests.rig.files import overwrite, put
from tests.rig.kernel_files import CLASSES
from tests.rig.places import HERE, INSIDE, RigError


class Client:
    """A context manager. It also ends with the run, and with the process that made it.

    busy         its share of all the card's engines of each class, such as {"ccs": 0.6}
    memory       resident device memory in bytes, spread over the tiles
    host_memory  resident bytes of the host's memory
    cgroup       the path in its /proc/PID/cgroup
    descriptors  for each of its processes, how many descriptors that has on the one client
    client_id    an earlier client's `id`, to use it again; the counters start from zero
    """

    def __init__(
        self, rig, card, busy=None, memory=0, cgroup="/", descriptors=(1,), user=0, client_id=None, host_memory=0
    ):
        self._rig, self._card = rig, card
        self._folder = None
        with rig.table() as cells:
            self.id = client_id or len(cells.cells)  # the cells below make the next one higher
            for name in (*CLASSES, "memory"):
                cells.store(card.index, table.PARAM, f"client{self.id}.{name}", 0, 0)
            cells.store(card.index, table.PARAM, f"client{self.id}.host_memory", host_memory)
        self.use(busy, memory)
        enter = [] if rig.state == INSIDE else ["nsenter", f"--target={rig.pid}", "--mount", "--pid"]
        arguments = [f"/dev/dri/{card.render.name}", self.id, cgroup, user, *descriptors]
        command = [*enter, sys.executable, "-IS", HERE / "holder.py", *map(str, arguments)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        pids = [self._process.stdout.readline() for _ in descriptors]
        if not all(pids):
            self.stop()
            raise RigError("the client did not start; its reason is on stderr")
        self.pids = list(map(int, pids))  # as seen from inside the run
        if card.profile.get("prelim"):
            self._create_folder(self.pids[0], busy, memory)

    def _engines(self, name):
        return self._card.tiles * self._card.profile["params"].get(f"engines.{name}", 0)

    def _create_folder(self, pid, busy, memory):
        """Intel's out-of-tree i915 has this in place of fdinfo."""
        self._folder = self._card.path(f"{{card}}/clients/{self.id}")
        put(self._folder / "name", "sh")
        for name in ("created", "imported", "prelim_resident_created", "prelim_resident_imported"):
            put(self._folder / f"total_device_memory_buffer_objects/{name}_bytes", 0, 0o644)
        with self._rig.table() as cells:
            for name in filter(self._engines, CLASSES):
                put(file := self._folder / f"busy/{CLASSES.index(name)}", 0)
                cells.store(self._card.index, table.TEXT, f"client{self.id}.{name}", 0, 0, key=file.stat().st_ino)
        self.use(busy, memory)
        put(self._folder / "pid", pid)

    def use(self, busy=None, memory=None):
        """Change what it uses from now on."""
        index = self._card.index
        with self._rig.table() as cells:
            for name, share in (busy or {}).items():
                if not self._engines(name):
                    raise RigError(f"the card has no engine of class {name}")
                key = (self._folder / f"busy/{CLASSES.index(name)}").stat().st_ino if self._folder else 0
                kind = table.TEXT if self._folder else table.PARAM
                cells.store(index, kind, f"client{self.id}.{name}", rate=share * self._engines(name) * 1e9, key=key)
            if memory is not None:
                cells.store(index, table.PARAM, f"client{self.id}.memory", memory)
        if self._folder and memory is not None:
            for name, size in {"created": memory + memory // 4, "prelim_resident_created": memory}.items():
                overwrite(self._folder / f"total_device_memory_buffer_objects/{name}_bytes", f"{size}\n".encode())

    def stop(self):
        if self._process.returncode is None:
            self._process.communicate()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
