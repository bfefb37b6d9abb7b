"""Reductions and scans by a ufunc, and the searches for an extreme."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.frontend import elementwise
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Axes
from lazyjit.frontend.arrays.proxies import Lazy, LazyResult, Selection
from lazyjit.frontend.building import checks, emit, watches
from lazyjit.frontend.building.arguments import AxisArg, axis_index, axis_numbers
from lazyjit.frontend.building.operands import Array, as_lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.operations import ufuncs, views
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import selections, table
from lazyjit.ir import builder, detectors, reducers
from lazyjit.ir.formula import Reducer
from lazyjit.ir.scalar import BOOL, DType
from lazyjit.structs import TupleStruct

operation = partial(table.operation, template=True)

MISSING: Any = object()
_WORST: dict[np.ufunc, float] = {np.maximum: -np.inf, np.minimum: np.inf}  # stands in for a NaN
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)


class Domain(TupleStruct):
    """The elements that a reduction combines: an array, some of its axes, and a mask."""

    array: Lazy
    axes: Axes
    mask: LazyResult | None = None
    selected_rank: int = 0  # how many leading axes a masked read made into one

    def count(self, keepdims: bool = False) -> Any:
        if self.mask is None:
            return prod(self.array.shape[axis] for axis in self.axes)
        return fold(np.add, Domain(self.mask, self.axes), None, keepdims)

    def order_of(self, terms: Lazy) -> Axes:
        """The order in which NumPy meets the terms. It copies selected rows one after another."""
        if not (rank := self.selected_rank):
            return terms._layout.order
        return (*range(rank), *(axis for axis in self.array._layout.order if axis >= rank))

    def over(self, array: Lazy) -> "Domain":
        return self._replace(array=array)


def domain_of(a: Lazy, axis: AxisArg, keepdims: bool = False, where: object = True) -> Domain:
    if type(axis) is list or (axis is not None and not a.ndim and axis != ()):
        raise Unusual("the axes must be a tuple, and the array must have them")
    given = range(a.ndim) if axis is None else axis_numbers(axis)
    axes = normalize_axis_tuple(given, a.ndim)
    selected_rank = 0
    if type(a) is Selection and 0 in axes and not keepdims and where is True:
        selections.require_known_order(a)
        a, where, selected_rank = a._whole, emit.widened(a._mask, a._whole.ndim), a._mask.ndim
        axes = (*range(selected_rank), *(k + selected_rank - 1 for k in axes if k))
    elif len(axes) == a.ndim == 1 and not keepdims and where is True:
        a = emit.unflattened(a)
        axes = layouts.c_order(a.ndim)
    mask = None if where is True else np.broadcast_to(ufuncs.as_mask(where), a.shape)
    return Domain(a, tuple(sorted(axes)), mask, selected_rank)


def _reduced(
    reducer: Reducer, operands: Sequence[Lazy], axes: Axes, keepdims: bool, which: int = 0
) -> Lazy:
    order = operands[0]._layout.order
    nodes = tuple(emit.node_of(operand, order) for operand in operands)
    node = nodes[which]
    if axes:
        watch = watches.of(detectors.of_reducer(reducer), "reduce")
        node = builder.reduce(reducer, nodes, tuple(sorted(map(order.index, axes))), which, watch)
    if not keepdims:
        kept = [axis for axis in order if axis not in axes]
        node = builder.reshape(node, tuple(operands[0].shape[axis] for axis in kept))
        order = tuple(map(sorted(kept).index, kept))
    return emit.decayed(emit.fresh(node, order))


def _in_turn(
    reducer: Reducer, terms: Lazy, domain: Domain, keepdims: bool, first: Lazy | None
) -> Lazy:
    """Reduce in NumPy's order: `first`, if there is one, and then the terms in memory order."""
    axes, order = domain.axes, domain.order_of(terms)
    long = [axis for axis in axes if terms.shape[axis] > 1]
    if first is None and len(long) < 2:
        return _reduced(reducer, [terms], axes, keepdims)
    kept, gone = ([axis for axis in order if (axis in axes) == side] for side in (False, True))
    extents = layouts.permute(terms.shape, tuple(kept))
    count = prod(terms.shape[axis] for axis in gone)
    rows = builder.reshape(emit.node_of(terms, (*kept, *gone)), (*extents, count))
    if first is not None:
        start = emit.node_of(emit.cast(first, terms.dtype), shape=(*extents, 1))
        rows = builder.concat([start, rows], len(kept))
    total = _reduced(reducer, [emit.fresh(rows)], (len(kept),), keepdims=False)
    if keepdims:
        shape = tuple(1 if axis in axes else terms.shape[axis] for axis in order)
        return emit.decayed(emit.fresh(builder.reshape(emit.node_of(total), shape), order))
    return emit.decayed(emit.fresh(emit.node_of(total), tuple(map(sorted(kept).index, kept))))


