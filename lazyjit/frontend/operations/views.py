"""Views and copies: operations that only change how elements are arranged."""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS, Axes, Layout
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyResult, LazyScalar, Selection
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.arguments import (
    AxisArg,
    OrderArg,
    axis_index,
    integer,
    integers,
    is_several,
)
from lazyjit.frontend.building.operands import Array, Tracked, as_lazy, as_target, is_numpy_scalar
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, Function, supported
from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import table
from lazyjit.frontend.routing.memmaps import is_memmap
from lazyjit.ir.casts import DTYPES
from lazyjit.ir.formula import part_types
from lazyjit.ir.scalar import DType
from lazyjit.structs import TupleStruct

operation = partial(table.operation, is_view=True)

_KEEPS_UNSTRETCHED = np.lib.NumpyVersion(np.__version__) >= "2.1.0"  # in `broadcast_arrays`
_ASTYPE_TAKES_SCALARS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
_ALIAS = methodcaller("view")
_REINTERPRETABLE = frozenset(d for d in DTYPES if d.kind in "iuf" and d != np.float16)


class ViewCall(TupleStruct):
    """A NumPy function that gives a view, bound to all its arguments but the array."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()

    def __call__(self, array: object) -> Any:
        return self.function(array, *self.args, **dict(self.kwargs))


_viewed = lru_cache(CACHED_LAYOUTS)(layouts.viewed)


def viewable(value: object) -> Lazy:
    """The array that a view of this value refers to."""
    if type(value) in ARRAY_TYPES:
        return as_target(value)
    array = as_lazy(value)
    return emit.copied(array) if type(array) is LazyScalar else array


def _view_of(array: Lazy, layout: Layout, function: Any) -> Lazy:
    return LazyArray(array._storage, layout, (array._origin or array, function))


def view(array: Lazy, viewer: ViewCall) -> LazyResult:
    """The view that a NumPy function gives, or None if it would copy."""
    layout = _viewed(array._layout, viewer)
    return layout and _view_of(array, layout, viewer)


def as_view(array: LazyResult) -> Lazy:
    """Make a new array a view that does not own its data, where NumPy's result is one."""
    is_whole = type(array) is LazyArray and array._origin is None
    return _view_of(array, array._layout, _ALIAS) if is_whole else array


def hashable(value: Any) -> Any:
    """An argument made of hashable constants, which compare equal only if they mean the same."""
    if value is None or type(value) in (int, str, bool):
        return value
    return tuple(map(hashable, value)) if is_several(value) else integer(value)


@lru_cache(CACHED_LAYOUTS)
def _sliced(layout: Layout, key: tuple[Any, ...]) -> tuple[Any, Function]:
    items = tuple(slice(*item) if type(item) is tuple else item for item in key)
    getter = itemgetter(items if ... in items else (*items, ...))
    return layouts.viewed(layout, getter), getter


def sliced(array: Lazy, key: tuple[Any, ...]) -> Lazy:
    """The view for a key of integers, None, `...` and slices written as tuples."""
    layout, getter = _sliced(array._layout, key)
    return _view_of(array, layout, getter)


def along(array: LazyResult, axis: int, start: int | None, stop: int | None = None) -> Lazy:
    """A slice of one axis."""
    return sliced(array, ((None,),) * axis + ((start, stop, None),))


def flat_unless(a: Lazy, axis: object) -> tuple[Lazy, int]:
    """An array and its axis. With `axis=None`, that is the flattened array and axis 0."""
    if axis is None:
        return a.ravel(), 0
    if not a.ndim:
        raise Unusual("the array has no axes")
    return a, axis_index(axis, a.ndim)


def oriented(line: LazyResult, axis: int, rank: int) -> Lazy:
    """Reshape a vector to lie along one axis of several."""
    return line.reshape([-1 if k == axis % rank else 1 for k in range(rank)])


def _register_view(function: Function, *keys: table.OperationKey) -> None:
    def rule(a: object, *args: object, **kwargs: object) -> Lazy:
        if not isinstance(a, np.ndarray) and function not in _ARRAY_MAKERS:
            raise Unsupported("the operand is not an array")
        array = viewable(a)
        options = tuple((name, hashable(value)) for name, value in kwargs.items())
        viewer = ViewCall(function, hashable(args), options)
        if function is np.rot90 and is_several(kwargs.get("k", args[0] if args else 1)):
            raise Unusual("k= must be one integer")
        if not _PLAIN_ALREADY.issuperset(map(type, (*args, *kwargs.values()))):
            # NumPy may refuse a list or an array where it takes a tuple.
            args, kwargs = map_leaves((args, kwargs), as_given)
            layouts.viewed(array._layout, lambda phantom: function(phantom, *args, **kwargs))
        result = view(array, viewer)
        if result is None:
            raise Unsupported("it makes a copy")
        # With nothing to squeeze, NumPy returns the very array.
        return array if function in _SQUEEZES and result.ndim == array.ndim else result

    operation(*keys)(rule)


