"""Sums, extremes and counts of rows."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial, reduce
from operator import mul
from typing import Any

import numpy as np

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, DType, Scalar, const, where
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import NEVER, word
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import INT, NONE, NUMBERS
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import foreign, indexing, rooms, row_ufuncs, scalars
from lazyjit.loops.rules.conversions import DOUBLE, NumberParts, any_not_finite, cast, numpy_scalar
from lazyjit.loops.rules.indexing import Strided
from lazyjit.loops.rules.numpy_numbers import ANY_FAULT, APART, read_element, write_element
from lazyjit.loops.rules.row_evaluation import as_vector, elements, in_memory, leave_unless_finite
from lazyjit.loops.rules.rows import as_operand, dtype_of, is_row, shape_of
from lazyjit.loops.values import NOTHING, StepRule, TypedValue, literal


def real_dtype(value: TypedValue, name: str) -> DType:
    if not is_row(value) or dtype_of(value).kind == "c" or dtype_of(value) == np.float16:
        raise Refused(f"it takes {name}() of {value.kind}")
    return dtype_of(value)


def finite_scalar(context: Context, dtype: DType, parts: NumberParts) -> TypedValue:
    if dtype.kind == "f":
        with context.code.when(any_not_finite(parts), rare=True):
            context.leave_if(context.hears(ANY_FAULT))
    return numpy_scalar(dtype, parts)


def _matrix_axis(value: TypedValue, axis: TypedValue, name: str) -> int | None:
    """The axis of a matrix, or None to take all elements."""
    ndim = len(shape_of(value))
    if axis.kind == NONE:
        return None
    if ndim > 2 or type(axis.known) is not int or not -ndim <= axis.known < ndim:
        raise Refused(f"it takes {name}() along such an axis")
    return None if ndim == 1 else axis.known % 2


def _line(array: Strided, axis: int, index: Scalar) -> Strided:
    """The vector of a matrix that runs along an axis."""
    kind = replace(array.kind, ndim=1, is_dense=array.kind.is_dense and axis == 1)
    address, along = array.address + index * array.strides[1 - axis], slice(axis, axis + 1)
    return Strided(kind, array.owner, address, array.shape[along], array.strides[along])


def _reduced(
    context: Context, ufunc: np.ufunc, array: Strided, first: NumberParts, skipped: int
) -> NumberParts:
    """NumPy's own loop decides the order of the terms."""
    dtype, total, (stride,) = array.kind.dtype, context.space(APART), array.strides
    write_element(context, total, 0, first)
    context.spend(array.shape[0] >> 1)
    with context.code.when(array.shape[0] > skipped):
        addresses = [total, array.address + skipped * stride, total]
        length = array.shape[0] - skipped
        foreign.run_inner_loop(context, ufunc, [dtype] * 3, addresses, [length], [0, stride, 0])
    return read_element(context, dtype, total)


def _unbuffered(context: Context, array: Strided) -> Strided:
    """Some releases of NumPy add more terms than their buffer holds a bufferful at a time."""
    if _adds_by_the_bufferful():
        context.leave_if(reduce(mul, array.shape) > np.getbufsize(), Surprise.LAYOUT)
    return array


@cache
def _adds_by_the_bufferful() -> bool:
    return np.lib.NumpyVersion(np.__version__) < "2.3.0"


def _sum_along(context: Context, value: TypedValue, axis: int) -> TypedValue:
    code, dtype = context.code, np.zeros(1, dtype_of(value)).sum().dtype
    array = _unbuffered(context, in_memory(context, as_operand(context, value, dtype)))
    zero, result = const(0, dtype), rooms.new_array(context, dtype, (array.shape[1 - axis],))
    if dtype.kind == "f":  # NumPy adds in pairs along the axis that is last in memory
        is_column = array.shape[1] == 1 if axis == 0 else NEVER
        context.leave_if(rooms.is_scattered(array) | is_column, Surprise.LAYOUT)
    if axis == 0:
        rooms.fill(context, result, (zero,))
        with rooms.sweeping(context, array.shape) as (i, j):
            (total,), (term,) = (
                rooms.read_at(context, result, [j]),
                rooms.read_at(context, array, [i, j]),
            )
            rooms.write_at(context, result, [j], (total + term,))
    else:
        with code.repeat(array.shape[0]) as index:
            total_parts = _total(context, np.add, _line(array, 1, index).value)
            rooms.write_at(context, result, [index], total_parts)
    if dtype.kind == "f":
        leave_unless_finite(context, result)
    return result.value


