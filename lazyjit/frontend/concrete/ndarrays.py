"""The real arrays, scalars and dtypes that kernels can use, and NumPy's flags on them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any

import numpy as np

from lazyjit.frontend.refusals import Unsupported, unless_it_warns
from lazyjit.ir import casts
from lazyjit.ir.scalar import DType
from lazyjit.remedies import Remedy

Function = Callable[..., Any]
Bounds = tuple[int, int]  # the least and the greatest of some integers

ARRAY_TYPES = (np.ndarray, np.memmap)
_DTYPE_CLASSES = frozenset(type(np.dtype(scalar)) for scalar in casts.SCALAR_TYPES)
WEAK_TYPES = (int, float, complex)  # they take the precision of the array that they meet
SCALAR_TYPES: frozenset[type] = frozenset({bool, *WEAK_TYPES, *casts.SCALAR_TYPES})
LARGEST = {np.dtype(char): float(np.finfo(char).max) for char in "efF"}
WRITEABLE = 0x400  # NPY_ARRAY_WRITEABLE, a bit of `flags.num`
WARNS_ON_WRITE = 0x8000_0000  # another, which marks what `broadcast_arrays` has stretched


def is_supported(dtype: DType) -> bool:
    """Whether kernels handle a dtype. Caches go by equality, so an alias like `longlong` fails."""
    return type(dtype) in _DTYPE_CLASSES and dtype.isnative and dtype.metadata is None


def is_same_dtype(found: DType, known: DType) -> bool:
    return found == known and is_supported(found)


def supported(dtype: Any) -> DType:
    """Convert a `dtype=` argument, and refuse a dtype that kernels do not handle."""
    if isinstance(dtype, np.ndarray):  # `np.dtype` would take a lazy one's `dtype` attribute
        raise TypeError("an array is not a dtype")
    checked: DType = unless_it_warns(np.dtype, dtype) if type(dtype) is str else np.dtype(dtype)
    if not is_supported(checked):
        is_alias = checked in casts.DTYPES
        alias = f" as {checked.type.__name__}, or with metadata," if is_alias else ""
        raise Unsupported(Remedy.DTYPE.of(f"dtype {checked}{alias} is not supported"))
    return casts.canonical(checked)


def is_writeable(array: np.ndarray) -> bool:
    """Read `flags.writeable`, without its warning on what `broadcast_arrays` returns."""
    return bool(array.flags.num & WRITEABLE)


def warns_on_write(array: np.ndarray) -> bool:
    return bool(array.flags.num & WARNS_ON_WRITE)


def overflows(number: Any, largest: float) -> bool:
    return largest < abs(float(number.real)) < inf or largest < abs(float(number.imag)) < inf


@cache
def limits(dtype: DType) -> Bounds:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
