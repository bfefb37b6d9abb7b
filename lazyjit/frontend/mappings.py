"""Memory that is mapped from a file or a shared block, and so may have several addresses.

Each such file gets a range of numbers above all real addresses. Arrays are compared by those.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided

Span = tuple[int, int]

_OFFSET_BITS = 64
# A mapping of an unknown file counts as overlapping every other.
_EVERY_FILE: Span = (1 << _OFFSET_BITS, 1 << 4 * _OFFSET_BITS)
_MAPS = "/proc/self/maps"
_STRIDED_HOLDER: type = type(as_strided(np.empty(1)).base)  # the base of such a view

# For each mapping: where it starts, and what turns an address in it into a file's number, if known.
_shifts: WeakKeyDictionary[mmap.mmap, tuple[int, int | None]] = WeakKeyDictionary()


def mapping_of(array: np.ndarray) -> mmap.mmap | None:
    """The `mmap` that holds an array's memory, if one does."""
    owner: Any = array.base
    while owner is not None:
        if isinstance(owner, np.ndarray):
            owner = owner.base
        elif isinstance(owner, mmap.mmap):
            return owner
        elif type(owner) is memoryview:
            owner = owner.obj
        elif isinstance(owner, ctypes.Array):  # `from_buffer` keeps a memoryview
            held = owner._objects.values() if type(owner._objects) is dict else [owner._objects]
            owner = next((x for x in held if type(x) is memoryview), owner._b_base_)
        else:
            owner = vars(owner)["base"] if type(owner) is _STRIDED_HOLDER else None
    return None


def located(array: np.ndarray, addresses: Span) -> Span:
    """An array's range of addresses, as the same numbers under every mapping of its memory."""
    mapping = None if array.base is None else mapping_of(array)
    if mapping is None:
        return addresses
    start = np.frombuffer(mapping, np.uint8).ctypes.data  # resizing it may have moved it
    known = _shifts.get(mapping)
    if known is None or known[0] != start:
        known = _shifts[mapping] = start, _shift(array, start)
    shift = known[1]
    return _EVERY_FILE if shift is None else (addresses[0] + shift, addresses[1] + shift)


def _shift(array: np.ndarray, start: int) -> int | None:
    try:
        return _shift_from_system(start)
    except OSError:
        return _shift_from_name(array, start)


def _origin(device: int, inode: int) -> int:
    return ((device + 1 << _OFFSET_BITS) + inode) << _OFFSET_BITS


def _shift_from_system(start: int) -> int | None:
    with open(_MAPS, "rb") as lines:
        for line in lines:
            addresses, _, offset, device, inode, *_ = line.split()
            low, high = (int(end, 16) for end in addresses.split(b"-"))
            if low <= start < high:
                numbers = (int(part, 16) for part in device.split(b":"))
                origin = _origin(os.makedev(*numbers), int(inode))
                return origin + int(offset, 16) - low if int(inode) else 0
    return None


def _shift_from_name(array: Any, start: int) -> int | None:
    """Where the system does not list mappings, only a `np.memmap` tells its file."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    try:
        status = os.stat(array.filename)
    except (AttributeError, TypeError, OSError):
        return None
    offset: int = array.offset - array.offset % mmap.ALLOCATIONGRANULARITY
    return _origin(status.st_dev, status.st_ino) + offset - start
