"""Render folds and scans: the state that a loop carries from one position to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from math import inf

from lazyjit.backends.cpu.builder import WORD, StackVariable, Value
from lazyjit.backends.cpu.frame import Frame
from lazyjit.backends.cpu.primitives import Arithmetic, each_lane, spill
from lazyjit.ir.loops import Carry, Fold

# A float sum adds this many terms in a row, as the leaves of NumPy's pairwise sum do.
STEPS_BETWEEN_FLUSHES = 16


class Accumulator:
    """A fold's state in each of some lanes."""

    def __init__(self, fold: Fold, lanes: int, arithmetic: Arithmetic) -> None:
        self.fold = fold
        self.lanes = lanes
        self._arithmetic = arithmetic
        self._state = [arithmetic.code.variable(part) for part in self._identity(lanes)]
        self.variables = list(self._state)

    def _settled(self, parts: Sequence[Value], lanes: int) -> list[Value]:
        return self._arithmetic.settled(parts, self.fold.combine.outputs, lanes)

    def _identity(self, lanes: int) -> list[Value]:
        dtypes, bits = self.fold.combine.outputs, self.fold.identity
        return self._settled(list(map(self._arithmetic.constant, dtypes, bits)), lanes)

    def add(self, operands: Sequence[Value]) -> None:
        """Combine a value into each lane."""
        parts = self.narrowed(self.lanes) + self._settled(operands, self.lanes)
        combined = self._arithmetic.apply(self.fold.combine, parts)
        for variable, part in zip(self._state, self._settled(combined, self.lanes), strict=True):
            variable.set(part)

    def add_turn(self, operands: Sequence[Value], lanes: int, exist: Value | None) -> None:
        """Combine the values of a loop's turn, or only those that `exist`. It may be wider."""
        parts = self._settled(operands, lanes)
        if exist:
            pairs = zip(parts, self._identity(lanes), strict=True)
            parts = [self._arithmetic.code.select(exist, part, nothing) for part, nothing in pairs]
        self.add(self._halved(parts, self.lanes))

    def narrowed(self, lanes: int) -> list[Value]:
        """The state, with its halves combined until it has this many lanes."""
        return self._halved([variable.get() for variable in self._state], lanes)

    def _halved(self, parts: list[Value], lanes: int) -> list[Value]:
        arithmetic, combine = self._arithmetic, self.fold.combine
        while parts[0].lanes > lanes:
            low, high = zip(*map(arithmetic.code.halves, parts), strict=True)
            halves = arithmetic.settled(low + high, combine.inputs, low[0].lanes)
            parts = arithmetic.apply(combine, halves)
        return parts


class CompensatedSum(Accumulator):
    """Kahan's summation, whose error does not grow with the number of terms."""

    def __init__(self, fold: Fold, lanes: int, arithmetic: Arithmetic) -> None:
        super().__init__(fold, lanes, arithmetic)
        code = arithmetic.code
        self._excess = [code.variable(code.constant(0, x.element, lanes)) for x in self._state]
        self.variables += self._excess

    def add(self, operands: Sequence[Value]) -> None:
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


class OrderedAccumulator(Accumulator):
    """One state, which takes the lanes of a vector loop in turn."""

    def __init__(self, fold: Fold, frame: Frame) -> None:
        super().__init__(fold, 1, frame.arithmetic)
        self._frame = frame

    def add_turn(self, operands: Sequence[Value], lanes: int, exist: Value | None) -> None:
        with each_lane(operands, self._frame.lanes.valid) as (_, elements):
            self.add(elements)


