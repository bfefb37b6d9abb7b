"""Recognise Numba's functions, without importing Numba."""

from __future__ import annotations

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
