"""The reducers: NumPy's associative ufuncs, and the search for an extreme's position."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import inf, nan

import numpy as np

from lazyjit.ir.casts import DTYPES
from lazyjit.ir.complex import Number, choose
from lazyjit.ir.deferred_maths import logarithm
from lazyjit.ir.formula import Arrays, Element, Reducer
from lazyjit.ir.interning import interning
from lazyjit.ir.maths import order
from lazyjit.ir.scalar import DType, Scalar, where

_INDEX = np.dtype(np.int64)
_NO_INDEX = np.iinfo(_INDEX).max


def _extreme(dtype: DType, sign: int) -> complex:
    """The dtype's highest value if `sign` is 1, and its lowest if it is -1."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return {"b": sign > 0, "f": sign * inf, "c": complex(sign * inf, sign * inf)}[dtype.kind]


def _operation(ufunc: np.ufunc, dtype: DType) -> tuple[Callable[..., Element], complex] | None:
    """A ufunc's body and identity, if it is associative and commutative on this dtype."""
    lowest, highest = _extreme(dtype, -1), _extreme(dtype, 1)
    zero = {"f": -0.0, "c": complex(-0.0, -0.0)}.get(dtype.kind, 0)
    rows: list[tuple[np.ufunc, str, Callable[..., Element], complex]] = [
        (np.add, "b", operator.or_, False),
        (np.add, "iufc", operator.add, zero),
        (np.multiply, "b", operator.and_, True),
        (np.multiply, "iufc", operator.mul, 1),
        (np.maximum, "biufc", order.maximum, lowest),
        (np.minimum, "biufc", order.minimum, highest),
        (np.fmax, "biu", order.fmax, lowest),
        (np.fmin, "biu", order.fmin, highest),
        (np.fmax, "fc", order.fmax, nan),
        (np.fmin, "fc", order.fmin, nan),
        (np.logical_and, "b", operator.and_, True),
        (np.logical_or, "b", operator.or_, False),
        (np.logical_xor, "b", operator.xor, False),
        (np.bitwise_and, "bu", operator.and_, highest),
        (np.bitwise_and, "i", operator.and_, -1),
        (np.bitwise_or, "biu", operator.or_, 0),
        (np.bitwise_xor, "biu", operator.xor, 0),
        (np.logaddexp, "f", logarithm.logaddexp, -inf),
        (np.logaddexp2, "f", logarithm.logaddexp2, -inf),
    ]
    return next((row[2:] for row in rows if row[0] is ufunc and dtype.kind in row[1]), None)


def of_ufunc(ufunc: np.ufunc, dtype: DType) -> Reducer | None:
    """The reducer whose state and operands have this dtype, if the ufunc has one."""
    # Only NumPy's own ufuncs reach the cache, which keeps it bounded.
    is_numpys = getattr(np, ufunc.__name__, None) is ufunc
    return _of_ufunc(ufunc, dtype) if is_numpys and dtype in DTYPES else None


@interning
def _of_ufunc(ufunc: np.ufunc, dtype: DType) -> Reducer | None:
    operation = _operation(ufunc, dtype)
    if operation is None:
        return None
    body, identity = operation[0], dtype.type(operation[1])

    def reference(arrays: Arrays, axes: tuple[int, ...]) -> Arrays:
        return (ufunc.reduce(arrays[0], axes, dtype, keepdims=True, initial=identity),)

    return Reducer(ufunc.__name__, (dtype,), (identity,), body, reference, ufunc)


@interning
def arg(ufunc: np.ufunc, dtype: DType) -> Reducer:
    """The value and int64 index of the first NaN, or else of the first maximum or minimum."""
    seeks_maximum = ufunc is np.maximum
    identity = dtype.type(_extreme(dtype, -1 if seeks_maximum else 1))

    def unbeaten(a: Number, b: Number) -> Scalar:
        return order.isnan(a) | (
            order.less_equal(b, a) if seeks_maximum else order.less_equal(a, b)
        )

    def body(a: Number, i: Scalar, b: Number, j: Scalar) -> tuple[Number, Scalar]:
        keep = unbeaten(a, b) & (~unbeaten(b, a) | (i < j))
        return choose(keep, a, b), where(keep, i, j)

    def reference(arrays: Arrays, axes: tuple[int, ...]) -> Arrays:
        values, indices = arrays
        best = ufunc.reduce(values, axes, keepdims=True, initial=identity)
        found = np.where((values == best) | np.isnan(values), indices, _NO_INDEX)
        first = found.min(axes, keepdims=True, initial=_NO_INDEX)
        if dtype.kind == "c":  # complex NaNs differ, so it matters which one is taken
            alone = np.where(indices == first, values, identity)
            best = ufunc.reduce(alone, axes, keepdims=True, initial=identity)
        return best, first

    name = "argmax" if seeks_maximum else "argmin"
    state = identity, np.int64(_NO_INDEX)
    return Reducer(name, (dtype, _INDEX), state, body, reference, finds_position=True)
