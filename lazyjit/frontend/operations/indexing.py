"""Subscripts, gathers and scatters."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lazyjit.frontend import checks, forms, selections, values
from lazyjit.frontend.forms import Unsupported
from lazyjit.frontend.operations import creation, ufuncs, views
from lazyjit.frontend.proxies import Lazy, LazyArray, LazyScalar, Selection, Symbolic, pinned
from lazyjit.frontend.table import operation
from lazyjit.frontend.values import Array, Target
from lazyjit.ir import builder, reducers
from lazyjit.ir.formula import Reducer
from lazyjit.ir.nodes import Node, Shape
from lazyjit.ir.scalar import BOOL, DType

Key = tuple[Any, ...]  # of integers, None, `...`, slices written as tuples, and lazy arrays

_WHOLE = (None, None, None)
_BOUND_TYPES = frozenset({int, type(None)})


def _item(item: Any) -> Any:
    if type(item) is slice:
        bounds = item.start, item.stop, item.step
        if _BOUND_TYPES.issuperset(map(type, bounds)):
            return bounds
        return tuple(None if bound is None else values.integer(bound) for bound in bounds)
    if type(item) is int or item is None or item is ...:
        return item
    if type(item) in values.SCALARS or isinstance(item, Symbolic):
        return values.integer(pinned(item))
    array = values.as_lazy(item)
    if array.dtype.kind not in "biu" or (array.dtype == BOOL and not array.ndim):
        raise Unsupported(f"an index of this shape and dtype {array.dtype} is not supported")
    return array


def _parse(array: Lazy, key: Any) -> tuple[Key, bool]:
    """A key's items, and whether any is an array."""
    items = tuple(map(_item, key)) if type(key) is tuple else (_item(key),)
    if values.LAZIES.isdisjoint(map(type, items)):
        return items, False
    is_array = any(isinstance(item, LazyArray) for item in items)
    if is_array or _picks_element(array, items):
        return items, True
    # NumPy's scalars give views, and a view's place must be known.
    return tuple(values.integer(x) if type(x) is LazyScalar else x for x in items), False


def _picks_element(array: Lazy, items: Key) -> bool:
    return len(items) == array.ndim and all(type(x) in (int, LazyScalar) for x in items)


class _Masked(NamedTuple):
    """What a key picks whose only array is a mask: `source[mask]`, with its first axis moved."""

    source: Any
    mask: Any
    moved: bool


def _masked(array: Lazy, items: Key) -> _Masked | None:
    arrays = [k for k, item in enumerate(items) if isinstance(item, Lazy)]
    if len(arrays) > 1 or (mask := items[arrays[0]]).dtype != BOOL:
        return None
    before, after = items[: arrays[0]], items[arrays[0] + 1 :]
    source = views.sliced(array, before + (_WHOLE,) * mask.ndim + after)
    start = sum(type(item) is not int for item in before)
    if ... in before:
        start = source.ndim - mask.ndim - sum(type(item) is not int for item in after)
    if mask.shape != source.shape[start : start + mask.ndim]:
        raise IndexError("the mask does not match the array")
    if start:
        source = np.moveaxis(source, range(start, start + mask.ndim), range(mask.ndim))
    return _Masked(source, mask, start > 0)


class _Places(NamedTuple):
    """The places that a key with arrays picks: `source[indices]`, with its axes rearranged."""

    source: Any  # a view, with the indexed axes first
    indices: list[Any]
    axes: list[int]  # those of the array that they index, for an error to name
    block: Shape  # the indices' common shape
    position: int  # how many of the other axes come before the block

    @property
    def shape(self) -> Shape:
        rest: Shape = self.source.shape[len(self.indices) :]
        return rest[: self.position] + self.block + rest[self.position :]

    @property
    def order(self) -> forms.Axes:
        """The axes of `shape`, as a gather has them."""
        axes, start = forms.c_order(len(self.shape)), self.position
        stop = start + len(self.block)
        return axes[start:stop] + axes[:start] + axes[stop:]

    def checked(self) -> _Places:
        if 0 in self.shape:
            raise Unsupported("the index picks nothing")
        triples = zip(self.indices, self.axes, self.source.shape, strict=False)
        return self._replace(indices=[checks.positions(*triple) for triple in triples])

    def nodes(self, order: forms.Axes | None = None) -> list[Node]:
        return [values.node_of(index, order, self.block) for index in self.indices]


def _places(array: Lazy, items: Key) -> _Places:
    picking = [k for k, x in enumerate(items) if type(x) is int or isinstance(x, Lazy)]
    if any(isinstance(x, Lazy) and x.dtype == BOOL for x in items):
        raise Unsupported("the mask is not the only array of the index, or not its first axis")
    basic = tuple(_WHOLE if k in picking else x for k, x in enumerate(items))
    source = views.sliced(array, basic)
    ellipsis = basic.index(...) if ... in basic else len(basic)
    axes = [k + (source.ndim - len(basic)) * (k > ellipsis) for k in picking]
    indices = [items[k] for k in picking]
    for index, axis in zip(indices, axes, strict=True):
        if type(index) is int:
            range(source.shape[axis])[index]  # an integer is checked at once
    indices = list(map(values.as_lazy, indices))
    block = np.broadcast_shapes(*(index.shape for index in indices))
    adjacent = picking[-1] - picking[0] == len(picking) - 1
    source = np.moveaxis(source, axes, range(len(axes)))
    named = [axis - basic[:k].count(None) for k, axis in zip(picking, axes, strict=True)]
    return _Places(source, indices, named, block, axes[0] if adjacent else 0)