as_given = partial(boundary.peek, reason="a view depends on it")  # for NumPy itself to judge
_PLAIN_ALREADY = frozenset({int, bool, tuple, type(None)})
_SQUEEZES = (np.squeeze, np.ndarray.squeeze)
_ARRAY_MAKERS = (np.broadcast_to, np.expand_dims, sliding_window_view)

for _function in (
    *_ARRAY_MAKERS, np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze, np.fliplr,
    np.flipud, np.rot90, np.diagonal, np.matrix_transpose, np.linalg.matrix_transpose,
    np.linalg.diagonal,
):  # fmt: skip
    _register_view(_function, _function)
for _name in ("transpose", "swapaxes", "squeeze", "diagonal"):
    _register_view(getattr(np.ndarray, _name), _name)


@operation("T")
def _transposed(a: Array) -> Lazy:
    return a if type(a) is LazyScalar else view(a, ViewCall(np.ndarray.transpose))


@operation("mT")
def _matrix_transposed(a: Array) -> LazyResult:
    return np.matrix_transpose(a)


@operation(np.flip)
def _flip(m: object, axis: AxisArg = None) -> Lazy:
    array = viewable(m)
    if not array.ndim and axis is not None:
        raise Unsupported("the array has no axes")
    return view(array, ViewCall(np.flip, (hashable(axis),))) if array.ndim else array[()]


@operation("view")
def _reinterpreted(a: Array, dtype: Any = ...) -> Lazy:
    """Between integers, float32 and float64 of one size."""
    if dtype is None:
        raise Unusual("dtype=None is not supported")
    dtype = a.dtype if dtype is ... else dtype
    if dtype == a.dtype:
        return a if type(a) is LazyScalar else _view_of(a, a._layout, _ALIAS)
    stored = a._storage.layout.dtype
    if dtype.itemsize != a.itemsize or not _REINTERPRETABLE.issuperset((stored, dtype)):
        raise Unsupported(f"viewing {a.dtype} as {dtype} is not supported")
    layout = layouts.altered(a._layout, dtype=dtype, part="" if dtype == stored else "bits")
    array = _view_of(a, layout, methodcaller("view", dtype))
    return emit.decayed(array) if type(a) is LazyScalar else array


