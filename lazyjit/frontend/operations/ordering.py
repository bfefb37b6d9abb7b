"""Sorting and order statistics: networks of comparisons on a short axis, and else NumPy's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.frontend import forms, steps, values
from lazyjit.frontend.forms import Axes, Unsupported
from lazyjit.frontend.operations import views
from lazyjit.frontend.proxies import Lazy
from lazyjit.frontend.steps import Function
from lazyjit.frontend.table import operation
from lazyjit.frontend.values import Array, Target
from lazyjit.ir.nodes import Shape

# A longer row is not unrolled in one kernel. A median needs one place of it, so 5 by 5 still fits.
LONGEST_SORTED = 12
LONGEST_MEDIAN = 27


def _comparators(length: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    for level in range((length - 1).bit_length()):
        run = 1 << level
        for gap in (run >> k for k in range(level + 1)):
            for start in range(gap % run, length - gap, 2 * gap):
                for low in range(start, min(start + gap, length - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _by_extremes(a: Any, b: Any) -> tuple[Any, Any]:
    """A NaN spreads to both, and so to every place of the row."""
    return np.minimum(a, b), np.maximum(a, b)


def _by_swapping(a: Any, b: Any) -> tuple[Any, Any]:
    """A NaN goes last, and a zero keeps its sign."""
    swap = (b < a) | np.isnan(a)
    return np.where(swap, b, a), np.where(swap, a, b)


def _ranked(a: Lazy, axes: Axes, exchange: Callable[[Any, Any], tuple[Any, Any]]) -> list[Any]:
    """For each rank along some axes, the array of the elements that have it."""
    rows = np.moveaxis(a, axes, range(len(axes)))
    items = [rows[place] for place in np.ndindex(rows.shape[: len(axes)])]
    for low, high in _comparators(len(items)):
        items[low], items[high] = exchange(items[low], items[high])
    return items


def _suits_network(a: Lazy, axes: Axes, longest: int) -> bool:
    length = prod(forms.permute(a.shape, axes))
    return a.dtype.kind in "iuf" and 1 < length <= min(longest, a.size // steps.FEWEST_FUSED)


@operation(np.sort)
def _sort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Many rows of up to 12 fuse."""
    a, axis = views.flat_unless(a, axis)
    order = views.layout(a, "K")
    if kind is stable is None and _suits_network(a, (axis,), LONGEST_SORTED):
        items = _ranked(a, (axis,), _by_swapping if a.dtype.kind == "f" else _by_extremes)
        return values.joined([np.expand_dims(item, axis) for item in items], axis, order)
    call = steps.invocation(np.sort, axis=axis, kind=kind, stable=stable)
    return steps.step(call, [a], a.shape, order, fill=steps.in_place)


@operation("sort")
def _sort_in_place(a: Target, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    values.write(a, _sort(a, values.integer(axis), kind, stable=stable))


@operation(np.argsort, "argsort")
def _argsort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = views.flat_unless(a, axis)
    call = steps.invocation(np.argsort, axis=axis, kind=kind, stable=stable)
    return steps.step(call, [a], a.shape)


def _lexsort(*keys: np.ndarray) -> Any:
    return np.lexsort(keys)


@operation(np.lexsort)
def _lexsort_rule(keys: Any) -> Any:
    """Keys that are vectors."""
    lines = list(map(values.as_lazy, keys))
    if len({line.shape for line in lines}) != 1 or lines[0].ndim != 1:
        raise Unsupported("the keys must be vectors of one length")
    return steps.step(steps.invocation(_lexsort), lines, lines[0].shape)


def _partitions(function: Function, a: Lazy, kth: Any, axis: int) -> list[steps.Invocation]:
    """The call, and one that suits a single element."""
    ranks = tuple(range(a.shape[axis])[k] for k in values.integers(kth))
    return [steps.invocation(function, kth=k, axis=axis) for k in (ranks, 0)]


@operation(np.partition)
def _partition(a: Array, kth: Any, axis: Any = -1) -> Any:
    a, axis = views.flat_unless(a, axis)
    call, tried = _partitions(np.partition, a, kth, axis)
    return steps.step(call, [a], a.shape, views.layout(a, "K"), tried=tried, fill=steps.in_place)


@operation(np.argpartition, "argpartition")
def _argpartition(a: Array, kth: Any, axis: Any = -1) -> Any:
    a, axis = views.flat_unless(a, axis)
    call, tried = _partitions(np.argpartition, a, kth, axis)
    return steps.step(call, [a], a.shape, tried=tried)


def _axes(a: Lazy, axis: Any) -> Axes:
    return normalize_axis_tuple(range(a.ndim) if axis is None else values.integers(axis), a.ndim)


def _remaining(a: Lazy, axes: Axes, keepdims: Any) -> Shape:
    return tuple(1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes)


def _median_order(a: Any, axes: Axes) -> Axes:
    """NumPy first merges the axes into one, which may copy, and then keeps the others' order."""
    kept = [k for k in range(a.ndim) if k not in axes]
    if len(axes) > 1:
        a = a.transpose(kept + sorted(axes)).reshape(*forms.permute(a.shape, tuple(kept)), -1)
        kept = list(range(len(kept)))
    return tuple(kept.index(k) for k in views.layout(a, "K") if k in kept)


@operation(np.median)
def _median(
    a: Array, axis: Any = None, *, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    """Many groups of up to 27 fuse."""
    axes = _axes(a, axis)
    shape, order = _remaining(a, axes, False), _median_order(a, axes)
    if _suits_network(a, axes, LONGEST_MEDIAN):
        items = _ranked(a, axes, _by_extremes)
        middle = items[(len(items) - 1) // 2 : len(items) // 2 + 1]
        result = values.copied(np.stack(middle).mean(0), order=order)
    else:
        result = steps.step(steps.invocation(np.median, axis=views.plain(axis)), [a], shape, order)
    return np.expand_dims(result, axes) if keepdims and axes else result


def _register_quantile(function: Function) -> None:
    @operation(function)
    def rule(
        a: Array, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
    ) -> Any:
        axes, q = _axes(a, axis), steps.constant(q)
        if a.ndim - len(axes) > 1 and not a._form.c_contiguous:
            raise Unsupported("a result of several axes needs a C-ordered operand")
        options = {"q": q, "axis": views.plain(axis), "method": method, "keepdims": keepdims}
        shape = np.shape(q) + _remaining(a, axes, keepdims)
        return steps.step(steps.invocation(function, **options), [a], shape)


_register_quantile(np.quantile)
_register_quantile(np.percentile)
