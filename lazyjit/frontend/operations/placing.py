"""Functions that take elements from places, or put them there."""

import inspect
from math import prod
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.arrays.symbolic import specialised
from lazyjit.frontend.building import checks, emit, overlaps
from lazyjit.frontend.building.arguments import AxisArg, axis_index, integers
from lazyjit.frontend.building.operands import Array, Tracked, as_lazy, as_operand, promoted
from lazyjit.frontend.concrete.ndarrays import WEAK_TYPES
from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.frontend.operations import creation, run_time_keys, ufuncs, views
from lazyjit.frontend.operations.indexing import as_cast, assignable, gathered, is_same_view
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.table import operation

_DEFAULT_AXIS = inspect.signature(np.take_along_axis).parameters["axis"].default  # -1 since 2.3


def _index_array(indices: object) -> Lazy:
    array = as_lazy(indices)
    if array.dtype.kind not in "iu" or not np.can_cast(array.dtype, np.intp):
        raise Unsupported(f"indices of dtype {array.dtype} are not supported")
    return array


@operation(np.take, "take", out=True)
def _take(a: Array, indices: object, axis: AxisArg = None, *, mode: str = "raise") -> Lazy:
    a, axis = views.flat_unless(a, axis)
    if mode == "raise" and run_time_keys.is_run_time(indices) and type(indices) is not slice:
        return a[(slice(None),) * axis + (indices,)].copy()
    index = _index_array(map_leaves(indices, specialised))
    if mode != "raise":
        index = checks.confined(index, a.shape[axis], mode, "")
    result = gathered(a, ((None,),) * axis + (index,))
    return emit.decayed(result.copy())


def _along_axis(arr: Lazy, indices: object, axis: object) -> tuple[Lazy, ...]:
    index, axis = _index_array(indices), axis_index(axis, arr.ndim)
    if index.ndim != arr.ndim or not isinstance(indices, np.ndarray):
        raise ValueError("the indices must be an array of the same rank")
    return tuple(index if k == axis else emit.iota(n, k, arr.ndim) for k, n in enumerate(arr.shape))


@operation(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: object = ...) -> LazyResult:
    if not isinstance(arr, np.ndarray):
        raise Unusual("the operand is not an array")
    arr, axis = views.flat_unless(as_lazy(arr), _DEFAULT_AXIS if axis is ... else axis)
    return arr[_along_axis(arr, indices, axis)]


@operation(np.put_along_axis)
def _put_along_axis(arr: Tracked, indices: Any, values: Any, axis: AxisArg) -> None:
    arr[_along_axis(arr, indices, axis)] = values


@operation("fill")
def _fill(a: Tracked, value: Any, /) -> None:
    if np.ndim(value):
        raise ValueError("the value must be a scalar")
    emit.write(a, assignable(value, a.dtype, 0))


@operation(np.copyto)
def _copyto(dst: Tracked, src: object, *, where: Any = True) -> None:
    source = as_operand(src)
    given = promoted(dst, source) if emit.kind(source) in WEAK_TYPES else promoted(source)
    if not np.can_cast(given, dst.dtype, "same_kind"):
        raise TypeError("the cast is not allowed")
    overlaps.require_as_if_copied(dst, source)
    source = emit.cast(as_lazy(source, given), dst.dtype)
    mask = None if where is True else ufuncs.as_mask(where)
    value = source if mask is None else np.where(mask, source, dst)
    if layouts.broadcast(value.shape, dst.shape) != dst.shape:
        raise Unusual("the source or the mask is larger than the target")
    if is_same_view(dst, source):  # NumPy stores nothing
        return emit.prepare_write(dst)
    return emit.write(dst, value, mask)


@operation(np.putmask)
def _putmask(a: Tracked, mask: Array, values: Any, /) -> None:
    """Values that are one scalar, or have the array's shape."""
    if mask.shape != a.shape or np.shape(values) not in ((), a.shape):
        raise Unsupported("the mask and the values must have the array's shape")
    if isinstance(values, np.ndarray) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError("the cast is not allowed")
    emit.write(a, np.where(mask, assignable(as_cast(values), a.dtype, a.ndim), a), mask)