@operation(as_strided)
def _as_strided(
    x: Tracked, shape: object = None, strides: object = None, *, writeable: bool = True
) -> Lazy:
    """Within a contiguous array."""
    layout, whole = current.recorder.bindings.pinned(x._layout), x._storage.layout
    shape = layout.shape if shape is None else integers(shape)
    strides = layout.strides if strides is None else integers(strides)
    steps = tuple(stride // x.itemsize for stride in strides)
    reach = [step * (n - 1) for step, n in zip(steps, shape, strict=True)]
    lowest, highest = (layout.offset + sum(side(r, 0) for r in reach) for side in (min, max))
    is_plain = (whole.c_contiguous or whole.f_contiguous) and not layout.part
    if layout.warns_on_write or not is_plain or any(stride % x.itemsize for stride in strides):
        raise Unsupported("the strides must be whole elements of a contiguous array")
    if min(shape, default=0) < 1 or lowest < 0 or highest >= whole.size:
        raise Unsupported("the view is empty, or reaches outside the array")
    writeable = bool(writeable) and layout.writeable
    strided = layouts.make(x.dtype, shape, strides, layout.extent, steps, layout.offset, writeable)
    return _view_of(x, strided, ViewCall(as_strided, (shape, strides), (("writeable", writeable),)))


@operation(np.real, "real")
def _real(val: Any) -> Lazy:
    return _part(val, "real") if _is_complex(val) else val


@operation(np.imag, "imag")
def _imag(val: Any) -> Lazy:
    if _is_complex(val):
        return _part(val, "imag")
    if type(val) is LazyScalar:
        return emit.decayed(emit.filled(0, (), val.dtype))
    zeros = np.zeros_like(val, order="A")
    return _view_of(zeros, layouts.altered(zeros._layout, writeable=False), boundary.read_only_copy)


def _is_complex(value: Lazy) -> bool:
    if not isinstance(value, Lazy):
        raise Unsupported("the operand is not a tracked array")
    return value.dtype.kind == "c"


def _part(value: Lazy, part: str) -> Lazy:
    layout = layouts.altered(value._layout, dtype=part_types(value.dtype)[0], part=part)
    array = _view_of(value, layout, attrgetter(part))
    return emit.decayed(array) if type(value) is LazyScalar else array


def copy_order(array: Lazy, order: OrderArg) -> Axes:
    """The memory order that an `order=` argument asks of a copy."""
    layout, letter = array._layout, order or "K"
    axes = layouts.c_order(array.ndim)
    if letter == "C" or (letter != "F" and layout.c_contiguous):
        return axes
    if letter == "F" or layout.f_contiguous:
        return axes[::-1]
    return axes if letter == "A" else tuple(sorted(axes, key=lambda a: -abs(layout.strides[a])))


def as_copy(a: Lazy, dtype: DType | None = None) -> Lazy:
    """The array in the order of NumPy's own copy, for reading: a broadcast axis is innermost.

    The copy of an empty array has no strides, so its reductions are in C order.
    """
    if type(a) is LazyArray and (a._layout.order != (order := copy_order(a, "K")) or not a.size):
        return emit.copied(a, dtype, order)
    return a if dtype is None else emit.cast(a, dtype)


def converted(a: Lazy, dtype: DType) -> Lazy:
    """`a.astype(dtype, copy=False)`, for reading."""
    return a if a.dtype == dtype else as_copy(a, dtype)


@operation(np.copy)
def copy_of(a: Array, order: OrderArg = "K") -> Lazy:
    return emit.copied(a, None, copy_order(a, order))


@operation("copy")
def _copy_method(a: Array, order: OrderArg = "C") -> Lazy:
    result = copy_of(a, order or "C")
    return emit.decayed(result) if type(a) is LazyScalar else result


def has_layout(array: Lazy, order: OrderArg) -> bool:
    """Whether an `order=` argument lets the array be used with no copy."""
    layout = array._layout
    contiguity = {"C": layout.c_contiguous, "F": layout.f_contiguous}
    return (contiguity | {"A": any(contiguity.values())}).get(order or "K", True)


@table.operation(np.astype, creates=True)
def _astype_function(x: Any, dtype: DType | None, /, *, copy: bool | None = True) -> Lazy:
    if not isinstance(x, np.ndarray) and not (_ASTYPE_TAKES_SCALARS and is_numpy_scalar(x)):
        raise TypeError("the operand must be one of NumPy's")
    result = _astype(x, dtype, copy=copy)
    return result if isinstance(x, np.ndarray) else emit.decayed(result)


@table.operation("astype", creates=True)
def _astype(
    x: Array,
    dtype: DType | None,
    order: OrderArg = "K",
    casting: object = "unsafe",
    *,
    copy: bool | None = True,
) -> Lazy:
    dtype = supported(dtype)
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe"):
        raise Unusual(f"casting={casting!r} is not supported")
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError("the cast is not allowed")
    if type(x) is Selection and x.dtype != dtype and order == "K":
        return emit.cast(x, dtype)
    if not copy and x.dtype == dtype and has_layout(x, order):
        return x
    result = emit.copied(x, dtype, copy_order(x, order))
    return emit.decayed(result) if type(x) is LazyScalar else result


@operation(np.reshape)
def _reshape(a: Any, /, shape: object, order: OrderArg = "C") -> Lazy:
    if order not in ("C", "F"):
        raise Unsupported(f"order={order!r} is not supported")
    array, shape = viewable(a), integers(shape)
    viewer = ViewCall(np.ndarray.reshape, (shape,), (("order", order),))
    result = view(array, viewer)
    if result is None:
        result = view(copy_of(array, order), viewer)
    if result.size == 1:  # NumPy takes these strides from the item's size, which a phantom lacks
        result._layout = layouts.altered(result._layout, strides=(result.itemsize,) * result.ndim)
    return emit.decayed(result) if is_numpy_scalar(a) else result


@operation("reshape")
def _reshape_method(a: Array, first: object, *rest: object, order: OrderArg = "C") -> Lazy:
    return _reshape(a, (first, *rest) if rest else first, order)


@operation(np.ravel, "ravel")
def _ravel(a: object, order: OrderArg = "C") -> Lazy:
    array = viewable(a)
    if order == "K" and 0 in array.strides and array.size > 1:
        raise Unsupported("order='K' is not supported for a broadcast array")
    array = array.transpose(copy_order(array, order or "C"))
    if array._layout.c_contiguous:
        return _reshape(array, -1)
    return emit.copied(_reshape(copy_of(array, "C"), -1))


@operation("flatten")
def _flatten(a: Array, order: OrderArg = "C") -> Lazy:
    return emit.copied(_ravel(a, order))


def at_least(value: Lazy, rank: int) -> Lazy:
    array = viewable(value)
    if array.ndim >= rank:
        return array
    if rank == 3 and array.ndim:
        return array[np.newaxis, :, np.newaxis] if array.ndim == 1 else array[:, :, np.newaxis]
    return sliced(array, (None,) * (rank - array.ndim))


def _register_at_least(function: Function, rank: int) -> None:
    @operation(function)
    def rule(*arrays: Any) -> object:
        results = tuple(at_least(array, rank) for array in arrays)
        return results[0] if len(results) == 1 else results


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    _register_at_least(_function, _rank)


@operation(np.broadcast_arrays)
def _broadcast_arrays(*args: object) -> tuple[Lazy, ...]:
    arrays = [view(x, ViewCall(np.asarray)) if is_memmap(x) else x for x in map(viewable, args)]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    stretch = ViewCall(_broadcast_writeable, (shape,))
    keeps = _KEEPS_UNSTRETCHED or all(array.shape == shape for array in arrays)
    return tuple(a if keeps and a.shape == shape else view(a, stretch) for a in arrays)


def _broadcast_writeable(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_arrays(array, np.broadcast_to(False, shape))[0]
