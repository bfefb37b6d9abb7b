"""Recognise Numba's functions, without importing Numba."""

from __future__ import annotations

from types import MethodType
from typing import Any


def _is_a(value: Any, module: str, name: str) -> bool:
    kind = type(value)
    return kind.__name__ == name and kind.__module__ == module


def is_vectorized(value: Any) -> bool:
    """Whether `numba.vectorize` made it, with or without signatures, for the default target."""
    return _is_a(value, "numba.np.ufunc.dufunc", "DUFunc")


def is_jitted(value: Any) -> bool:
    """Whether `numba.njit` made it."""
    return _is_a(value, "numba.core.registry", "CPUDispatcher")


def is_numbas(value: Any) -> bool:
    """Whether it is one of those, a ufunc from `numba.guvectorize`, or a ufunc's method."""
    owner = value.__self__ if type(value) is MethodType else value
    is_generalized = _is_a(owner, "numba.np.ufunc.gufunc", "GUFunc")
    return is_jitted(value) or is_vectorized(owner) or is_generalized
