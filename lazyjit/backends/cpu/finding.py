"""Render the loops that look for one position: `any`, `all`, `argmax` and `argmin`.

Among bools, the first that differs from the identity decides, and the loop stops there. Among
numbers, a first pass finds the chunk with the extreme, and only that chunk is searched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce
from math import inf
from operator import and_, or_
from typing import NamedTuple

import numpy as np

from lazyjit.backends.cpu import width
from lazyjit.backends.cpu.access import Lanes
from lazyjit.backends.cpu.builder import WORD, Value
from lazyjit.backends.cpu.folds import Accumulator, Totals
from lazyjit.backends.cpu.frame import Frame
from lazyjit.backends.cpu.spans import Span, cover
from lazyjit.ir import loops
from lazyjit.ir.formula import routine_of
from lazyjit.ir.loops import Apply, Fold, Loop, Position, Statement, needed
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL, DType, Scalar, where
from lazyjit.ir.short_circuit import seeks_position, short_circuits

_PURE = loops.Constant, loops.Argument, Position, loops.Load, Apply, loops.Recall, Loop, Fold
_MOST_REPEATED_COST = 8  # of a term, which the search of a chunk computes again
TURNS_IN_A_CHUNK = 32  # repay comparing its lanes with one another
_EITHER = routine_of("either", (BOOL, BOOL), (BOOL,), or_)


class _Contest(NamedTuple):
    """Routines of two values. The first two overlook NaNs, so each is one instruction."""

    better: Routine
    beats: Routine
    is_nan: Routine


def finds(loop: Loop) -> bool:
    """Whether a loop has no effects, and all its folds are of one kind that a `Finder` renders."""
    if not loop.folds or not all(isinstance(x, _PURE) for x in loops.walk(loop.body)):
        return False
    if loop.vector and any(isinstance(statement, Loop) for statement in loop.body):
        return False
    numbered = [_numbering(loop, fold) for fold in loop.folds if seeks_position(fold.combine)]
    if all(short_circuits(fold.combine) for fold in loop.folds):
        return all(numbered)
    is_cheap = sum(x.routine.cost for x in loop.body if isinstance(x, Apply)) <= _MOST_REPEATED_COST
    is_alone = len(numbered) == len(loop.folds) == 1 and all(numbered)
    return loop.vector and is_cheap and is_alone and _seeks_highest(loop.folds[0]) is not None


def _numbering(loop: Loop, fold: Fold) -> Position | None:
    """The statement that numbers a fold's terms, if it does so in the loop's own order."""
    for statement in loop.body:
        if isinstance(statement, Position) and statement.out == fold.operands[1]:
            step = dict(statement.terms).get(loop.axis)
            return statement if isinstance(step, int) and step > 0 else None
    return None


def _seeks_highest(fold: Fold) -> bool | None:
    """Whether a fold starts from its machine type's lowest value. None if from neither end."""
    dtype = fold.combine.outputs[0]
    ends = (-inf, inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dict(zip(ends, (True, False), strict=True)).get(
        np.frombuffer(fold.identity[0], dtype)[0]
    )


@cache
def _contest(dtype: DType, seeks_highest: bool) -> _Contest:
    def beats(a: Scalar, b: Scalar) -> Scalar:
        return a > b if seeks_highest else a < b

    def routine(name: str, output: DType, body: Callable[[Scalar, Scalar], Scalar]) -> Routine:
        return routine_of(f"{name}({seeks_highest})", (dtype, dtype), (output,), body)

    return _Contest(
        routine("better", dtype, lambda a, b: where(beats(b, a), b, a)),
        routine("beats", BOOL, beats),
        routine("is_nan", BOOL, lambda a, _: a != a),
    )


class Finder:
    def __init__(
        self, loop: Loop, frame: Frame, block: Callable[[Sequence[Statement]], None]
    ) -> None:
        self.loop, self.frame, self.code, self.block = loop, frame, frame.code, block

    def render(self, span: Span) -> None:
        loop = self.loop
        if not short_circuits(loop.folds[0].combine):
            self.extreme(span, *loop.folds)
        elif loop.vector:
            self.along_lanes(span)
        else:
            self.outside_lanes(span)

    def deciding(self, fold: Fold, truth: Value) -> Value:
        """The lanes of a bool that differ from the fold's identity."""
        return self.frame.arithmetic.negated(truth) if any(fold.identity[0]) else truth

    def outside_lanes(self, span: Span) -> None:
        """A loop that does not run along the lanes. It stops once every lane is decided."""
        frame, arithmetic, lanes = self.frame, self.frame.arithmetic, self.frame.lanes.width
        totals = [Accumulator(fold, lanes, arithmetic) for fold in self.loop.folds]
        with self.code.leavable_loop(span.start, span.stop) as (position, leave_if):
            frame.positions[span.axis] = position
            self.block(self.loop.body)
            for total in totals:
                total.add(frame.operands(total.fold.operands))
            decided = (self.deciding(x.fold, x.narrowed(lanes)[0]) for x in totals)
            is_open = arithmetic.negated(reduce(and_, arithmetic.masks(*decided)))
            leave_if(frame.anywhere(is_open).equals(0))
        for total in totals:
            frame.define(total.fold.outs, total.narrowed(lanes), total.fold.combine.outputs)

    def along_lanes(self, span: Span) -> None:
        folds, values = self.loop.folds, self.frame.values

        def tests() -> list[Value]:
            return [self.deciding(fold, values[fold.operands[0]]) for fold in folds]

        for fold, first in zip(folds, self.firsts(span, tests), strict=True):
            is_found = first < span.stop
            position = self.code.select(is_found, first, span.start)
            self.define(fold, self.deciding(fold, is_found), position, span)

    def terms(self) -> tuple[list[Statement], width.Width]:
        """The statements that make the folds' terms, without their positions, and their lanes."""
        body = needed(self.loop.body, (fold.operands[0] for fold in self.loop.folds))
        return body, width.choose(body, self.loop.axis, self.frame.arithmetic.target)

    def firsts(self, span: Span, tests: Callable[[], list[Value]]) -> list[Value]:
        """For each fold's test of its terms, the first position where it holds, or else the end."""
        code, frame, (axis, start, stop) = self.code, self.frame, span
        (body, chosen), arithmetic = self.terms(), frame.arithmetic
        firsts = [code.variable(stop) for _ in self.loop.folds]

        def scan(end: Value, lanes: int, *, is_tail: bool) -> None:
            with code.leavable_loop(start, end, lanes) as (turn, leave_if):
                # The last whole turn looks again at a few positions, and so needs no mask.
                position = turn if is_tail else code.minimum(turn, end - lanes)
                count = code.minimum(end - turn, lanes) if is_tail else None
                frame.positions[axis], frame.lanes = position, Lanes(axis, lanes, count)
                self.block(body)
                for truth, first in zip(tests(), firsts, strict=True):
                    with code.when(frame.anywhere(truth)):
                        lane = code.intrinsic("cttz", frame.bits(truth), frame.false)
                        found = position + arithmetic.resized(lane, WORD, "zext")
                        first.set(code.minimum(first.get(), found))
                        leave_if(reduce(and_, (other.get() < stop for other in firsts)))

        is_long = stop - start >= chosen.main
        scan(code.select(is_long, stop, start), chosen.main, is_tail=False)
        scan(code.select(is_long, start, stop), chosen.tail, is_tail=True)
        frame.lanes = Lanes()
        return [first.get() for first in firsts]

    def extreme(self, span: Span, fold: Fold) -> None:
        code, frame, arithmetic = self.code, self.frame, self.frame.arithmetic
        (body, chosen), dtype, term = self.terms(), fold.combine.outputs[0], fold.operands[0]
        better, beats, is_nan = _contest(dtype, bool(_seeks_highest(fold)))
        # The fold's own numbers are free until its end, and so is that of its position.
        (top, has_nan), nan = fold.outs, fold.operands[1]
        parts = [Fold((top,), better, (term,), fold.identity[:1], is_float_sum=False)]
        if dtype.kind == "f":
            body.append(Apply((nan,), is_nan, (term, term)))
            parts.append(Fold((has_nan,), _EITHER, (nan,), (bytes(1),), is_float_sum=False))
        length = TURNS_IN_A_CHUNK * chosen.main
        best = code.variable(arithmetic.constant(dtype, fold.identity[0]))
        place = code.variable(span.start)

        def chunk(start: Value) -> Span:
            return Span(span.axis, start, code.minimum(start + length, span.stop))

        with code.leavable_loop(span.start, span.stop, length) as (start, leave_if):
            totals = Totals(parts, chosen.tail, frame)
            cover(chunk(start), chosen, frame, totals, lambda: self.block(body))
            totals.finish()
            old, new = best.get(), frame.values[top]
            (wins,) = arithmetic.apply(beats, [new, old])
            best.set(code.select(wins, new, old))
            place.set(code.select(wins, start, place.get()))
            if dtype.kind == "f":
                with code.when(is_over := arithmetic.condition(frame.values[has_nan]), rare=True):
                    best.set(code.constant(np.nan, old.element))
                    place.set(start)
                    leave_if(is_over)
        value = best.get()

        def is_best() -> list[Value]:
            terms = frame.values[term]
            test = "fcmp oeq" if dtype.kind == "f" else "icmp eq"
            found = [arithmetic.test(test, terms, arithmetic.widen(value, terms.lanes))]
            found += arithmetic.apply(is_nan, [terms, terms]) if dtype.kind == "f" else []
            return [reduce(or_, arithmetic.masks(*found))]

        (first,) = self.firsts(chunk(place.get()), is_best)
        self.define(fold, value, first, span)

    def define(self, fold: Fold, value: Value, position: Value, span: Span) -> None:
        frame, parts = self.frame, [value]
        if seeks_position(fold.combine):
            numbering = _numbering(self.loop, fold)
            assert numbering is not None
            frame.positions[span.axis] = position
            number = frame.position(numbering.terms, numbering.offset)
            none = frame.arithmetic.constant(fold.combine.outputs[1], fold.identity[1])
            parts.append(self.code.select(span.start < span.stop, number, none))
        frame.define(fold.outs, parts, fold.combine.outputs)
