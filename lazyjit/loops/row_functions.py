"""NumPy's functions and methods on small arrays: reductions, products and new arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.ir.maths import floats
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, DType, Scalar, const, where
from lazyjit.loops import foreign, indexing, numpy_numbers, rows, scalars
from lazyjit.loops.context import Context
from lazyjit.loops.conversions import (
    DOUBLE,
    NumberParts,
    any_not_finite,
    as_index,
    cast,
    converted,
    number,
    numpy_scalar,
)
from lazyjit.loops.emitter import word
from lazyjit.loops.flow import Refused
from lazyjit.loops.indexing import Strided
from lazyjit.loops.kinds import (
    INT,
    NONE,
    NUMBERS,
    ArrayKind,
    Fixed,
    NumberKind,
    StepRule,
    TypedValue,
    is_a,
    items_of,
    literal,
)
from lazyjit.loops.numpy_numbers import ANY_FAULT, APART, read_element, write_element
from lazyjit.loops.rows import MOST_ELEMENTS, dtype_of, shape_of

_NONE = TypedValue(NONE, (), None)


def _real_row(value: TypedValue, name: str) -> DType:
    if not rows.is_row(value) or dtype_of(value).kind == "c" or dtype_of(value) == np.float16:
        raise Refused(f"it takes {name}() of {value.kind}")
    return dtype_of(value)


def _vector(context: Context, value: TypedValue, name: str) -> Strided:
    _real_row(value, name)
    if len(shape_of(value)) != 1:
        raise Refused(f"it takes {name}() of floats along several axes")
    array = rows.in_memory(context, value)
    context.leave_if(array.shape[0] > MOST_ELEMENTS)
    context.spend(array.shape[0] >> 2)
    return array


def _reduced(
    context: Context, ufunc: np.ufunc, array: Strided, first: NumberParts, skipped: int
) -> NumberParts:
    """NumPy's own loop decides the order of the terms."""
    dtype, total, (stride,) = array.kind.dtype, context.space(APART), array.strides
    write_element(context, total, 0, first)
    with context.code.when(array.shape[0] > skipped):
        addresses = [total, array.address + skipped * stride, total]
        length = array.shape[0] - skipped
        foreign.run_inner_loop(context, ufunc, [dtype] * 3, addresses, [length], [0, stride, 0])
    return read_element(context, dtype, total)


def _finite(context: Context, dtype: DType, parts: NumberParts) -> TypedValue:
    if dtype.kind == "f":
        with context.code.when(any_not_finite(parts), rare=True):
            context.leave_if(context.hears(ANY_FAULT))
    return numpy_scalar(dtype, parts)


def _accumulated(ufunc: np.ufunc, context: Context, value: TypedValue) -> TypedValue:
    """`sum` or `prod`."""
    dtype = _real_row(value, "sum" if ufunc is np.add else "prod")
    if dtype.kind == "f":
        array = _vector(context, value, "sum" if ufunc is np.add else "prod")
        return _finite(
            context, dtype, _reduced(context, ufunc, array, (const(ufunc.identity, dtype),), 0)
        )
    wide = np.zeros(1, dtype).sum().dtype
    total = context.code.variable(const(ufunc.identity, wide))
    with rows.elements(context, value) as (_, parts):
        (term,) = cast(parts, dtype, wide)
        context.code.assign([total], [total + term if ufunc is np.add else total * term])
    return numpy_scalar(wide, [total])


def _mean(context: Context, value: TypedValue) -> TypedValue:
    if _real_row(value, "mean").kind != "f":
        raise Refused("it takes the mean() of integers")
    total, (length,) = _accumulated(np.add, context, value), shape_of(value)
    context.leave_if(length == 0)
    return numpy_scalar(
        dtype_of(value), [(total.scalar.cast(DOUBLE) / length.cast(DOUBLE)).cast(dtype_of(value))]
    )