class Totals:
    """The results of a loop's folds, which one or more runs over its positions add to."""

    def __init__(self, folds: Sequence[Fold], lanes: int, frame: Frame) -> None:
        self._frame = frame
        self._totals = [self._total(fold, lanes) for fold in folds]

    def _total(self, fold: Fold, lanes: int) -> Accumulator:
        if fold.combine.is_ordered and self._frame.loops[-1][0].vector:
            return OrderedAccumulator(fold, self._frame)
        kind = CompensatedSum if fold.is_float_sum else Accumulator
        return kind(fold, lanes, self._frame.arithmetic)

    def variables(self) -> list[StackVariable]:
        """All that is carried from one run to the next."""
        return [variable for total in self._totals for variable in total.variables]

    def only(self, folds: Sequence[Fold]) -> Totals:
        """Some of the totals, for a run that would add nothing to the others."""
        some = copy(self)
        some._totals = [total for total in self._totals if total.fold in folds]
        return some

    def run(
        self, start: Value, stop: Value, step: int, lanes: int, body: Callable[[Value], None]
    ) -> None:
        """Render `body` in a loop. A `step` above 1 means that the lanes run along this loop."""
        frame, code = self._frame, self._frame.code
        # A state takes one register: combining a turn's registers first is no more work.
        least = min(lanes, frame.arithmetic.usual_lanes)

        def partial(total: Accumulator) -> Accumulator:
            return Accumulator(total.fold, max(total.lanes, least), frame.arithmetic)

        def loop(first: Value, last: Value, partials: Sequence[Accumulator]) -> None:
            with code.loop(first, last, step) as position:
                body(position)
                exist = frame.heeded(frame.arithmetic.usual_mask) if step > 1 and partials else None
                for accumulator in partials:
                    accumulator.add_turn(frame.operands(accumulator.fold.operands), lanes, exist)

        def flush(partials: dict[Accumulator, Accumulator]) -> None:
            for total, accumulator in partials.items():
                if accumulator is not total:
                    total.add(accumulator.narrowed(total.lanes))

        sums = [total for total in self._totals if total.fold.is_float_sum]
        others = {
            x: x if x.lanes >= least or isinstance(x, OrderedAccumulator) else partial(x)
            for x in self._totals
            if x not in sums
        }
        if sums:
            length = STEPS_BETWEEN_FLUSHES * step
            with code.loop(start, stop, length) as first:
                leaves = {total: partial(total) for total in sums}
                loop(first, code.minimum(first + length, stop), list((others | leaves).values()))
                flush(leaves)
        else:
            loop(start, stop, list(others.values()))
        flush(others)

    def finish(self) -> None:
        for total in self._totals:
            fold, lanes = total.fold, self._frame.lanes.width
            self._frame.define(fold.outs, total.narrowed(lanes), fold.combine.outputs)


class ScanState:
    """The state of a `Carry`, which a vector loop shares with its tail."""

    def __init__(self, carry: Carry, lanes: int, frame: Frame) -> None:
        self._carry, self._lanes, self._frame = carry, lanes, frame
        arithmetic, dtypes = frame.arithmetic, carry.combine.outputs
        zeros = [arithmetic.constant(dtype, bytes(dtype.itemsize)) for dtype in dtypes]
        self._state = [
            frame.code.variable(frame.code.constant(0, zero.element, lanes), at_entry=True)
            for zero in arithmetic.settled(zeros, dtypes, lanes)
        ]

    def advance(self) -> list[Value]:
        frame, code, dtypes = self._frame, self._frame.code, self._carry.combine.outputs
        arithmetic, (loop, start) = frame.arithmetic, frame.loops[-1]
        position = frame.positions[loop.axis]
        is_first = position.equals(start)
        if not loop.vector:
            operands = frame.operands(self._carry.operands)
            choices = zip(self._settled(operands), self._combined(operands), strict=True)
            return self._keep([code.select(is_first, *choice) for choice in choices])
        vectors = [frame.stored(number) for number in self._carry.operands]
        places = list(map(spill, vectors))
        with code.when(is_first):
            firsts = [code.shuffle([0], vector) for vector in vectors]
            self._keep(self._settled(list(map(arithmetic.from_memory, firsts, dtypes))))
        skipped = code.convert("zext", is_first, WORD)
        with code.loop(skipped, frame.lanes.valid) as lane:
            cells = [
                (place.at(lane, x.element), x) for place, x in zip(places, vectors, strict=True)
            ]
            elements = [cell.load(x.element) for cell, x in cells]
            results = self._keep(
                self._combined(list(map(arithmetic.from_memory, elements, dtypes)))
            )
            for (cell, _), part, dtype in zip(cells, results, dtypes, strict=True):
                cell.store(arithmetic.to_memory(part, dtype))
        scanned = [place.load(x.element, x.lanes) for place, x in zip(places, vectors, strict=True)]
        return list(map(arithmetic.from_memory, scanned, dtypes))

    def _settled(self, parts: Sequence[Value]) -> list[Value]:
        return self._frame.arithmetic.settled(parts, self._carry.combine.outputs, self._lanes)

    def _combined(self, operands: list[Value]) -> list[Value]:
        state = [variable.get() for variable in self._state]
        return self._settled(self._frame.arithmetic.apply(self._carry.combine, state + operands))

    def _keep(self, parts: list[Value]) -> list[Value]:
        for variable, part in zip(self._state, parts, strict=True):
            variable.set(part)
        return parts
