"""The table of numbers and faults that the shim maps. Its layout is mirrored in shim/table.c."""

import contextlib
import fcntl
import mmap
import struct
import time

from tests.rig.places import RigError

PARAM, TEXT, BINARY, PMU = range(4)  # a cell is a named number, a text file, part of a binary file, or a perf event
ABORT = -1

_HEAD = struct.Struct("<IIII")  # cells, rules, trace, and a bit for each idle card
_RULE = struct.Struct("<iiii16s224s")
_CELL = struct.Struct("<IHHIIQQQd48s")
_MAX_RULES, _MAX_CELLS = 64, 8192
_CELLS_AT = _HEAD.size + _MAX_RULES * _RULE.size


def empty(trace):
    return _HEAD.pack(0, 0, trace, 0).ljust(_CELLS_AT + _MAX_CELLS * _CELL.size, b"\0")


@contextlib.contextmanager
def locked(path):
    with open(path, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with mmap.mmap(file.fileno(), 0) as memory:
            yield Table(memory)


class Table:
    def __init__(self, memory):
        self._memory, self._now = memory, time.monotonic_ns()
        cells = (_CELL.unpack_from(memory, _CELLS_AT + i * _CELL.size) for i in range(_HEAD.unpack_from(memory)[0]))
        self.cells = {(cell[1], cell[4], cell[9].rstrip(b"\0").decode()): i for i, cell in enumerate(cells)}

    def store(self, card, kind, name, value=None, rate=None, key=0, offset=0, width=0):
        """Set a cell, which reads `value + rate * seconds`. What is not given carries on."""
        index = self.cells.setdefault((card, kind, name), len(self.cells))
        if index >= _MAX_CELLS:
            raise RigError("the table is full")
        at = _CELLS_AT + index * _CELL.size
        sequence, *_, base, since, old_rate, _ = _CELL.unpack_from(self._memory, at)
        value = base + int(old_rate * (self._now - since) / 1e9) if value is None else round(value)
        rate = old_rate if rate is None else rate
        record = _CELL.pack(0, card, width, offset, kind, key, value % 2**64, self._now, rate, name.encode())
        self._word(at, sequence + 1)  # readers wait while it is odd
        self._memory[at + 4 : at + _CELL.size] = record[4:]
        self._word(at, sequence + 2)
        self._word(0, len(self.cells))

    def value(self, card, name):
        """A parameter that does not count, or 0."""
        index = self.cells.get((card, PARAM, name))
        return 0 if index is None else _CELL.unpack_from(self._memory, _CELLS_AT + index * _CELL.size)[6]

    def add_rule(self, card, error, delay_ms, operation, pattern):
        count = _HEAD.unpack_from(self._memory)[1]
        if count == _MAX_RULES:
            raise RigError("too many faults: clear them")
        rule = (1, card, error, delay_ms, operation.encode(), pattern.encode())
        _RULE.pack_into(self._memory, _HEAD.size + count * _RULE.size, *rule)
        self._word(4, count + 1)

    def set_idle(self, card, idle):
        self._word(12, _HEAD.unpack_from(self._memory)[3] & ~(1 << card) | idle << card)

    def clear_rules(self):
        self._word(4, 0)
        self._memory[_HEAD.size : _CELLS_AT] = bytes(_CELLS_AT - _HEAD.size)

    def _word(self, at, value):
        self._memory[at : at + 4] = struct.pack("<I", value)  # pack_into would clear it first
