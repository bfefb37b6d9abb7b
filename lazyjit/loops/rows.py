"""Elementwise operations on small arrays whose lengths are known only as the loop runs.

An expression is deferred until the step that uses it, so it becomes one loop. A result that has to
be kept goes in a room: memory of the loop's own, which becomes an array if Python comes to see it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import mul, or_

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.ir import casts
from lazyjit.ir.formula import Formula
from lazyjit.ir.maths.floats import at_least, at_most
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, DType, Scalar, const, where
from lazyjit.loops import foreign, indexing, numpy_numbers
from lazyjit.loops.context import Context
from lazyjit.loops.conversions import (
    NumberParts,
    any_not_finite,
    applied,
    cast,
    converted,
    numpy_scalar,
)
from lazyjit.loops.emitter import word
from lazyjit.loops.flow import Refused
from lazyjit.loops.indexing import Strided, strided
from lazyjit.loops.kinds import (
    ROOM_BYTES,
    ROOM_HEADER,
    ArrayKind,
    NumberKind,
    TypedValue,
    ValueKind,
    split,
    within,
)
from lazyjit.loops.numpy_numbers import ANY_FAULT, read_element, write_element

RowShape = tuple[Scalar, ...]
# With more elements, NumPy's own overhead no longer matters, and the step is left to it.
MOST_ELEMENTS = 8192
_MOST_FILLED = 1 << 20
_MOST_AXES = 3
_LARGEST_EXPRESSION = 64


@dataclass(frozen=True)
class Deferred(ValueKind):
    """A formula on operands, or with none, a gather. Its parts are its shape, and then theirs."""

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


def _operands(value: TypedValue) -> list[TypedValue]:
    return split(value.kind.members, value.parts[len(shape_of(value)) :])


def _deferred(
    formula: Formula | None, operands: Sequence[TypedValue], shape: RowShape
) -> TypedValue:
    dtype = formula.output if formula else dtype_of(operands[0])
    kind = Deferred(formula, tuple(operand.kind for operand in operands), dtype, len(shape))
    if len(shape) > _MOST_AXES or sum(1 for _ in within(kind)) > _LARGEST_EXPRESSION:
        raise Refused("it has a large expression of arrays")
    return TypedValue(kind, (*shape, *(part for operand in operands for part in operand.parts)))


def _stretches(value: TypedValue, axis: int) -> bool:
    """Whether a length of 1 may be broadcast along an axis, counted from the end.

    Along the last, that would keep a loop over contiguous elements from being vector code.
    """
    return axis < -1 or (isinstance(value.kind, ArrayKind) and not value.kind.is_dense)


def _require_fit(context: Context, value: TypedValue, shape: RowShape) -> None:
    own = shape_of(value)
    if len(own) > len(shape):
        raise Refused("it assigns an array to one with fewer axes")
    for axis in range(-len(own), 0):
        if own[axis] is not shape[axis]:
            differs = own[axis] != shape[axis]
            context.leave_if(differs & (own[axis] != 1) if _stretches(value, axis) else differs)


def _broadcast(context: Context, values: Sequence[TypedValue]) -> RowShape:
    shapes, shape = list(map(shape_of, values)), list[Scalar]()
    for axis in range(-max(map(len, shapes)), 0):
        lengths = [own[axis] for own in shapes if len(own) >= -axis]
        shape += context.code.fix(reduce(lambda a, b: where(a == 1, b, a), lengths))
    for value in values:
        _require_fit(context, value, tuple(shape))
    return tuple(shape)


def _as_operand(context: Context, value: TypedValue, dtype: DType) -> TypedValue:
    if isinstance(value.kind, NumberKind):
        return numpy_scalar(dtype, converted(context, value, dtype))
    return value if dtype_of(value) == dtype else astype(value, dtype)


def astype(value: TypedValue, dtype: DType) -> TypedValue:
    source = dtype_of(value)
    if source.kind == "c" and dtype.kind != "c":
        raise Refused("it makes complex numbers real")
    if source.kind == "f" and dtype.kind == "u":
        raise Refused("it casts floats to unsigned integers")  # which NumPy does in several ways
    return _deferred(casts.cast(source, dtype), [value], shape_of(value))


def mapped(context: Context, formula: Formula, values: Sequence[TypedValue]) -> TypedValue:
    operands = list(map(partial(_as_operand, context), values, formula.inputs))
    return _deferred(formula, operands, _broadcast(context, values))


def call(context: Context, ufunc: np.ufunc, values: Sequence[TypedValue]) -> TypedValue:
    loop = numpy_numbers.loop_of(ufunc, [value.kind for value in values])
    rule = elementwise.rule_for(ufunc, loop)
    if rule and rule.ulps and loop[0].kind == "c":
        raise Refused(f"it takes {ufunc.__name__}() of an array of complex numbers")
    if ufunc is np.power and loop[0].kind in "iu":
        raise Refused("it takes a power of an array of integers")
    if numpy_numbers.is_numpys(context, ufunc, loop):
        return _by_numpy(context, ufunc, loop, values)
    return mapped(context, numpy_numbers.formula_of(ufunc, loop), values)


def operator(context: Context, name: str, values: Sequence[TypedValue]) -> TypedValue:
    if name == "Pow":  # for some exponents, NumPy's operator calls another ufunc
        base, exponent = values[0], values[1].known
        if type(exponent) is int and exponent == 2 and dtype_of(base).kind in "iuf":
            return call(context, np.square, [base])
        if type(exponent) not in (int, float) or exponent in (-1, 0, 0.5, 1, 2):
            raise Refused("it takes such a power of an array")
    return call(context, numpy_numbers.UFUNCS[name], values)


def _by_numpy(
    context: Context, ufunc: np.ufunc, loop: elementwise.UfuncLoop, values: Sequence[TypedValue]
) -> TypedValue:
    shape = _broadcast(context, values)
    if len(shape) != 1:
        raise Refused(f"it takes {ufunc.__name__}() of an array with several axes")
    addresses, strides = [], []
    for value in map(partial(_as_operand, context), values, loop):
        if is_row(value):
            array = in_memory(context, value)
            context.leave_if((array.strides[0] <= 0) | (array.shape[0] != shape[0]))
            addresses.append(array.address)
            strides.append(array.strides[0])
        else:
            addresses.append(context.space(numpy_numbers.APART))
            strides.append(word(0))
            write_element(context, addresses[-1], 0, value.parts)
    result = new_array(context, loop[-1], shape)
    context.spend(shape[0])
    places = [*addresses, result.address]
    foreign.run_inner_loop(context, ufunc, loop, places, shape, [*strides, *result.strides])
    leave_unless_finite(context, result.value)
    return result.value


def gather(context: Context, value: TypedValue, key: TypedValue) -> TypedValue:
    array = in_memory(context, value)
    if array.kind.ndim != 1 or not np.can_cast(dtype_of(key), WORD) or dtype_of(key) == BOOL:
        raise Refused(f"it indexes with {key.kind} in this way")
    if len(shape_of(key)) != 1:
        raise Refused("it indexes with an array that has several axes")
    return _deferred(None, [array.value, key], shape_of(key))


# Evaluation


def element(
    context: Context,
    value: TypedValue,
    indices: Sequence[Scalar],
    watch: Callable[[Formula, list[NumberParts], NumberParts], None] | None = None,
) -> NumberParts:
    """The element at these indices, which may be those of a shape that it is broadcast to."""
    kind, shape = value.kind, shape_of(value)
    if not shape:
        return value.parts
    own = indices[-len(shape) :]
    if isinstance(kind, ArrayKind):
        array, axes = strided(value), range(-len(shape), 0)
        strides = [
            where(shape[k] == 1, 0, array.strides[k]) if _stretches(value, k) else array.strides[k]
            for k in axes
        ]
        offset = array._replace(strides=tuple(strides)).offset(own)
        return read_element(context, kind.dtype, array.address, offset)
    assert isinstance(kind, Deferred)
    if kind.formula is None:
        source, key = _operands(value)
        index = numpy_scalar(dtype_of(key), element(context, key, own, watch))
        return indexing.array_item(context, source, index).parts
    operands = [element(context, operand, indices, watch) for operand in _operands(value)]
    result = context.code.fix(*applied(kind.formula, *operands), name=kind.formula.routine.name)
    if watch:
        watch(kind.formula, operands, result)
    return result


@contextmanager
def each_index(context: Context, shape: RowShape) -> Iterator[list[Scalar]]:
    with ExitStack() as loops:
        yield [loops.enter_context(context.code.repeat(length)) for length in shape]


def _size(context: Context, shape: RowShape, most: int, cost: int = 1) -> None:
    """Leave if the shape is large, and otherwise count the work."""
    size = reduce(mul, (at_least(at_most(length, most + 1), 1) for length in shape))
    context.leave_if(size > most)
    context.spend(size * cost >> 3)


@contextmanager
def elements(context: Context, value: TypedValue) -> Iterator[tuple[list[Scalar], NumberParts]]:
    """A loop over the indices and elements of an expression. After it, it leaves at a fault."""
    code, shape = context.code, shape_of(value)
    _size(context, shape, MOST_ELEMENTS, sum(1 for _ in within(value.kind)))
    is_suspect, screened = code.variable(const(False, BOOL)), []

    def screen(formula: Formula, operands: list[NumberParts], result: NumberParts) -> None:
        if (test := numpy_numbers.suspicion(formula, operands, result)) is not None:
            code.assign([is_suspect], [is_suspect | test])
            screened.append(formula)

    def examine(formula: Formula, operands: list[NumberParts], result: NumberParts) -> None:
        if formula in screened:
            numpy_numbers.leave_at_fault(context, formula, operands, result)

    with each_index(context, shape) as indices:
        yield indices, element(context, value, indices, screen)
    if screened:
        with code.when(is_suspect, rare=True), each_index(context, shape) as indices:
            element(context, value, indices, examine)


def leave_unless_finite(context: Context, value: TypedValue) -> None:
    """For the result of one of NumPy's loops, whose faults do not show in any other way."""
    is_suspect = context.code.variable(const(False, BOOL))
    with each_index(context, shape_of(value)) as indices:
        test = any_not_finite(element(context, value, indices))
        context.code.assign([is_suspect], [is_suspect | test])
    context.leave_if(is_suspect & context.hears(ANY_FAULT))