def _total(context: Context, ufunc: np.ufunc, value: TypedValue) -> NumberParts:
    dtype = np.zeros(1, dtype_of(value)).sum().dtype
    identity = const(ufunc.identity, dtype)
    if dtype.kind == "f":
        array = _unbuffered(context, as_vector(context, value))
        return _reduced(context, ufunc, array, (identity,), 0)
    total = context.code.variable(identity)
    with elements(context, value) as (_, parts):
        (term,) = cast(parts, dtype_of(value), dtype)
        context.code.accumulate("add" if ufunc is np.add else "mul", total, term)
    return (total,)


def _sum(context: Context, value: TypedValue, axis: TypedValue = NOTHING) -> TypedValue:
    real_dtype(value, "sum")
    if (along := _matrix_axis(value, axis, "sum")) is not None:
        return _sum_along(context, value, along)
    parts = _total(context, np.add, value)
    return finite_scalar(context, parts[0].dtype, parts)


def _prod(context: Context, value: TypedValue) -> TypedValue:
    real_dtype(value, "prod")
    parts = _total(context, np.multiply, value)
    return finite_scalar(context, parts[0].dtype, parts)


def _mean(context: Context, value: TypedValue, axis: TypedValue = NOTHING) -> TypedValue:
    if (dtype := real_dtype(value, "mean")).kind != "f":
        raise Refused("it takes the mean() of integers")
    along, shape = _matrix_axis(value, axis, "mean"), shape_of(value)
    count = reduce(mul, shape) if along is None else shape[along]
    context.leave_if(count == 0)
    total = _sum(context, value, axis)
    if along is None:
        return numpy_scalar(dtype, [(total.scalar.cast(DOUBLE) / count.cast(DOUBLE)).cast(dtype)])
    return as_operand(
        context, row_ufuncs.call(context, np.divide, [total, numpy_scalar(WORD, [count])]), dtype
    )


def _has(context: Context, value: TypedValue, truth: bool) -> Scalar:
    dtype, found = real_dtype(value, "any"), context.code.variable(NEVER)
    with elements(context, value) as (_, parts):
        (is_true,) = cast(parts, dtype, BOOL)
        context.code.accumulate("or", found, is_true if truth else ~is_true)
    return found


def _any(context: Context, value: TypedValue) -> TypedValue:
    return numpy_scalar(BOOL, [_has(context, value, True)])


def _all(context: Context, value: TypedValue) -> TypedValue:
    return numpy_scalar(BOOL, [~_has(context, value, False)])


def _count_nonzero(context: Context, value: TypedValue) -> TypedValue:
    real_dtype(value, "count_nonzero")
    total = _total(context, np.add, as_operand(context, value, BOOL))
    return TypedValue(NUMBERS[type(np.count_nonzero(np.ones(1)))], total)


def _contest(ufunc: np.ufunc, x: Scalar, best: Scalar) -> tuple[Scalar, Scalar]:
    """Whether x wins, and whether only NumPy can say: for a NaN, or zeros of both signs."""
    wins = x > best if ufunc is np.maximum else x < best
    if x.dtype.kind != "f":
        return wins, NEVER
    bits = f"i{x.dtype.itemsize}"
    return wins, (x != x) | ((x == best) & (x.bitcast(bits) != best.bitcast(bits)))


def _best(context: Context, ufunc: np.ufunc, array: Strided) -> tuple[Scalar, Scalar]:
    """The first extreme of a vector that is not empty, and its position."""
    code, dtype = context.code, array.kind.dtype
    best, at = code.variable(code.read(dtype, array.address)), code.variable(0)
    is_odd = code.variable(NEVER)
    context.spend(array.shape[0] * 2)
    with code.repeat(array.shape[0]) as index:
        (x,) = rooms.read_at(context, array, [index])
        wins, is_open = _contest(ufunc, x, best)
        code.assign(
            [best, at, is_odd], [where(wins, x, best), where(wins, index, at), is_odd | is_open]
        )
    context.leave_if(is_odd, Surprise.LAYOUT)
    return best, at


