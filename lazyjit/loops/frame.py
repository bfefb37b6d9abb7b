"""The memory through which Python and a loop's machine code hand its state to each other."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

from lazyjit.ir.scalar import DType
from lazyjit.loops.kinds import UNTOUCHED, Fixed, Route, ValueKind

# The offsets of the first words: the step at which to start, and then the one at which it stopped;
# the steps left until a pause; the faults that NumPy would report; the rooms; the heap's list;
# the caution that it stopped for want of.
STEP, FUEL, HEARD, ROOMS, HEAP, WANTED = range(0, 48, 8)
HEAD = struct.Struct("=6q")

Holder = str | Route  # one of the flow's variables, or a place outside them


class Slot(NamedTuple):
    """Room for a value of one type, with a word for each part."""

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
    """A holder has a word for its tag, which says which of its slots has its value."""

    def __init__(self) -> None:
        self.template = bytearray(HEAD.size)
        self.kinds: list[ValueKind] = [UNTOUCHED]  # by tag
        self.generators: dict[Fixed, int] = {}  # the offsets of the two words of a `Drawer`
        self.rooms = 0
        self._tags: dict[ValueKind, int] = {UNTOUCHED: 0}
        self._offsets: dict[Hashable, int] = {}

    def allocate(self, size: int) -> int:
        offset = len(self.template)
        self.template += bytes(-(-size // 16) * 16 if size > 8 else size)
        return offset

    def _once(self, key: Hashable, size: int) -> int:
        if key not in self._offsets:
            self._offsets[key] = self.allocate(size)
        return self._offsets[key]

    def tag(self, kind: ValueKind) -> int:
        if kind not in self._tags:
            self._tags[kind] = len(self.kinds)
            self.kinds.append(kind)
        return self._tags[kind]

    def tag_offset(self, holder: Holder) -> int:
        return self._once(holder, 8)

    def slot(self, holder: Holder, kind: ValueKind) -> Slot:
        return Slot(kind, self._once((holder, kind), 8 * len(kind.parts)), _format(kind.parts))

    def constant(self, number: int) -> int:
        offset = self._once(number, 8)
        struct.pack_into("=q", self.template, offset, number)
        return offset

    def generator(self, method: Fixed) -> int:
        return self.generators.setdefault(method, self._once(method, 16))
