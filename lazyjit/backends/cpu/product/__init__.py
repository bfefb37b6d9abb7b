"""Plan a kernel for the matrix products that BLAS would not do better.

On our own threads, a product needs no Python around it, and leaves no idle BLAS threads spinning
on the cores that the next kernel wants. A unit of the kernel is a block of rows of the left
matrix times a *panel* of the right one: a few registers' worth of columns, copied to the stack.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from lazyjit.backends.cpu.target import Target
from lazyjit.ir.plan import LibraryCall
from lazyjit.ir.scalar import DType

BATCH_AXES = 3
DEEPEST_PANEL = 256  # each is summed by itself, as in BLAS, so errors grow no faster than there
TURNED_ROWS = 4  # of a panel, copied together from a transposed matrix
_TALLEST_BLOCK = 768  # repays the copy of a panel, and stays in cache for the next panel
_SHORTEST_SPLIT_BLOCK = 96
_ENOUGH_UNITS = 16
# BLAS has more levels of blocking, which pay once the right matrix outgrows the cache.
LARGEST_RIGHT_BYTES = 2**20
# With fewer rows, copying a large right matrix takes longer than multiplying by it.
FEWEST_ROWS = 32
_SMALL_RIGHT_BYTES = 2**14


class Tile(NamedTuple):
    """The part of the result that is summed in registers. It determines the kernel's code."""

    dtype: DType
    rows: int
    registers: int  # in a row


class Product(NamedTuple):
    """A launch of the kernel. Its pointers are the result, the left matrix and the right one."""

    tile: Tile
    units: int
    sizes: tuple[int, ...]
    work: int


def _pieces(length: int, longest: int) -> tuple[int, int]:
    """How many equal pieces of at most this length are needed, and how long they are."""
    count = -(-length // longest)
    return count, -(-length // count)


def plan(step: LibraryCall, target: Target) -> Product | None:
    """How to run a library call as a kernel, if it is a product that suits one."""
    out, dtype, primitive = step.out, step.out.dtype, step.call.primitive
    if not primitive.is_matmul or dtype.char not in "fd" or len(out.shape) > 2 + BATCH_AXES:
        return None
    if not (target.is_x86 and target.has_fma and target.can_mask(dtype.itemsize)):
        return None
    left, right = step.operands
    (*batch, m, n), depth = out.shape, left.shape[-1]
    is_plain = all(x.dtype == dtype and x.shape[:-2] == out.shape[:-2] for x in step.operands)
    down, across = right.strides[-2:]
    is_turned = down == dtype.itemsize and across >= 0 and depth >= TURNED_ROWS
    is_dense = out.strides[-1] == left.strides[-1] == dtype.itemsize
    if not (is_plain and is_dense and (across == dtype.itemsize or is_turned) and m * n * depth):
        return None
    largest = LARGEST_RIGHT_BYTES if m >= FEWEST_ROWS else _SMALL_RIGHT_BYTES
    if depth * n * dtype.itemsize > largest or out.slot in (left.slot, right.slot) or 0 in batch:
        return None

    most_registers = 4 if target.has_mask_registers else 2
    lanes = target.register_bytes // dtype.itemsize
    panels, registers = _pieces(-(-n // lanes), most_registers)
    tile = Tile(dtype, 6 if registers == most_registers else 8, registers)
    shared_out = max(m * panels * prod(batch) // _ENOUGH_UNITS, _SHORTEST_SPLIT_BLOCK)
    blocks, tiles = _pieces(-(-m // tile.rows), min(shared_out, _TALLEST_BLOCK) // tile.rows)
    missing = BATCH_AXES - len(batch)
    sizes = [m, n, depth, tiles * tile.rows, _pieces(depth, DEEPEST_PANEL)[0]]
    sizes += [*[1] * missing, *batch, blocks, panels]
    for window in (out, left, right):
        sizes += [*[0] * missing, *window.strides]
    work = prod(batch) * m * depth * panels * registers * lanes * dtype.itemsize // 8
    return Product(tile, prod(batch) * blocks * panels, tuple(sizes), work)
