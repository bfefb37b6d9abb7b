"""Read a row at a vector of indices or by a mask, and write to rows in any way."""

from __future__ import annotations

from functools import partial, reduce
from operator import mul, or_

import numpy as np

from lazyjit.ir import casts
from lazyjit.ir.maths.floats import at_least, at_most
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, DType, Scalar
from lazyjit.loops.context import Context
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import NONE, ArrayKind, NumberKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import indexing, rooms, row_ufuncs
from lazyjit.loops.rules.conversions import NumberParts, cast, converted
from lazyjit.loops.rules.indexing import Strided, strided
from lazyjit.loops.rules.row_evaluation import in_memory, positions, scratch_copy, settled
from lazyjit.loops.rules.rows import (
    RowShape,
    as_operand,
    broadcast,
    deferred,
    dtype_of,
    is_row,
    require_fit,
    shape_of,
)
from lazyjit.loops.values import NOTHING, TypedValue, record

_WHOLE_AXIS = record(slice, [NOTHING] * 3)


def has_rows(key: TypedValue) -> bool:
    return any(map(is_row, indexing.keys_of(key)))


def nonzero(context: Context, value: TypedValue) -> TypedValue:
    """The positions of a vector's true elements."""
    if len(shape_of(value)) != 1:
        raise Refused(f"it finds the true elements of {value.kind} with several axes")
    code, mask = context.code, in_memory(context, value)
    found, count = rooms.scratch(context, WORD, mask.shape), code.variable(0)
    context.spend(mask.shape[0])
    with code.repeat(mask.shape[0]) as index:  # with no branch to mispredict
        (is_true,) = cast(rooms.read_at(context, mask, [index]), mask.kind.dtype, BOOL)
        rooms.write_at(context, found, [count], (index,))
        code.assign([count], [count + is_true.cast(WORD)])
    return rooms.set_shape(context, found, (count,)).value


def _index_vector(context: Context, key: TypedValue, length: Scalar) -> TypedValue:
    if len(shape_of(key)) != 1 or not np.can_cast(dtype_of(key), WORD):
        raise Refused(f"it indexes with {key.kind} in this way")
    if dtype_of(key) != BOOL:
        return key
    context.leave_if(shape_of(key)[0] != length)
    return nonzero(context, key)


def _indexed(context: Context, array: Strided, key: TypedValue) -> tuple[Strided, list[TypedValue]]:
    """The view that a key's integers and slices give, and the vectors for its first axes."""
    keys = indexing.keys_of(key)
    advanced = [is_row(each) or isinstance(each.kind, NumberKind) for each in keys]
    # NumPy puts the vectors' axis first, and orders the rest in a way of its own.
    is_first = advanced == sorted(advanced, reverse=True)
    if not is_first or array.kind.ndim - sum(advanced) > 1 or NONE in [x.kind for x in keys]:
        raise Refused("it indexes with an array in this way")
    basic = record(tuple, [_WHOLE_AXIS if is_row(each) else each for each in keys])
    view = strided(indexing.view(context, array, basic))
    pairs = zip(filter(is_row, keys), view.shape, strict=False)
    return view, [_index_vector(context, each, length) for each, length in pairs]


def gather(context: Context, value: TypedValue, key: TypedValue) -> TypedValue:
    view, vectors = _indexed(context, strided(settled(context, value)), key)
    shape = *broadcast(context, vectors), *view.shape[len(vectors) :]
    is_empty = reduce(or_, (length == 0 for length in view.shape))
    context.leave_if(is_empty & (shape[0] != 0), Surprise.LAYOUT)
    return deferred(None, [view.value, *vectors], shape)


def writeable(value: TypedValue) -> Strided:
    array = strided(value)
    if not array.kind.is_writeable:
        raise Refused("it writes to an array that is read-only")
    return array


def _ready(context: Context, value: TypedValue, dtype: DType, shape: RowShape) -> Strided:
    """A copy of a row, as it is to be stored."""
    require_fit(context, value, shape)
    same = casts.cast(dtype, dtype)
    return scratch_copy(context, deferred(same, [as_operand(context, value, dtype)], shape))


