"""Render a kernel for the matrix products that BLAS would not do better.

On our own threads, a product needs no Python around it, and leaves no idle BLAS threads spinning
on the cores that the next kernel wants. A unit of the kernel is a block of rows of the left
matrix times a *panel* of the right one: a few registers' worth of columns, copied to the stack.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from lazyjit.backends.cpu.access import Lanes, Rows
from lazyjit.backends.cpu.builder import WORD, Module, Value
from lazyjit.backends.cpu.primitives import element_of
from lazyjit.backends.cpu.target import Target
from lazyjit.ir.plan import LibraryCall
from lazyjit.ir.scalar import DType

_BATCH_AXES = 3
_DEEPEST_PANEL = 256  # each is summed by itself, as in BLAS, so errors grow no faster than there
_TURNED_ROWS = 4  # of a panel, copied together from a transposed matrix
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
    out, dtype = step.out, step.out.dtype
    if step.call.name != "matmul" or dtype.char not in "fd" or len(out.shape) > 2 + _BATCH_AXES:
        return None
    if not (target.is_x86 and target.has_fma and target.can_mask(dtype.itemsize)):
        return None
    left, right = step.operands
    (*batch, m, n), depth = out.shape, left.shape[-1]
    is_plain = all(x.dtype == dtype and x.shape[:-2] == out.shape[:-2] for x in step.operands)
    down, across = right.strides[-2:]
    is_turned = down == dtype.itemsize and across >= 0 and depth >= _TURNED_ROWS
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
    missing = _BATCH_AXES - len(batch)
    sizes = [m, n, depth, tiles * tile.rows, _pieces(depth, _DEEPEST_PANEL)[0]]
    sizes += [*[1] * missing, *batch, blocks, panels]
    for window in (out, left, right):
        sizes += [*[0] * missing, *window.strides]
    work = prod(batch) * m * depth * panels * registers * lanes * dtype.itemsize // 8
    return Product(tile, prod(batch) * blocks * panels, tuple(sizes), work)


class _Matrix(NamedTuple):
    first: Value
    down: Value  # strides, in bytes
    across: Value

    def at(self, row: Value, column: Value) -> Value:
        return self.first.at(row * self.down, "i8").at(column * self.across, "i8")


def render(tile: Tile, target: Target) -> str:
    module = Module()
    _Renderer(tile, target, module).render()
    module.define_strip(1)
    return str(module)


class _Renderer:
    def __init__(self, tile: Tile, target: Target, module: Module) -> None:
        self.tile, self.target = tile, target
        self.code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
        self.element, self.lanes = (
            element_of(tile.dtype),
            target.register_bytes // tile.dtype.itemsize,
        )
        self.width = tile.registers * self.lanes
        self.panel = self.code.stack(self.element, _DEEPEST_PANEL * self.width)

    def render(self) -> None:
        code = self.code
        arguments, cells, begin, end = code.parameters
        words = (arguments.at(k).load() for k in range(100))
        m, n, depth, block_rows, layers = (next(words) for _ in range(5))
        grid = [next(words) for _ in range(_BATCH_AXES + 2)]
        strides = [[next(words) for _ in range(_BATCH_AXES + 2)] for _ in range(3)]
        pointers = [cells.at(next(words)).load("ptr").at(next(words), "i8") for _ in strides]
        with code.loop(begin, end) as unit:
            rest, positions = unit, []
            for extent in reversed(grid):
                positions.append(rest - rest // extent * extent)
                rest = rest // extent
            *batch, block, panel = reversed(positions)
            out, left, right = (
                _Matrix(pointer.at(sum(map(Value.__mul__, batch, steps)), "i8"), *steps[-2:])
                for pointer, steps in zip(pointers, strides, strict=True)
            )
            top, column = block * block_rows, panel * self.width
            bottom = code.minimum(top + block_rows, m)
            with code.loop(0, layers) as layer:
                start = depth * layer // layers
                length = depth * (layer + 1) // layers - start
                self.copy_panel(right._replace(first=right.at(start, column)), length, n - column)
                with code.loop(top, bottom, self.tile.rows) as row:
                    # Rows past the end repeat the last one.
                    rows = [code.minimum(row + k, bottom - 1) for k in range(self.tile.rows)]
                    places = [out.at(k, column) for k in rows]
                    for place in places:
                        for byte in range(0, self.width * self.tile.dtype.itemsize + 1, 64):
                            code.line(code.prefetch(place.at(byte, "i8")))
                    sums = self.multiply([left.at(k, start) for k in rows], left, length)
                    self.write(places, sums, n - column, adds=layer > 0)
        code.leave()

    def register(self, place: Value, number: int, columns: Value) -> Rows:
        """One register's worth of a row, of which only some `columns` exist."""
        first = number * self.lanes
        lanes = Lanes.up_to(columns - first, self.lanes)
        return Rows(place.at(first, self.element), 1, self.element, lanes, self.target)

    def copy_panel(self, right: _Matrix, length: Value, columns: Value) -> None:
        code, element, lanes = self.code, self.element, self.lanes
        is_dense = right.across.equals(self.tile.dtype.itemsize)
        with code.when(is_dense), code.loop(0, length) as k:
            for number in range(self.tile.registers):
                row = self.register(right.at(k, code.constant(0)), number, columns)
                self.panel.at(k * self.width + number * lanes, element).store(row.load(0, [0])[0])
        with code.when(code.binary("xor", is_dense, -1)), code.loop(0, self.width, lanes) as first:
            # The last columns and rows are copied again in place of any that are missing.
            column = code.minimum(first, columns - 1)
            some = Lanes.up_to(columns - column, lanes)
            stride = right.across // self.tile.dtype.itemsize
            with code.loop(0, length, _TURNED_ROWS) as k:
                top, offsets = code.minimum(k, length - _TURNED_ROWS), range(_TURNED_ROWS)
                rows = Rows(right.at(top, column), stride, element, some, self.target)
                turned: dict[int, Value] = {}
                for offset in offsets:
                    if offset not in turned:
                        turned |= rows.load(offset, offsets)
                    self.panel.at((top + offset) * self.width + first, element).store(
                        turned[offset]
                    )

    def multiply(self, rows: list[Value], left: _Matrix, length: Value) -> list[list[Value]]:
        code, element, lanes = self.code, self.element, self.lanes
        numbers = range(self.tile.registers)
        sums = [[code.variable(code.constant(0, element, lanes)) for _ in numbers] for _ in rows]
        with code.loop(0, length) as k:
            panel = self.panel.at(k * self.width, element)
            factors = [panel.at(number * lanes, element).load(element, lanes) for number in numbers]
            for row, totals in zip(rows, sums, strict=True):
                scale = code.splat(row.at(k, element).load(element), lanes)
                for factor, total in zip(factors, totals, strict=True):
                    total.set(code.intrinsic("fma", scale, factor, total.get()))
            following = rows[0].at(left.down * (2 * len(rows)), "i8")
            code.line(code.prefetch(following.at(k * len(rows), element)))
        return [[total.get() for total in totals] for totals in sums]

    def write(
        self, places: list[Value], sums: list[list[Value]], columns: Value, *, adds: Value
    ) -> None:
        code = self.code
        registers = [
            (self.register(place, number, columns), code.variable(value))
            for place, values in zip(places, sums, strict=True)
            for number, value in enumerate(values)
        ]
        with code.when(adds):
            for register, total in registers:
                total.set(code.binary("fadd", total.get(), register.load(0, [0])[0]))
        for register, total in registers:
            register.store({0: total.get()})