def _reducer(ufunc: np.ufunc, dtype: DType) -> Reducer:
    reducer = reducers.of_ufunc(ufunc, dtype)
    if reducer is None:
        raise Unsupported(f"{ufunc.__name__} of {dtype} depends on the order of its operands")
    return reducer


def _result_dtype(method: Function, a: Lazy, dtype: DType | None) -> DType:
    if dtype is None:
        return emit.probe(method, a.dtype)
    if a.dtype.kind == "c" and dtype.kind not in "bc":
        raise Unsupported("the cast discards an imaginary part")
    return emit.probe(method, a.dtype, dtype=dtype)


def _first_nan(terms: Lazy, domain: Domain, keepdims: bool) -> Lazy:
    """The first NaN in memory, which NumPy's extremes keep. Complex NaNs differ in a part."""
    order = domain.order_of(terms)
    count = builder.reshape(builder.iota(terms.size), layouts.permute(terms.shape, order))
    places = emit.fresh(count, order)
    if domain.mask is not None:  # what stands in for an element left out may be a NaN too
        last = emit.filled(terms.size, (), places.dtype)
        places = emit.mapped(elementwise.where(places.dtype), domain.mask, places, last)
    return _reduced(reducers.arg(np.maximum, terms.dtype), [terms, places], domain.axes, keepdims)


def _as_initial(value: object, dtype: DType) -> Lazy:
    from lazyjit.frontend.operations.indexing import assignable  # kept out of a warm start

    return assignable(value, dtype, 0)


@watches.reported_as("reduce")
def fold(
    ufunc: np.ufunc,
    domain: Domain,
    dtype: DType | None = None,
    keepdims: bool = False,
    initial: Any = MISSING,
) -> Lazy:
    a, axes, mask, _ = domain
    dtype = _result_dtype(ufunc.reduce, a, dtype)
    # NumPy keeps a running sum or product of float16 in float32, while it runs along memory.
    innermost = [axis for axis in a._layout.order if a.shape[axis] != 1][-1:]
    is_along = set(axes).issuperset(innermost)
    widens = dtype == np.float16 and ufunc in (np.add, np.multiply) and is_along
    reducer = _reducer(ufunc, np.dtype(np.float32) if widens else dtype)
    (working,), (identity,) = reducer.dtypes, reducer.identity
    if initial is None or (initial is not MISSING and np.ndim(initial)):
        raise Unsupported("initial= must be a scalar")
    if 0 in layouts.permute(a.shape, axes) and ufunc.identity is None and initial is MISSING:
        raise ValueError("there is nothing to reduce")
    terms = emit.cast(emit.cast(a, dtype), working)
    if not a.size:
        shape = [1 if k in axes else n for k, n in enumerate(a.shape)]
        order = layouts.reduced_order(a.shape, [x._layout for x in (a, mask) if x is not None])
        terms = emit.filled(identity, tuple(shape), working, order)
    elif mask is not None:
        neutral = emit.filled(identity, (), working)
        terms = emit.mapped(elementwise.where(working), mask, terms, neutral)
    if reducer.is_ordered and a.size:
        first = None if initial is MISSING else _as_initial(initial, dtype)
        result = _in_turn(reducer, terms, domain, keepdims, first)
        if first is not None:
            return result
    else:
        result = _reduced(reducer, [terms], axes, keepdims)
    if working.kind == "c" and ufunc in _EXTREMES and a.size:
        first = _first_nan(terms, domain, keepdims)
        result = emit.mapped(elementwise.where(working), np.isnan(result), first, result)
    if initial is not MISSING:
        result = ufunc(_as_initial(initial, dtype), result)
    elif ufunc is np.add and working.kind in "fc":
        with watches.SILENT:
            result = result + emit.filled(0, (), working)  # NumPy's sums start from +0.0
    return emit.decayed(emit.cast(result, dtype))


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: AxisArg = 0,
    dtype: DType | None = None,
    *,
    keepdims: bool = False,
    initial: object = MISSING,
    where: Any = True,
) -> Lazy:
    elements = domain_of(as_lazy(array), axis, keepdims, where)
    if ufunc.identity is None and initial is MISSING and elements.mask is not None:
        if where is not True:
            raise ValueError("where= needs initial=")
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        checks.require(array._mask.any(), ValueError, message)
    return fold(ufunc, elements, dtype, keepdims, initial)


