"""Expressions of *rows*: small arrays whose lengths are known only as the loop runs.

An expression is deferred until the step that uses it, so it becomes one loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from operator import or_

from lazyjit.ir import casts
from lazyjit.ir.formula import Formula
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import DType, Scalar, where
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import ALWAYS
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import ArrayKind, NumberKind, ValueKind, within
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules.conversions import (
    converted,
    numpy_scalar,
)
from lazyjit.loops.rules.indexing import strided
from lazyjit.loops.values import TypedValue, split
from lazyjit.structs import struct

RowShape = tuple[Scalar, ...]
MOST_AXES = 3
_LARGEST_EXPRESSION = 64


@struct()
class Deferred(ValueKind):
    """A formula on operands. Its parts are its shape, and then theirs.

    With no formula, it gathers from the first operand. The others index its first axes.
    """

    formula: Formula | None
    operands: tuple[ValueKind, ...]
    dtype: DType
    ndim: int

    @cached_property
    def parts(self) -> tuple[DType, ...]:
        return (WORD,) * self.ndim + tuple(p for operand in self.operands for p in operand.parts)

    @property
    def members(self) -> tuple[ValueKind, ...]:
        return self.operands

    def __str__(self) -> str:
        return f"an array of {self.dtype.name}"


def is_row(value: TypedValue) -> bool:
    return isinstance(value.kind, ArrayKind | Deferred)


def dtype_of(value: TypedValue) -> DType:
    if not isinstance(value.kind, ArrayKind | Deferred | NumberKind):
        raise Refused(f"it computes with {value.kind}")
    return value.kind.dtype


def shape_of(value: TypedValue) -> RowShape:
    if isinstance(value.kind, Deferred):
        return value.parts[: value.kind.ndim]
    return strided(value).shape if isinstance(value.kind, ArrayKind) else ()


def operands_of(value: TypedValue) -> list[TypedValue]:
    return split(value.kind.members, value.parts[len(shape_of(value)) :])


def deferred(
    formula: Formula | None, operands: Sequence[TypedValue], shape: RowShape
) -> TypedValue:
    dtype = formula.output if formula else dtype_of(operands[0])
    kind = Deferred(formula, tuple(operand.kind for operand in operands), dtype, len(shape))
    if len(shape) > MOST_AXES or sum(1 for _ in within(kind)) > _LARGEST_EXPRESSION:
        raise Refused("it has a large expression of arrays")
    return TypedValue(kind, (*shape, *(part for operand in operands for part in operand.parts)))


def stretches(value: TypedValue, axis: int) -> bool:
    """Whether a length of 1 may be broadcast along an axis, counted from the end.

    Along the last, that would keep a loop over contiguous elements from being vector code.
    """
    kind = value.kind
    if isinstance(kind, Deferred) and kind.formula:
        return all(stretches(operand, axis) for operand in operands_of(value))
    if isinstance(kind, ArrayKind):
        return axis < -1 or not kind.is_dense
    return axis < -len(shape_of(value))


def require_fit(context: Context, value: TypedValue, shape: RowShape) -> None:
    own = shape_of(value)
    if len(own) > len(shape):
        raise Refused("it assigns an array to one with fewer axes")
    misfits = [
        (own[axis] != shape[axis]) & (own[axis] != 1 if stretches(value, axis) else ALWAYS)
        for axis in range(-len(own), 0)
        if own[axis] is not shape[axis]
    ]
    if isinstance(value.kind, Deferred) and (len(shape) > 1 or stretches(value, -1)):
        # Broadcasting to no elements would leave out the faults of all that it has.
        is_empty, was_empty = (reduce(or_, (n == 0 for n in each)) for each in (shape, own))
        misfits.append(is_empty & ~was_empty)
    if misfits:
        context.leave_if(reduce(or_, misfits), Surprise.LAYOUT)


def broadcast(context: Context, values: Sequence[TypedValue]) -> RowShape:
    shapes, shape = list(map(shape_of, values)), list[Scalar]()
    for axis in range(-max(map(len, shapes)), 0):
        own = [value for value, each in zip(values, shapes, strict=True) if len(each) >= -axis]
        rigid = [value for value in own if not stretches(value, axis)][:1]
        lengths = [shape_of(value)[axis] for value in rigid or own]
        shape += context.code.fix(reduce(lambda a, b: where(a == 1, b, a), lengths))
    if sum(map(bool, shapes)) > 1:
        for value in values:
            require_fit(context, value, tuple(shape))
    return tuple(shape)


def as_operand(context: Context, value: TypedValue, dtype: DType) -> TypedValue:
    if isinstance(value.kind, NumberKind):
        return numpy_scalar(dtype, converted(context, value, dtype))
    return value if dtype_of(value) == dtype else astype(value, dtype)


def astype(value: TypedValue, dtype: DType) -> TypedValue:
    source = dtype_of(value)
    if source.kind == "c" and dtype.kind != "c":
        raise Refused("it makes complex numbers real")
    if source.kind == "f" and dtype.kind == "u":
        raise Refused("it casts floats to unsigned integers")  # which NumPy does in several ways
    return deferred(casts.cast(source, dtype), [value], shape_of(value))


def mapped(context: Context, formula: Formula, values: Sequence[TypedValue]) -> TypedValue:
    operands = list(map(partial(as_operand, context), values, formula.inputs))
    return deferred(formula, operands, broadcast(context, values))
