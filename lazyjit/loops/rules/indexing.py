"""Elements and views of arrays, and the items of tuples and ranges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from operator import mul
from typing import NamedTuple

from lazyjit.ir.maths.floats import at_least, at_most, unsigned
from lazyjit.ir.scalar import Scalar, where
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import word
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import ELLIPSIS, INT, NONE, RANGE_LIMIT, ArrayKind, NumberKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules.conversions import as_index, leave_unless_within, numpy_scalar
from lazyjit.loops.rules.numpy_numbers import read_element
from lazyjit.loops.values import TypedValue, is_a, items_of, record


class Strided(NamedTuple):
    """An array's value, by its parts."""

    kind: ArrayKind
    owner: Scalar
    address: Scalar
    shape: tuple[Scalar, ...]
    strides: tuple[Scalar, ...]

    @property
    def value(self) -> TypedValue:
        return TypedValue(self.kind, (self.owner, self.address, *self.shape, *self.strides))

    def offset(self, indices: Sequence[Scalar]) -> Scalar:
        return sum(map(mul, indices, self.strides), word(0))

    def viewed(
        self, address: Scalar, shape: Sequence[Scalar], strides: Sequence[Scalar], is_dense: bool
    ) -> TypedValue:
        kind = replace(self.kind, ndim=len(shape), is_dense=is_dense)
        owner = where(self.owner < 0, self.owner, ~self.owner)
        return TypedValue(kind, (owner, address, *shape, *strides))


def strided(value: TypedValue) -> Strided:
    kind = value.kind
    if not isinstance(kind, ArrayKind):
        raise Refused(f"it indexes {kind}")
    owner, address, *rest = value.parts
    shape, strides = rest[: kind.ndim], rest[kind.ndim :]
    if kind.is_dense:
        strides[-1] = word(kind.dtype.itemsize)
    return Strided(kind, owner, address, tuple(shape), tuple(strides))


def integer(x: Scalar | int) -> TypedValue:
    return TypedValue(INT, (word(x),))


def position(context: Context, key: TypedValue, length: Scalar, axis: int | None = None) -> Scalar:
    """An index as a position from the start. It leaves if that is out of bounds."""
    code = context.code
    if axis is not None and context.is_in_bounds(axis):
        return as_index(context, key)
    index = code.variable(as_index(context, key))
    is_outside = unsigned(index) >= unsigned(length)
    if not context.rules_out(Surprise.WRAPS, is_outside):
        with code.when(is_outside, rare=True):
            code.assign([index], [index + length])
            context.leave_if(is_outside)
    return index


def _clipped_forwards(
    context: Context, start: Scalar | None, stop: Scalar | None, length: Scalar
) -> tuple[Scalar, Scalar, Scalar]:
    def end(given: Scalar) -> Scalar:
        return where(given < 0, at_least(given + length, 0), at_most(given, length))

    last = length if stop is None else end(stop)
    if start is None:
        return word(0), word(1), context.code.fix(last)[0]
    first = end(start)
    first, reach = context.code.fix(where(last > first, first, 0), at_least(last - first, 0))
    return first, word(1), reach


