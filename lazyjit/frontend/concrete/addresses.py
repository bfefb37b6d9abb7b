"""Find whether two real arrays overlap, by comparing their ranges of addresses.

Memory that is mapped from a file or a shared block may have several addresses. So each such file
gets a range of numbers above all real addresses, and its arrays are compared by those.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from lazyjit.structs import TupleStruct

AddressRange = tuple[int, int]

_OFFSET_BITS = 64
# A mapping of an unknown file counts as overlapping every other.
_EVERY_FILE: AddressRange = (1 << _OFFSET_BITS, 1 << 4 * _OFFSET_BITS)
_MAPS = "/proc/self/maps"
_FEW_MAPPINGS = 8  # comparing them in pairs is then quicker than finding every array's range
# What may stand between an array and its mapping. `as_strided` has a class of its own for that.
_HOLDERS = (np.ndarray, mmap.mmap, ctypes.Array, type(as_strided(np.empty(1)).base))


class _MappedFile(TupleStruct):
    start: int  # the mapping's address, which resizing it may change
    shift: int | None  # turns an address in it into a file's number, if the file is known


_places: WeakKeyDictionary[mmap.mmap, _MappedFile] = WeakKeyDictionary()


def mapping_of(array: np.ndarray) -> mmap.mmap | None:
    """The `mmap` that holds an array's memory, if one does."""
    owner: Any = array.base
    while owner is not None:
        kind = type(owner)
        if kind is memoryview:
            owner = owner.obj
        elif not issubclass(kind, _HOLDERS):
            return None
        elif issubclass(kind, mmap.mmap):
            mapping: mmap.mmap = owner
            return mapping
        elif issubclass(kind, ctypes.Array):  # `from_buffer` keeps a memoryview
            held = owner._objects.values() if type(owner._objects) is dict else [owner._objects]
            owner = next((x for x in held if type(x) is memoryview), owner._b_base_)
        else:
            owner = owner.base
    return None


def located(array: np.ndarray, addresses: AddressRange) -> AddressRange:
    """An array's range of addresses, as the same numbers under every mapping of its memory."""
    mapping = mapping_of(array)
    if mapping is None:
        return addresses
    start = np.frombuffer(mapping, np.uint8).ctypes.data
    place = _places.get(mapping)
    if place is None or place.start != start:
        place = _places[mapping] = _MappedFile(start, _shift(array, start))
    if place.shift is None:
        return _EVERY_FILE
    return addresses[0] + place.shift, addresses[1] + place.shift


def may_be_twins(first: mmap.mmap, second: mmap.mmap | None) -> bool:
    """Whether these are two mappings that are not yet known to be of different files."""
    if second is None or second is first:
        return False
    one, other = _places.get(first), _places.get(second)
    if one is None or other is None or one.shift is None or other.shift is None:
        return True
    return (one.start + one.shift) >> _OFFSET_BITS == (other.start + other.shift) >> _OFFSET_BITS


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
    """Find a mapping's file from its `np.memmap`, where the system does not list mappings."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    try:
        status = os.stat(array.filename)
    except (AttributeError, TypeError, OSError):
        return None
    offset: int = array.offset - array.offset % mmap.ALLOCATIONGRANULARITY
    return _origin(status.st_dev, status.st_ino) + offset - start


def span(array: Any) -> AddressRange:
    """The addresses from an array's first byte to just past its last, under any mapping."""
    if not array.size:
        return 0, 0
    if isinstance(array, np.ndarray):
        return located(array, byte_bounds(array))
    bounds: AddressRange = array.bounds
    return bounds


def overlap(a: AddressRange, b: AddressRange) -> bool:
    return a[0] < b[1] and b[0] < a[1]


def are_mapped_apart(written: Collection[int], *arrays: np.ndarray) -> bool:
    """Whether none of the arrays at these positions shares a file's bytes with another."""
    mappings = list(map(mapping_of, arrays))
    distinct = {id(mapping): mapping for mapping in mappings if mapping is not None}
    targets = {id(mappings[k]) for k in written} & distinct.keys()
    if len(distinct) <= _FEW_MAPPINGS and not any(
        may_be_twins(distinct[key], other) for key in targets for other in distinct.values()
    ):
        return True
    spans = [
        (0, 0) if x is None else span(array) for array, x in zip(arrays, mappings, strict=True)
    ]
    return all(mappings[a] is mappings[b] for a, b in overlapping_pairs(spans, written))


def overlapping_pairs(
    spans: Sequence[AddressRange], chosen: Collection[int]
) -> Iterator[tuple[int, int]]:
    """Each chosen position, with that of each other range that overlaps its own."""
    chosen = set(chosen)
    # The earlier ranges that may still be open: the chosen, and all.
    open_chosen: list[int] = []
    open_ranges: list[int] = []
    for k in sorted(range(len(spans)), key=spans.__getitem__):
        low, high = spans[k]
        if low == high:
            continue
        open_chosen = [other for other in open_chosen if spans[other][1] > low]
        yield from ((other, k) for other in open_chosen)
        if k in chosen:
            open_ranges = [other for other in open_ranges if spans[other][1] > low]
            yield from ((k, other) for other in open_ranges)
            open_chosen.append(k)
        open_ranges.append(k)
