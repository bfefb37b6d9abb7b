"""Convert numbers between types, leaving wherever Python or NumPy might raise, warn or differ."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from lazyjit.ir import casts
from lazyjit.ir.faults import not_finite_part
from lazyjit.ir.formula import Formula
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, DType, Scalar, const
from lazyjit.loops.context import Context
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import FLAG, FLOAT, NUMBERS, NumberKind
from lazyjit.loops.values import TypedValue

NumberParts = tuple[Scalar, ...]
DOUBLE = FLOAT.dtype
_EXACT_IN_DOUBLES = 2**53


def number(value: TypedValue) -> NumberKind:
    if not isinstance(value.kind, NumberKind):
        raise Refused(f"it computes with {value.kind}")
    return value.kind


def numpy_scalar(dtype: DType, parts: Sequence[Scalar]) -> TypedValue:
    kind = NUMBERS.get(dtype.type) or NUMBERS[np.dtype(dtype.str).type]  # `longlong` is an int64
    return TypedValue(kind, tuple(parts))


def flag(condition: Scalar | bool) -> TypedValue:
    if isinstance(condition, bool):
        return TypedValue(FLAG, (const(condition, BOOL),), condition)
    return TypedValue(FLAG, (condition,))


def applied(formula: Formula, *operands: Sequence[Scalar]) -> NumberParts:
    return tuple(formula.routine.expand([part for parts in operands for part in parts]))


def cast(parts: Sequence[Scalar], source: DType, target: DType) -> NumberParts:
    """C's conversion, with no test."""
    return tuple(parts) if source == target else applied(casts.cast(source, target), parts)


def any_not_finite(parts: Sequence[Scalar]) -> Scalar:
    return reduce(or_, (not_finite_part(part.dtype).expand([part])[0] for part in parts))


def leave_unless_within(context: Context, x: Scalar, least: int, most: int) -> None:
    """For an integer."""
    limits = np.iinfo(x.dtype)
    tests = [x < least] if least > limits.min else []
    tests += [x > most] if most < limits.max else []
    if tests:
        context.leave_if(reduce(or_, tests))


def leave_unless_exact(context: Context, value: TypedValue) -> None:
    """Leave for an integer that a float64 might round."""
    if number(value).dtype.kind in "iu":
        leave_unless_within(context, value.scalar, -_EXACT_IN_DOUBLES, _EXACT_IN_DOUBLES)


def converted(context: Context, value: TypedValue, target: DType) -> NumberParts:
    """The number as an operand of that dtype, or as an element of such an array."""
    source, parts = number(value).dtype, value.parts
    if target == BOOL or np.can_cast(source, target):
        return cast(parts, source, target)
    if source.kind == "c" and target.kind != "c":
        raise Refused("it makes a complex number real")
    if target.kind in "iu":
        limits = np.iinfo(target)
        if source.kind == "f":
            (x,) = parts = cast(parts, source, DOUBLE)
            context.leave_if(~((x > float(limits.min - 1)) & (x < float(limits.max + 1))))
        else:
            leave_unless_within(context, value.scalar, limits.min, limits.max)
        return (parts[0].cast(target),)
    if source.kind in "iu":
        leave_unless_exact(context, value)
        parts, source = cast(parts, source, DOUBLE), DOUBLE
    narrow = context.code.fix(*cast(parts, source, target))
    with context.code.when(any_not_finite(narrow), rare=True):
        for wide, part in zip(parts, narrow, strict=False):
            context.leave_if(any_not_finite([part]) & ~any_not_finite([wide]))
    return narrow


def as_double(context: Context, value: TypedValue) -> Scalar:
    return converted(context, value, DOUBLE)[0]


def as_index(context: Context, value: TypedValue) -> Scalar:
    """An integer that is no bool, as an int64."""
    if number(value).dtype.kind not in "iu":
        raise Refused(f"it uses {value.kind} as an integer")
    return converted(context, value, WORD)[0]
