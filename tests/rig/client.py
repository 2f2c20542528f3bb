"""A DRM client: real processes that hold a card open, and whose fdinfo shows what they are told to use."""

import subprocess
import sys

from tests.rig import table
from tests.rig.knobs import CLASSES
from tests.rig.places import HERE, INSIDE, RigError


class Client:
    """A context manager. It also ends with the run, and with the process that made it.

    busy         its share of all the card's engines of each class, such as {"ccs": 0.6}
    memory       resident device memory in bytes, spread over the tiles
    cgroup       the path in its /proc/PID/cgroup
    descriptors  for each of its processes, how many descriptors that has on the one client
    client_id    an earlier client's `id`, to use it again; the counters start from zero
    """

    def __init__(self, rig, card, busy=None, memory=0, cgroup="/", descriptors=(1,), user=0, client_id=None):
        self._rig, self._card = rig, card
        with rig.table() as cells:
            self.id = client_id or len(cells.cells)  # the cells below make the next one higher
            for name in (*CLASSES, "memory"):
                cells.store(card.index, table.PARAM, f"client{self.id}.{name}", 0, 0)
        self.use(busy, memory)
        enter = [] if rig.state == INSIDE else ["nsenter", f"--target={rig.pid}", "--mount", "--pid"]
        arguments = [f"/dev/dri/{card.render.name}", self.id, cgroup, user, *descriptors]
        command = [*enter, sys.executable, "-IS", HERE / "holder.py", *map(str, arguments)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not all(self._process.stdout.readline() for _ in descriptors):
            self.stop()
            raise RigError("the client did not start; its reason is on stderr")

    def use(self, busy=None, memory=None):
        """Change what it uses from now on."""
        card = self._card
        with self._rig.table() as cells:
            for name, share in (busy or {}).items():
                engines = card.tiles * card.profile["params"].get(f"engines.{name}", 0)
                if not engines:
                    raise RigError(f"the card has no engine of class {name}")
                cells.store(card.index, table.PARAM, f"client{self.id}.{name}", rate=share * engines * 1e9)
            if memory is not None:
                cells.store(card.index, table.PARAM, f"client{self.id}.memory", memory)

    def stop(self):
        if self._process.returncode is None:
            self._process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
