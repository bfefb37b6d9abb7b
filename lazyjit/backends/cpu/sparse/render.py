"""Render the sparse product kernel.

Every index is tested as it is used. One that is out of range puts NaN in the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from math import nan

import numpy as np

from lazyjit.backends.cpu.access import Lanes, Rows
from lazyjit.backends.cpu.builder import WORD, Module, Value
from lazyjit.backends.cpu.primitives import element_of
from lazyjit.backends.cpu.sparse import SparseLoop
from lazyjit.backends.cpu.target import Target


def render(loop: SparseLoop, target: Target) -> str:
    module = Module()
    _SparseRenderer(loop, target, module).render()
    module.define_strip(1)
    return str(module)


class _SparseRenderer:
    column: Value  # the first of the panel

    def __init__(self, loop: SparseLoop, target: Target, module: Module) -> None:
        self.loop, self.target = loop, target
        self.code = code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
        self.element = element_of(loop.dtype)
        self.lanes = target.register_bytes // loop.dtype.itemsize if loop.registers else 1
        self.width = self.lanes * max(loop.registers, 1)
        arguments, cells, *_ = code.parameters
        words = (arguments.at(k).load() for k in count())
        self.rows, self.depth, self.columns, self.terms = (next(words) for _ in range(4))
        self.block, self.panels, self.stride = (next(words) for _ in range(3))
        self.out, self.values, self.first, self.second, self.dense = (
            cells.at(next(words)).load("ptr").at(next(words), "i8") for _ in range(5)
        )
        self.nans = code.table(np.full(self.width, nan, loop.dtype).tobytes())

    def render(self) -> None:
        code = self.code
        with code.loop(code.parameters[2], code.parameters[3]) as unit:
            block = unit // self.panels
            self.column = (unit - block * self.panels) * self.width
            if self.loop.form == "csr":
                self.gather_rows(block * self.block)
            else:
                self.scatter_terms()
        code.leave()

    def gather_rows(self, top: Value) -> None:
        code = self.code
        with code.loop(top, code.minimum(top + self.block, self.rows)) as row:
            sums = [code.variable(zero) for zero in self.filled(0)]
            place = self.row_of(self.out, row)
            with self.line_of(row) as term:
                products = self.products(term, self.index(self.first, term))
                for total, product in zip(sums, products, strict=True):
                    total.set(code.binary("fadd", total.get(), product))
            self.store(place, [total.get() for total in sums])
            self.spoil_unless(self.is_sound(row), place)

    def scatter_terms(self) -> None:
        code = self.code
        with code.loop(0, self.rows) as row:
            self.store(self.row_of(self.out, row), self.filled(0))
        if self.loop.form == "coo":
            with code.loop(0, self.terms) as term:
                self.add_term(term, self.index(self.second, term))
            return
        with code.loop(0, self.depth) as line:
            with self.line_of(line) as term:
                self.add_term(term, line)
            self.spoil_unless(self.is_sound(line), self.row_of(self.out, code.constant(0)))

    def add_term(self, term: Value, line: Value) -> None:
        code, row = self.code, self.index(self.first, term)
        is_valid = self.below(row, self.rows)
        place = self.row_of(self.out, code.select(is_valid, row, 0))
        pairs = zip(self.load(place), self.products(term, line), strict=True)
        self.store(place, [code.binary("fadd", old, product) for old, product in pairs])
        self.spoil_unless(is_valid, place)

    def products(self, term: Value, line: Value) -> list[Value]:
        """A stored value times a line of the dense matrix."""
        code = self.code
        if self.loop.is_strided:
            place = self.dense.at(line * self.stride, "i8")
        else:
            place = self.row_of(self.dense, line)
        factors = self.load(code.select(self.below(line, self.depth), place, self.nans))
        scale = code.splat(self.values.at(term, self.element).load(self.element), self.lanes)
        return [code.binary("fmul", scale, factor) for factor in factors]

    # The bounds of a compressed row or column

    def bounds(self, line: Value) -> list[Value]:
        return self.code.once(line, lambda: [self.index(self.second, line + k) for k in (0, 1)])

    def is_sound(self, line: Value) -> Value:
        start, stop = self.bounds(line)
        return self.code.compare("icmp ule", start, stop) & self.below(stop, self.terms + 1)

    @contextmanager
    def line_of(self, line: Value) -> Iterator[Value]:
        start, stop = self.bounds(line)
        with self.code.loop(start, self.code.select(self.is_sound(line), stop, start)) as term:
            yield term

    def spoil_unless(self, is_valid: Value, place: Value) -> None:
        with self.code.when(self.code.binary("xor", is_valid, -1), rare=True):
            self.store(place, self.filled(nan))

    # Access

    def below(self, index: Value, length: Value) -> Value:
        return self.code.compare("icmp ult", index, length)

    def index(self, array: Value, position: Value) -> Value:
        element = element_of(self.loop.index_dtype)
        return self.code.convert("sext", array.at(position, element).load(element), WORD)

    def row_of(self, matrix: Value, row: Value) -> Value:
        position = row * self.columns + self.column if self.loop.registers else row
        return matrix.at(position, self.element)

    def filled(self, number: float) -> list[Value]:
        return [self.code.constant(number, self.element, self.lanes)] * (self.width // self.lanes)

    def registers(self, place: Value) -> Iterator[Rows]:
        for first in range(0, self.width, self.lanes):
            lanes = Lanes.up_to(self.columns - self.column - first, self.lanes)
            yield Rows(place.at(first, self.element), 1, self.element, lanes, self.target)

    def load(self, place: Value) -> list[Value]:
        if not self.loop.registers:
            return [place.load(self.element)]
        return [register.load(0, [0])[0] for register in self.registers(place)]

    def store(self, place: Value, values: list[Value]) -> None:
        if not self.loop.registers:
            place.store(values[0])
            return
        for register, value in zip(self.registers(place), values, strict=True):
            register.store({0: value})
