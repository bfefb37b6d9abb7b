"""Where an operator warns otherwise than the ufunc that computes it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.layouts import CACHED_FORMS
from lazyjit.frontend.arrays.proxies import LazyScalar, Symbolic, pinned
from lazyjit.frontend.building import values, watches
from lazyjit.frontend.operations.ufuncs import COMPARISONS, apply, resolve
from lazyjit.ir import detectors
from lazyjit.ir.scalar import DType

_PYTHONS = (bool, *values.WEAK)
_SHORTCUT_EXPONENTS = (-1, 0.5, 2)


def on_scalars(ufunc: np.ufunc, *inputs: Any) -> Any:
    """An operator on scalars, for which NumPy has arithmetic of its own.

    That has other messages, and reports integers that wrap.
    """
    kinds = [x.dtype.type if type(x) is LazyScalar else values.kind(x) for x in inputs]
    if not values.SCALARS.issuperset(kinds):
        return apply(ufunc, *inputs)
    dtype = values.promoted(*inputs)
    # A NumPy bool on the left, or two types of which neither holds the other, call the ufunc.
    if kinds[0] is np.bool or not any(k not in _PYTHONS and dtype == k for k in kinds):
        return apply(ufunc, *inputs)
    with watches.reported_as("" if ufunc in COMPARISONS else f"scalar {ufunc.__name__}"):
        if (detector := detectors.of_wrapping(ufunc, dtype)) is None:
            return apply(ufunc, *inputs)
        ((formula, recipe, _),) = resolve(ufunc, None, *map(values.kind, inputs))[1]
        return recipe.run(formula, inputs, watches.of(detector, ufunc.__name__))


def as_power_operator(array: Any, other: Any) -> AbstractContextManager[None]:
    """For an array's `**`, since `x ** 2` warns as `square` does."""
    number = other.value if isinstance(other, Symbolic) else other
    if type(number) in values.SCALARS and number in _SHORTCUT_EXPONENTS:
        return watches.reported_as(_power_ufunc(array.dtype, pinned(other)))
    return nullcontext()


class _Asked(np.ndarray[Any, Any]):
    def __array_ufunc__(self, ufunc: np.ufunc, *_: Any, **__: Any) -> str:
        return ufunc.__name__


@lru_cache(CACHED_FORMS, typed=True)
def _power_ufunc(dtype: DType, exponent: Any) -> str:
    return str(np.ones(2, dtype).view(_Asked) ** exponent)