def _counted(context: Context, value: TypedValue) -> Scalar:
    dtype, total = _real_row(value, "any"), context.code.variable(0)
    with rows.elements(context, value) as (_, parts):
        context.code.assign([total], [total + rows.as_truth(dtype, parts).cast(WORD)])
    return total


def _any(context: Context, value: TypedValue) -> TypedValue:
    return numpy_scalar(BOOL, [_counted(context, value) != 0])


def _all(context: Context, value: TypedValue) -> TypedValue:
    return _any_not(context, rows.call(context, np.logical_not, [value]))


def _any_not(context: Context, value: TypedValue) -> TypedValue:
    return numpy_scalar(BOOL, [_counted(context, value) == 0])


def _count_nonzero(context: Context, value: TypedValue) -> TypedValue:
    return TypedValue(NUMBERS[type(np.count_nonzero(np.ones(1)))], (_counted(context, value),))


def _best(context: Context, ufunc: np.ufunc, array: Strided) -> tuple[Scalar, Scalar]:
    """A vector's first extreme and its position. It leaves at NaNs, and zeros of both signs."""
    code, dtype = context.code, array.kind.dtype
    context.leave_if(array.shape[0] == 0)
    best, at = code.variable(code.read(dtype, array.address)), code.variable(0)
    is_odd = code.variable(const(False, BOOL))
    with code.repeat(array.shape[0]) as index:
        x = code.read(dtype, array.address, index * array.strides[0])
        wins = x > best if ufunc is np.maximum else x < best
        if dtype.kind == "f":
            is_tie = (x == best) & (floats.signbit(x) != floats.signbit(best))
            code.assign([is_odd], [is_odd | (x != x) | is_tie])
        code.assign([best, at], [where(wins, x, best), where(wins, index, at)])
    context.leave_if(is_odd)
    return best, at


def _extreme(
    ufunc: np.ufunc,
    wants_position: bool,
    context: Context,
    value: TypedValue,
    axis: TypedValue = _NONE,
) -> TypedValue:
    name, ndim = "arg" * wants_position + ufunc.__name__[:3], len(shape_of(value))
    dtype = WORD if wants_position else _real_row(value, name)
    if ndim == 2 and type(axis.known) is int and -2 <= axis.known < 2:
        _real_row(value, name)
        array, along = rows.in_memory(context, value), axis.known % 2
        length, result = (
            array.shape[along],
            rows.new_array(context, dtype, (array.shape[1 - along],)),
        )
        context.leave_if(
            (length == 0) | (length > MOST_ELEMENTS) | (length * result.shape[0] > MOST_ELEMENTS)
        )
        context.spend(length * result.shape[0])
        with context.code.repeat(result.shape[0]) as index:
            line = array._replace(
                address=array.address + index * array.strides[1 - along],
                shape=(length,),
                strides=(array.strides[along],),
            )
            found = _best(context, ufunc, line)[wants_position]
            context.code.write(result.address, index * dtype.itemsize, found)
        return result.value
    if axis.kind != NONE and not (type(axis.known) is int and axis.known in (0, -1)):
        raise Refused(f"it takes {name}() along such an axis")
    array = _vector(context, value, name)
    if wants_position or dtype.kind != "f":
        return numpy_scalar(dtype, [_best(context, ufunc, array)[wants_position]])
    context.leave_if(array.shape[0] == 0)
    first = read_element(context, dtype, array.address)
    return numpy_scalar(dtype, _reduced(context, ufunc, array, first, 1))