def accumulate(ufunc: np.ufunc, array: Any, axis: AxisArg = 0, dtype: DType | None = None) -> Lazy:
    a = as_lazy(array)
    axis = axis_index(axis, a.ndim)
    dtype = _result_dtype(ufunc.accumulate, a, dtype)
    reducer, order = _reducer(ufunc, dtype), a._layout.order
    node = emit.node_of(emit.cast(a, dtype), order)
    if a.size:
        watch = watches.of(detectors.of_reducer(reducer), "accumulate")
        node = builder.scan(reducer, node, order.index(axis), watch)
    return emit.fresh(node, order)


def without_nan(a: Lazy, stand_in: complex) -> LazyResult:
    if a.dtype.kind not in "fc":
        return a
    a = views.as_copy(a)
    return np.where(np.isnan(a), stand_in, a)


def _register_arithmetic(
    ufunc: np.ufunc,
    name: str,
    total: Function,
    nan_total: Function,
    running: Function,
    nan_running: Function,
) -> None:
    @operation(total, name, out=True)
    def rule(a: Array, axis: AxisArg = None, dtype: DType | None = None, **options: Any) -> Lazy:
        return reduce(ufunc, a, axis, dtype, **options)

    @operation(nan_total, out=True)
    def nan_rule(a: Array, *args: Any, **options: Any) -> Lazy:
        return rule(without_nan(a, ufunc.identity), *args, **options)

    @operation(running, f"cum{name}", out=True)
    def running_rule(a: Array, axis: AxisArg = None, dtype: DType | None = None) -> Lazy:
        return accumulate(ufunc, *views.flat_unless(a, axis), dtype)

    @operation(nan_running, out=True)
    def nan_running_rule(a: Array, *args: Any, **options: Any) -> Lazy:
        return running_rule(without_nan(a, ufunc.identity), *args, **options)


_register_arithmetic(np.add, "sum", np.sum, np.nansum, np.cumsum, np.nancumsum)
_register_arithmetic(np.multiply, "prod", np.prod, np.nanprod, np.cumprod, np.nancumprod)


def _register_extreme(reduction: Function, *keys: table.OperationKey) -> None:
    @operation(*keys, out=True)
    def rule(
        a: object,
        axis: AxisArg = None,
        *,
        keepdims: bool = False,
        initial: object = MISSING,
        where: object = True,
    ) -> LazyResult:
        return reduction(a, axis, keepdims=keepdims, initial=initial, where=where)


def _nan_extreme(
    skipping: np.ufunc, plain: np.ufunc, a: Any, axis: AxisArg, initial: Any, **options: Any
) -> Lazy:
    is_array, a = isinstance(a, np.ndarray), as_lazy(a)
    if is_array or a.dtype.kind not in "fc":
        extreme = reduce(skipping, a, axis, initial=initial, **options)
        if a.dtype.kind not in "fc":
            return extreme
        return emit.with_notice(extreme, np.isnan(extreme), "All-NaN slice encountered")
    # For a scalar or a list, NumPy gives a plain NaN where all are NaN, whatever `initial` is.
    extreme = reduce(plain, without_nan(a, _WORST[plain]), axis, initial=initial, **options)
    all_nan = reduce(np.logical_and, np.isnan(a), axis, **options)
    extreme = emit.decayed(np.where(all_nan, np.nan, extreme))
    return emit.with_notice(extreme, all_nan, "All-NaN axis encountered")


_register_extreme(partial(reduce, np.maximum), np.max, np.amax, "max")
_register_extreme(partial(reduce, np.minimum), np.min, np.amin, "min")
_register_extreme(partial(_nan_extreme, np.fmax, np.maximum), np.nanmax)
_register_extreme(partial(_nan_extreme, np.fmin, np.minimum), np.nanmin)


def _register_logical(ufunc: np.ufunc, *keys: table.OperationKey) -> None:
    @operation(*keys, out=True)
    def rule(a: Array, axis: AxisArg = None, *, keepdims: bool = False, where: Any = True) -> Lazy:
        return reduce(ufunc, a, axis, BOOL, keepdims=keepdims, where=where)


