"""Operations that work on a masked read row by row, and so leave it lazy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.frontend.arrays.proxies import LAZY_TYPES, Lazy, LazyResult, Selection
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.building.arguments import axis_numbers, is_several
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.selections import WIDEST_NEW_ROW, common_mask, is_workable, row_shape
from lazyjit.ir import nodes

# Past this many masks of one table, they keep few rows each, and rows this wide are worth skipping.
MOST_FUSED_GROUPS = 4
NARROWEST_SKIPPED = 64

_LIFTS: dict[object, list[Function]] = {}  # by the operation's key


def extended(key: object, rule: Function) -> Function:
    """Wrap an operation's rule in its handlers for selections, if it has any."""
    for lift in _LIFTS.get(key, ()):
        rule = partial(_lifted, lift, rule)
    return rule


def _lifts(*keys: object) -> Callable[[Function], Function]:
    """Register a handler that runs first when an operand is a selection. It declines with None."""

    def register(lift: Function) -> Function:
        for key in keys:
            _LIFTS.setdefault(key, []).append(lift)
        return lift

    return register


def _lifted(lift: Function, rule: Function, /, *args: Any, **kwargs: Any) -> Any:
    operands = args[0] if args and type(args[0]) in (list, tuple) else args
    is_plain = LAZY_TYPES.isdisjoint(map(type, kwargs.values()))
    if Selection in map(type, operands) and is_plain:
        result = lift(rule, *args, **kwargs)
        if result is not None:
            return result
    return rule(*args, **kwargs)


def _row_axes(axis: object, rank: int, mask: Lazy) -> Any:
    """The same axes of the whole array, or None if the selected one is among them."""
    axes = () if axis is None else normalize_axis_tuple(axis_numbers(axis), rank)
    if not axes or 0 in axes or type(axis) is list:
        return None
    shifted = tuple(k + mask.ndim - 1 for k in axes)
    return shifted if is_several(axis) else shifted[0]


def _harmless(a: Selection) -> Lazy:
    """The whole array, with nothing to warn of in the rows that are left out."""
    filler = {"f": 1, "c": 1 + 1j}.get(a.dtype.kind)
    return a._whole if filler is None else emit.padded(a, filler)


_ALONG_AXES = "all any argmax argmin cumprod cumsum max mean min prod std sum var".split()


@_lifts(
    *_ALONG_AXES, *(getattr(np, name) for name in _ALONG_AXES), np.amax, np.amin, np.ptp,
    np.count_nonzero, np.nansum, np.nanmean, np.nanmax, np.nanmin, np.nanstd, np.nanvar,
)  # fmt: skip
def _along_rows(
    rule: Function, a: object, axis: object = None, *rest: object, **options: object
) -> Lazy | None:
    if rest or not is_workable(a):
        return None
    axes = _row_axes(axis, a.ndim, a._mask)
    return None if axes is None else emit.selection(rule(_harmless(a), axes, **options), a._mask)


def _of_rows(a: np.ndarray, mask: np.ndarray, name: str) -> Any:
    rows = a.take(np.flatnonzero(mask), 0)
    if not len(rows) and name != "sum":  # NumPy's result, without the notice that it would give
        return np.zeros(a.shape[1:], np.mean(np.ones(1, a.dtype)).dtype) / 0
    return getattr(rows, name)(0)