def _first_position(context: Context, array: Strided, best: Scalar) -> Scalar:
    """Of a vector's extreme, which is a NaN if it has any."""
    code = context.code
    at, found = code.variable(0), code.label()
    with code.repeat(array.shape[0]) as index:
        (x,) = rooms.read_at(context, array, [index])
        code.assign([at], [index])
        code.fork((x == best) | (x != x), found)
    code.start(found)
    return at


def _best_of_columns(
    context: Context, ufunc: np.ufunc, array: Strided, *, wants_position: bool
) -> Strided:
    code, shape = context.code, array.shape[1:]
    best, is_odd = rooms.new_array(context, array.kind.dtype, shape), code.variable(NEVER)
    rooms.copy(context, _line(array, 1, word(0)), best)
    at = rooms.new_array(context, WORD, shape) if wants_position else None
    if at:
        rooms.fill(context, at, (word(0),))
    with rooms.sweeping(context, array.shape, 4) as (i, j):
        (x,), (old,) = rooms.read_at(context, array, [i, j]), rooms.read_at(context, best, [j])
        wins, is_open = code.fix(*_contest(ufunc, x, old))
        code.accumulate("or", is_odd, is_open)
        rooms.write_at(context, best, [j], (where(wins, x, old),))
        if at:
            rooms.write_at(context, at, [j], (where(wins, i, rooms.read_at(context, at, [j])[0]),))
    context.leave_if(is_odd, Surprise.LAYOUT)
    return at or best


def _extreme(
    ufunc: np.ufunc,
    wants_position: bool,
    context: Context,
    value: TypedValue,
    axis: TypedValue = NOTHING,
) -> TypedValue:
    name = "arg" * wants_position + ufunc.__name__[:3]
    own, along = real_dtype(value, name), _matrix_axis(value, axis, name)
    dtype = WORD if wants_position else own
    array = as_vector(context, value) if along is None else in_memory(context, value)
    context.leave_if(array.shape[along or 0] == 0)
    if along == 0:
        return _best_of_columns(context, ufunc, array, wants_position=wants_position).value
    if along == 1:
        result = rooms.new_array(context, dtype, array.shape[:1])
        with context.code.repeat(array.shape[0]) as index:
            found = _best(context, ufunc, _line(array, 1, index))[wants_position]
            rooms.write_at(context, result, [index], (found,))
        return result.value
    (best,) = _reduced(context, ufunc, array, read_element(context, own, array.address), 1)
    return numpy_scalar(dtype, [_first_position(context, array, best) if wants_position else best])


def _builtin_sum(context: Context, value: TypedValue) -> TypedValue:
    """Python's `sum` of a vector, which adds NumPy's scalars in turn to an int."""
    real_dtype(value, "sum")
    if len(shape_of(value)) != 1:
        raise Refused("it takes sum() of a matrix")
    array = in_memory(context, value)
    context.spend(array.shape[0])
    with context.code.when(array.shape[0] == 0, rare=True):
        context.give(TypedValue(INT, (word(0),)))
    first = scalars.apply(context, "Add", literal(0), indexing.row(context, array.value, word(0)))
    total = TypedValue(first.kind, (context.code.variable(first.scalar),))
    with context.code.repeat(array.shape[0] - 1) as index:
        following = scalars.apply(
            context, "Add", total, indexing.row(context, array.value, index + 1)
        )
        context.code.assign(total.parts, following.parts)
    return total


METHODS: dict[str, StepRule] = {
    "sum": _sum,
    "prod": _prod,
    "max": partial(_extreme, np.maximum, False),
    "min": partial(_extreme, np.minimum, False),
    "argmax": partial(_extreme, np.maximum, True),
    "argmin": partial(_extreme, np.minimum, True),
    "mean": _mean,
    "any": _any,
    "all": _all,
}
FUNCTIONS: dict[Any, StepRule] = {
    **{getattr(np, name): rule for name, rule in METHODS.items()},
    np.amax: METHODS["max"],
    np.amin: METHODS["min"],
    np.count_nonzero: _count_nonzero,
    sum: _builtin_sum,
}
