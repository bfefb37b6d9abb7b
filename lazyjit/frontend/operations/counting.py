"""Counting into bins: each element finds its bin in the kernel that adds it there."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult, Selection
from lazyjit.frontend.building import checks, emit, library_calls, watches
from lazyjit.frontend.building.arguments import integer, is_several
from lazyjit.frontend.building.operands import Array, as_lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.operations import searching, views
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.refusals import Unsupported
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.table import operation
from lazyjit.ir import builder, reducers

_DOUBLE = np.dtype(np.float64)
_BAD_RANGE = ValueError("the range of the histogram is not finite, or too narrow for its bins")


def _samples(arrays: Sequence[object], weights: Any) -> tuple[list[Lazy], Lazy | None, Lazy | None]:
    """Arrays and their weights, all of one shape, and the mask of the places that count."""
    given = list(map(as_lazy, arrays if weights is None else [*arrays, weights]))
    mask = selections.common_mask(given) if all(x.ndim == 1 for x in given) else None
    given = [x if mask is None else x._whole for x in given]
    if len({x.shape for x in given}) > 1:
        raise ValueError("the shapes do not match")
    if not given[0].size or any(x.dtype.kind == "c" for x in given):
        raise Unsupported("the samples must be real, and there must be some")
    flat = [emit.unflattened(x) for x in given]
    given = flat if mask is None and len({x.shape for x in flat}) == 1 else given
    return given[: len(arrays)], None if weights is None else given[-1], mask


def _tally(bins: Any, weights: Lazy | None, length: int, mask: LazyResult | None) -> Lazy:
    """The count or total weight of each bin. What the mask leaves out goes to a spare bin."""
    dtype = builder.INDEX if weights is None else _DOUBLE
    amounts = emit.filled(1, (), dtype) if weights is None else emit.cast(weights, dtype)
    bins = emit.cast(bins, builder.INDEX)
    bins = bins if mask is None else np.where(mask, bins, length)
    base = emit.node_of(emit.filled(0, (length + (mask is not None),), dtype))
    update, places = emit.node_of(amounts, None, bins.shape), [emit.node_of(bins)]
    totals = emit.fresh(builder.scatter(base, update, places, reducers.of_ufunc(np.add, dtype)))
    return totals if mask is None else totals[:length].copy()


@operation(np.bincount)
def _bincount(x: Array, /, weights: Any = None, minlength: object = 0) -> Lazy:
    """Reads the largest value first, if it may reach `minlength` or the weights are masked."""
    length = integer(minlength)
    if x.ndim != 1 or length < 0 or not np.can_cast(x.dtype, builder.INDEX):
        raise Unsupported("the values must be a vector of integers")
    (bins,), weights, mask = _samples([x], weights)
    low, high = checks.bounds(bins)
    # Where a mask selects nothing, NumPy gives integers even for weights.
    if low < 0 or high >= length or (mask is not None and weights is not None):
        low, high = checks.extremes(bins, mask)
        if low < 0:
            raise ValueError("a value is negative")
        weights = None if high < 0 else weights
    return _tally(bins, weights, max(length, high + 1), mask)


def _outermost(a: Lazy, mask: Lazy | None) -> LazyResult:
    """Two samples that give a histogram the range that all of them would."""
    if mask is None:
        return as_lazy([a.min(), a.max()])
    limits = np.finfo(a.dtype) if a.dtype.kind == "f" else np.iinfo(a.dtype)
    ends = [a.min(initial=limits.max, where=mask), a.max(initial=limits.min, where=mask)]
    return np.where(mask.any(), as_lazy(ends), as_lazy([0, 1], a.dtype))


def _grid_edges(a: np.ndarray, bins: int, range: Any) -> np.ndarray:
    return np.histogramdd(a[:, np.newaxis], [bins], [range])[1][0]


def _has_nan(edges: Any) -> Any:
    return np.isnan(edges).any()


def _edges(divide: Function, a: Lazy, mask: Lazy | None, bins: Any, span: object) -> Lazy:
    """The edges that were given, or those that NumPy's `divide` makes."""
    if a.dtype.kind == "b" or a.dtype == np.float16:
        raise Unsupported(f"samples of dtype {a.dtype} are not supported")
    if np.ndim(bins):
        edges = views.viewable(bins)
        if edges.ndim != 1 or len(edges) < 2 or edges.dtype.kind not in "iuf":
            raise Unsupported("the edges must be a vector of real numbers")
        has_nan = edges.dtype.kind == "f" and searching.guarded_query(edges, _has_nan)
        if has_nan is None:
            has_nan = boundary.peek(_has_nan(edges), "a histogram must know that no edge is NaN")
        if has_nan:
            raise Unsupported("an edge is NaN")
        rises = ~(edges[:-1] > edges[1:])
        checks.require(rises, ValueError, "`bins` must increase monotonically, when an array")
        return edges
    count = integer(bins)
    call = library_calls.invocation(divide, bins=count, range=span)
    if span is not None:
        return boundary.constant(call(np.empty(0, a.dtype)))
    edges = library_calls.fallible(call, [_outermost(a, mask)], _BAD_RANGE, (count + 1,))
    return views.as_view(edges)  # as `linspace` gives them


