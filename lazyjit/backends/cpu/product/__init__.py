"""Plan a kernel for the matrix products that BLAS would not do better.

On our own threads, a product needs no Python around it, and leaves no idle BLAS threads spinning
on the cores that the next kernel wants. A unit of the kernel is a block of rows of the left
matrix times a *panel* of the right one: a few registers' worth of columns, copied to the stack.
"""

from __future__ import annotations

from math import prod
from typing import Any

from lazyjit.backends.cpu.target import Target
from lazyjit.ir.plan import LibraryCall
from lazyjit.ir.scalar import DType
from lazyjit.structs import TupleStruct

BATCH_AXES = 3
ROW_MULTIPLE = 24  # of every tile's height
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
LARGEST_STACKED = 24  # extent of a right matrix that is kept in registers, or else on the stack
_ROWS_PER_UNIT = 512  # of such a stack


class Tile(TupleStruct):
    """The part of the result that is summed in registers. It determines the kernel's code."""

    dtype: DType
    rows: int
    registers: int  # in a row
    screens: bool  # whether it flags a result that is not finite


class SmallRight(TupleStruct):
    """The right matrices of a stack. It determines the kernel's code."""

    dtype: DType
    depth: int
    columns: int
    has_dense_rows: bool
    screens: bool  # as for a tile


class Product(TupleStruct):
    """A launch of the kernel. Its pointers are the result, the two matrices, and any flag."""

    form: tuple[Any, ...]  # all that determines its code
    units: int
    sizes: tuple[int, ...]
    work: int


def _pieces(length: int, longest: int) -> tuple[int, int]:
    """How many equal pieces of at most this length are needed, and how long they are."""
    count = -(-length // longest)
    return count, -(-length // count)


def _is_plain(step: LibraryCall) -> bool:
    """Whether a library call is a product of floats, of a form that kernels can take."""
    out, dtype = step.out, step.out.dtype
    if not step.call.primitive.is_matmul or dtype.char not in "fd":
        return False
    return len(out.shape) <= 2 + BATCH_AXES and all(
        (x.dtype, x.shape[:-2]) == (dtype, out.shape[:-2]) and x.slot != out.slot and all(x.shape)
        for x in step.operands
    )


def in_blocks(sizes: tuple[int, ...], rows: int) -> tuple[list[int], int]:
    """The sizes of one product in tiles, with blocks of so many rows, and the units in a block."""
    m, n, depth, _, layers, *rest = sizes
    rest[BATCH_AXES] = -(-m // rows)
    return [m, n, depth, rows, layers, *rest], rest[BATCH_AXES + 1]


def plan_stacks(step: LibraryCall, target: Target) -> Product | None:
    """How to run a library call as a kernel, if it multiplies stacks of small matrices."""
    if not _is_plain(step):
        return None
    out, (left, right), size = step.out, step.operands, step.out.dtype.itemsize
    (*batch, m, n), depth = out.shape, left.shape[-1]
    if (
        not batch
        or max(n, depth) > LARGEST_STACKED
        or m > _ROWS_PER_UNIT
        or out.strides[-1] != size
    ):
        return None
    missing, block = BATCH_AXES - len(batch), _ROWS_PER_UNIT // m
    blocks = -(-batch[-1] // block)
    sizes = [m, block, blocks, *[1] * missing, *batch]
    for window in (out, left, right):
        sizes += [*[0] * missing, *window.strides]
    form = SmallRight(out.dtype, depth, n, right.strides[-1] == size, step.screens > 0)
    return Product(form, prod(batch[:-1]) * blocks, tuple(sizes), prod(out.shape) * depth * 2)


def plan(step: LibraryCall, target: Target) -> Product | None:
    """How to run a library call as a kernel, if it is a product that suits tiles."""
    if not _is_plain(step):
        return None
    out, dtype, (left, right) = step.out, step.out.dtype, step.operands
    if not (target.is_x86 and target.has_fma and target.can_mask(dtype.itemsize)):
        return None
    (*batch, m, n), depth = out.shape, left.shape[-1]
    down, across = right.strides[-2:]
    is_turned = down == dtype.itemsize and across >= 0 and depth >= TURNED_ROWS
    is_dense = out.strides[-1] == left.strides[-1] == dtype.itemsize
    if not (is_dense and (across == dtype.itemsize or is_turned)):
        return None
    largest = LARGEST_RIGHT_BYTES if m >= FEWEST_ROWS else _SMALL_RIGHT_BYTES
    if depth * n * dtype.itemsize > largest:
        return None

    most_registers = 4 if target.has_mask_registers else 2
    lanes = target.register_bytes // dtype.itemsize
    panels, registers = _pieces(-(-n // lanes), most_registers)
    tile = Tile(dtype, 6 if registers == most_registers else 8, registers, step.screens > 0)
    shared_out = max(m * panels * prod(batch) // _ENOUGH_UNITS, _SHORTEST_SPLIT_BLOCK)
    blocks, tiles = _pieces(-(-m // tile.rows), min(shared_out, _TALLEST_BLOCK) // tile.rows)
    missing = BATCH_AXES - len(batch)
    sizes = [m, n, depth, tiles * tile.rows, _pieces(depth, DEEPEST_PANEL)[0]]
    sizes += [*[1] * missing, *batch, blocks, panels]
    for window in (out, left, right):
        sizes += [*[0] * missing, *window.strides]
    work = prod(batch) * m * depth * panels * registers * lanes * dtype.itemsize // 8
    return Product(tile, prod(batch) * blocks * panels, tuple(sizes), work)