def _gathered(array: Lazy, items: Key) -> Any:
    places = _places(array, items).checked()
    count, own = len(places.axes), places.source._form.order
    # As in NumPy, the axes that are not indexed keep their memory order.
    rest = tuple(axis for axis in own if axis >= count)
    source = values.node_of(places.source, forms.c_order(count) + rest)
    block = forms.c_order(len(places.block))
    if prod(places.source.shape[count:]) == 1:  # single elements follow the indices' order
        block = forms.common_order(places.block, [index._form for index in places.indices])
    order = forms.permute(places.order, block + tuple(len(block) + k - count for k in rest))
    return values.fresh(builder.gather(source, places.nodes(block)), order)


@operation("__getitem__")
def getitem(a: Array, key: Any) -> Any:
    """Masks of the leading axes stay lazy through elementwise work, reductions and assignment."""
    array = values.copied(a) if type(a) is LazyScalar else a
    items, advanced = _parse(array, key)
    if not advanced:
        view = views.sliced(array, items)
        return view if view.shape or ... in items else values.decayed(view)
    if (masked := _masked(array, items)) and not masked.moved:
        return selections.select(masked.source, masked.mask)
    result = _gathered(array, items)
    return result if any(item is ... for item in items) else values.decayed(result)


def assignable(value: Any, dtype: DType, rank: int) -> Any:
    """What assigning this value to an array of that dtype and rank stores."""
    if values.kind(value) in (complex, np.complex64, np.complex128) and dtype.kind != "c":
        raise Unsupported("the cast discards an imaginary part")
    if isinstance(value, Symbolic) and dtype.kind in "iu" and values.kind(value) is not int:
        value = value.pin()
    if type(value) in values.SCALARS:
        cell = np.empty((), dtype)
        cell[()] = value
        return values.as_lazy(cell[()])
    array = values.as_lazy(value, dtype)
    if type(array) is LazyScalar and dtype.kind == "i" and array.dtype.kind in "iu":
        (low, high), limits = checks.bounds(array), np.iinfo(dtype)
        if low < limits.min or high > limits.max:
            fits = values.cast(array, dtype) == array
            checks.require(fits, OverflowError, f"Python integer out of bounds for {dtype}")
    if array.ndim > rank:
        if not isinstance(value, np.ndarray) or set(array.shape[: array.ndim - rank]) != {1}:
            raise ValueError("the value has too many axes")
        array = views.sliced(array, (0,) * (array.ndim - rank))
    return values.cast(array, dtype)


@operation("__setitem__")
def _setitem(a: Target, key: Any, value: Any) -> None:
    items, advanced = _parse(a, key)
    if _picks_element(a, items) and np.ndim(value):
        raise Unsupported("an element is assigned a sequence")
    if not advanced:
        view = views.sliced(a, items)
        if _is_same_view(view, value):  # the second half of `a[key] += x`
            return values.prepare_write(view)
        return values.write(view, assignable(value, a.dtype, view.ndim))
    values.prepare_write(a)
    if masked := _masked(a, items):
        return _assign_where(*masked, value)
    places = _places(a, items)
    return _scatter(places, assignable(value, a.dtype, len(places.shape)), None)


def _assign_where(source: Any, mask: Any, moved: bool, value: Any) -> None:
    if np.ndim(value) > (0 if moved else source.ndim - mask.ndim + 1):
        raise Unsupported("the value has too many axes")
    if type(value) is not Selection:
        value = assignable(value, source.dtype, source.ndim)
    whole = selections.spread(values.cast(value, source.dtype), mask, source.ndim)
    if whole is None:
        raise Unsupported("the length of the value must match the mask's count")
    values.write(source, np.where(selections.widened(mask, source.ndim), whole, source))


def _is_same_view(view: Lazy, value: Any) -> bool:
    return type(value) is LazyArray and (value._storage, value._form) == (view._storage, view._form)


def _scatter(places: _Places, value: Lazy, reducer: Reducer | None) -> None:
    forms.stretched(value.strides, value.shape, places.shape)  # a bad shape is reported first
    places = places.checked()
    values.prepare_write(places.source)
    update = values.node_of(value, places.order, places.shape)
    node = builder.scatter(values.node_of(places.source), update, places.nodes(), reducer)
    values.write(places.source, values.fresh(node))


def at(ufunc: np.ufunc, a: Any, key: Any, b: Any) -> None:
    array, operand = values.target(a), values.as_lazy(b)
    reducer = reducers.of_ufunc(ufunc, array.dtype)
    items, _ = _parse(array, key)
    if reducer is None or np.result_type(array.dtype, operand.dtype) != array.dtype:
        raise Unsupported("the operand must fit the array's dtype, and the ufunc be associative")
    if not any(isinstance(item, Lazy) for item in items):
        raise Unsupported("the index holds no array")
    values.require_quiet()
    _scatter(_places(array, items), values.cast(operand, array.dtype), reducer)