def _laid_out(
    context: Context, dtype: DType, shape: RowShape, owner: Scalar, at: Scalar
) -> Strided:
    if not 0 < len(shape) <= _MOST_AXES:
        raise Refused(f"it makes an array with {len(shape)} axes")
    context.leave_if(reduce(or_, (length < 0 for length in shape)))
    _size(context, shape, min(MOST_ELEMENTS, (ROOM_BYTES - ROOM_HEADER) // dtype.itemsize), 0)
    strides = [word(dtype.itemsize)]
    for length in reversed(shape[1:]):
        strides.insert(0, strides[0] * length)
    kind = ArrayKind(dtype, len(shape), is_dense=True, is_writeable=True)
    return Strided(kind, owner, at + ROOM_HEADER, shape, tuple(strides))


def new_array(context: Context, dtype: DType, shape: RowShape) -> Strided:
    """An array in C order, with any contents, that may outlive the step."""
    owner, room = context.room()
    array = _laid_out(context, dtype, shape, owner, room)
    for position, number in enumerate((word(len(shape)), *shape)):
        context.code.write(room, WORD.itemsize * position, number)
    return array


def _evaluate(context: Context, value: TypedValue, target: Strided) -> Strided:
    with elements(context, value) as (indices, parts):
        write_element(context, target.address, target.offset(indices), parts)
    return target


def _require_c_order(context: Context, value: TypedValue) -> None:
    """Leave unless NumPy would lay the result out in C order. It follows the operands' strides."""
    if isinstance(value.kind, Deferred):
        for operand in _operands(value):
            _require_c_order(context, operand)
    elif isinstance(value.kind, ArrayKind):
        array = strided(value)
        axes = list(zip(array.shape, map(abs, array.strides), strict=True))
        for position, (length, stride) in enumerate(axes):
            for later, smaller in axes[position + 1 :]:
                context.leave_if((length > 1) & (later > 1) & (stride < smaller))


def _scratch_copy(context: Context, value: TypedValue) -> Strided:
    place = _laid_out(context, dtype_of(value), shape_of(value), word(0), context.scratch())
    return _evaluate(context, value, place)


def in_memory(context: Context, value: TypedValue) -> Strided:
    """The array, or the expression's elements in memory that lasts for this step."""
    if not isinstance(value.kind, Deferred):
        return strided(value)
    _require_c_order(context, value)
    return _scratch_copy(context, value)


def copied(context: Context, value: TypedValue) -> TypedValue:
    return _evaluate(context, value, new_array(context, dtype_of(value), shape_of(value))).value


def settled(context: Context, value: TypedValue) -> TypedValue:
    """The same value, computed if it was deferred."""
    if not isinstance(value.kind, Deferred):
        return value
    _require_c_order(context, value)
    return copied(context, value)


def fill(context: Context, target: Strided, parts: NumberParts) -> None:
    with each_index(context, target.shape) as indices:
        write_element(context, target.address, target.offset(indices), parts)


def _extent(array: Strided) -> tuple[Scalar, Scalar]:
    reach = (array.shape[0] - 1) * array.strides[0]
    size = array.kind.dtype.itemsize
    return array.address + at_most(reach, 0), array.address + at_least(reach, 0) + size


def assign(context: Context, target: Strided, value: TypedValue) -> None:
    """`target[...] = value`, as if the value had been copied first."""
    code, dtype, end = context.code, target.kind.dtype, context.code.label()
    if not is_row(value):
        parts = code.fix(*converted(context, value, dtype))
        _size(context, target.shape, _MOST_FILLED)
        context.effect()
        fill(context, target, parts)
        code.start(end)
        return
    _require_fit(context, value, target.shape)
    if isinstance(value.kind, ArrayKind) and value.kind.ndim == target.kind.ndim:
        source = strided(value)
        if source.kind.dtype == dtype:  # `a[i:] += b` ends by assigning a view to itself
            pairs = zip(source.value.parts[1:], target.value.parts[1:], strict=True)
            code.fork(~reduce(or_, (a != b for a, b in pairs)), end)
        if value.kind.ndim == 1:  # NumPy does not copy first, which then shows
            (low, high), (start, stop) = _extent(source), _extent(target)
            differs = (source.strides[0] != target.strides[0]) | (source.kind.dtype != dtype)
            context.leave_if((low < stop) & (start < high) & differs)
    if len(shape_of(value)) < target.kind.ndim or isinstance(value.kind, Deferred):
        context.leave_if(_is_emptier(target.shape, shape_of(value)))
    stretched = _deferred(
        casts.cast(dtype, dtype), [_as_operand(context, value, dtype)], target.shape
    )
    ready = _scratch_copy(context, stretched)
    context.effect()
    with each_index(context, target.shape) as indices:
        parts = read_element(context, dtype, ready.address, ready.offset(indices))
        write_element(context, target.address, target.offset(indices), parts)
    code.start(end)


def _is_emptier(shape: RowShape, source: RowShape) -> Scalar:
    """Whether broadcasting leaves out all of the source's elements, and so their faults."""
    is_empty, was_empty = (reduce(or_, (n == 0 for n in each)) for each in (shape, source))
    return is_empty & ~was_empty


def in_place(context: Context, name: str, target: TypedValue, operand: TypedValue) -> TypedValue:
    array = writeable(target)
    result = operator(context, name, [target, operand])
    if not np.can_cast(dtype_of(result), array.kind.dtype, "same_kind"):
        raise Refused(f"it updates {target.kind} with {result.kind}")
    if len(shape_of(result)) != array.kind.ndim:
        raise Refused("it updates an array with one that has more axes")
    assign(context, array, result)
    return target


def writeable(value: TypedValue) -> Strided:
    array = strided(value)
    if not array.kind.is_writeable:
        raise Refused("it writes to an array that is read-only")
    return array


def as_truth(dtype: DType, parts: NumberParts) -> Scalar:
    return cast(parts, dtype, BOOL)[0]
