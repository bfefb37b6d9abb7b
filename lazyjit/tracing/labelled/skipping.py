"""Reductions and scans of lazy arrays that skip NaNs, as pandas and xarray have them."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.ir.scalar import DType
from lazyjit.tracing.labelled.rules import cast

Axis = int | tuple[int, ...] | None


def is_missing(values: Any) -> Any:
    return np.isnan(values)


def filled(values: Any, fill: Any) -> Any:
    """The values, with a constant in place of each NaN."""
    return np.where(is_missing(values), fill, values) if values.dtype.kind == "f" else values


def count(values: Any, axis: Axis, *, keepdims: bool = False) -> Any:
    return (~is_missing(values)).sum(axis, keepdims=keepdims)


def nan_where(condition: Any, values: Any) -> Any:
    result: Any = np.where(condition, np.nan, values)
    return result if values.ndim else result[()]


def total(values: Any, axis: Axis, name: str, min_count: int) -> Any:
    """The sum or the product of floats, or NaN where too few are present."""
    result = getattr(filled(values, int(name == "prod")), name)(axis)
    return nan_where(count(values, axis) < min_count, result) if min_count > 0 else result


def extreme(values: Any, axis: Axis, name: str) -> Any:
    """The least or the greatest of floats, or NaN where none is present."""
    return (np.fmin if name == "min" else np.fmax).reduce(values, axis, initial=np.nan)


def quotient(dividend: Any, divisor: Any, dtype: DType) -> Any:
    """A sum over a count, which is quietly NaN if there was nothing to add."""
    with np.errstate(all="ignore"):
        return cast(np.divide(dividend, divisor), dtype)


def scan(values: Any, axis: int, ufunc: np.ufunc, identity: float, skipna: bool) -> Any:
    return ufunc.accumulate(filled(values, identity) if skipna else values, axis)


def shifted(values: Any, periods: int, axis: int, fill: Any) -> Any:
    """The values moved along an axis, with `fill` in the places that they leave."""
    length = values.shape[axis]
    gap = min(abs(periods), length)
    before = (slice(None),) * axis
    kept = values[(*before, slice(gap, None) if periods < 0 else slice(length - gap))]
    blank = np.full_like(values[(*before, slice(gap))], fill)
    return np.concatenate([kept, blank] if periods < 0 else [blank, kept], axis)
