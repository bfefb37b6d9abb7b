"""Joining, rolling, padding and repeating, as views of the operands laid end to end."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyResult
from lazyjit.frontend.arrays.symbolic import specialised
from lazyjit.frontend.building import arguments, emit
from lazyjit.frontend.building.arguments import (
    AxisArg,
    axis_index,
    integer,
    integers,
    is_several,
    wide_integer,
)
from lazyjit.frontend.building.operands import Array, as_lazy
from lazyjit.frontend.concrete.ndarrays import Function, supported
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.frontend.operations import creation, indexing, views
from lazyjit.frontend.operations.rolling import rolled
from lazyjit.frontend.operations.views import along
from lazyjit.frontend.pending import boundary, folding
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import table
from lazyjit.ir.scalar import BOOL, DType

operation = partial(table.operation, template=True)


def _arrays(sequence: object) -> list[Lazy]:
    if not isinstance(sequence, list | tuple | np.ndarray):
        raise Unsupported("the arrays must come in a list or a tuple")
    return [views.viewable(as_lazy(item)) for item in sequence]


def _joined_order(parts: Sequence[Lazy]) -> layouts.Axes:
    """The memory order of a concatenation. It sorts from the outermost, and 0 strides count."""
    distinct = {part._layout for part in parts}

    def is_outside(axis: int, other: int) -> list[bool]:
        voters = (x for x in distinct if x.shape[axis] != 1 and x.shape[other] != 1)
        return [abs(x.strides[axis]) > abs(x.strides[other]) for x in voters]

    return tuple(layouts.sorted_by_votes(range(parts[0].ndim), is_outside))


@operation(np.concatenate, out=True)
def _concatenate(arrays: Any, /, axis: AxisArg = 0, *, dtype: DType | None = None) -> Lazy:
    if axis is None and not all(isinstance(x, np.ndarray | list | tuple) for x in arrays):
        raise Unsupported("scalars are not supported with axis=None")
    parts = [part.ravel() if axis is None else part for part in _arrays(arrays)]
    axis = axis_index(0 if axis is None else axis, parts[0].ndim)
    if len({(p.ndim, p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
        raise ValueError("the shapes do not match")
    dtypes = {part.dtype for part in parts}
    dtype = supported(np.result_type(*dtypes) if dtype is None else dtype)
    if not all(np.can_cast(given, dtype, "same_kind") for given in dtypes):
        raise TypeError("the cast is not allowed")
    order = _joined_order(parts)
    return emit.joined([emit.cast(part, dtype) for part in parts], axis, order)


@operation(np.stack, out=True)
def _stack(arrays: object, axis: AxisArg = 0, *, dtype: DType | None = None) -> Lazy:
    parts = _arrays(arrays)
    axis = axis_index(axis, parts[0].ndim + 1)
    return _concatenate([np.expand_dims(part, axis) for part in parts], axis, dtype=dtype)


@operation(np.vstack)
def _vstack(tup: object, *, dtype: DType | None = None) -> Lazy:
    return _concatenate([views.at_least(part, 2) for part in _arrays(tup)], 0, dtype=dtype)


@operation(np.hstack)
def _hstack(tup: object, *, dtype: DType | None = None) -> Lazy:
    parts = [views.at_least(part, 1) for part in _arrays(tup)]
    return _concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@operation(np.dstack)
def _dstack(tup: object) -> Lazy:
    return _concatenate([views.at_least(part, 3) for part in _arrays(tup)], 2)


@operation(np.column_stack)
def _column_stack(tup: object) -> Lazy:
    return _concatenate([p if p.ndim > 1 else views.at_least(p, 2).T for p in _arrays(tup)], 1)


@operation(np.append)
def _append(arr: Array, values: Array, axis: AxisArg = None) -> Lazy:
    parts = [arr.ravel(), values.ravel()] if axis is None else [arr, values]
    return _concatenate(parts, 0 if axis is None else axis)


@operation(np.roll)
def _roll(a: Array, shift: object, axis: AxisArg = None) -> LazyResult:
    if axis is not None:
        return rolled(a, shift, axis)
    line = rolled(a if a.ndim == 1 else a.ravel(), shift, 0)
    return views.as_view(line if a.ndim == 1 else line.reshape(a.shape).copy())


def _register_shift(function: Function, direction: int) -> None:
    @operation(function)
    def rule(x: Array, axes: object = None) -> Lazy:
        if not x.ndim or type(axes) is LazyArray:
            raise Unusual("the array has no axes, or they are given in an array")
        axes = range(x.ndim) if axes is None else integers(axes)
        return _roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, -1)


def _stretched(a: LazyResult, axis: int, length: int) -> LazyResult:
    return np.broadcast_to(a, a.shape[:axis] + (length,) + a.shape[axis + 1 :])


def _margins(a: Lazy, axis: int, widths: Sequence[int], mode: str) -> tuple[LazyResult, LazyResult]:
    """The parts that an edge, wrap or mirror mode of `pad` puts before an axis and after it."""
    (before, after), n = widths, a.shape[axis]
    if mode == "edge":
        first, last = along(a, axis, 0, 1), along(a, axis, -1)
        return _stretched(first, axis, before), _stretched(last, axis, after)
    skip = int(mode == "reflect")
    if mode not in ("wrap", "reflect", "symmetric") or max(widths) > n - skip:
        raise Unsupported(f"mode={mode!r} is not supported for these widths")
    if mode == "wrap":
        return along(a, axis, n - before), along(a, axis, 0, after)
    head, tail = along(a, axis, skip, skip + before), along(a, axis, n - skip - after, n - skip)
    return np.flip(head, axis), np.flip(tail, axis)


def _fills(given: object, dtype: DType) -> Lazy:
    """The constants of `pad`. NumPy stores them one at a time, and refuses what does not fit."""
    fills = as_lazy(given)
    if dtype.kind not in "iu" or np.can_cast(fills.dtype, dtype):
        return fills
    if any(isinstance(leaf, Lazy) for leaf in leaves(given)):
        if fills.ndim:
            raise Unusual("the constants may not fit the array's dtype")
        return indexing.assignable(emit.decayed(fills), dtype, 0)
    try:
        return as_lazy([given], dtype)[0]
    except (OverflowError, TypeError, ValueError):
        raise Unusual("a constant does not fit the array's dtype") from None


@operation(np.pad)
def _pad(
    array: Array, pad_width: object, mode: str = "constant", *, constant_values: object = None
) -> Lazy:
    """The modes `constant`, `edge`, `wrap`, `reflect` and `symmetric`."""
    if any(getattr(leaf, "dtype", BOOL).kind == "u" for leaf in leaves(pad_width)):
        raise Unusual("a width is unsigned")
    widths = np.broadcast_to(np.array(views.hashable(pad_width)), (array.ndim, 2))
    if widths.dtype.kind != "i" or not array.size or not array.ndim or widths.min() < 0:
        raise Unsupported("the widths must be integers, and the array not empty")
    if constant_values is not None:
        if mode != "constant":
            raise ValueError("constant_values= needs mode='constant'")
        fills = _fills(constant_values, array.dtype)
    else:
        fills = emit.filled(0, (), array.dtype)
    ends = np.broadcast_to(emit.cast(fills, array.dtype), (array.ndim, 2))
    order = views.copy_order(array, "A")
    for axis, pair in enumerate(widths.tolist()):
        if mode != "constant":
            before, after = _margins(array, axis, pair, mode)
        else:
            shapes = [array.shape[:axis] + (width,) + array.shape[axis + 1 :] for width in pair]
            before, after = (np.broadcast_to(ends[axis, k], s) for k, s in enumerate(shapes))
        array = emit.joined([before, array, after], axis, order)
    return array


def _count(value: object) -> int:
    if getattr(value, "dtype", None) == np.uint64:
        raise Unusual("a count has the dtype uint64")
    return integer(value)


@operation(np.repeat, "repeat")
def _repeat(a: Array, repeats: Any, axis: AxisArg = None) -> Lazy:
    """One count for all elements, or constant counts."""
    a, axis = views.flat_unless(a, axis)
    if np.ndim(repeats):
        counts = folding.folded(as_lazy(repeats))
        if counts is None or counts.dtype.kind != "i":
            raise Unsupported("the length of the result depends on the counts")
        return a.take(boundary.constant(np.arange(a.shape[axis]).repeat(counts)), axis)
    count = _count(repeats)
    shape = a.shape[:axis] + (a.shape[axis] * count,) + a.shape[axis + 1 :]
    return _stretched(np.expand_dims(a, axis + 1), axis + 1, count).reshape(shape).copy()


@operation(np.tile)
def _tile(A: object, reps: Any) -> Lazy:
    is_array, A = isinstance(A, np.ndarray), as_lazy(A)
    counts = tuple(map(wide_integer, reps if is_several(reps) else [reps]))
    if not A.size:
        raise Unsupported("the array is empty")  # NumPy then gives a view, which may be read-only
    a = views.sliced(views.copy_of(A, "K"), (None,) * (len(counts) - A.ndim))
    if set(counts) <= {1}:
        return emit.copied(a) if is_array and a.ndim == A.ndim else a
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spaced = np.expand_dims(a, tuple(range(0, 2 * a.ndim, 2)))
    tiles = np.broadcast_to(spaced, [extent for pair in pairs for extent in pair])
    return views.as_view(tiles.reshape([count * n for count, n in pairs]).copy())


@operation(np.resize)
def _resize(a: Array, new_shape: object) -> Lazy:
    if type(new_shape) is LazyArray and not new_shape.ndim:
        raise Unusual("the shape is a 0-d array")
    shape = integers(new_shape)
    if not a.size or min(shape, default=1) < 1:
        raise Unsupported("neither array may be empty")
    return _tile(a.ravel(), -(-prod(shape) // a.size))[: prod(shape)].reshape(shape)


@operation(np.tril)
def _tril(m: Array, k: object = 0) -> LazyResult:
    return np.where(_lower(m, k), m, emit.filled(0, (), m.dtype))


@operation(np.triu)
def _triu(m: Array, k: object = 0) -> LazyResult:
    return np.where(_lower(m, wide_integer(k) - 1), emit.filled(0, (), m.dtype), m)


def _lower(m: Lazy, k: object) -> Lazy:
    return creation.tri(m.shape[-2:][0], m.shape[-1], k, BOOL)


@operation(np.diag)
def _diag(v: Any, k: object = 0) -> LazyResult:
    if np.ndim(v) == 2:
        return views.viewable(v).diagonal(k)
    v, k = as_lazy(v), wide_integer(k)
    if v.ndim != 1:
        raise ValueError("the array must have one or two axes")
    line = _pad(v, (0, abs(k)))
    on_diagonal = creation.diagonal_offsets(len(line), None) == k
    zero = emit.filled(0, (), v.dtype)
    return np.where(on_diagonal, line[:, np.newaxis] if k > 0 else line, zero)


@operation(np.diagflat)
def _diagflat(v: Array, k: object = 0) -> Lazy:
    return _diag(v.ravel(), k)


@operation(np.diff)
def _diff(
    a: Array, n: int | None = 1, axis: Any = -1, prepend: object = ..., append: object = ...
) -> Lazy:
    if (n := integer(n)) < 1:
        raise Unusual("the order must be positive")
    axis = axis_index(axis, a.ndim)
    edge = a.shape[:axis] + (1,) + a.shape[axis + 1 :]
    parts = _arrays([part for part in (prepend, a, append) if part is not ...])
    if len(parts) > 1:
        a = _concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    difference: Function = np.not_equal if a.dtype == BOOL else np.subtract
    for _ in range(n):
        a = difference(along(a, axis, 1), along(a, axis, None, -1))
    return a


@operation(np.ediff1d)
def _ediff1d(ary: Array) -> Lazy:
    flat = ary.ravel()
    return flat[1:] - flat[:-1]


@operation(np.gradient)
def _gradient(f: Array, *varargs: Any, axis: AxisArg = None, edge_order: Any = 1) -> object:
    """Coordinates need `edge_order=1`."""
    axes = arguments.axis_tuple(axis, f.ndim)
    is_shared = len(varargs) == 1 and not np.ndim(varargs[0])
    spacings = varargs * len(axes) if is_shared else varargs or (1.0,) * len(axes)
    if edge_order not in (1, 2) or f.dtype == BOOL or not axes:
        raise Unsupported("only numbers and the edge orders 1 and 2 are supported")
    f = views.converted(f, f.dtype if f.dtype.kind in "fc" else np.dtype(float))
    slopes = []
    for k, dx in zip(axes, spacings, strict=True):
        if f.shape[k] <= edge_order:
            raise ValueError("the axis is too short")
        parts = (_uneven_slopes if np.ndim(dx) else _even_slopes)(f, k, specialised(dx), edge_order)
        parts = [emit.cast(part if part.ndim else part[np.newaxis], f.dtype) for part in parts]
        slopes.append(emit.joined(parts, k, views.copy_order(f, "K")))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _even_slopes(f: LazyResult, axis: int, dx: Any, edge_order: int) -> list[Lazy]:
    """The slopes at the first place, inside, and at the last."""

    def at(k: int) -> Lazy:
        return along(f, axis, k, k + 1 or None) if f.ndim > 1 else f[k]  # scalars warn otherwise

    inside = (along(f, axis, 2) - along(f, axis, None, -2)) / (2.0 * dx)
    if edge_order == 1:
        return [(at(1) - at(0)) / dx, inside, (at(-1) - at(-2)) / dx]
    first = -1.5 / dx * at(0) + 2.0 / dx * at(1) + -0.5 / dx * at(2)
    return [first, inside, 0.5 / dx * at(-3) + -2.0 / dx * at(-2) + 1.5 / dx * at(-1)]


def _uneven_slopes(f: LazyResult, axis: int, coordinates: Any, edge_order: int) -> list[LazyResult]:
    x = as_lazy(coordinates)
    if x.shape != (f.shape[axis],) or x.dtype.kind not in "iuf" or edge_order != 1:
        raise Unsupported("the coordinates must be a real vector, and the edge order 1")
    dx = np.diff(x if x.dtype.kind == "f" else emit.cast(x, np.dtype(float)))
    first, last = _even_slopes(f, axis, dx[0], 1)[0], _even_slopes(f, axis, dx[-1], 1)[2]
    # NumPy has the simpler formula for coordinates that turn out to be even. The other formula
    # gets ones, so that it has nothing to warn of.
    is_even = (dx == dx[0]).all()
    even = _even_slopes(np.where(is_even, f, 1), axis, np.where(is_even, dx, 1)[0], 1)[1]
    f, dx = np.where(is_even, 1, f), np.where(is_even, 1, dx)
    left, right = (views.oriented(part, axis, f.ndim) for part in (dx[:-1], dx[1:]))
    uneven = (
        -right / (left * (left + right)) * along(f, axis, None, -2)
        + (right - left) / (left * right) * along(f, axis, 1, -1)
        + left / (right * (left + right)) * along(f, axis, 2)
    )
    return [first, np.where(is_even, even, uneven), last]
