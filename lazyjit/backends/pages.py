"""Zero host memory without making it resident, as `calloc` does."""

from __future__ import annotations

import ctypes
import mmap
import sys

import numpy as np

from lazyjit.ir.nodes import Call, Primitive

# The C library takes a block this large from the system, and may reuse a smaller one.
_NEVER_REUSED = 32 << 20
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def clear(array: np.ndarray) -> None:
    """Zero a dense array that lazyjit has allocated. On Linux its pages go back to the system."""
    data = array.reshape(-1).view(np.uint8)
    start = -data.ctypes.data % mmap.PAGESIZE
    stop = start + max(data.size - start, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    if stop > start and _discard(data[start:stop]):
        data[:start] = data[stop:] = 0
    else:
        data[:] = 0


def _discard(pages: np.ndarray) -> bool:
    """Drop whole pages, which then read as zeros, unless writing zeros to them is better."""
    if _LIBC is None:
        return False
    extent = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    if pages.size < _NEVER_REUSED:
        resident = np.zeros(pages.size // mmap.PAGESIZE, np.uint8)
        _LIBC.mincore(*extent, ctypes.c_void_p(resident.ctypes.data))
        if (resident & 1).all():
            return False
    # An allocator that hands out shared mappings would keep their contents.
    pages[0] = 1
    return _LIBC.madvise(*extent, mmap.MADV_DONTNEED) == 0 and not pages[0]


CLEAR = Call(Primitive("zeros", clear))
