"""Plan a kernel that finds where many keys belong in a sorted table.

A vector of keys first tries a *window* of the table, just beyond where the vector before it ended.
Keys that rise or fall are found there in a few comparisons, and others halve the whole table.
"""

from __future__ import annotations

from math import prod

from lazyjit.backends.cpu.target import Target
from lazyjit.ir.plan import LibraryCall
from lazyjit.ir.scalar import DType
from lazyjit.ir.table_search import TABLE_SEARCH
from lazyjit.structs import TupleStruct

LANES = 16  # keys, whose loads from the table wait for memory together
KEYS_PER_UNIT = 2048
_WORK_PER_HALVING = 12  # in additions of one element


class SearchLoop(TupleStruct):
    """All that determines the kernel's code."""

    dtype: DType
    place_dtype: DType
    side: str


class SearchLaunch(TupleStruct):
    """A launch of the kernel. Its pointers are the result, the table and the keys."""

    loop: SearchLoop
    units: int
    sizes: tuple[int, ...]
    work: int


def plan(step: LibraryCall, target: Target) -> SearchLaunch | None:
    """How to run a library call as a kernel, if it is a search that suits one."""
    if step.call.primitive != TABLE_SEARCH:
        return None
    (table, keys), out, (side,) = step.operands, step.out, step.call.settings
    count, (length,) = prod(keys.shape), table.shape
    axes = zip(out.shape, out.strides, keys.strides, strict=True)
    is_dense = all(n == 1 or a * keys.dtype.itemsize == b * out.dtype.itemsize for n, a, b in axes)
    is_dense &= table.strides == (table.dtype.itemsize,)
    if not is_dense or count < LANES or not length or keys.dtype.char == "e":
        return None
    work = count * length.bit_length() * _WORK_PER_HALVING
    loop = SearchLoop(keys.dtype, out.dtype, str(side))
    return SearchLaunch(loop, -(-count // KEYS_PER_UNIT), (count, length), work)