def _extent(array: Strided) -> tuple[Scalar, Scalar]:
    """The addresses between which its elements are."""
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    low = sum((at_most(reach, 0) for reach in reaches), array.address)
    high = sum((at_least(reach, 0) for reach in reaches), array.address)
    return low, high + array.kind.dtype.itemsize


def _overlap(first: Strided, second: Strided) -> Scalar:
    (low, high), (start, stop) = _extent(first), _extent(second)
    return (low < stop) & (start < high)


def _fill_where(context: Context, array: Strided, key: TypedValue, parts: NumberParts) -> None:
    code, mask = context.code, scratch_copy(context, key)
    context.leave_if(reduce(or_, (a != b for a, b in zip(mask.shape, array.shape, strict=True))))
    context.effect()
    with (
        rooms.each_index(context, array.shape) as indices,
        code.when(rooms.read_at(context, mask, indices)[0]),
    ):
        rooms.write_at(context, array, indices, parts)


def scatter(context: Context, array: Strided, key: TypedValue, value: TypedValue) -> None:
    """`array[key] = value`, for a key with index vectors or a mask."""
    dtype = array.kind.dtype
    if is_row(value) and dtype_of(value) != dtype:
        raise Refused("it casts an array as it stores that at indices")
    parts = () if is_row(value) else context.code.fix(*converted(context, value, dtype))
    for each in (*indexing.keys_of(key), value):  # NumPy does not always copy these first
        if isinstance(each.kind, ArrayKind):
            context.leave_if(_overlap(strided(each), array), Surprise.LAYOUT)
    if parts and is_row(key) and dtype_of(key) == BOOL and len(shape_of(key)) == array.kind.ndim:
        _fill_where(context, array, key, parts)
        return
    view, vectors = _indexed(context, array, key)
    shape = *shape_of(vectors[0]), *view.shape[len(vectors) :]
    if len(shape_of(value)) > 1 and len(shape) == 1:
        raise Refused("it assigns an array to one with fewer axes")
    for other in vectors[1:]:
        context.leave_if(shape_of(other)[0] != shape[0], Surprise.LAYOUT)
    places = list(map(partial(positions, context), vectors, view.shape))
    source = None if parts else _ready(context, value, dtype, shape)
    context.spend(reduce(mul, shape))
    context.effect()
    with rooms.each_index(context, shape) as indices:
        found = [rooms.read_at(context, place, indices[:1])[0] for place in places]
        element = rooms.read_at(context, source, indices) if source else parts
        rooms.write_at(context, view, [*found, *indices[1:]], element)


def assign(context: Context, target: Strided, value: TypedValue) -> None:
    """`target[...] = value`, as if the value had been copied first."""
    code, dtype = context.code, target.kind.dtype
    if not is_row(value):
        parts = code.fix(*converted(context, value, dtype))
        context.effect()
        rooms.fill(context, target, parts)
        return
    end = code.label()
    if isinstance(value.kind, ArrayKind) and value.kind.ndim == target.kind.ndim:
        source = strided(value)
        if source.kind.dtype == dtype:  # `a[i:] += b` ends by assigning a view to itself
            pairs = zip(source.value.parts[1:], target.value.parts[1:], strict=True)
            code.fork(~reduce(or_, (a != b for a, b in pairs)), end)
        is_alike = source.kind.dtype == dtype and source.kind.is_dense and target.kind.is_dense
        if value.kind.ndim == 1 and not is_alike:  # NumPy does not copy first, which then shows
            differs = (source.strides[0] != target.strides[0]) | (source.kind.dtype != dtype)
            context.leave_if(_overlap(source, target) & differs)
    ready = _ready(context, value, dtype, target.shape)
    context.effect()
    rooms.copy(context, ready, target)
    code.start(end)


def in_place(context: Context, name: str, target: TypedValue, operand: TypedValue) -> TypedValue:
    target = settled(context, target)
    array, result = writeable(target), row_ufuncs.operator(context, name, [target, operand])
    if not np.can_cast(dtype_of(result), array.kind.dtype, "same_kind"):
        raise Refused(f"it updates {target.kind} with {result.kind}")
    if len(shape_of(result)) != array.kind.ndim:
        raise Refused("it updates an array with one that has more axes")
    assign(context, array, result)
    return target
