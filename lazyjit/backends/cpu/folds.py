"""The running state of a loop's folds."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from lazyjit.backends.cpu.builder import Value
from lazyjit.backends.cpu.primitives import Arithmetic
from lazyjit.ir.loops import Fold

# A float sum adds this many terms in a row, as the leaves of NumPy's pairwise sum do.
STEPS_BETWEEN_FLUSHES = 16


class Accumulator:
    """A fold's state in each of some lanes."""

    def __init__(self, fold: Fold, lanes: int, arithmetic: Arithmetic) -> None:
        self.fold = fold
        self.lanes = lanes
        self._arithmetic = arithmetic
        pairs = zip(fold.combine.outputs, fold.identity, strict=True)
        identity = self._settled([arithmetic.constant(dtype, bits) for dtype, bits in pairs])
        self._state = [arithmetic.code.variable(part) for part in identity]

    def _settled(self, parts: Sequence[Value]) -> list[Value]:
        pairs = zip(parts, self.fold.combine.outputs, strict=True)
        return [self._arithmetic.settled(part, dtype, self.lanes) for part, dtype in pairs]

    def state(self) -> list[Value]:
        return [variable.get() for variable in self._state]

    def add(self, operands: Sequence[Value], exist: Value | None = None) -> None:
        """Combine a value into each lane, or only into those that `exist`."""
        arithmetic = self._arithmetic
        parts = self._settled(operands)
        if exist is not None:
            pairs = zip(self.fold.combine.outputs, self.fold.identity, strict=True)
            identity = self._settled([arithmetic.constant(dtype, bits) for dtype, bits in pairs])
            parts = [arithmetic.code.select(exist, *pair) for pair in zip(parts, identity)]  # noqa: B905
        combined = arithmetic.apply(self.fold.combine, [*self.state(), *parts])
        for variable, part in zip(self._state, self._settled(combined), strict=True):
            variable.set(part)

    def narrowed(self, lanes: int) -> list[Value]:
        """The state, with its halves combined until it has this many lanes."""
        state = self.state()
        while state[0].lanes > lanes:
            low, high = zip(*map(self._arithmetic.code.halves, state), strict=True)
            if low[0].lanes == 1:
                pairs = zip(low + high, self.fold.combine.inputs, strict=True)
                operands = [self._arithmetic.settled(part, dtype, 1) for part, dtype in pairs]
            else:
                operands = list(low + high)
            state = self._arithmetic.apply(self.fold.combine, operands)
        return state


class CompensatedSum(Accumulator):
    """Kahan's summation, whose error does not grow with the number of terms."""

    def __init__(self, fold: Fold, lanes: int, arithmetic: Arithmetic) -> None:
        super().__init__(fold, lanes, arithmetic)
        code = arithmetic.code
        self._excess = [code.variable(code.constant(0, x.element, lanes)) for x in self._state]

    def add(self, operands: Sequence[Value], exist: Value | None = None) -> None:
        code = self._arithmetic.code
        for total, excess, part in zip(self._state, self._excess, operands, strict=True):
            before = total.get()
            term = code.binary("fsub", part, excess.get())
            after = code.binary("fadd", before, term)
            error = code.binary("fsub", code.binary("fsub", after, before), term)
            limit = code.constant(inf, error.element, error.lanes)
            is_finite = code.compare("fcmp olt", code.intrinsic("fabs", error), limit)
            total.set(after)
            excess.set(code.select(is_finite, error, 0))
