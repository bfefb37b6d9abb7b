"""Looking values up in a table. Many keys search it side by side, with no branch."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.frontend import checks, forms, selections, steps, values
from lazyjit.frontend.operations import views
from lazyjit.frontend.proxies import Lazy
from lazyjit.frontend.table import operation
from lazyjit.frontend.values import Array
from lazyjit.ir import builder

LONGEST_COMPARED = 16  # entries of a table that a key meets one by one, and not by halving
_DOUBLE = np.dtype(np.float64)


def looked_up(table: Lazy, index: Lazy) -> Any:
    """`table[index]`, for int64 positions that are known to be in range."""
    order = index._form.order
    return values.fresh(
        builder.gather(values.node_of(table), [values.node_of(index, order)]), order
    )


def place_of(keys: Any, table: Any, side: str) -> Any:
    """`np.searchsorted`, for real numbers. As there, NaN is greater than all others."""
    dtype = np.result_type(keys.dtype, table.dtype)
    keys, table = values.cast(keys, dtype), values.cast(table, dtype)

    def precedes(entry: Any) -> Any:
        if dtype.kind != "f":
            return entry < keys if side == "left" else entry <= keys
        return ~(entry >= keys) & (entry == entry) if side == "left" else (entry <= keys) | is_nan

    is_nan, remaining = np.isnan(keys), len(table)
    place = values.filled(0, keys.shape, builder.INDEX, keys._form.order)
    if remaining <= LONGEST_COMPARED:
        return sum(map(precedes, table), place)
    entry = table[remaining // 2]
    while remaining > 1:
        place = np.where(precedes(entry), place + remaining // 2, place)
        remaining -= remaining // 2
        entry = looked_up(table[remaining // 2 :], place)
    # It changes nothing, but proves the range to whoever indexes with the result.
    return np.clip(place + precedes(entry), 0, len(table))


def _suits_search(keys: Lazy, table: Lazy) -> bool:
    is_real = keys.dtype.kind in "iuf" and table.dtype.kind in "iuf"
    return is_real and table.ndim == 1 and table.size > 0 and keys.size >= steps.FEWEST_FUSED


def _in_c_order(array: Lazy) -> Any:
    return values.copied(array, order=forms.c_order(array.ndim))


def _as_result(array: Lazy) -> Any:
    return values.decayed(_in_c_order(array))


@operation(np.searchsorted, "searchsorted")
def _searchsorted(a: Array, v: Array, side: Any = "left") -> Any:
    """Many keys fuse. The table must be sorted."""
    if side in ("left", "right") and _suits_search(v, a):
        return _as_result(place_of(v, a, side))
    return steps.step(steps.invocation(np.searchsorted, side=side), [a, v], v.shape)


def _direction(bins: np.ndarray) -> Any:
    """1 if NumPy takes the bins as rising, and -1 if as falling: it puts NaN after or before."""
    return np.where(np.digitize(np.nan, bins), 1, -1)


@operation(np.digitize)
def _digitize(x: Array, bins: Array, right: Any = False) -> Any:
    """Many keys fuse."""
    error = ValueError("bins must be monotonically increasing or decreasing")
    if not _suits_search(x, bins):
        return steps.fallible(steps.invocation(np.digitize, right=right), [x, bins], error, x.shape)
    rises = steps.fallible(steps.invocation(_direction), [bins], error, ()) > 0
    place = place_of(x, np.where(rises, bins, bins[::-1]), "left" if right else "right")
    return _as_result(np.clip(np.where(rises, place, len(bins) - place), 0, len(bins)))


@operation(np.interp)
def _interp(
    x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """Many keys fuse. The table must be sorted."""
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError("xp and fp must be vectors of one length")
    if period is not None or fp.dtype.kind == "c" or len(xp) < 2 or not _suits_search(x, xp):
        call = steps.invocation(np.interp, left=left, right=right, period=period)
        return steps.step(call, [x, xp, fp], x.shape)
    x, xp, fp = (values.cast(array, _DOUBLE) for array in (x, xp, fp))
    ends = [values.as_lazy(fp[k] if end is None else end) for k, end in ((0, left), (-1, right))]
    if any(end.ndim or end.dtype.kind == "c" for end in ends):
        raise TypeError("left= and right= must be real numbers")
    segment = place_of(x, xp[1:-1], "right")
    x0, x1, f0, f1 = (looked_up(part, segment) for part in (xp, xp[1:], fp, fp[1:]))
    slope = (f1 - f0) / (x1 - x0)
    # An infinite end gives NaN from one side, and then NumPy tries the other.
    y, backward = slope * (x - x0) + f0, slope * (x - x1) + f1
    y = np.where(np.isnan(y), np.where(np.isnan(backward) & (f0 == f1), f0, backward), y)
    y = np.where(x == xp[-1], fp[-1], np.where(x == x0, f0, y))
    y = np.where(x > xp[-1], ends[1], np.where(x < xp[0], ends[0], y))
    return _as_result(np.where(np.isnan(x), x, y))


@operation(np.isin)
def _isin(
    element: Array, test_elements: Array, assume_unique: Any = False, invert: Any = False
) -> Any:
    """Up to 16 candidates fuse."""
    is_exact = np.result_type(element.dtype, test_elements.dtype).kind in "biu"
    is_exact |= "f" in (element.dtype.kind, test_elements.dtype.kind)
    if is_exact and 0 < test_elements.size <= LONGEST_COMPARED:
        candidates = test_elements.ravel()

        def among(array: Any) -> Any:
            found = (array[..., np.newaxis] == candidates).any(-1)
            return _in_c_order(~found if invert else found)

        return selections.elementwise(among, [element])
    call = steps.invocation(np.isin, assume_unique=assume_unique, invert=invert)
    return views.viewable(steps.step(call, [element, test_elements], element.shape))


@operation(np.choose, out=True)
def _choose(a: Array, choices: Any, *, mode: Any = "raise") -> Any:
    options = list(map(values.operand, choices))
    if not options or not np.can_cast(a.dtype, builder.INDEX):
        raise TypeError("there must be choices, and integers to choose with")
    index = checks.confined(a, len(options), mode, "invalid entry in choice array")
    return values.decayed(np.select([index == k for k in range(len(options))], options, options[0]))


@operation("choose", out=True)
def _choose_method(a: Array, *choices: Any, mode: Any = "raise") -> Any:
    return _choose(a, choices[0] if len(choices) == 1 else choices, mode=mode)