def _index_array(indices: Any) -> Any:
    array = values.as_lazy(indices)
    if array.dtype.kind not in "iu" or not np.can_cast(array.dtype, np.intp):
        raise Unsupported(f"indices of dtype {array.dtype} are not supported")
    return array


def flat_unless(a: Lazy, axis: Any) -> tuple[Any, int]:
    """An array and its axis, where no axis means all of it in a row."""
    if axis is None:
        return a.ravel(), 0
    return a, normalize_axis_index(values.integer(axis), a.ndim)


@operation(np.take, "take", out=True)
def _take(a: Array, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    a, axis = flat_unless(a, axis)
    index, length = values.cast(_index_array(indices), builder.INDEX), a.shape[axis]
    if mode in ("wrap", "clip"):
        index = index % length if mode == "wrap" else np.clip(index, 0, length - 1)
    elif mode != "raise":
        raise ValueError(f"mode={mode!r} is not understood")
    result = _gathered(a, (_WHOLE,) * axis + (index,))
    return values.decayed(result.copy())


def _along_axis(arr: Lazy, indices: Any, axis: Any) -> tuple[Any, ...]:
    index, axis = _index_array(indices), normalize_axis_index(values.integer(axis), arr.ndim)
    if index.ndim != arr.ndim:
        raise ValueError("the indices must have the array's rank")
    return tuple(
        index if k == axis else values.iota(n, k, arr.ndim) for k, n in enumerate(arr.shape)
    )


@operation(np.take_along_axis)
def _take_along_axis(arr: Array, indices: Any, axis: Any) -> Any:
    arr, axis = flat_unless(arr, axis)
    return arr[_along_axis(arr, indices, axis)]


@operation(np.put_along_axis)
def _put_along_axis(arr: Target, indices: Any, values: Any, axis: Any) -> None:
    arr[_along_axis(arr, indices, axis)] = values


@operation("fill")
def _fill(a: Target, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("the value must be a scalar")
    values.write(a, assignable(value, a.dtype, 0))


@operation(np.copyto)
def _copyto(dst: Target, src: Any, *, where: Any = True) -> None:
    source = values.operand(src)
    given = source.dtype if isinstance(source, Lazy) else values.promoted(dst, source)
    if not np.can_cast(given, dst.dtype, "same_kind"):
        raise TypeError("the cast is not allowed")
    source = values.cast(values.as_lazy(source, given), dst.dtype)
    values.write(dst, source if where is True else np.where(ufuncs.as_mask(where), source, dst))


@operation(np.putmask)
def _putmask(a: Target, mask: Array, values: Any, /) -> None:
    """Values that are one scalar, or have the array's shape."""
    if mask.shape != a.shape or np.shape(values) not in ((), a.shape):
        raise Unsupported("the mask and the values must have the array's shape")
    if isinstance(values, np.ndarray) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError("the cast is not allowed")
    a[...] = np.where(mask, assignable(values, a.dtype, a.ndim), a)


@operation(np.fill_diagonal)
def _fill_diagonal(a: Target, val: Any) -> None:
    """Matrices."""
    if a.ndim != 2:
        raise Unsupported("only matrices are supported")
    length, value = min(a.shape), assignable(val, a.dtype, 1)
    if value.shape not in ((), (1,), (length,)):
        raise Unsupported("the values would have to repeat")
    square = a[:length, :length]
    if a._storage.data is None:  # a pending matrix goes on fusing
        square[...] = np.where(creation.diagonal_offsets(length, length) == 0, value, square)
    else:
        values.write(views.view(square, views.Viewer(_writeable_diagonal)), value)


def _writeable_diagonal(square: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(square, square.shape[:1], (sum(square.strides),))


@operation(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """Reads the largest value first, unless it is known to be under `minlength`."""
    index, length = _index_array(x), values.integer(minlength)
    amounts = values.as_lazy(1 if weights is None else weights)
    dtype = builder.INDEX if weights is None else np.dtype(np.float64)
    if index.ndim != 1 or not index.size or length < 0 or not np.can_cast(amounts.dtype, dtype):
        raise Unsupported("these arguments are not supported")
    if weights is not None and amounts.shape != index.shape:
        raise ValueError("the weights do not match the values")
    low, high = checks.bounds(index)
    if low < 0 or high >= length:
        low, high = values.as_lazy([index.min(), index.max()]).tolist()
        if low < 0:
            raise ValueError("a value is negative")
    counts = values.filled(0, (max(length, high + 1),), dtype)
    operands = (counts, values.cast(index, builder.INDEX), values.cast(amounts, dtype))
    base, places = map(values.node_of, operands[:2])
    update = values.node_of(operands[2], None, index.shape)
    return values.fresh(builder.scatter(base, update, [places], reducers.of_ufunc(np.add, dtype)))
