"""New arrays, which take no memory until somebody needs it."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Axes
from lazyjit.frontend.arrays.proxies import Lazy, LazyResult, LazyScalar
from lazyjit.frontend.arrays.symbolic import specialised
from lazyjit.frontend.building import checks, emit
from lazyjit.frontend.building.arguments import OrderArg, integer, integers, wide_integer
from lazyjit.frontend.building.operands import Array, as_lazy, as_operand, as_target, promoted
from lazyjit.frontend.concrete.ndarrays import WEAK_TYPES, Function, supported
from lazyjit.frontend.operations import views
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import table
from lazyjit.frontend.routing.memmaps import is_memmap
from lazyjit.ir import builder
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType
from lazyjit.remedies import Remedy

operation = partial(table.operation, template=True, creates=True)

_SPARSE_VIEWS: Any = type(np.meshgrid(copy=False, sparse=True))  # a list, in some versions


def _shape(shape: object, dtype: DType) -> Shape:
    extents = integers(shape)
    np.broadcast_to(dtype.type(0), extents)  # NumPy refuses what is negative or too big
    return extents


def _order(order: OrderArg, rank: int) -> Axes:
    if order not in ("C", "F"):
        raise Unsupported(f"order={order!r} is not supported")
    return layouts.c_order(rank)[:: 1 if order == "C" else -1]


def _like(a: Lazy, dtype: DType | None, order: OrderArg, shape: Any) -> tuple[Shape, DType, Axes]:
    dtype = a.dtype if dtype is None else supported(dtype)
    shape = a.shape if shape is None else _shape(shape, dtype)
    if len(shape) == a.ndim:
        return shape, dtype, views.copy_order(a, order)
    return shape, dtype, _order("C" if order == "K" else order, len(shape))


def _register_constant(value: int, function: Function, like: Function) -> None:
    @operation(function)
    def rule(shape: object, dtype: DType | None = None, order: OrderArg = "C") -> Lazy:
        dtype = supported(dtype)
        shape = _shape(shape, dtype)
        return emit.filled(value, shape, dtype, _order(order, len(shape)))

    @operation(like)
    def rule_like(
        a: Array, dtype: DType | None = None, order: OrderArg = "K", *, shape: object = None
    ) -> Lazy:
        return emit.filled(value, *_like(a, dtype, order, shape))


_register_constant(0, np.zeros, np.zeros_like)
_register_constant(1, np.ones, np.ones_like)
_register_constant(0, np.empty, np.empty_like)


def _broadcast_copy(value: Any, shape: Shape, dtype: DType, order: Axes) -> Lazy:
    if emit.kind(value := as_operand(value)) is complex and dtype.kind != "c":
        raise Unsupported("the cast discards an imaginary part")
    array = as_lazy(value, dtype if emit.kind(value) is int and dtype.kind != "b" else None)
    return emit.fresh(emit.node_of(emit.cast(array, dtype), order, shape), order)


@operation(np.full)
def full(shape: Any, fill_value: Any, dtype: DType | None = None, order: OrderArg = "C") -> Lazy:
    dtype = supported(as_lazy(fill_value).dtype if dtype is None else dtype)
    shape = _shape(shape, dtype)
    return _broadcast_copy(fill_value, shape, dtype, _order(order, len(shape)))


@operation(np.full_like)
def _full_like(
    a: Array,
    fill_value: Any,
    dtype: DType | None = None,
    order: OrderArg = "K",
    *,
    shape: Any = None,
) -> Lazy:
    return _broadcast_copy(fill_value, *_like(a, dtype, order, shape))


@operation(np.array)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: OrderArg = "K",
    subok: bool = False,
    ndmin: Any = 0,
) -> Lazy:
    dtype = None if dtype is None else supported(dtype)
    if is_memmap(object):
        if subok:
            raise Unsupported("a memmap would keep its class")
        object = views.view(as_target(object), views.ViewCall(np.asarray))
    is_array = isinstance(object, np.ndarray)
    array = views.viewable(object) if is_array and not copy else as_lazy(object, dtype)
    # Unlike `astype`, it takes an array of any layout as being in "A" order.
    has_dtype = dtype is None or dtype == array.dtype
    fits = has_dtype and (order == "A" or views.has_layout(array, order))
    if copy is False and not (is_array and fits):
        raise ValueError("a copy cannot be avoided")
    if not fits or (copy and is_array) or type(array) is LazyScalar:
        array = emit.copied(array, dtype, views.copy_order(array, order))
    missing = integer(ndmin) - array.ndim
    return views.sliced(array, (None,) * missing) if missing > 0 else array


@operation(np.asarray)
def asarray(a: Any, dtype: Any = None, order: OrderArg = None, *, copy: bool | None = None) -> Lazy:
    return _array(a, dtype, copy=copy, order=order)


@operation(np.asarray_chkfinite)
def _asarray_chkfinite(a: Any, dtype: Any = None, order: OrderArg = None) -> Lazy:
    array = asarray(a, dtype, order)
    if array.dtype.kind in "fc":
        is_finite: LazyResult = np.isfinite(array)
        checks.require(is_finite, ValueError, "array must not contain infs or NaNs")
    return array


@operation(np.asanyarray)
def _asanyarray(a: object, dtype: object = None, order: OrderArg = None) -> Lazy:
    if is_memmap(a):
        array = as_target(a)
        if dtype is order is None:
            return array
        raise Unsupported("the result would be a memmap")
    return asarray(a, dtype, order)


@operation(np.ascontiguousarray)
def _ascontiguousarray(a: object, dtype: DType | None = None) -> Lazy:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@operation(np.asfortranarray)
def _asfortranarray(a: object, dtype: DType | None = None) -> Lazy:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


def _number(value: Any) -> Any:
    is_lazy = type(value) is LazyScalar
    return (
        boundary.peek(value, Remedy.LENGTH.of("a length depends on it"))
        if is_lazy
        else specialised(value)
    )


@operation(np.arange)
def _arange(
    start: object, stop: object = None, step: object = None, dtype: DType | None = None
) -> LazyResult:
    """Real bounds."""
    if stop is None:
        start, stop = 0, start
    bounds = start, stop, step = tuple(map(_number, (start, stop, 1 if step is None else step)))
    if not all(type(x) in (int, float, np.int64, np.float64) for x in bounds):
        raise Unsupported("the bounds must be 64-bit integers or floats")
    natural = np.result_type(*map(np.asarray, bounds))
    dtype = supported(natural if dtype is None else dtype)
    if dtype.kind not in "iuf" or dtype == np.float16 or natural.kind not in "if":
        raise Unsupported(Remedy.DTYPE.of(f"dtype {dtype} is not supported"))
    (length,) = _shape(max(0, math.ceil((stop - start) / step)), dtype)
    if length < 3:
        return boundary.constant(np.arange(start, stop, step, dtype=dtype))
    # NumPy takes the step from the first two elements, once they are rounded to the dtype.
    first, second = np.array([np.asarray(x).item() for x in (start, start + step)], dtype)
    count = emit.cast(emit.iota(length), dtype)
    if first == 0 and second == 1 and not np.signbit(first):
        return count
    ramp = first + count * np.subtract(second, first)
    if dtype.kind == "f" and (
        first + (second - first) != second or np.signbit(first) > (first < 0)
    ):
        raise Unsupported("the first elements do not lie on the line of the others")
    return ramp


@operation(np.linspace)
def _linspace(
    start: object,
    stop: object,
    num: object = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType | None = None,
) -> Any:
    """Real ends."""
    start, stop, num = as_operand(start), as_operand(stop), integer(num)
    working = np.result_type(promoted(start, stop), 1.0)
    dtype = working if dtype is None else supported(dtype)
    rank = max(np.ndim(start), np.ndim(stop))
    if rank > 1 or working.kind != "f" or working.itemsize < 4 or num < 3:
        raise Unsupported("only three or more points between real scalars or vectors are supported")
    start, stop = (emit.cast(as_lazy(end, working), working) for end in (start, stop))
    intervals = num - 1 if endpoint else num
    position = emit.iota(_shape(num, working)[0], 0, rank + 1)
    count, width = emit.cast(position, working), stop - start
    step = width / intervals
    # A step that underflows to zero would lose the whole width.
    is_lost = (step == 0).any()
    points = np.where(is_lost, count / intervals, count) * np.where(is_lost, width, step) + start
    if endpoint:
        points = np.where(position == intervals, stop, points)
    points = emit.cast(np.floor(points) if dtype.kind in "iu" else points, dtype)
    points = views.as_view(points) if dtype == working and not rank else points
    return (points, step) if retstep else points


@operation(np.logspace)
def _logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0
) -> LazyResult:
    if np.ndim(base):
        raise Unsupported("the base must be a scalar")
    return np.power(base, _linspace(start, stop, num, endpoint))


def diagonal_offsets(rows: object, columns: object) -> Lazy:
    """For each place of a matrix, which diagonal it is on."""
    rows, columns = _shape((rows, rows if columns is None else columns), builder.INDEX)
    return emit.iota(columns, 1, 2) - emit.iota(rows, 0, 2)


@operation(np.eye)
def _eye(N: object, M: object = None, k: object = 0, dtype: object = float) -> Lazy:
    return emit.cast(diagonal_offsets(N, M) == integer(k), supported(dtype))


@operation(np.identity)
def _identity(n: int | None, dtype: DType | None = None) -> Lazy:
    return _eye(n, dtype=dtype)


@operation(np.tri)
def tri(N: object, M: object = None, k: object = 0, dtype: DTypeLike = float) -> Lazy:
    N, M = wide_integer(N), wide_integer(N if M is None else M)
    if min(N, M) < 0:
        raise Unusual("a length is negative")
    return emit.cast(diagonal_offsets(N, M) <= wide_integer(k), supported(dtype))


@operation(np.diag_indices)
def diag_indices(n: int | None, ndim: object = 2) -> tuple[Lazy, ...]:
    if type(ndim) is not int:
        raise Unusual("ndim= must be a Python integer")
    return (_arange(wide_integer(n)),) * ndim


@operation(np.meshgrid)
def _meshgrid(
    *xi: object, copy: bool | None = True, sparse: bool = False, indexing: object = "xy"
) -> tuple[LazyResult, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("indexing must be 'xy' or 'ij'")
    if not copy and any(map(is_memmap, xi)):
        raise Unsupported("the results would be memmaps")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        views.oriented(as_lazy(x) if copy else views.viewable(x), axis, len(xi))
        for x, axis in zip(xi, axes, strict=True)
    ]
    if not copy:
        return _SPARSE_VIEWS(lines) if sparse else np.broadcast_arrays(*lines)
    shape = np.broadcast_shapes(*(line.shape for line in lines))
    return tuple(line.copy() if sparse else full(shape, line) for line in lines)


@operation(np.indices)
def _indices(dimensions: Any, dtype: DTypeLike = int, sparse: bool = False) -> object:
    dtype = supported(dtype)
    if not (shape := _shape(tuple(dimensions), dtype)):
        raise Unusual("there is no axis")
    lines = [emit.cast(emit.iota(n, k, len(shape)), dtype) for k, n in enumerate(shape)]
    if sparse:
        return tuple(map(views.as_view, lines))
    return np.stack([full(shape, line) for line in lines])


def grid(source: Any, key: object) -> object:
    """`np.mgrid[key]` and `np.ogrid[key]`, for slices of Python's numbers."""
    slices = key if type(key) is tuple else (key,)
    given = [(s.start or 0, s.stop, s.step or 1) for s in slices if type(s) is slice]
    ends = [tuple(map(specialised, triple)) for triple in given]
    kinds = {type(end) for triple in ends for end in triple}
    if type(key) is not tuple or len(ends) != len(slices) or not kinds <= set(WEAK_TYPES):
        raise Unsupported("only several slices of Python's numbers are supported")
    dtype = np.dtype(int if kinds == {int} else float)
    lines = []
    for axis, (start, stop, step) in enumerate(ends):
        if type(step) is complex:
            length = int(abs(step))
            step = (stop - start) / (length - 1) if length != 1 else length
        else:
            length = math.ceil((stop - start) / step)
        line = emit.cast(emit.iota(_shape(length, dtype)[0]), dtype) * step + start
        lines.append(line[tuple(slice(None) if k == axis else None for k in range(len(ends)))])
    shape = np.broadcast_shapes(*(line.shape for line in lines))
    return tuple(lines) if source.sparse else np.stack([full(shape, line) for line in lines])
