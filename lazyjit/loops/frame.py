"""The memory through which Python and a loop's machine code hand its state to each other."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from functools import cache
from types import CodeType
from typing import NamedTuple

from lazyjit.ir.scalar import DType
from lazyjit.loops.heap import Route
from lazyjit.loops.kinds import UNTOUCHED, ValueKind

# The offsets of the first words:
STEP = 0  # at which to start, and then the exit by which it stopped
FUEL = 8  # the steps left until a pause
SURPRISE = 16  # why it stopped, and above that the step which met it
HEARD = 24  # the faults that NumPy would report
HEAP = 32  # the heap's list
ROOMS, PITCH, CAPACITY = 40, 48, 56
LAST = 64  # the turn before which a thread is to stop
HEAD = struct.Struct("=9q")
SURPRISE_BITS, STEP_BITS = 8, 16

Holder = str | Route  # one of the flow's variables, or a place outside them


class Compartment(NamedTuple):
    """Where the frame has a value of one type, with a word for each part."""

    kind: ValueKind
    offset: int
    format: struct.Struct


@cache
def _format(parts: tuple[DType, ...]) -> struct.Struct:
    def code(dtype: DType) -> str:
        letter = {"i": "bhiq", "u": "BHIQ", "f": "  fd", "b": "?"}[dtype.kind]
        return f"{letter[dtype.itemsize.bit_length() - 1]}{8 - dtype.itemsize}x"

    return struct.Struct("=" + "".join(map(code, parts)))


class FrameLayout:
    """A holder has a word for its tag, which says of which type its value is."""

    def __init__(self) -> None:
        self.template = bytearray(HEAD.size)
        # The offsets of the words that each run fills in.
        self.generators: dict[Route, int] = {}  # two, for a `Drawer`
        self.watch_table = 0
        self.addresses: dict[Route, int] = {}
        # Each takes the globals of the route's function. Equal code may be of two files.
        self.functions: dict[tuple[Route, str, CodeType], int] = {}
        self._tags: dict[ValueKind, int] = {UNTOUCHED: 0}
        self._offsets: dict[Hashable, int] = {}

    def offset(self, key: Hashable, size: int = 8) -> int:
        """Of so many bytes, which are set aside the first time that the key is given."""
        if key not in self._offsets:
            self.template += bytes(-len(self.template) % 16 * (size > 8))
            self._offsets[key] = len(self.template)
            self.template += bytes(-(-size // 8) * 8)
        return self._offsets[key]

    def tag(self, kind: ValueKind) -> int:
        return self._tags.setdefault(kind, len(self._tags))

    def compartment(self, holder: Holder, kind: ValueKind) -> Compartment:
        offset = self.offset((holder, kind.parts), 8 * len(kind.parts))
        return Compartment(kind, offset, _format(kind.parts))

    def constant(self, number: int) -> int:
        offset = self.offset(number)
        struct.pack_into("=q", self.template, offset, number)
        return offset
