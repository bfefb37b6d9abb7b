"""Compute a deferred expression: one sweep that also screens for faults, and then the leaving."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import combinations
from operator import or_
from typing import Any

import numpy as np

from lazyjit.ir.formula import Formula
from lazyjit.ir.maths.floats import unsigned
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import Scalar, where
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import NEVER
from lazyjit.loops.kinds import ArrayKind, within
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import numpy_numbers, rooms
from lazyjit.loops.rules.conversions import NumberParts, any_not_finite, applied
from lazyjit.loops.rules.indexing import Strided, strided
from lazyjit.loops.rules.numpy_numbers import ANY_FAULT, read_element
from lazyjit.loops.rules.rows import Deferred, dtype_of, operands_of, shape_of, stretches
from lazyjit.loops.values import TypedValue

# A result that is not finite shows in theirs, by way of so many of their first operands.
_REVEALING: dict[Any, int] = {np.add: 2, np.subtract: 2, np.multiply: 2, np.divide: 1, np.square: 1}
_TRANSPARENT = (np.negative, np.absolute)


class _Evaluation:
    """A sweep cannot leave, so it notes why it would have."""

    def __init__(self, context: Context) -> None:
        self._context, self._code = context, context.code
        self._is_exact = context.expects(Surprise.FAULTS)
        self._flags = {name: self._code.variable(NEVER) for name in ("barred", "suspect")}
        self._raised: set[str] = set()
        self._is_examining = False

    def _flag(self, name: str, condition: Scalar) -> None:
        if not self._is_examining:
            self._code.accumulate("or", self._flags[name], condition)
            self._raised.add(name)

    def position(self, key: TypedValue, indices: Sequence[Scalar], length: Scalar) -> Scalar:
        """An element of an index array, from the start of an axis that is not empty."""
        index = self.element(key, indices)[0].cast(WORD)
        index = index + (length & (index >> 63))
        is_outside = unsigned(index) >= unsigned(length)
        self._flag("barred", is_outside)
        return self._code.fix(where(is_outside, 0, index))[0]

    def _gathered(self, value: TypedValue, indices: Sequence[Scalar]) -> NumberParts:
        source, *keys = operands_of(value)
        array = strided(source)
        found = [self.position(k, indices[:1], n) for k, n in zip(keys, array.shape, strict=False)]
        if indices[1:]:
            return rooms.read_at(self._context, array, [*found, *indices[1:]])
        return read_element(self._context, array.kind.dtype, array.address, array.offset(found))

    def element(
        self, value: TypedValue, indices: Sequence[Scalar], *, is_covered: bool = False
    ) -> NumberParts:
        """The indices may be those of a shape that it is broadcast to.

        It `is_covered` if another value is screened in which its infinities and NaNs would show.
        """
        kind, shape = value.kind, shape_of(value)
        if not shape:
            return value.parts
        own = indices[-len(shape) :]
        if isinstance(kind, ArrayKind):
            array = strided(value)
            strides = [
                where(shape[k] == 1, 0, array.strides[k])
                if stretches(value, k)
                else array.strides[k]
                for k in range(-len(shape), 0)
            ]
            return rooms.read_at(self._context, array._replace(strides=tuple(strides)), own)
        assert isinstance(kind, Deferred)
        if (formula := kind.formula) is None:
            return self._gathered(value, own)
        is_plain = formula.output.char in "fd" and formula.inputs[0] == formula.output
        covers = 0 if self._is_exact or not is_plain else _REVEALING.get(formula.ufunc, 0)
        covers += is_covered and is_plain and formula.ufunc in _TRANSPARENT
        operands = [
            self.element(operand, indices, is_covered=position < covers)
            for position, operand in enumerate(operands_of(value))
        ]
        result = self._code.fix(*applied(formula, *operands), name=formula.routine.name)
        if not (is_covered and is_plain and formula.ufunc in _REVEALING):
            self._screen(formula, operands, result)
        return result

    def _screen(self, formula: Formula, operands: list[NumberParts], result: NumberParts) -> None:
        if (is_open := numpy_numbers.is_left_open(formula, operands)) is not None:
            self._flag("barred", is_open)
            return
        test = numpy_numbers.suspicion(formula, operands, result, is_exact=self._is_exact)
        if test is not None and self._is_examining:
            numpy_numbers.leave_at_fault(self._context, formula, operands, result)
        elif test is not None:
            self._flag("suspect", test)

    def conclude(self, value: TypedValue) -> None:
        context, is_suspect = self._context, self._flags["suspect"]
        if "barred" in self._raised:
            context.leave_if(self._flags["barred"])
        if "suspect" in self._raised and not context.rules_out(Surprise.FAULTS, is_suspect):
            self._is_examining = True
            with (
                self._code.when(is_suspect, rare=True),
                rooms.each_index(context, shape_of(value)) as indices,
            ):
                self.element(value, indices)


@contextmanager
def elements(context: Context, value: TypedValue) -> Iterator[tuple[list[Scalar], NumberParts]]:
    """A sweep over the indices and elements of an expression. After it, it leaves at a fault."""
    evaluation = _Evaluation(context)
    with rooms.sweeping(context, shape_of(value), sum(1 for _ in within(value.kind))) as indices:
        yield indices, evaluation.element(value, indices)
    evaluation.conclude(value)


def positions(context: Context, key: TypedValue, length: Scalar) -> Strided:
    """A vector of indices as positions along an axis. It leaves if one is out of bounds."""
    evaluation, found = _Evaluation(context), rooms.scratch(context, WORD, shape_of(key))
    with rooms.sweeping(context, found.shape) as indices:
        rooms.write_at(context, found, indices, (evaluation.position(key, indices, length),))
    evaluation.conclude(key)
    return found


def has_not_finite(context: Context, array: Strided) -> Scalar:
    found = context.code.variable(NEVER)
    with rooms.sweeping(context, array.shape) as indices:
        context.code.accumulate("or", found, any_not_finite(rooms.read_at(context, array, indices)))
    return found


def leave_unless_finite(context: Context, array: Strided) -> None:
    """For the result of one of NumPy's loops, whose faults do not show in any other way."""
    context.leave_if(has_not_finite(context, array) & context.hears(ANY_FAULT))


