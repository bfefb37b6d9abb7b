"""The operators whose warnings differ from those of the ufunc that computes them."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS
from lazyjit.frontend.arrays.proxies import Lazy, LazyScalar
from lazyjit.frontend.arrays.symbolic import current_value, specialised
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.building.operands import promoted
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, WEAK_TYPES
from lazyjit.frontend.operations.ufuncs import COMPARISONS, apply, resolve
from lazyjit.ir import detectors
from lazyjit.ir.scalar import DType

_PYTHONS = (bool, *WEAK_TYPES)
_SHORTCUT_EXPONENTS = (-1, 0.5, 2)


def on_scalars(ufunc: np.ufunc, *inputs: object) -> Any:
    """An operator on scalars, for which NumPy has arithmetic of its own.

    That has other messages, and reports integers that wrap.
    """
    kinds = [x.dtype.type if type(x) is LazyScalar else emit.kind(x) for x in inputs]
    if not SCALAR_TYPES.issuperset(kinds):
        return apply(ufunc, *inputs)
    dtype = promoted(*inputs)
    # A NumPy bool on the left, or two types of which neither holds the other, call the ufunc.
    if kinds[0] is np.bool or not any(k not in _PYTHONS and dtype == k for k in kinds):
        return apply(ufunc, *inputs)
    with watches.reported_as("" if ufunc in COMPARISONS else f"scalar {ufunc.__name__}"):
        if (detector := detectors.of_wrapping(ufunc, dtype)) is None:
            return apply(ufunc, *inputs)
        ((spec, _),) = resolve(ufunc, None, *map(emit.kind, inputs))[1]
        return spec.apply(inputs, watches.of(detector, ufunc.__name__), None)


def as_power_operator(array: Lazy, other: object) -> AbstractContextManager[None]:
    """The context that names the faults of an array's `**`: `x ** 2` warns as `square` does."""
    number = current_value(other)
    if type(number) in SCALAR_TYPES and number in _SHORTCUT_EXPONENTS:
        return watches.reported_as(_power_ufunc(array.dtype, specialised(other)))
    return nullcontext()


class _UfuncNamer(np.ndarray[Any, Any]):
    def __array_ufunc__(self, ufunc: np.ufunc, *_: object, **__: object) -> str:
        return ufunc.__name__


@lru_cache(CACHED_LAYOUTS, typed=True)
def _power_ufunc(dtype: DType, exponent: object) -> str:
    return str(np.ones(2, dtype).view(_UfuncNamer) ** exponent)