def matmul(context: Context, left: TypedValue, right: TypedValue) -> TypedValue:
    """For vectors and matrices, by NumPy's own loop, which may call BLAS."""
    dtype = _real_row(left, "matmul")
    if dtype != _real_row(right, "matmul") or max(len(shape_of(x)) for x in (left, right)) > 2:
        raise Refused(f"it multiplies {left.kind} by {right.kind} as matrices")
    a, b = rows.in_memory(context, left), rows.in_memory(context, right)
    context.leave_if(a.shape[-1] != b.shape[0])
    shape = (*a.shape[:-1], *b.shape[1:])
    result = rows.new_array(context, dtype, shape) if shape else None
    # As NumPy passes them: an axis that is absent has length 1, and such an axis has no stride.
    absent = [(word(1), word(0))]
    axes_a, axes_b = (list(zip(x.shape, x.strides, strict=True)) for x in (a, b))
    own = list(zip(result.shape, result.strides, strict=True)) if result else []
    before, after = absent * (2 - len(axes_a)), absent * (2 - len(axes_b))
    axes = [*before, *axes_a, *axes_b, *after, *before, *own, *after]
    lengths = [axes[0][0], axes[1][0], axes[3][0]]
    context.leave_if(lengths[1] > MOST_ELEMENTS)
    context.spend(lengths[0] * lengths[1] * lengths[2] >> 3)
    address = result.address if result else context.space(APART)
    strides = [word(0)] * 3 + [where(length == 1, 0, stride) for length, stride in axes]
    addresses = [a.address, b.address, address]
    foreign.run_inner_loop(context, np.matmul, [dtype] * 3, addresses, [1, *lengths], strides)
    if result is None:
        return _finite(context, dtype, read_element(context, dtype, address))
    if dtype.kind == "f":
        rows.leave_unless_finite(context, result.value)
    return result.value


def _dot(context: Context, left: TypedValue, right: TypedValue) -> TypedValue:
    """Of two vectors. Unlike `@`, it copies those that BLAS cannot take as they are."""
    a, b = (_vector(context, value, "dot") for value in (left, right))
    context.leave_if((a.strides[0] <= 0) | (b.strides[0] <= 0))
    product = matmul(context, a.value, b.value)
    if a.kind.dtype.kind != "f":
        return product
    result = context.code.variable(product.scalar)
    if np.signbit(np.dot(np.array([-0.0], result.dtype), np.ones(1, result.dtype))):
        with context.code.when(a.shape[0] == 1):  # it adds a lone product to nothing
            x, y = (context.code.read(result.dtype, each.address) for each in (a, b))
            context.code.assign([result], [x * y])
    return numpy_scalar(result.dtype, [result])


def _norm(context: Context, value: TypedValue) -> TypedValue:
    if _real_row(value, "norm").kind != "f" or len(shape_of(value)) != 1:
        raise Refused(f"it takes norm() of {value.kind} in this way")
    dense = rows.in_memory(context, rows.astype(value, dtype_of(value))).value
    if isinstance(value.kind, ArrayKind):
        context.leave_if(indexing.strided(value).strides[0] < 0)
    return numpy_numbers.call(context, np.sqrt, [_dot(context, dense, dense)])


# New arrays


def _dtype(context: Context, value: TypedValue, default: DType) -> DType:
    if value.kind == NONE:
        return default
    given = context.identity(value.kind) if isinstance(value.kind, Fixed) else value.known
    if type(given) is type and given in NUMBERS:
        return NUMBERS[given].dtype
    if isinstance(given, np.dtype) and given.type in NUMBERS:
        return given
    raise Refused(f"it names a dtype by {value.kind}")


def lengths_of(context: Context, shape: TypedValue) -> tuple[Scalar, ...]:
    return tuple(as_index(context, length) for length in indexing.keys_of(shape))


def _filled(
    fill: int, context: Context, shape: TypedValue, dtype: TypedValue = _NONE
) -> TypedValue:
    array = rows.new_array(context, _dtype(context, dtype, DOUBLE), lengths_of(context, shape))
    rows.fill(context, array, converted(context, literal(fill), array.kind.dtype))
    return array.value


def _filled_like(fill: int, context: Context, model: TypedValue) -> TypedValue:
    if len(shape_of(model)) != 1 or not isinstance(model.kind, ArrayKind):
        raise Refused(f"it makes an array like {model.kind} with several axes")
    array = rows.new_array(context, dtype_of(model), shape_of(model))
    rows.fill(context, array, converted(context, literal(fill), array.kind.dtype))
    return array.value