_register_logical(np.logical_or, np.any, "any")
_register_logical(np.logical_and, np.all, "all")


def _register_search(ufunc: np.ufunc, name: str, plain: Function, nan_plain: Function) -> None:
    @operation(plain, name, out=True)
    def rule(a: Array, axis: AxisArg = None, *, keepdims: bool = False) -> Lazy:
        if not a.size or (axis is not None and not a.ndim):
            raise Unusual("the array has no elements or no axes")
        if axis is None:
            a = a if keepdims else emit.unflattened(a)
            axes = layouts.c_order(a.ndim)
            places: LazyResult = emit.iota(a.size).reshape(a.shape)
        else:
            axes = (axis_index(axis, a.ndim),)
            places = np.broadcast_to(emit.iota(a.shape[axes[0]], axes[0], a.ndim), a.shape)
        found = _reduced(reducers.arg(ufunc, a.dtype), [a, places], axes, keepdims, which=1)
        return emit.decayed(views.copy_of(found, "C"))

    @operation(nan_plain, out=True)
    def nan_rule(a: Array, axis: Any = None, *, keepdims: bool = False) -> Lazy:
        result = rule(without_nan(a, _WORST[ufunc]), axis, keepdims=keepdims)
        if a.dtype.kind in "fc":
            checks.require(~np.isnan(a).all(axis), ValueError, "All-NaN slice encountered")
        return result


_register_search(np.maximum, "argmax", np.argmax, np.nanargmax)
_register_search(np.minimum, "argmin", np.argmin, np.nanargmin)


def reduceat(ufunc: np.ufunc, array: object, indices: object, axis: object = 0) -> LazyResult:
    a, starts = as_lazy(array), as_lazy(indices)
    axis = axis_index(axis, a.ndim)
    if starts.ndim != 1 or starts.dtype.kind != "i" or not a._layout.c_contiguous:
        raise Unsupported("the array must be C-ordered, and the indices a vector of integers")
    length, (low, high) = a.shape[axis], checks.bounds(starts)
    if low < 0 or high >= length:
        message = f"index out-of-bounds in {ufunc.__name__}.reduceat [0, {length})"
        checks.require((starts >= 0) & (starts < length), IndexError, message)
    shape = a.shape[:axis] + starts.shape + a.shape[axis + 1 :]
    from lazyjit.frontend.building import library_calls  # kept out of a warm start

    call = library_calls.invocation(_reduceat, name=ufunc.__name__, axis=axis)
    return library_calls.step(call, [a, starts], shape)


def _reduceat(a: np.ndarray, starts: np.ndarray, name: str, axis: int) -> Any:
    return getattr(np, name).reduceat(a, starts.clip(0, a.shape[axis] - 1), axis)


@operation(np.ptp, out=True)
def _ptp(a: Array, axis: AxisArg = None, *, keepdims: bool = False) -> LazyResult:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


@operation(np.count_nonzero)
def _count_nonzero(a: Array, axis: AxisArg = None, *, keepdims: bool = False) -> Lazy | int:
    count = views.converted(a, BOOL).sum(axis, keepdims=keepdims)
    # Before NumPy 2.3, the count of a whole array was a Python integer.
    return int(count) if axis is None and not keepdims and _COUNT_IS_INT else count


_COUNT_IS_INT = not isinstance(np.count_nonzero([1]), np.generic)


@operation(np.trace, "trace", out=True)
def _trace(
    a: Array, offset: object = 0, axis1: object = 0, axis2: object = 1, dtype: DType | None = None
) -> Lazy:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype)


@operation(np.linalg.trace)
def _trace_of_matrices(x: Array, /, *, offset: object = 0, dtype: DType | None = None) -> Lazy:
    return _trace(x, offset, -2, -1, dtype)


@operation(np.allclose)
def _allclose(*args: Any, **kwargs: Any) -> bool:
    """The result is a Python `bool`, so it is computed at once."""
    return bool(np.all(ufuncs.isclose(*args, **kwargs)))


@operation(np.array_equal)
def _array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> bool:
    """The result is a Python `bool`, so it is computed at once."""
    if a1.shape != a2.shape:
        return False
    if a1 is a2 and (equal_nan or a1.dtype.kind not in "fc"):
        return True
    return bool(np.all((a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2))