def _evaluate(context: Context, value: TypedValue, target: Strided) -> Strided:
    with elements(context, value) as (indices, parts):
        rooms.write_at(context, target, indices, parts)
    return target


def require_c_order(context: Context, value: TypedValue) -> None:
    """Leave unless NumPy would lay the result out in C order. It follows the operands' strides."""
    if len(shape_of(value)) < 2:
        return
    if isinstance(value.kind, Deferred):
        for operand in operands_of(value) if value.kind.formula else ():
            require_c_order(context, operand)
        return
    array = strided(value)
    pairs = combinations(zip(array.shape, map(abs, array.strides), strict=True), 2)
    tests = ((n > 1) & (m > 1) & (outer < inner) for (n, outer), (m, inner) in pairs)
    context.leave_if(reduce(or_, tests), Surprise.LAYOUT)


def scratch_copy(context: Context, value: TypedValue) -> Strided:
    return _evaluate(context, value, rooms.scratch(context, dtype_of(value), shape_of(value)))


def in_memory(context: Context, value: TypedValue) -> Strided:
    """The array, or the expression's elements in memory that lasts for this step."""
    if not isinstance(value.kind, Deferred):
        return strided(value)
    require_c_order(context, value)
    return scratch_copy(context, value)


def as_vector(context: Context, value: TypedValue) -> Strided:
    """The same, with all its elements along one axis, as NumPy's loops would be given them."""
    array = in_memory(context, value)
    if array.kind.ndim == 1:
        return array
    if isinstance(value.kind, ArrayKind):
        context.leave_if(rooms.is_scattered(array), Surprise.LAYOUT)
    return rooms.flattened(array)


def copied(context: Context, value: TypedValue) -> TypedValue:
    target = rooms.new_array(context, dtype_of(value), shape_of(value))
    return _evaluate(context, value, target).value


def settled(context: Context, value: TypedValue) -> TypedValue:
    """The same value, computed if it was deferred."""
    if not isinstance(value.kind, Deferred):
        return value
    require_c_order(context, value)
    return copied(context, value)
