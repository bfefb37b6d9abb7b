"""Find which elements of its arrays a call stores to, even if it stores what was there.

The arrays are moved to private mappings of a file. A page that is stored to becomes a copy, and
no longer follows the file. Spread out with a page for each number, that tells every element apart.
"""

import mmap
import tempfile

import numpy as np
from numpy.lib.array_utils import byte_bounds

PAGE = mmap.PAGESIZE


class _Pages:
    """Memory that looks like any other, and knows which of its pages were stored to."""

    def __init__(self, size):
        size = (size // PAGE + 1) * PAGE
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            self.file, self.copy = (
                np.frombuffer(mmap.mmap(file.fileno(), size, access=access), np.uint8)
                for access in (mmap.ACCESS_WRITE, mmap.ACCESS_COPY)
            )

    def hold(self, values, offset, strides):
        np.ndarray(values.shape, values.dtype, self.file, offset, strides)[...] = values
        array = np.ndarray(values.shape, values.dtype, self.copy, offset, strides)
        array.flags.writeable = values.flags.writeable
        return array

    def stored(self):
        firsts, seen = self.file[::PAGE], self.copy[::PAGE].copy()
        firsts ^= 0xFF
        is_stored = self.copy[::PAGE] == seen
        firsts ^= 0xFF
        return is_stored


def _families(arrays):
    """The arrays in groups that may share memory, each with its lowest and highest address."""
    families = []
    for array in sorted(arrays, key=byte_bounds):
        low, high = byte_bounds(array)
        if families and low < families[-1][1]:
            first, last, members = families.pop()
            families.append((first, max(high, last), [*members, array]))
        else:
            families.append((low, high, [array]))
    return families


def _can_spread(members, low):
    size = members[0].itemsize
    places = [place for x in members for place in (x.ctypes.data - low, *x.strides)]
    return all(x.dtype == members[0].dtype for x in members) and not any(k % size for k in places)


def pages_stored(function, arguments, *, spread=True, shift=0):
    """Call a function on copies of its arguments. Gives those, and the pages that it stored to.

    Unless `spread`, an array keeps its strides, and starts `shift` bytes before a page's end.
    """
    arrays = {id(x): x for x in arguments if type(x) is np.ndarray and x.size}
    moved, memories = {}, []
    for low, high, members in _families(arrays.values()):
        size, scale, start = members[0].itemsize, 1, -shift % PAGE
        if spread and _can_spread(members, low):
            is_complex = members[0].dtype.kind == "c"  # whose two parts lie across a page's end
            scale, start = (2 * PAGE // size, PAGE - size // 2) if is_complex else (PAGE // size, 0)
        pages = _Pages(start + (high - low) * scale)
        for x in members:
            strides = [stride * scale for stride in x.strides]
            moved[id(x)] = pages.hold(x, start + (x.ctypes.data - low) * scale, strides)
        memories.append((min(map(list(arrays).index, map(id, members))), pages))
    copies = [moved.get(id(x), x) for x in arguments]
    function(*copies)
    return copies, [pages.stored() for _, pages in sorted(memories, key=lambda pair: pair[0])]


def stray_stores(plain, traced, arguments, **layout):
    """How many numbers (or pages, unless `spread`) `traced` stores to and `plain` does not.

    The arguments are left as they are. Only arrays that are themselves arguments are watched.
    """
    _, allowed = pages_stored(plain, arguments, **layout)
    _, stored = pages_stored(traced, arguments, **layout)
    return sum(int((ours & ~theirs).sum()) for ours, theirs in zip(stored, allowed, strict=True))
