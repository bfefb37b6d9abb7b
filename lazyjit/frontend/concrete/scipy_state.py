"""Recognise SciPy's functions, and read its global settings, in a program that has imported it."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

import numpy as np

_FFT_DOMAINS = ("numpy", "numpy.scipy", "numpy.scipy.fft")


def is_scipys(function: Any) -> bool:
    """Whether a function is SciPy's own, and no wrapper that has taken the name of one."""
    kind = type(function)
    if kind is FunctionType:
        return str(function.__globals__.get("__name__")).startswith("scipy.")
    if kind.__name__ == "fortran":
        return lapack_name(function) is not None
    is_wrapper = (kind.__module__, kind.__name__) in (
        ("uarray", "_Function"),
        ("functools", "_lru_cache_wrapper"),
    )
    return is_wrapper and str(getattr(function, "__module__", "")).startswith("scipy.")


def lapack_name(function: Any) -> str | None:
    """The name of one of SciPy's wrappers of BLAS and LAPACK."""
    name = str(getattr(function, "__name__", "")).removeprefix("function ")
    modules = (sys.modules.get(f"scipy.linalg._f{library}") for library in ("blas", "lapack"))
    return name if any(getattr(module, name, None) is function for module in modules) else None


def is_special(ufunc: np.ufunc) -> bool:
    """Whether a ufunc is one of `scipy.special`'s."""
    module = sys.modules.get("scipy.special._ufuncs")
    return module is not None and vars(module).get(ufunc.__name__) is ufunc


def hears_special_errors() -> bool:
    """Whether `scipy.special.errstate` asks for a warning or an exception."""
    modes = sys.modules["scipy.special._ufuncs"].geterr()
    modes["memory"] = "ignore"  # it is raised by default
    return len({*modes.values()}) > 1


def has_other_fft_backend() -> bool:
    """Whether `scipy.fft` might send a call to anything but its own code."""
    try:
        shared, local, _ = sys.modules["scipy._lib.uarray"].get_state()._pickle()
        own = sys.modules["scipy.fft._backend"]._ScipyBackend
        for domain in _FFT_DOMAINS:
            (first, *_), registered, _ = shared.get(domain, ((None,), (), False))
            is_usual = first is (own if domain == _FFT_DOMAINS[-1] else None)
            if not is_usual or registered or any(local.get(domain, ())):
                return True
    except (LookupError, AttributeError, TypeError, ValueError):  # they are private, and may change
        return True
    return False