@watches.SILENT
def _bin_of(a: Lazy, edges: Lazy, *, uniform: bool) -> LazyResult:
    """Each sample's bin, where the last one includes its right edge. Outsiders get any bin."""
    last = len(edges) - 2
    if not uniform or not last:
        return searching.place_of(a, edges[1:-1], "right")
    a = emit.cast(a, edges.dtype)
    scaled = (a - edges[0]) / (edges[-1] - edges[0]) * (last + 1)
    guess = emit.cast(np.fmin(np.fmax(scaled, 0), last), builder.INDEX)
    # Rounding may put a sample beside its bin.
    below, above = a < searching.looked_up(edges, guess), a >= searching.looked_up(edges[1:], guess)
    return np.clip(guess - below + above, 0, last)


def _inside(a: Lazy, edges: Lazy, mask: Lazy | None) -> Lazy:
    inside = (a >= edges[0]) & (a <= edges[-1])
    return inside if mask is None else inside & mask


@operation(np.histogram)
def _histogram(
    a: Array, bins: Any = 10, range: object = None, density: bool | None = None, weights: Any = None
) -> object:
    """A number of bins, or their edges, which are read first if computed. Float weights."""
    (a,), weights, mask = _samples([a], weights)
    if weights is not None and weights.dtype.kind != "f":
        raise Unsupported("the weights must be floats")
    edges = _edges(np.histogram_bin_edges, a, mask, bins, range)
    places = _bin_of(a, edges, uniform=not np.ndim(bins))
    counts = _tally(places, weights, len(edges) - 1, _inside(a, edges, mask))
    counts = counts if weights is None else emit.cast(counts, weights.dtype)
    return counts / emit.cast(np.diff(edges), _DOUBLE) / counts.sum() if density else counts, edges


def _grid(columns: Sequence[Any], bins: Any, spans: Any, density: bool | None, weights: Any) -> Any:
    if any(np.ndim(column) != 1 for column in columns):
        raise ValueError("the coordinates must be vectors")
    columns, weights, mask = _samples(columns, weights)
    rank, dtype = len(columns), np.result_type(*(column.dtype for column in columns))
    bins = bins if is_several(bins) else [bins] * rank
    places: LazyResult = 0
    inside, all_edges = mask, []
    spans = [None] * rank if spans is None else spans
    for column, own, span in zip(columns, bins, spans, strict=True):
        column = emit.cast(column, dtype)
        edges = _edges(_grid_edges, column, mask, own, span)
        inside = _inside(column, edges, inside)
        # NumPy's result is a view of a grid with a margin for the outsiders.
        places = places * (len(edges) + 1) + _bin_of(column, edges, uniform=False) + 1
        all_edges.append(edges)
    shape = [len(edges) + 1 for edges in all_edges]
    grid = emit.cast(_tally(as_lazy(places), weights, prod(shape), inside), _DOUBLE)
    counts = grid.reshape(shape)[(slice(1, -1),) * rank]
    if density:
        total = counts.sum()
        for axis, edges in enumerate(all_edges):
            counts = counts / views.oriented(np.diff(edges), axis, rank)
        counts /= total
    return counts, all_edges


@operation(np.histogram2d)
def _histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Any = None,
) -> tuple[Lazy, ...]:
    shared = is_several(bins) and len(bins) > 2
    counts, edges = _grid([x, y], [bins, bins] if shared else bins, range, density, weights)
    return counts, *edges


@operation(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> object:
    if type(sample) not in (list, tuple):
        sample = as_lazy(sample)
        if sample.ndim != 2:
            raise Unsupported("the samples must be the rows of a matrix")
        width = selections.row_shape(sample) if type(sample) is Selection else sample.shape[1:]
        sample = [sample[:, axis] for (axis,) in np.ndindex(width)]
    return _grid(sample, bins, range, density, weights)
