"""Render the sparse product kernel.

Every index is tested as it is used. One that is out of range puts NaN in the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from math import nan

from lazyjit.backends.cpu.builder import WORD, Module, Value
from lazyjit.backends.cpu.primitives import element_of
from lazyjit.backends.cpu.sparse import SparseLoop
from lazyjit.backends.cpu.target import Target

Require = Callable[[Value, Value], None]

# A branch that is taken costs more than a term does, and most rows are short.
_UNROLLED = 8


def render(loop: SparseLoop, target: Target) -> str:
    module = Module()
    _SparseRenderer(loop, target, module).render()
    module.define_strip(1)
    return str(module)


class _SparseRenderer:
    column: Value  # the first of the panel
    width: Value

    def __init__(self, loop: SparseLoop, target: Target, module: Module) -> None:
        self.loop, self.target = loop, target
        self.code = code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
        self.element = element_of(loop.dtype)
        arguments, cells, *_ = code.parameters
        words = (arguments.at(k).load() for k in count())
        self.rows, self.depth, self.columns, self.terms = (next(words) for _ in range(4))
        self.block, self.panels, self.stride, self.stored = (next(words) for _ in range(4))
        pointers = 4 if loop.form == "dia" else 5
        self.out, self.values, *indices, self.dense = (
            cells.at(next(words)).load("ptr").at(next(words), "i8") for _ in range(pointers)
        )
        self.first, self.second = indices[0], indices[-1]

    def render(self) -> None:
        code = self.code
        with code.loop(code.parameters[2], code.parameters[3]) as unit:
            block = unit // self.panels
            panel, top = unit - block * self.panels, block * self.block
            self.column = self.columns * panel // self.panels
            self.width = self.columns * (panel + 1) // self.panels - self.column
            bottom = code.minimum(top + self.block, self.rows)
            if self.loop.form == "csr":
                self.gather_rows(top, bottom)
            elif self.loop.form == "dia":
                self.add_diagonals(top, bottom)
            else:
                self.scatter_terms()
        code.leave()

    def gather_rows(self, top: Value, bottom: Value) -> None:
        code = self.code
        with code.loop(top, bottom) as row:
            place = self.row_of(self.out, row)
            with self.checked(place) as require:
                sums = [code.variable(zero) for zero in self.filled(0)]
                for term in self.terms_of(row, require):
                    line = self.index(self.first, term)
                    require(line, self.depth)
                    for total, product in zip(sums, self.products(term, line), strict=True):
                        total.set(code.binary("fadd", total.get(), product))
                self.store(place, [total.get() for total in sums])

    def scatter_terms(self) -> None:
        code, first_row = self.code, self.row_of(self.out, self.code.constant(0))
        with code.loop(0, self.rows) as row:
            self.store(self.row_of(self.out, row), self.filled(0))
        if self.loop.form == "coo":
            with code.loop(0, self.terms) as term, self.checked(first_row) as require:
                line = self.index(self.second, term)
                require(line, self.depth)
                self.add_term(term, line, require)
        else:
            with code.loop(0, self.depth) as line, self.checked(first_row) as require:
                for term in self.terms_of(line, require):
                    self.add_term(term, line, require)

    def add_diagonals(self, top: Value, bottom: Value) -> None:
        code = self.code
        with code.loop(top, bottom) as row:
            self.store(self.row_of(self.out, row), self.filled(0))
        with code.loop(0, self.terms // self.stored) as diagonal:
            offset = self.index(self.first, diagonal)
            offset = code.minimum(code.maximum(offset, code.constant(0) - self.rows), self.depth)
            start = code.maximum(top, code.constant(0) - offset)
            stop = code.minimum(bottom, code.minimum(self.depth, self.stored) - offset)
            first_term = diagonal * self.stored + offset
            if self.loop.lanes == 1 and not self.loop.is_strided:
                start = self.add_stretch(start, stop, first_term, offset)
            with code.loop(start, stop) as row:
                self.add_to_row(row, first_term + row, row + offset)

    def add_stretch(self, start: Value, stop: Value, first_term: Value, offset: Value) -> Value:
        """Add a diagonal's products with a vector, a register at a time. Gives the next row."""
        code, element = self.code, self.element
        lanes = self.target.register_bytes // self.loop.dtype.itemsize
        end = start + code.maximum(stop - start, 0) // code.constant(lanes) * lanes
        with code.loop(start, end, lanes) as row:
            places = (self.values, first_term + row), (self.dense, row + offset), (self.out, row)
            value, factor, old = (x.at(k, element).load(element, lanes) for x, k in places)
            total = code.binary("fadd", old, code.binary("fmul", value, factor))
            self.out.at(row, element).store(total)
        return end

    def add_term(self, term: Value, line: Value, require: Require) -> None:
        row = self.index(self.first, term)
        require(row, self.rows)
        self.add_to_row(row, term, line)

    def add_to_row(self, row: Value, term: Value, line: Value) -> None:
        place = self.row_of(self.out, row)
        pairs = zip(self.load(place), self.products(term, line), strict=True)
        self.store(place, [self.code.binary("fadd", old, product) for old, product in pairs])

    def products(self, term: Value, line: Value) -> list[Value]:
        """A stored value times a line of the dense matrix."""
        code = self.code
        if self.loop.is_strided:
            place = self.dense.at(line * self.stride, "i8")
        else:
            place = self.row_of(self.dense, line)
        scale = code.splat(self.values.at(term, self.element).load(self.element), self.loop.lanes)
        return [code.binary("fmul", scale, factor) for factor in self.load(place)]

    def terms_of(self, line: Value, require: Require) -> Iterator[Value]:
        """Loop over the terms of a compressed row or column. Each one given is an unrolled turn."""
        code, turns = self.code, _UNROLLED if self.loop.lanes == 1 else 1
        start, stop = (self.index(self.second, line + k) for k in (0, 1))
        require(stop, self.terms + 1)
        require(start, stop + 1)
        position = code.variable(start)
        with code.forever() as leave_if:
            first = position.get()
            for turn in range(turns):
                leave_if((stop - first).equals(turn))
                yield first + turn
            position.set(first + turns)

    @contextmanager
    def checked(self, spoiled: Value) -> Iterator[Require]:
        """A block that is left, with NaN in a row, once an index is not below its length."""
        code, always = self.code, self.code.constant(1, "i1")
        with code.forever() as finish:
            with code.forever() as give_up:
                yield lambda index, length: give_up(code.compare("icmp uge", index, length))
                finish(always)
            self.store(spoiled, self.filled(nan))
            finish(always)

    # Access

    def index(self, array: Value, position: Value) -> Value:
        element = element_of(self.loop.index_dtype)
        return self.code.convert("sext", array.at(position, element).load(element), WORD)

    def row_of(self, matrix: Value, row: Value) -> Value:
        position = row * self.columns + self.column if self.loop.lanes > 1 else row
        return matrix.at(position, self.element)

    def filled(self, number: float) -> list[Value]:
        return [self.code.constant(number, self.element, self.loop.lanes)] * self.loop.registers

    def registers(self, place: Value) -> list[Value]:
        """The last may overlap the one before it, for masked stores are slow."""
        lanes, later = self.loop.lanes, range(1, self.loop.registers)
        starts = [self.code.minimum(self.width - lanes, k * lanes) for k in later]
        return [place, *(place.at(start, self.element) for start in starts)]

    def load(self, place: Value) -> list[Value]:
        return [start.load(self.element, self.loop.lanes) for start in self.registers(place)]

    def store(self, place: Value, values: list[Value]) -> None:
        for start, value in zip(self.registers(place), values, strict=True):
            start.store(value)
