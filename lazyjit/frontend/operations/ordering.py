"""Sorting and order statistics: networks of comparisons on a short axis, and else NumPy's own."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Axes
from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.building import emit, library_calls
from lazyjit.frontend.building.arguments import AxisArg, axis_tuple, integer, integers
from lazyjit.frontend.building.library_calls import Invocation, invocation
from lazyjit.frontend.building.operands import Array, Tracked, as_lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.operations import views
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing.table import operation
from lazyjit.ir.nodes import Shape

# A longer row is not unrolled in one kernel. A median needs one place of it, so 5 by 5 still fits.
LONGEST_SORTED = 12
LONGEST_MEDIAN = 27
# NumPy sorts, and selects one rank, with vectors, but selects several ranks at once without them.
# Selecting takes a third of the time of sorting, if rows are long.
MOST_SELECTED_RANKS = 6
SHORTEST_SELECTED = 512
# Elements for each of the first few quantiles that repay the calls which this way takes.
FEWEST_RANKED = 8192


def _comparators(length: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    for level in range((length - 1).bit_length()):
        run = 1 << level
        for gap in (run >> k for k in range(level + 1)):
            for start in range(gap % run, length - gap, 2 * gap):
                for low in range(start, min(start + gap, length - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _by_extremes(a: Lazy, b: Lazy) -> tuple[LazyResult, LazyResult]:
    """Exchange a pair by `minimum` and `maximum`. A NaN spreads to every place of the row."""
    return np.minimum(a, b), np.maximum(a, b)


def _by_swapping(a: Lazy, b: Lazy) -> tuple[LazyResult, LazyResult]:
    """Exchange a pair by swapping. A NaN goes last, and a zero keeps its sign."""
    swap = (b < a) | np.isnan(a)
    return np.where(swap, b, a), np.where(swap, a, b)


def _ranked(a: Any, axes: Axes, exchange: Function) -> list[Lazy]:
    """For each rank along some axes, the array of the elements that have it."""
    rows = np.moveaxis(a, axes, range(len(axes)))
    items = [rows[place] for place in np.ndindex(rows.shape[: len(axes)])]
    for low, high in _comparators(len(items)):
        items[low], items[high] = exchange(items[low], items[high])
    return items


def _suits_network(a: Lazy, axes: Axes, longest: int) -> bool:
    longest = min(longest, a.size // library_calls.FEWEST_FUSED)
    return a.dtype.kind in "iuf" and 1 < prod(layouts.permute(a.shape, axes)) <= longest


@operation(np.sort)
def _sort(a: Array, axis: Any = -1, kind: Any = None, *, stable: bool | None = None) -> LazyResult:
    """Many rows of up to 12 fuse."""
    a, axis = views.flat_unless(a, axis)
    order = views.copy_order(a, "K")
    if kind is stable is None and _suits_network(a, (axis,), LONGEST_SORTED):
        items = _ranked(a, (axis,), _by_swapping if a.dtype.kind == "f" else _by_extremes)
        return emit.joined([np.expand_dims(item, axis) for item in items], axis, order)
    call = invocation(np.sort, axis=axis, kind=kind, stable=stable)
    return library_calls.step(
        call, [a], a.shape, order, fill=library_calls.in_place, along=(axis,), is_sorted=True
    )


@operation("sort")
def _sort_in_place(
    a: Tracked, axis: AxisArg = -1, kind: object = None, *, stable: bool | None = None
) -> None:
    ordered = _sort(a, integer(axis), kind, stable=stable)
    if a.shape[integer(axis)] > 1:
        emit.write(a, ordered)
    else:  # NumPy stores nothing
        emit.prepare_write(a)


@operation(np.argsort, "argsort")
def _argsort(
    a: Array, axis: AxisArg = -1, kind: object = None, *, stable: bool | None = None
) -> LazyResult:
    a, axis = views.flat_unless(a, axis)
    call = invocation(np.argsort, axis=axis, kind=kind, stable=stable)
    return library_calls.step(call, [a], a.shape, along=(axis,), gives_positions=True)


def _lexsort(*keys: np.ndarray) -> np.ndarray:
    return np.lexsort(keys)


@operation(np.lexsort)
def _lexsort_rule(keys: Any) -> LazyResult:
    """Keys that are vectors."""
    lines = list(map(as_lazy, keys))
    if len({line.shape for line in lines}) != 1 or lines[0].ndim != 1:
        raise Unsupported("the keys must be vectors of one length")
    call = invocation(_lexsort)
    return library_calls.step(call, lines, lines[0].shape, gives_positions=True)


def _partitions(function: Function, a: Lazy, kth: Any, axis: int) -> list[Invocation]:
    """The call for a partition, and a stand-in that is valid on a single element."""
    if not a.size:
        raise Unusual("the array is empty")
    ranks = tuple(range(a.shape[axis])[k] for k in integers(kth))
    if not ranks:
        raise Unsupported("there must be a rank")
    return [invocation(function, kth=k, axis=axis) for k in (ranks, 0)]


@operation(np.partition)
def _partition(a: Array, kth: object, axis: AxisArg = -1) -> LazyResult:
    a, axis = views.flat_unless(a, axis)
    call, tried = _partitions(np.partition, a, kth, axis)
    order = views.copy_order(a, "K")
    return library_calls.step(
        call, [a], a.shape, order, tried=tried, fill=library_calls.in_place, along=(axis,)
    )


@operation(np.argpartition, "argpartition")
def _argpartition(a: Array, kth: object, axis: AxisArg = -1) -> LazyResult:
    a, axis = views.flat_unless(a, axis)
    call, tried = _partitions(np.argpartition, a, kth, axis)
    return library_calls.step(call, [a], a.shape, tried=tried, along=(axis,), gives_positions=True)


def _remaining(a: Lazy, axes: Axes, keepdims: bool) -> Shape:
    return tuple(1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes)


def _median_order(a: Lazy, axes: Axes) -> Axes:
    """The memory order of a median. NumPy first merges the axes into one, which may copy."""
    kept = [k for k in range(a.ndim) if k not in axes]
    if len(axes) > 1:
        a = a.transpose(kept + sorted(axes)).reshape(*layouts.permute(a.shape, tuple(kept)), -1)
        kept = list(range(len(kept)))
    return tuple(kept.index(k) for k in views.copy_order(a, "K") if k in kept)


def _order_statistics(a: np.ndarray, axes: Axes, ranks: Sequence[int]) -> dict[int, np.ndarray]:
    """For each rank, the elements that have it along some axes, which stay. A NaN spoils all."""
    kept = [k for k in range(a.ndim) if k not in axes]
    rows = a.transpose(*kept, *axes).copy().reshape(prod(a.shape[k] for k in kept), -1)
    wanted, found, start = sorted(set(ranks)), {}, 0
    if len(wanted) > MOST_SELECTED_RANKS or rows.shape[1] < SHORTEST_SELECTED:
        rows.sort()
        found, start = {rank: rows[:, rank] for rank in wanted}, rows.shape[1]
    for rank in wanted if not found else ():
        if rank == start:
            found[rank] = rows[:, start:].min(1)
        else:
            rows[:, start:].partition(rank - start)
            found[rank], start = rows[:, rank], rank + 1
    greatest = rows[:, min(start, rows.shape[1] - 1) :].max(1)
    shape = [1 if k in axes else n for k, n in enumerate(a.shape)]
    return {k: np.where(np.isnan(greatest), greatest, x).reshape(shape) for k, x in found.items()}


def _median(a: np.ndarray, axes: Axes) -> Any:
    if a.size < FEWEST_RANKED:
        return np.median(a, axes, keepdims=True)
    length = prod(layouts.permute(a.shape, axes))
    middle = _order_statistics(a, axes, [(length - 1) // 2, length // 2])
    return np.mean(list(middle.values()), 0)


def _quantile(a: np.ndarray, q: Any, axes: Axes) -> np.ndarray:
    """Quantiles by the linear method. NumPy interpolates, given just the two neighbours of each."""
    if a.size < FEWEST_RANKED * min(np.size(q), 4):
        return np.asarray(np.quantile(a, q, axes, keepdims=True))
    last = prod(layouts.permute(a.shape, axes)) - 1
    places = [(int(place), place % 1) for place in last * np.ravel(q)]
    pairs = [(rank, min(rank + 1, last)) for rank, _ in places]
    found = _order_statistics(a, axes, [rank for pair in pairs for rank in pair])
    results = [
        np.quantile([found[low], found[high]], share, 0)
        for (low, high), (_, share) in zip(pairs, places, strict=True)
    ]
    return np.reshape(results, np.shape(q) + results[0].shape)


@operation(np.median)
def _median_rule(
    a: Array, axis: AxisArg = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> LazyResult:
    """Many groups of up to 27 fuse."""
    axes = axis_tuple(axis, a.ndim)
    if a.dtype.kind == "c" or not axes:
        call = invocation(np.median, axis=axes, keepdims=True)
    else:
        call = invocation(_median, axes=axes)
    if _suits_network(a, axes, LONGEST_MEDIAN):
        items = _ranked(a, axes, _by_extremes)
        medians = np.stack(items[(len(items) - 1) // 2 : len(items) // 2 + 1]).mean(0)
    else:
        medians = library_calls.step(call, [a], _remaining(a, axes, True), along=axes).squeeze(axes)
    result = emit.decayed(emit.copied(medians, order=_median_order(a, axes)))
    return np.expand_dims(result, axes) if keepdims and (axes or a.ndim) else result


def _register_quantile(function: Function, whole: int) -> None:
    @operation(function)
    def rule(
        a: Array, q: Any, axis: AxisArg = None, *, method: Any = "linear", keepdims: bool = False
    ) -> Lazy:
        """Quantiles that are constants."""
        axes, q = axis_tuple(axis, a.ndim), library_calls.constant(q)
        if not a.ndim:
            raise Unsupported("the array has no axes")
        if a.ndim - len(axes) > 1 and not a._layout.c_contiguous:
            raise Unsupported("a result of several axes needs a C-ordered operand")
        tried = call = invocation(function, q=q, axis=axes, method=method, keepdims=True)
        shares = np.true_divide(q, whole) if whole > 1 else np.asarray(q)
        # For narrower floats, the precision of a place depends on NumPy's version.
        is_double = np.result_type(a.dtype, 1.0) == shares.dtype == np.float64
        if method == "linear" and is_double and axes and shares.size:
            call = invocation(_quantile, q=shares.tolist(), axes=axes)
        shape = np.shape(q) + _remaining(a, axes, True)
        result = library_calls.step(call, [a], shape, tried=tried, along=axes)
        result = result.reshape(np.shape(q) + _remaining(a, axes, keepdims))
        return emit.decayed(result if keepdims else emit.copied(result))


_register_quantile(np.quantile, 1)
_register_quantile(np.percentile, 100)
