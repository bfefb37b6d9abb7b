"""The objects and the memory that machine code refers to, during one run.

An array or an object has an *owner*, which is a number. Machine code has `SLOTS` slots for what it
makes or is given, and takes one to which no variable refers. Owner k is the object in slot k.
Owner `SLOTS` + k is the array in that slot's *room*, which is memory of the loop's own and becomes
an object if Python comes to see it. Higher owners are the objects that the run started with.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import DType

SLOTS = 64  # a bit of a word for each
ROOM_HEADER = 64  # bytes, for the array's size in bytes, its number of axes and its shape
ROOM_SIZE, ROOM_AXES, ROOM_SHAPE = 0, 8, 16
DATA_OFFSET = object.__basicsize__  # of an array's address, in NumPy's ABI
# With this, rooms do not start a whole number of pages apart, and compete for lines of the cache.
_STAGGER = 320
_word_at = ctypes.c_int64.from_address


class Route(NamedTuple):
    """The way to a value that the loop finds outside its own variables."""

    holder: Route | None
    how: str  # variable, global, cell or attribute
    key: Any


class Rooms:
    """Memory for so many arrays, of up to `capacity` bytes each."""

    def __init__(self, count: int, capacity: int) -> None:
        self.count, self.capacity = count, capacity
        self.pitch = ROOM_HEADER + capacity + _STAGGER
        self._memory = np.empty(count * self.pitch + ROOM_HEADER, np.uint8)
        self._start = -address_of(self._memory) % ROOM_HEADER
        self.address = address_of(self._memory) + self._start

    def array(self, number: int, dtype: DType) -> np.ndarray:
        start = self._start + number * self.pitch
        ndim, *shape = self._memory[start + ROOM_AXES : start + ROOM_HEADER].view(WORD).tolist()
        return np.ndarray(shape[:ndim], dtype, self._memory, start + ROOM_HEADER)


class Heap:
    def __init__(self) -> None:
        self.objects: list[Any] = [None] * (2 * SLOTS)
        self.rooms: Rooms | None = None
        self.found: dict[Route, Any] = {}
        self.made: dict[tuple[Any, ...], Any] = {}  # so that two names for one view stay so

    def add(self, value: Any) -> int:
        self.objects.append(value)
        return len(self.objects) - 1

    def fork(self) -> Heap:
        """One for another thread, with rooms of its own."""
        heap = Heap()
        heap.objects, heap.found = list(self.objects), self.found
        heap.rooms = self.rooms and Rooms(self.rooms.count, self.rooms.capacity)
        return heap

    def array(self, owner: int, dtype: DType) -> tuple[np.ndarray, int]:
        """An owner's array, and how far that is from where machine code had its elements."""
        if not SLOTS <= owner < 2 * SLOTS:
            return self.objects[owner], 0
        assert self.rooms is not None
        inside = self.rooms.array(owner - SLOTS, dtype)
        if self.objects[owner] is None:
            self.objects[owner] = inside.copy()
        return self.objects[owner], address_of(self.objects[owner]) - address_of(inside)


def address_of(array: np.ndarray) -> int:
    return _word_at(id(array) + DATA_OFFSET).value


def view_of(root: np.ndarray, address: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """The view that indexing would have given, down to its `base` if that is contiguous."""
    base = root
    while type(base.base) is np.ndarray and not base.flags.owndata:
        base = base.base
    offset = address - address_of(base)
    with suppress(ValueError, TypeError, BufferError):
        view = np.ndarray(shape, root.dtype, base, offset, strides)
        view.flags.writeable = root.flags.writeable
        return view
    layout = {"data": (address, not root.flags.writeable), "shape": shape, "strides": strides}
    return np.asarray(
        SimpleNamespace(__array_interface__=root.__array_interface__ | layout, of=root)
    )
