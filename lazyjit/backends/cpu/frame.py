"""The renderer's symbol table: a kernel's arguments, values and loop positions so far."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from lazyjit.backends.cpu.access import Lanes
from lazyjit.backends.cpu.builder import Value
from lazyjit.backends.cpu.primitives import Arithmetic, element_of
from lazyjit.ir.loops import Amount, Kernel, Loop, Size, Terms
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

    def across_lanes(self, stride: Value | int) -> Value:
        numbers = range(self.lanes.width)
        if isinstance(stride, int):
            return self.code.sequence(lane * stride for lane in numbers)
        return self.code.sequence(numbers) * self.code.splat(stride, self.lanes.width)

    def position(self, terms: Terms, offset: Amount) -> Value:
        first = sum(self.products(terms), self.code.value(self.amount(offset)))
        if (stride := self.stride(terms)) == 0:
            return first
        return self.arithmetic.widen(first, self.lanes.width) + self.across_lanes(stride)
