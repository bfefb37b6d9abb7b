"""The renderer's symbol table: a kernel's arguments, values and loop positions so far."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lazyjit.backends.cpu.access import Lanes
from lazyjit.backends.cpu.builder import Value
from lazyjit.backends.cpu.primitives import Arithmetic, element_of
from lazyjit.ir.loops import Address, Amount, Kernel, Loop, Size, Terms
from lazyjit.ir.scalar import DType


class Frame:
    """The state of one kernel's function, whose first parameters are `arguments` and `cells`.

    The arguments are the launch's sizes, then a cell number and a byte offset for each pointer,
    then a cell number for each scalar, then the points in a unit if the grid has one axis. A cell
    holds an address, a double or an integer.
    """

    def __init__(self, kernel: Kernel, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.code = arithmetic.code
        arguments, cells, *_ = self.code.parameters
        count = kernel.sizes + 2 * len(kernel.pointers) + len(kernel.scalars) + 1
        words = iter([arguments.at(k).load() for k in range(count)])
        self.sizes = {Size(k): next(words) for k in range(kernel.sizes)}
        self.pointers = [
            cells.at(next(words)).load("ptr").at(next(words), "i8") for _ in kernel.pointers
        ]
        self.scalars = [self._scalar(cells.at(next(words)), dtype) for dtype in kernel.scalars]
        self.unit_points = next(words)
        self.values: dict[int, Value] = {}
        self.dtypes: dict[int, DType] = {}
        self.positions: dict[int, Value] = {}  # of lane 0, by axis
        self.lanes = Lanes()
        self.false = self.code.constant(False, "i1")
        self.is_banded = self.false  # whether the innermost loop runs over a few rows at a time
        arithmetic.existing = lambda: self.lanes.count and self.lanes.exist(arithmetic.usual_mask)
        self.loops: list[tuple[Loop, Value]] = []  # the open ones, with their first positions

    def _scalar(self, cell: Value, dtype: DType) -> Value:
        wide = np.dtype(np.float64 if dtype.kind == "f" else np.int64)
        return self.arithmetic.cast(cell.load(element_of(wide)), wide, dtype)

    def define(self, outs: Iterable[int], values: Iterable[Value], dtypes: Iterable[DType]) -> None:
        for out, value, dtype in zip(outs, values, dtypes, strict=True):
            self.values[out], self.dtypes[out] = value, dtype

    def operands(self, numbers: Iterable[int]) -> list[Value]:
        return [self.values[number] for number in numbers]

    def stored(self, number: int) -> Value:
        """A value as it is in memory, in every lane."""
        value = self.arithmetic.to_memory(self.values[number], self.dtypes[number])
        return self.arithmetic.widen(value, self.lanes.width)

    def heeded(self, element: str) -> Value | None:
        """The lanes whose values count, unless all do. `element` is as for `Lanes.exist`."""
        return self.lanes.wanted or (self.lanes.count and self.lanes.exist(element))

    def leave_out(self, truth: Value) -> None:
        """Have folds and flags ignore the lanes in which a bool is true."""
        others = self._among_heeded(self.arithmetic.negated(truth))
        self.lanes = replace(self.lanes, wanted=self.arithmetic.condition(others))

    def _among_heeded(self, truth: Value) -> Value:
        if truth.lanes > 1 and (heeded := self.heeded(self.arithmetic.usual_mask)):
            truth, heeded = self.arithmetic.masks(truth, heeded)
            truth &= heeded
        return truth

    def anywhere(self, truth: Value) -> Value:
        """Whether a bool is true in some lane that counts."""
        return self.arithmetic.any(self._among_heeded(truth))

    def bits(self, truth: Value) -> Value:
        """A bool as an integer with a bit for each lane, which is clear if it does not count."""
        truth = self._among_heeded(self.arithmetic.widen(truth, self.lanes.width))
        return self.code.convert("bitcast", self.arithmetic.condition(truth), f"i{truth.lanes}", 1)

    def bounds(self, loop: Loop) -> tuple[Value, Value]:
        """A loop's first position, and the one after its last."""
        start, stop = self.code.constant(0), self.sizes[loop.extent]
        if loop.block:
            outer, length = self.positions[loop.block[0]], self.sizes[loop.block[1]]
            start = outer * length
            stop = self.code.minimum(start + length, stop)
        return start, stop

    def amount(self, amount: Amount) -> Value | int:
        return self.sizes[amount] if isinstance(amount, Size) else amount

    def stride(self, terms: Terms) -> Value | int:
        """The step from one lane to the next."""
        amounts = [self.amount(amount) for axis, amount in terms if axis == self.lanes.axis]
        return sum(amounts[1:], amounts[0]) if amounts else 0

    def products(self, terms: Terms) -> list[Value]:
        """Outermost first, so that their partial sums move out of the inner loops."""
        products = [self.positions[axis] * self.amount(amount) for axis, amount in terms]
        return sorted(products, key=lambda product: product.scope.depth)

    def place(self, address: Address, element: str) -> Value:
        """Where the first lane's row starts, before an address's offset and lookups."""
        place = self.pointers[address.pointer]
        for product in self.products(address.terms):
            place = place.at(product, element)
        return place

    def across_lanes(self, stride: Value | int) -> Value:
        numbers, offsets = self.lanes.positions, self.lanes.offsets
        if offsets:
            return offsets * self.code.splat(self.code.value(stride), offsets.lanes)
        if isinstance(stride, int):
            return self.code.sequence(lane * stride for lane in numbers)
        return self.code.sequence(numbers) * self.code.splat(stride, self.lanes.width)

    def position(self, terms: Terms, offset: Amount) -> Value:
        first = sum(self.products(terms), self.code.value(self.amount(offset)))
        if (stride := self.stride(terms)) == 0:
            return first
        return self.arithmetic.widen(first, self.lanes.width) + self.across_lanes(stride)