def _one_group_of_many(
    name: str, _: Function, a: object, axis: object = None, *rest: object, **options: object
) -> LazyResult | None:
    """Reduce only the selected rows, once a loop like `x[y == k].mean(0)` has had several turns.

    A kernel would read all the rows for each mask.
    """
    if rest or options or type(axis) is not int or axis or not is_workable(a):
        return None
    whole, mask = a._whole, a._mask
    node, bindings = emit.contents(whole), current.recorder.bindings
    if mask.ndim > 1 or prod(row_shape(a)) < NARROWEST_SKIPPED or a.dtype.kind == "c":
        return None
    if type(node.op) is not nodes.Data or not whole._layout.c_contiguous:
        return None
    serial, count = bindings.masked_rows
    count = count + 1 if serial == node.serial else 1
    bindings.masked_rows = node.serial, count
    if count <= MOST_FUSED_GROUPS:
        return None
    from lazyjit.frontend.building import library_calls  # kept out of a warm start

    result = library_calls.step(
        library_calls.invocation(_of_rows, name=name), [whole, mask], row_shape(a)
    )
    if name == "sum":
        return result
    notice = watches.EMPTY_MEAN if name == "mean" else watches.NO_FREEDOM
    return emit.with_notice(result, ~mask.any(), notice)


for _name in ("sum", "mean", "var", "std"):
    _lifts(_name, getattr(np, _name))(partial(_one_group_of_many, _name))


@_lifts(np.linalg.norm)
def _norm(
    rule: Function, x: object, ord: object = None, axis: object = None, keepdims: object = False
) -> LazyResult:
    return _along_rows(lambda whole, axes: rule(whole, ord, axes, keepdims), x, axis)


@_lifts(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.copy, "copy")
def _alike(rule: Function, a: object, *rest: Any, **options: Any) -> LazyResult:
    if not is_workable(a) or "shape" in options or any(map(np.ndim, rest)) or a.ndim > 1:
        return None
    return emit.selection(rule(a._whole, *rest, **options), a._mask)


@_lifts(np.stack)
def _stack(rule: Function, arrays: Any, axis: object = 0, **options: object) -> LazyResult:
    mask: Any = common_mask(arrays) if type(arrays) in (list, tuple) else None
    place = None if mask is None else _row_axes(axis, arrays[0].ndim + 1, mask)
    if place is None:
        return None
    return emit.selection(rule([part._whole for part in arrays], place, **options).copy(), mask)


@_lifts(np.column_stack)
def _column_stack(_: Function, tup: Any) -> LazyResult:
    is_lines = type(tup) in (list, tuple) and all(np.ndim(part) == 1 for part in tup)
    return _stack(np.stack, tup, 1) if is_lines else None


@_lifts(np.matmul, np.dot, "dot")
def _product(rule: Function, a: object, b: Any, /, *rest: object, **options: object) -> LazyResult:
    if rest or options or not is_workable(a):
        return None
    if a.ndim == 1:
        is_aligned = common_mask([a, b]) is not None and b.ndim == 1
        return rule(*(emit.padded(x).ravel() for x in (a, b))) if is_aligned else None
    if type(b) is Selection or np.ndim(b) not in (1, 2) or prod(np.shape(b)[1:]) > WIDEST_NEW_ROW:
        return None
    return emit.selection(rule(_harmless(a), b), a._mask) if a.ndim == 2 else None


@_lifts(np.cross)
def _cross(rule: Function, a: object, b: object, /, *rest: object, **options: object) -> LazyResult:
    operands = [as_lazy(a), as_lazy(b)]
    if rest or options or any(type(x) is Selection and not row_shape(x) for x in operands):
        return None
    tamed = [emit.selection(_harmless(x), x._mask) if is_workable(x) else x for x in operands]
    return selections.map_elements(rule, tamed)


@_lifts(np.einsum)
def _einsum(rule: Function, subscripts: Any, *operands: Any, **options: Any) -> LazyResult:
    mask = common_mask(operands) if type(subscripts) is str and len(operands) > 1 else None
    if mask is None or mask.ndim > 1 or "->" not in subscripts:
        return None
    terms = subscripts.replace(" ", "").replace("->", ",").split(",")
    rows = terms[0][:1]
    if not all(term[:1] == rows and term.count(rows) == 1 for term in terms):
        return None
    result = emit.selection(rule(subscripts, *(x._whole for x in operands), **options), mask)
    return result if prod(row_shape(result)) <= WIDEST_NEW_ROW else None
