"""NumPy's functions that make a row: from nothing, from numbers, or from another's elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.ir.maths import division
from lazyjit.ir.maths.floats import at_least
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, DType, Scalar, where
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import Word, word
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import INT, NONE, NUMBERS, ArrayKind, Fixed, NumberKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import indexing, rooms, row_ufuncs
from lazyjit.loops.rules.conversions import DOUBLE, as_index, converted, number
from lazyjit.loops.rules.indexing import Strided, strided
from lazyjit.loops.rules.numpy_numbers import write_element
from lazyjit.loops.rules.row_evaluation import copied, in_memory, require_c_order, settled
from lazyjit.loops.rules.rows import astype, dtype_of, is_row, mapped, shape_of
from lazyjit.loops.values import NOTHING, StepRule, TypedValue, is_a, items_of, literal

_LAST = literal(-1)


def _dtype(context: Context, value: TypedValue, default: DType) -> DType:
    if value.kind == NONE:
        return default
    given = context.identity(value.kind) if isinstance(value.kind, Fixed) else value.known
    if type(given) is type and given in NUMBERS:
        return NUMBERS[given].dtype
    if isinstance(given, np.dtype) and given.type in NUMBERS and given.isbuiltin == 1:
        return given
    raise Refused(f"it names a dtype by {value.kind}")


def lengths_of(context: Context, shape: TypedValue) -> tuple[Scalar, ...]:
    return tuple(as_index(context, length) for length in indexing.keys_of(shape))


def _filled(
    fill: int, context: Context, shape: TypedValue, dtype: TypedValue = NOTHING
) -> TypedValue:
    array = rooms.new_array(context, _dtype(context, dtype, DOUBLE), lengths_of(context, shape))
    rooms.fill(context, array, converted(context, literal(fill), array.kind.dtype))
    return array.value


def _filled_like(fill: int, context: Context, model: TypedValue) -> TypedValue:
    if not isinstance(model.kind, ArrayKind):
        raise Refused(f"it makes an array like {model.kind}")
    require_c_order(context, model)
    array = rooms.new_array(context, dtype_of(model), shape_of(model))
    rooms.fill(context, array, converted(context, literal(fill), array.kind.dtype))
    return array.value


def _eye(context: Context, size: TypedValue) -> TypedValue:
    length = as_index(context, size)
    array = rooms.new_array(context, DOUBLE, (length, length))
    with rooms.sweeping(context, array.shape) as (i, j):
        rooms.write_at(context, array, (i, j), ((i == j).cast(DOUBLE),))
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
    array = rooms.new_array(context, dtype, tuple(map(word, shape)))
    for position, parts in enumerate(elements):
        write_element(context, array.address, position * dtype.itemsize, parts)
    return array.value


def _copy(context: Context, value: TypedValue) -> TypedValue:
    return copied(context, value)


def _where(context: Context, condition: TypedValue, yes: TypedValue, no: TypedValue) -> TypedValue:
    values: Sequence[TypedValue] = condition, yes, no
    if dtype_of(condition) != BOOL or not is_row(condition):
        raise Refused(f"it calls where() on {condition.kind}")
    samples: list[Any] = [
        x.kind.type(1) if isinstance(x.kind, NumberKind) else np.ones(1, dtype_of(x))
        for x in values
    ]
    return mapped(context, elementwise.where(np.where(*samples).dtype), values)


def _full(
    context: Context, shape: TypedValue, fill: TypedValue, dtype: TypedValue = NOTHING
) -> TypedValue:
    if (wanted := _dtype(context, dtype, number(fill).dtype)) != number(fill).dtype:
        raise Refused("it calls full() with a number of another dtype")
    array = rooms.new_array(context, wanted, lengths_of(context, shape))
    rooms.fill(context, array, fill.parts)
    return array.value


def _arange(context: Context, *ends: TypedValue) -> TypedValue:
    if not ends or any(end.kind is not INT for end in ends) or ends[2:]:
        raise Refused("it calls arange() with a step, or with other numbers than ints")
    numbers = indexing.make_range(context, *ends)
    array = rooms.new_array(context, WORD, context.code.fix(indexing.range_length(numbers)))
    with rooms.sweeping(context, array.shape) as indices:
        rooms.write_at(context, array, indices, (indexing.range_item(numbers, indices[0]),))
    return array.value


def _astype(context: Context, value: TypedValue, dtype: TypedValue) -> TypedValue:
    return astype(value, _dtype(context, dtype, DOUBLE))


def _stretch(array: Strided, axis: int, start: Word, length: Scalar) -> Strided:
    shape = *array.shape[:axis], length, *array.shape[axis + 1 :]
    return array._replace(address=array.address + start * array.strides[axis], shape=shape)


def _axis(value: TypedValue, axis: TypedValue, name: str) -> int:
    ndim = len(shape_of(value))
    if axis.kind == NONE and ndim == 1:
        return 0
    if type(axis.known) is not int or not -ndim <= axis.known < ndim:
        raise Refused(f"it calls {name}() on {value.kind} in this way")
    return axis.known % ndim


def _roll(
    context: Context, value: TypedValue, shift: TypedValue, axis: TypedValue = NOTHING
) -> TypedValue:
    along, by = _axis(value, axis, "roll"), as_index(context, shift)
    require_c_order(context, value)
    source = in_memory(context, value)
    length, result = source.shape[along], rooms.new_array(context, dtype_of(value), source.shape)
    context.leave_if(length == 0, Surprise.LAYOUT)
    (moved,) = context.code.fix(division.integer_divmod(by, length)[1])
    with context.code.repeat(word(2)) as half:
        start, goal = where(half == 0, word(0), length - moved), where(half == 0, moved, 0)
        (count,) = context.code.fix(where(half == 0, length - moved, moved))
        rooms.copy(
            context, _stretch(source, along, start, count), _stretch(result, along, goal, count)
        )
    if axis.kind == NONE:  # NumPy then reshapes its result
        return result.viewed(result.address, result.shape, result.strides, is_dense=True)
    return result.value


def _diff(context: Context, value: TypedValue, *, axis: TypedValue = _LAST) -> TypedValue:
    if not is_row(value) or dtype_of(value) == BOOL or axis.kind == NONE:
        raise Refused(f"it takes diff() of {value.kind}")
    along, array = _axis(value, axis, "diff"), strided(settled(context, value))
    length = at_least(array.shape[along] - 1, 0)
    ends = [_stretch(array, along, start, length).value for start in (1, 0)]
    return row_ufuncs.call(context, np.subtract, ends)


METHODS: dict[str, StepRule] = {"copy": _copy, "astype": _astype}
FUNCTIONS: dict[Any, StepRule] = {
    np.array: _array,
    np.eye: _eye,
    np.identity: _eye,
    np.where: _where,
    np.full: _full,
    np.arange: _arange,
    np.roll: _roll,
    np.diff: _diff,
    np.zeros: partial(_filled, 0),
    np.empty: partial(_filled, 0),
    np.ones: partial(_filled, 1),
    np.zeros_like: partial(_filled_like, 0),
    np.empty_like: partial(_filled_like, 0),
    np.ones_like: partial(_filled_like, 1),
}
