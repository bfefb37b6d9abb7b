"""Render the matrix product kernel for one shape of tile."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from lazyjit.backends.cpu.access import Lanes, Rows
from lazyjit.backends.cpu.builder import WORD, Module, Value
from lazyjit.backends.cpu.primitives import element_of
from lazyjit.backends.cpu.product import BATCH_AXES, DEEPEST_PANEL, TURNED_ROWS, Tile
from lazyjit.backends.cpu.product.screen import ResultScreen
from lazyjit.backends.cpu.target import Target


class _Matrix(NamedTuple):
    first: Value
    down: Value  # strides, in bytes
    across: Value

    def at(self, row: Value, column: Value) -> Value:
        return self.first.at(row * self.down, "i8").at(column * self.across, "i8")


def render(tile: Tile, target: Target) -> str:
    module = Module()
    _ProductRenderer(tile, target, module).render()
    module.define_strip(1)
    return str(module)


class _ProductRenderer:
    def __init__(self, tile: Tile, target: Target, module: Module) -> None:
        self.tile, self.target = tile, target
        self.code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
        self.element, self.lanes = (
            element_of(tile.dtype),
            target.register_bytes // tile.dtype.itemsize,
        )
        self.width = tile.registers * self.lanes
        self.panel = self.code.stack(self.element, DEEPEST_PANEL * self.width)
        zeros = self.code.constant(0, self.element, self.lanes)
        self.screen = ResultScreen(zeros, is_wanted=tile.screens)

    def render(self) -> None:
        code = self.code
        arguments, cells, begin, end = code.parameters
        words = (arguments.at(k).load() for k in count())
        m, n, depth, block_rows, layers = (next(words) for _ in range(5))
        grid = [next(words) for _ in range(BATCH_AXES + 2)]
        strides = [[next(words) for _ in range(BATCH_AXES + 2)] for _ in range(3)]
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
        self.screen.finish(cells, words)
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
            with code.loop(0, length, TURNED_ROWS) as k:
                top, offsets = code.minimum(k, length - TURNED_ROWS), range(TURNED_ROWS)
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
        totals = [[code.variable(value) for value in values] for values in sums]

        def store(register: Callable[[Value, int], Rows]) -> None:
            pairs = [
                (register(place, number), total)
                for place, row in zip(places, totals, strict=True)
                for number, total in enumerate(row)
            ]
            with code.when(adds):
                for rows, total in pairs:
                    total.set(code.binary("fadd", total.get(), rows.load(0, [0])[0]))
            for rows, total in pairs:
                rows.store({0: total.get()})

        def whole(place: Value, number: int) -> Rows:
            first = place.at(number * self.lanes, self.element)
            return Rows(first, 1, self.element, Lanes(None, self.lanes), self.target)

        # A store under a mask takes many times as long on some processors.
        with code.when(columns >= self.width):
            store(whole)
        with code.when(columns < self.width):
            store(partial(self.register, columns=columns))
        self.screen.add([total.get() for row in totals for total in row])