@operation(np.fill_diagonal)
def _fill_diagonal(a: Tracked, val: Any) -> None:
    """Matrices."""
    if a.ndim != 2:
        raise Unsupported("only matrices are supported")
    length, value = min(a.shape), assignable(as_cast(val), a.dtype, 1)
    if value.shape not in ((), (1,), (length,)):
        raise Unsupported("the values would have to repeat")
    overlaps.require_apart(a, [val])
    square = a[:length, :length]
    if a._storage.data is None:  # a pending matrix goes on fusing
        square[...] = np.where(creation.diagonal_offsets(length, length) == 0, value, square)
    else:
        emit.write(views.view(square, views.ViewCall(_writeable_diagonal)), value)


def _writeable_diagonal(square: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(square, square.shape[:1], (sum(square.strides),))


@operation(np.place)
def _place(arr: Tracked, mask: Array, vals: Any) -> None:
    """Given a value for every element, it first finds out whether the mask is all true."""
    if mask.size != arr.size or not arr.size:
        raise Unusual("the mask must have the array's size, and not be empty")
    flat = emit.cast(mask, np.dtype(bool)).ravel()
    if selections.is_under(vals, flat, 1):
        dealt = vals._whole
    elif not np.ndim(vals):
        return _putmask(arr, flat.reshape(arr.shape), vals)
    else:
        line = as_lazy(as_cast(vals), arr.dtype).ravel()
        if not line.size:
            raise Unusual("there are no values")
        if line.size == 1:
            dealt = np.broadcast_to(line, flat.shape)
        elif line.size == flat.size and flat.all():
            dealt = line
        else:
            dealt = line.take(np.maximum(np.cumsum(flat) - 1, 0) % line.size)
    return _putmask(arr, flat.reshape(arr.shape), dealt.reshape(arr.shape))


@operation(np.put, "put")
def _put(a: Tracked, ind: object, v: Any) -> None:
    """C-ordered arrays, and one value or one for each place."""
    index = _index_array(ind)
    if not a._layout.c_contiguous or np.shape(v) not in ((), index.shape) or not index.ndim:
        raise Unsupported("the array must be C-ordered, and the values not repeat")
    low, high = checks.bounds(index)
    if low < -a.size or high >= a.size:
        raise Unsupported("NumPy would write the places before one that is out of bounds")
    a.reshape(-1)[index] = v


@operation(np.diag_indices_from)
def _diag_indices_from(arr: Array) -> tuple[Lazy, ...]:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError("the array is not square")
    return creation.diag_indices(len(arr), arr.ndim)


@operation(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: object, mode: str = "raise") -> LazyResult:
    extents = integers(dims)
    if min(extents) < 1 or prod(extents) > np.iinfo(np.intp).max:
        raise Unusual("the extents are out of range")
    flat: Any = 0
    for line, extent in zip(map(_index_array, multi_index), extents, strict=True):
        message = "invalid entry in coordinates array"
        flat = flat * extent + checks.confined(line, extent, mode, message)
    return flat


@operation(np.unravel_index)
def _unravel_index(indices: Array, shape: object) -> tuple[Lazy, ...]:
    extents = integers(shape)
    if indices.dtype.kind != "i" or not extents or min(extents) < 1 or indices.ndim > 1:
        raise Unsupported("the indices must be a signed integer or a vector of them")
    message = f"index is out of bounds for array with size {prod(extents)}"
    rest = checks.confined(indices, prod(extents), "raise", message)
    coordinates = []
    for extent in reversed(extents):
        rest, coordinate = rest // extent, rest % extent
        coordinates.append(coordinate)
    if not indices.ndim:
        return tuple(reversed(coordinates))
    return tuple(np.stack(coordinates[::-1], -1).copy().T)  # NumPy gives a table's columns
