"""Lay out arrays in rooms, which are the loop's own memory, and read and write their elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from operator import mul, or_

from lazyjit.ir.formula import part_types
from lazyjit.ir.maths.floats import unsigned
from lazyjit.ir.scalar import DType, Scalar
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import word
from lazyjit.loops.flow import Refused
from lazyjit.loops.heap import ROOM_AXES, ROOM_HEADER, ROOM_SHAPE, ROOM_SIZE, SLOTS
from lazyjit.loops.kinds import ArrayKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules.conversions import NumberParts
from lazyjit.loops.rules.indexing import Strided
from lazyjit.loops.rules.rows import MOST_AXES, RowShape

_LONGEST_AXIS = 1 << 20  # so that the product of three cannot overflow


def _c_strides(dtype: DType, shape: RowShape) -> tuple[Scalar, ...]:
    strides = [word(dtype.itemsize)]
    for length in reversed(shape[1:]):
        strides.insert(0, strides[0] * length)
    return tuple(strides)


def set_shape(context: Context, array: Strided, shape: RowShape) -> Strided:
    """Give the array in a room a shape that is known to fit."""
    size = reduce(mul, shape, word(array.kind.dtype.itemsize))
    header = [(ROOM_SIZE, size), (ROOM_AXES, word(len(shape)))]
    for offset, number in (*header, *((ROOM_SHAPE + 8 * k, n) for k, n in enumerate(shape))):
        context.code.write(array.address, offset - ROOM_HEADER, number)
    return array._replace(shape=shape)


def scratch(context: Context, dtype: DType, shape: RowShape) -> Strided:
    """An array in C order, with any contents, that lasts for this step."""
    if not 0 < len(shape) <= MOST_AXES:
        raise Refused(f"it makes an array with {len(shape)} axes")
    capacity = unsigned(context.room_capacity() >> dtype.itemsize.bit_length() - 1)
    tests = [unsigned(length) > _LONGEST_AXIS for length in shape if shape[1:]]
    context.leave_if(reduce(or_, tests, unsigned(reduce(mul, shape)) > capacity), Surprise.LONG_ROW)
    slot = context.slot()
    (address,) = context.code.fix(context.room(slot) + ROOM_HEADER)
    kind = ArrayKind(dtype, len(shape), is_dense=True, is_writeable=True)
    return Strided(kind, slot + SLOTS, address, shape, _c_strides(dtype, shape))


def new_array(context: Context, dtype: DType, shape: RowShape) -> Strided:
    """The same, which may outlive the step."""
    return set_shape(context, scratch(context, dtype, shape), shape)


def is_scattered(array: Strided) -> Scalar:
    """Whether its elements are anywhere but one after another, in C order."""
    axes = zip(array.shape, array.strides, _c_strides(array.kind.dtype, array.shape), strict=True)
    return reduce(or_, ((length != 1) & (stride != dense) for length, stride, dense in axes))


def flattened(array: Strided) -> Strided:
    """For an array that is not scattered."""
    kind = replace(array.kind, ndim=1, is_dense=True)
    shape, strides = (reduce(mul, array.shape),), (word(kind.dtype.itemsize),)
    return array._replace(kind=kind, shape=shape, strides=strides)


@contextmanager
def each_index(context: Context, shape: RowShape) -> Iterator[list[Scalar]]:
    with ExitStack() as loops:
        yield [loops.enter_context(context.code.repeat(length)) for length in shape]


@contextmanager
def sweeping(context: Context, shape: RowShape, cost: int = 1) -> Iterator[list[Scalar]]:
    """The same for turns that are independent and do not branch, which become vector code."""
    context.spend(reduce(mul, shape) * cost >> 2)
    with each_index(context, shape[:-1]) as outer, context.code.sweep(shape[-1]) as last:
        yield [*outer, last]


def read_at(context: Context, array: Strided, indices: Sequence[Scalar]) -> NumberParts:
    start, line = array.address + array.offset(indices[:-1]), (array.strides[-1], indices[-1])
    parts = enumerate(part_types(array.kind.dtype))
    return tuple(context.code.read_line(d, start + k * d.itemsize, *line) for k, d in parts)


def write_at(
    context: Context, array: Strided, indices: Sequence[Scalar], parts: NumberParts
) -> None:
    start, line = array.address + array.offset(indices[:-1]), (array.strides[-1], indices[-1])
    for position, part in enumerate(parts):
        context.code.write_line(start + position * part.dtype.itemsize, *line, part)


def fill(context: Context, target: Strided, parts: NumberParts) -> None:
    with sweeping(context, target.shape) as indices:
        write_at(context, target, indices, parts)


def copy(context: Context, source: Strided, target: Strided) -> None:
    """For arrays of one shape and dtype, which do not overlap."""
    with sweeping(context, target.shape) as indices:
        write_at(context, target, indices, read_at(context, source, indices))