def _clipped(context: Context, key: TypedValue, length: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """The start, the step and the length of a slice."""
    start, stop, step = (None if x.kind == NONE else as_index(context, x) for x in items_of(key))
    if step is None:
        return _clipped_forwards(context, start, stop, length)
    context.leave_if((step == 0) | (step > 2**31) | (step < -(2**31)))
    is_back = step < 0
    least, most = where(is_back, word(-1), 0), where(is_back, length - 1, length)

    def end(given: Scalar | None, default: Scalar) -> Scalar:
        if given is None:
            return default
        return where(given < 0, at_least(given + length, least), at_most(given, most))

    start, stop = end(start, where(is_back, most, least)), end(stop, where(is_back, least, most))
    reach = where(is_back, start - stop, stop - start)
    taken = where(reach > 0, (reach - 1) / abs(step) + 1, 0)
    # NumPy gives an empty slice the array's own start and stride.
    first, by, taken = context.code.fix(
        where(reach > 0, start, 0), where(reach > 0, step, 1), taken
    )
    return first, by, taken


def keys_of(key: TypedValue) -> list[TypedValue]:
    return items_of(key) if is_a(key, tuple) else [key]


def is_element(array: ArrayKind, key: TypedValue) -> bool:
    keys = keys_of(key)
    return len(keys) == array.ndim and all(isinstance(each.kind, NumberKind) for each in keys)


def element_offset(context: Context, array: Strided, key: TypedValue) -> Scalar:
    return array.offset(list(map(partial(position, context), keys_of(key), array.shape, count())))


def view(context: Context, array: Strided, key: TypedValue) -> TypedValue:
    """Basic indexing that leaves at least one axis."""
    keys = keys_of(key)
    kinds = [each.kind for each in keys]
    spare = array.kind.ndim - sum(kind not in (NONE, ELLIPSIS) for kind in kinds)
    if spare < 0 or kinds.count(ELLIPSIS) > 1:
        raise Refused("it has too many indices")
    at = kinds.index(ELLIPSIS) if ELLIPSIS in kinds else len(keys)
    keys[at : at + 1] = [record(slice, [TypedValue(NONE)] * 3)] * spare
    axes = iter(range(array.kind.ndim))
    address, shape, strides, is_dense = array.address, [], [], False
    for each in keys:
        if each.kind == NONE:
            shape.append(word(1))
            strides.append(word(0))
            is_dense = False
            continue
        axis = next(axes)
        length, stride = array.shape[axis], array.strides[axis]
        if is_a(each, slice):
            start, step, taken = _clipped(context, each, length)
            shape.append(taken)
            strides.append(stride * step)
            is_last = axis == array.kind.ndim - 1
            is_dense = is_last and array.kind.is_dense and each.kind.members[2] == NONE
        elif isinstance(each.kind, NumberKind):
            start = position(context, each, length, axis)
        else:
            raise Refused(f"it indexes with {each.kind}")
        address = address + start * stride
    if not shape:
        raise Refused("it makes an array with no axes")
    return array.viewed(address, shape, strides, is_dense)


def array_item(context: Context, value: TypedValue, key: TypedValue) -> TypedValue:
    array = strided(value)
    if not is_element(array.kind, key):
        return view(context, array, key)
    dtype, offset = array.kind.dtype, element_offset(context, array, key)
    return numpy_scalar(dtype, read_element(context, dtype, array.address, offset))


def row(context: Context, value: TypedValue, index: Scalar) -> TypedValue:
    """An item of an array, at an index that is known to be in bounds."""
    array = strided(value)
    dtype, offset = array.kind.dtype, index * array.strides[0]
    if array.kind.ndim == 1:
        return numpy_scalar(dtype, read_element(context, dtype, array.address, offset))
    rest = array.shape[1:], array.strides[1:]
    return array.viewed(array.address + offset, *rest, array.kind.is_dense)


def array_attribute(value: TypedValue, name: str) -> TypedValue | None:
    array = strided(value)
    if name == "shape":
        return record(tuple, list(map(integer, array.shape)))
    if name == "T":
        is_dense = array.kind.is_dense and array.kind.ndim == 1
        return array.viewed(array.address, array.shape[::-1], array.strides[::-1], is_dense)
    numbers = {"size": reduce(mul, array.shape), "ndim": word(array.kind.ndim)}
    return integer(numbers[name]) if name in numbers else None


def tuple_item(context: Context, value: TypedValue, key: TypedValue) -> TypedValue:
    items = items_of(value)
    if is_a(key, slice):
        raise Refused("it slices a tuple")
    if type(key.known) is int and -len(items) <= key.known < len(items):
        return items[key.known]
    if not items:
        raise Refused("it indexes an empty tuple")
    index, chosen = position(context, key, word(len(items))), items[-1]
    for at, item in enumerate(items[:-1]):
        if item.kind == chosen.kind:
            parts = map(partial(where, index == at), item.parts, chosen.parts)
            chosen = TypedValue(item.kind, tuple(parts))
        else:
            with context.code.when(index == at):
                context.give(item)
    return chosen


def make_range(context: Context, first: TypedValue, *others: TypedValue) -> TypedValue:
    ends = [as_index(context, value) for value in (first, *others)]
    if len(ends) > 3:
        raise Refused("it calls range() with too many arguments")
    for end in ends:
        leave_unless_within(context, end, 1 - RANGE_LIMIT, RANGE_LIMIT - 1)
    if ends[2:]:
        context.leave_if(ends[2] == 0)
    return record(range, list(map(integer, ends if others else [word(0), *ends])))


def range_item(value: TypedValue, turns: Scalar) -> Scalar:
    start, _, *step = value.parts
    return start + (turns * step[0] if step else turns)


def range_has(value: TypedValue, turns: Scalar) -> Scalar:
    (_, stop, *step), item = value.parts, range_item(value, turns)
    return where(step[0] > 0, item < stop, item > stop) if step else item < stop


def range_length(value: TypedValue) -> Scalar:
    if len(value.parts) == 2:
        return at_least(value.parts[1] - value.parts[0], 0)
    start, stop, step = value.parts
    reach = where(step > 0, stop - start, start - stop)
    return where(reach > 0, (reach - 1) / abs(step) + 1, 0)


def reversed_range(context: Context, value: TypedValue) -> TypedValue:
    start, _, step = (*value.parts, word(1))[:3]
    ends = range_item(value, range_length(value) - 1), start - step, -step
    return make_range(context, *map(integer, ends))