def _eye(context: Context, size: TypedValue) -> TypedValue:
    length = as_index(context, size)
    array = rows.new_array(context, DOUBLE, (length, length))
    with rows.each_index(context, array.shape) as (i, j):
        context.code.write(array.address, array.offset((i, j)), (i == j).cast(DOUBLE))
    return array.value


def _array(context: Context, items: TypedValue) -> TypedValue:
    """From a list or a tuple of numbers, or of such lists."""

    def flatten(value: TypedValue) -> tuple[list[TypedValue], tuple[int, ...]]:
        if not (is_a(value, list) or is_a(value, tuple)):
            return [value], ()
        inner = list(map(flatten, items_of(value)))
        if len({shape for _, shape in inner}) != 1:
            raise Refused("it makes an empty or ragged array")
        return [x for found, _ in inner for x in found], (len(inner), *inner[0][1])

    numbers, shape = flatten(items)
    dtype = np.array([number(value).type(1) for value in numbers]).dtype
    if dtype.type not in NUMBERS:
        raise Refused(f"it makes an array of {dtype}")
    elements = [converted(context, value, dtype) for value in numbers]
    array = rows.new_array(context, dtype, tuple(map(word, shape)))
    for position, parts in enumerate(elements):
        write_element(context, array.address, position * dtype.itemsize, parts)
    return array.value


def _copy(context: Context, value: TypedValue) -> TypedValue:
    return rows.copied(context, value)


def _where(context: Context, condition: TypedValue, yes: TypedValue, no: TypedValue) -> TypedValue:
    values: Sequence[TypedValue] = condition, yes, no
    if dtype_of(condition) != BOOL or not rows.is_row(condition):
        raise Refused(f"it calls where() on {condition.kind}")
    samples: list[Any] = [
        x.kind.type(1) if isinstance(x.kind, NumberKind) else np.ones(1, dtype_of(x))
        for x in values
    ]
    return rows.mapped(context, elementwise.where(np.where(*samples).dtype), values)


def _outer(context: Context, left: TypedValue, right: TypedValue) -> TypedValue:
    a, b = (_vector(context, value, "outer") for value in (left, right))
    column = a.viewed(a.address, (*a.shape, word(1)), (*a.strides, word(0)), is_dense=False)
    return rows.call(context, np.multiply, [column, b.value])


def _builtin_sum(context: Context, value: TypedValue) -> TypedValue:
    """Python's `sum` of a vector, which adds NumPy's scalars in turn to an int."""
    array = _vector(context, value, "sum")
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
    "sum": partial(_accumulated, np.add),
    "prod": partial(_accumulated, np.multiply),
    "max": partial(_extreme, np.maximum, False),
    "min": partial(_extreme, np.minimum, False),
    "argmax": partial(_extreme, np.maximum, True),
    "argmin": partial(_extreme, np.minimum, True),
    "mean": _mean,
    "any": _any,
    "all": _all,
    "dot": _dot,
    "copy": _copy,
}
FUNCTIONS: dict[Any, StepRule] = {
    **{getattr(np, name): rule for name, rule in METHODS.items() if name != "copy"},
    np.amax: METHODS["max"],
    np.amin: METHODS["min"],
    np.count_nonzero: _count_nonzero,
    np.matmul: matmul,
    np.linalg.norm: _norm,
    np.array: _array,
    np.eye: _eye,
    np.where: _where,
    np.outer: _outer,
    np.zeros: partial(_filled, 0),
    np.empty: partial(_filled, 0),
    np.ones: partial(_filled, 1),
    np.zeros_like: partial(_filled_like, 0),
    np.empty_like: partial(_filled_like, 0),
    np.ones_like: partial(_filled_like, 1),
    sum: _builtin_sum,
}
